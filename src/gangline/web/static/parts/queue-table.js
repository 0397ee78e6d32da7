// Queues as rows, each with a bar of its use against its guarantee.

import { make } from "../dom.js";
import { number, percent } from "../format.js";
import { queueLink } from "./names.js";
import { table } from "./tables.js";

const ALL_GPUS = ["nvidia.com/gpu", "requests.nvidia.com/gpu"];
const DEEPEST_INDENT = 6;

export function queueTable(queues, { colourOf = () => null, ifEmpty } = {}) {
  const most = Math.max(1, ...queues.flatMap((queue) => [queue.used, queue.guarantee ?? 0]));
  const name = (queue) => {
    const css = { "margin-left": `${14 * Math.min(DEEPEST_INDENT, queue.depth)}px` };
    return make("div", { css }, queueLink(queue.name, colourOf(queue.name)));
  };
  const columns = [
    ["Queue", name, "name"],
    ["", (queue) => [bar(queue, most, colourOf(queue.name)), trouble(queue)], "rest"],
    ["Used", (queue) => number(queue.used), "number"],
    ["Guarantee", (queue) => bounds(queue, "guarantee"), "number bounds"],
    ["Cap", (queue) => bounds(queue, "cap"), "number bounds"],
    ["Waiting", (queue) => number(queue.waiting), "number"],
    ["Jobs", jobs, "counts"],
  ];
  return table(columns, queues, { keyOf: (queue) => queue.name, ifEmpty });
}

function bar({ used, guarantee }, most, colour) {
  return make(
    "div",
    { class: "track", css: { "--colour": colour ?? "var(--accent)" } },
    used > 0 && make("span", { class: "fill", css: { width: percent(used / most) } }),
    guarantee > 0 && make("span", { class: "mark", css: { left: percent(guarantee / most) } }),
  );
}

function trouble({ state, problem }) {
  const text = [state !== "Open" && state, problem].filter(Boolean).join(": ");
  return text && make("div", { class: "setback" }, text);
}

// The bound on all GPUs as a number, and below it those on one model or another resource.
function bounds(queue, kind) {
  const isShownAbove = (limit) => queue[kind] != null && ALL_GPUS.includes(limit.meter);
  const others = queue.limits.filter((limit) => limit[kind] && !isShownAbove(limit));
  if (queue[kind] == null && !others.length) return "–";
  const whole = queue[kind] == null ? "" : number(queue[kind]);
  return [whole, ...others.map((limit) => make("div", { class: "dim" }, limit[kind]))];
}

function jobs({ running_jobs, waiting_jobs }) {
  const counts = Object.entries({ running: running_jobs, waiting: waiting_jobs });
  const present = counts.filter(([, count]) => count > 0);
  return present.map(([state, count]) => `${number(count)} ${state}`).join(", ") || "–";
}
