// Likely starts and ends, with their ranges.

import { make } from "../dom.js";
import { duration, seconds } from "../format.js";
import { dim } from "./panels.js";

// The earliest, likely and latest time of a job's `estimate` or `likely_end`.
export const timesOf = (estimate) =>
  [estimate.earliest, estimate.start ?? estimate.end, estimate.latest].map(seconds);

// Seconds would claim a precision that only an estimate of the next minutes has.
const roughly = (span) => duration(span < 120 ? span : 60 * Math.floor(span / 60));

// Such as "3h" and "2h to 8h". The range is "" if its ends look the same.
export function spansUntil(times, now) {
  const [earliest, likely, latest] = times.map((time) => roughly(time - now));
  return { likely, range: earliest === latest ? "" : `${earliest} to ${latest}` };
}

export const guessMark = (estimate) => (estimate.basis.startsWith("too little") ? "?" : "");

export function expected(estimate, now) {
  if (!estimate) return "–";
  const { likely, range } = spansUntil(timesOf(estimate), now);
  const title = `Basis: ${estimate.basis}`;
  return make("span", { title }, likely + guessMark(estimate), range && [" ", dim(`(${range})`)]);
}
