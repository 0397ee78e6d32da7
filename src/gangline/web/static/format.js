// Numbers, durations and times as text. Times are in the browser's own zone.

const UNITS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

export const number = (value) => NUMBER.format(value);

export const hours = (value) => number(Math.round(10 * value) / 10);

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const percent = (part) => `${(100 * Math.min(1, Math.max(0, part))).toFixed(2)}%`;

export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const seconds = (stamp) => (stamp ? Date.parse(stamp) / 1000 : null);

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(span) {
  const whole = Math.max(0, Math.round(span));
  const index = UNITS.findIndex(([size]) => whole >= size);
  if (index < 0) return "0s";
  const [[large, name], [small, smallName] = []] = UNITS.slice(index);
  const rest = small ? Math.floor((whole % large) / small) : 0;
  return `${Math.floor(whole / large)}${name}${rest ? rest + smallName : ""}`;
}

export const fromNow = (time, now) =>
  time > now ? `in ${duration(time - now)}` : `${duration(now - time)} ago`;

const twoDigits = (...values) => values.map((value) => String(value).padStart(2, "0"));

export function day(time) {
  const date = new Date(1000 * time);
  return twoDigits(date.getFullYear(), date.getMonth() + 1, date.getDate()).join("-");
}

export function clock(time, { withSeconds = false } = {}) {
  const date = new Date(1000 * time);
  const parts = twoDigits(date.getHours(), date.getMinutes(), date.getSeconds());
  return parts.slice(0, withSeconds ? 3 : 2).join(":");
}

// The time of day, with its date unless that is today's, as `why` writes it.
export const moment = (time, now, options) =>
  `${day(time) === day(now) ? "" : `${day(time)} `}${clock(time, options)}`;
