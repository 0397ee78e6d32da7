// The largest running jobs and the first in line, on one axis of time.

import { make } from "../dom.js";
import { counted, duration, number, percent } from "../format.js";
import { spansUntil } from "./estimates.js";
import { jobKey, jobLink } from "./names.js";
import { dim, panel } from "./panels.js";
import { table } from "./tables.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const STEPS = [
  10,
  30,
  ...[1, 2, 5, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 4, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 30].map((count) => count * DAY),
];
const MOST_TICKS = 6;
const KEY = { solid: "running", planned: "planned", range: "likely range", kept: "nodes reserved" };

export function timelinePanel(bars, now, colourOf) {
  const axis = axisFor(bars, now);
  const columns = [
    ["Job", jobLink, "name"],
    [ticks(axis), (bar) => track(bar, axis, colourOf(bar.queue)), "rest"],
    ["Expected", (bar) => outlook(bar, now), "outlook"],
  ];
  const key = Object.entries(KEY).map(([kind, name]) =>
    make("span", {}, make("span", { class: `fill ${kind}` }), name),
  );
  return panel(
    { title: "Timeline", id: "timeline", tools: make("div", { class: "legend" }, key) },
    table(columns, bars, { keyOf: jobKey, ifEmpty: "Nothing runs, or is planned." }),
  );
}

// When a bar begins and ends, by its estimate if it has one. null is for a time that is unknown.
function extent({ likely, planned, start, end, time_limit }) {
  if (!likely) return [start, end];
  if (!planned) return [start, likely[1]];
  return [likely[1], time_limit == null ? null : likely[1] + time_limit];
}

function axisFor(bars, now) {
  const furthest = (times) => Math.max(30, ...times.filter(Boolean).map((time) => time - now));
  const likely = furthest(bars.flatMap(extent));
  // One very wide range would squeeze every bar, so it may only double the axis.
  const ahead = 1.1 * Math.max(likely, Math.min(2 * likely, furthest(bars.map(latestOf))));
  const oldest = Math.max(ahead / 10, ...bars.map((bar) => now - (bar.start ?? now)));
  const behind = Math.min(ahead / 2, oldest);
  const part = (time) => Math.min(1, Math.max(0, (time - now + behind) / (behind + ahead)));
  return { now, ahead, behind, part };
}

const latestOf = (bar) => bar.likely?.[2];

function ticks({ now, ahead, behind, part }) {
  const step = STEPS.find((each) => (ahead + behind) / each <= MOST_TICKS) ?? ahead / 3;
  const labels = Array.from({ length: Math.floor((0.95 * ahead) / step) + 1 }, (_, index) => {
    const css = { left: percent(part(now + index * step)) };
    return make("span", { class: "tick", css }, index ? `+${duration(index * step)}` : "now");
  });
  return make("div", { class: "track" }, labels);
}

function track(bar, { now, part }, colour) {
  const fill = (kind, from, to) => {
    const css = { left: percent(part(from)), width: percent(part(to ?? Infinity) - part(from)) };
    const isCut = to == null || part(to) === 1;
    return make("span", { class: `fill ${kind}${isCut ? " endless" : ""}`, css });
  };
  const [start, end] = extent(bar);
  const [earliest, , latest] = bar.likely ?? [];
  return make(
    "div",
    { class: "track", css: { "--colour": colour } },
    latest > earliest && fill("range", earliest, latest),
    bar.reserved > 0 && fill("kept", now, start),
    start != null && fill(bar.planned ? "planned" : "solid", start, end),
    make("span", { class: "now", css: { left: percent(part(now)) } }),
  );
}

function outlook(bar, now) {
  const time = bar.planned ? bar.start : bar.end;
  const { likely, range } = spansUntil(bar.likely ?? [time, time, time], now);
  const verb = bar.planned ? "starts in" : bar.likely ? "ends in" : "time is up in";
  const unknown = bar.planned ? "no estimate" : "no time limit";
  const reserved = `· ${number(bar.reserved)} reserved`;
  const title = `${counted(bar.reserved, "node")} reserved for it`;
  return [
    (bar.likely ?? time) == null ? dim(unknown) : `${verb} ${likely}`,
    range && [" ", dim(`(${range})`)],
    bar.reserved > 0 && [" ", make("span", { class: "dim", title }, reserved)],
  ];
}
