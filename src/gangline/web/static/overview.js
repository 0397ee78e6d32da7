// The front page.

import { drawMap, nodeAt } from "./map.js";
import { colourName, duration, jobLink, make, number, seconds, table, tile, tinted } from "./parts.js";

const QUEUES_SHOWN = 40;
const QUEUES_IN_LEGEND = 8;

const byId = (id) => document.getElementById(id);
let latest;

const colourOf = (queue) => colourName(latest.queues.findIndex((each) => each.name === queue));
const queueLabel = (queue) => make("span", {}, tinted("dot", colourOf(queue)), queue);
const percent = (part) => `${100 * Math.min(1, Math.max(0, part))}%`;

export function showOverview(data) {
  latest = data;
  const total = Object.values(data.cards).reduce((sum, count) => sum + count, 0);
  const asked = data.queues.filter((queue) => !queue.depth).reduce((sum, queue) => sum + queue.waiting, 0);
  byId("tiles").replaceChildren(
    tile("GPUs in use", `${number(data.cards.used)} of ${number(total)}`),
    tile("Free", number(data.cards.free)),
    tile("Held or reserved", number(data.cards.held + data.cards.reserved)),
    tile("Jobs running", number(data.counts.running)),
    tile("Jobs waiting", number(data.counts.waiting)),
    tile("GPUs waited for", number(asked)),
  );
  const users = data.queues.filter((queue, i) => queue.used && (data.queues[i + 1]?.depth ?? 0) <= queue.depth);
  const states = ["held", "reserved", "stranded", "free"].filter((state) => data.cards[state]);
  byId("legend").replaceChildren(
    ...users.sort((a, b) => b.used - a.used).slice(0, QUEUES_IN_LEGEND).map((queue) => queueLabel(queue.name)),
    ...states.map((state) => make("span", {}, tinted(`dot ${state}`, `--${state}`), state)),
  );
  drawMap(byId("map"), data.racks);
  byId("queues").replaceChildren(queues(data.queues));
  byId("timeline").replaceChildren(timeline(data.timeline, data.now));
  byId("missed-panel").hidden = !data.missed.length;
  byId("missed").replaceChildren(missed(data.missed));
  for (const [group, view] of Object.entries({ waiting, running, ended })) {
    const rows = data.jobs[group];
    const more = byId("find").value ? 0 : data.counts[group] - rows.length;
    byId(group).replaceChildren(view(rows, data.now, more));
  }
}

function queues(all) {
  const busy = all.filter((queue) => queue.used || queue.waiting || queue.guarantee || queue.problem);
  const most = Math.max(1, ...busy.map((queue) => Math.max(queue.used, queue.guarantee ?? 0)));
  const bar = (queue) =>
    queue.problem ||
    make(
      "div",
      { className: "track" },
      tinted("fill", colourOf(queue.name), { width: percent(queue.used / most) }),
      queue.guarantee ? make("span", { className: "mark", css: { left: percent(queue.guarantee / most) } }) : null,
    );
  const amount = (field) => (queue) => (queue[field] == null ? "–" : number(queue[field]));
  const name = (queue) => make("div", { css: { "margin-left": `${14 * queue.depth}px` } }, queueLabel(queue.name));
  const columns = [
    ["Queue", name],
    ["", bar, "wide"],
    ["Used", amount("used"), "number"],
    ["Guarantee", amount("guarantee"), "number"],
    ["Cap", amount("cap"), "number"],
    ["Waiting", amount("waiting"), "number"],
  ];
  return table(columns, busy.slice(0, QUEUES_SHOWN), "No queue is in use.", busy.length - QUEUES_SHOWN);
}

function timeline(bars, now) {
  const ahead = 1.15 * Math.max(30, ...bars.flatMap((bar) => [bar.start - now, bar.end - now]));
  const behind = Math.min(ahead, Math.max(ahead / 10, ...bars.map((bar) => now - (bar.start ?? now))));
  const part = (time) => Math.min(1, Math.max(0, (time - now + behind) / (behind + ahead)));
  const span = (className, bar, from, to, title) => {
    const css = { left: percent(part(from)), width: percent(part(to ?? Infinity) - part(from)) };
    return Object.assign(tinted(`fill ${className} ${to == null ? "endless" : ""}`, colourOf(bar.queue), css), { title });
  };
  const track = (bar) =>
    make(
      "div",
      { className: "track" },
      bar.reserved ? span("kept", bar, now, bar.start, `${bar.reserved} nodes are reserved for it`) : null,
      bar.start == null ? null : span(bar.planned ? "planned" : "", bar, bar.start, bar.end, bar.planned ? "planned" : "running"),
      make("span", { className: "now", css: { left: percent(part(now)) } }),
    );
  const steps = [10, 30, 60, 300, 900, 1800, 3600, 7200, 14400, 43200, 86400, 259200, 604800, 2592000];
  const step = steps.find((each) => (ahead + behind) / each <= 6) ?? ahead;
  const ticks = Array.from({ length: Math.floor(ahead / step) + 1 }, (_, i) =>
    make("span", { className: "tick", css: { left: percent(part(now + i * step)) } }, i ? `+${duration(i * step)}` : "now"),
  );
  const note = (bar) => make("span", { className: "dim" }, bar.reserved ? `${number(bar.reserved)} reserved` : "");
  const columns = [["Job", jobLink], [make("div", { className: "track" }, ...ticks), track, "wide"], ["Nodes", note, "number"]];
  return table(columns, bars, "Nothing runs, or is planned.");
}

const NAME = ["Job", (row) => jobLink(row.job)];
const QUEUE = ["Queue", (row) => queueLabel(row.job.queue)];
const GPUS = ["GPUs", (row) => number(row.job.gpus), "number"];

function waiting(rows, now, more) {
  const columns = [
    ["#", (row) => row.job.position ?? "", "number"],
    NAME,
    QUEUE,
    GPUS,
    ["Waited", (row) => duration(now - seconds(row.job.submitted)), "number"],
    ["Starts within", (row) => (row.estimate ? duration(row.estimate - now) : "–"), "number"],
    ["Reason", (row) => row.job.message || row.job.state, "wide"],
  ];
  return table(columns, rows, "No job waits.", more);
}

function running(rows, now, more) {
  const columns = [
    NAME,
    QUEUE,
    GPUS,
    ["Ran", (row) => duration(now - (seconds(row.job.started) ?? now)), "number"],
    ["Left", (row) => (row.job.ends ? duration(seconds(row.job.ends) - now) : "–"), "number"],
    ["", ({ job }) => make("span", { className: `dim ${job.state}` }, job.message || (job.state === "running" ? "" : job.state)), "wide"],
  ];
  return table(columns, rows, "No job runs.", more);
}

function ended(rows, now, more) {
  const columns = [
    NAME,
    ["Ago", (row) => duration(now - seconds(row.job.ends)), "number"],
    ["How", ({ job }) => make("span", { className: job.state }, job.message || job.state), "wide"],
  ];
  return table(columns, rows, "No job has ended.", more);
}

function missed(rows) {
  const columns = [
    ["Job", jobLink],
    ["GPUs", (row) => number(row.gpus), "number"],
    ["Could have run for", (row) => duration(row.seconds), "number"],
    ["", (row) => (row.is_over ? "" : "and still waits"), "wide"],
  ];
  return table(columns, rows, "");
}

function describe(node) {
  const counts = new Map();
  for (const card of node.cards) {
    const name = latest.queues[card]?.name ?? (typeof card === "number" ? "used" : card);
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  const title = `${node.name}${node.cordoned ? " (cordoned)" : ""}`;
  return [title, node.rack, node.model, ...[...counts].map(([name, count]) => `${count} ${name}`)].filter(Boolean).join("\n");
}

byId("map").addEventListener("pointermove", (event) => {
  const [node, tip] = [nodeAt(event.offsetX, event.offsetY), byId("tip")];
  tip.hidden = !node;
  if (!node) return;
  tip.textContent = describe(node);
  tip.style.left = `${Math.min(event.clientX + 14, window.innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${event.clientY + 14}px`;
});
byId("map").addEventListener("pointerleave", () => (byId("tip").hidden = true));
