// The GPUs in use over time.

import { address } from "../address.js";
import { make } from "../dom.js";
import { clock, counted, day, hours, moment, number, percent, sum } from "../format.js";
import { colourAt } from "../parts/colours.js";
import { plainName } from "../parts/names.js";
import { dim, pageTitle, panel } from "../parts/panels.js";
import { table } from "../parts/tables.js";

const CHOICES = {
  period: ["1h", "24h", "7d", "30d"],
  by: ["queue", "user", "namespace", "model"],
};
const DEFAULTS = { period: "24h", by: "queue" };
const WITHOUT_HISTORY =
  "Gangline has no history here, so this counts only the pods that are still in the cluster. " +
  "To count deleted and evicted pods too, set history, or the chart's history.enabled.";

const chosen = (name) =>
  CHOICES[name].find((value) => value === address().get(name)) ?? DEFAULTS[name];

export const usageQuery = () => new URLSearchParams({ period: chosen("period"), by: chosen("by") });

export function usagePage(data, namespace) {
  const series = data.series.map((each, index) => ({ ...each, colour: colourAt(index) }));
  const whole = sum(series.map((each) => each.gpu_hours));
  const columns = [
    [`By ${chosen("by")}`, (each) => plainName(each.name, each.colour), "name"],
    ["GPU-hours", (each) => hours(each.gpu_hours), "number broad"],
    ["Part", (each) => `${Math.round((100 * each.gpu_hours) / (whole || 1))}%`, "number"],
    ["Mean GPUs", (each) => hours(sum(each.gpus) / each.gpus.length), "number broad"],
    ["", () => "", "rest"],
  ];
  const tools = make("div", { class: "pager" }, choice("period"), choice("by"));
  return [
    pageTitle(namespace ? `Usage in ${namespace}` : "Usage"),
    panel(
      { title: "GPUs in use", note: `${hours(whole)} GPU-hours`, id: "usage", tools },
      series.length > 0 && chart(series, data),
      table(columns, series, { keyOf: (each) => each.name, ifEmpty: "No GPU was used." }),
      !data.from_history && make("p", { class: "dim" }, WITHOUT_HISTORY),
      data.gaps.length > 0 && make("p", { class: "dim" }, "Hatched times were not recorded."),
    ),
  ];
}

function choice(name) {
  const button = (value) =>
    make("button", { name, value, "aria-pressed": value === chosen(name) }, value);
  const buttons = CHOICES[name].map(button);
  return make("div", { class: "choice", role: "group", "aria-label": name }, buttons);
}

function chart(series, { since, until, gaps }) {
  const totals = series[0].gpus.map((_, index) => sum(series.map((each) => each.gpus[index])));
  const top = roundedUp(Math.max(1, ...totals));
  const timeAt = (part) => since + part * (until - since);
  const column = (total, index) => {
    const present = series.filter((each) => each.gpus[index] > 0);
    const title = [
      `${moment(timeAt(index / totals.length), until)}: ${counted(total, "GPU")}`,
      ...present.map((each) => `${each.name}: ${number(each.gpus[index])}`),
    ].join("\n");
    const block = ({ gpus, colour }) =>
      make("span", { css: { height: percent(gpus[index] / top), background: colour } });
    return make("div", { class: "column", title }, present.map(block));
  };
  const level = (part) =>
    make("div", { class: "level", css: { bottom: percent(part) } }, dim(number(part * top)));
  const gap = ([from, to]) => {
    const [left, width] = [from - since, to - from].map((span) => percent(span / (until - since)));
    return make("div", { class: "gap", css: { left, width } });
  };
  const label = (time) => (until - since > 86400 + 1 ? day(time).slice(5) : clock(time));
  const times = [0, 0.25, 0.5, 0.75, 1].map((part) => dim(label(timeAt(part))));
  const described = { role: "img", "aria-label": "GPUs in use over time. The table has the sums." };
  return make(
    "div",
    { class: "chart", ...described },
    make("div", { class: "plot" }, [0, 0.5, 1].map(level), gaps.map(gap), totals.map(column)),
    make("div", { class: "times" }, times),
  );
}

// The top of the axis, which is to be a round number.
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].map((n) => n * power).find((top) => top >= value);
}
