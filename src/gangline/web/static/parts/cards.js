// The states of cards and nodes. Each has a pattern as well as a colour.

import { make } from "../dom.js";
import { number, sum } from "../format.js";

export const STATES = {
  used: { meaning: "A pod has it" },
  idle: { meaning: "A pod has it, and does no work on it", pattern: "spot" },
  held: { meaning: "Kept for a pod of a job that has started" },
  reserved: { meaning: "Kept for a job that waits, or for a date", pattern: "outline" },
  stranded: { meaning: "Its node lacks the CPU or memory for another pod" },
  free: { meaning: "A job could start on it" },
  draining: { meaning: "Its node is being emptied", pattern: "slash" },
  cordoned: { meaning: "Its node takes no new pods", pattern: "slash" },
  failed: { meaning: "It is broken", pattern: "cross" },
  "not-ready": { meaning: "Its node does not answer", pattern: "cross" },
};
const UNAVAILABLE = ["draining", "cordoned", "failed", "not-ready"];

export const stateName = (state) => state.replace("-", " ");

export const total = (cards) => sum(Object.values(cards));

export const inUse = (cards) => cards.used + cards.idle;

export const outOfService = (cards) => sum(UNAVAILABLE.map((state) => cards[state]));

export function swatch(state) {
  const { meaning, pattern = "" } = STATES[state] ?? {};
  const title = `${stateName(state)}: ${meaning}`;
  return make("span", { class: `dot ${pattern}`, title, css: { "--colour": `var(--${state})` } });
}

export const stateLabel = (state, count) =>
  make("span", { key: state }, swatch(state), count ? `${number(count)} ` : "", stateName(state));

// Such as "6 used, 2 failed".
export function tally(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].map(([name, count]) => `${number(count)} ${name}`).join(", ");
}
