// The lists of waiting, running and ended jobs, which several pages have.

import { make } from "../dom.js";
import { duration, fromNow, number, seconds } from "../format.js";
import { expected } from "./estimates.js";
import { jobKey, jobLink, plainName, queueLink } from "./names.js";
import { panel } from "./panels.js";
import { pager, table } from "./tables.js";

export const FIND_JOBS = "Find a job, namespace, queue or user";
const SETBACKS = ["Evicted", "Drained", "Moved", "Released", "Retried", "PodDeleted"];
const LISTS = {
  waiting: { title: "Waiting", note: "in the order that they should start", none: "No job waits." },
  running: { title: "Running", note: "the largest first", none: "No job runs." },
  ended: { title: "Ended", note: "in the last day", none: "No job has ended." },
};

export function jobLists({ jobs, extents, now }, colourOf = () => null) {
  const columns = columnsOfLists(now, colourOf);
  return Object.entries(LISTS).map(([id, { title, note, none }]) => {
    const tools = pager(id, extents[id], jobs[id].length);
    const ifEmpty = extents[id].total ? "None matches the search." : none;
    const keyOf = (row) => jobKey(row.job);
    return panel({ title, note, tools, id }, table(columns[id], jobs[id], { keyOf, ifEmpty }));
  });
}

function columnsOfLists(now, colourOf) {
  const since = (stamp) => (stamp ? duration(now - seconds(stamp)) : "–");
  const who = [
    ["Job", ({ job }) => jobLink(job), "name"],
    ["User", ({ job }) => (job.user ? plainName(job.user) : "–"), "word"],
    ["Queue", ({ job }) => queueLink(job.queue, colourOf(job.queue)), "word"],
    ["GPUs", ({ job }) => number(job.gpus), "number"],
  ];
  const left = ({ job }) => (job.ends ? duration(seconds(job.ends) - now) : "–");
  const told = ({ job }) => [standing(job), setback(job, now)];
  return {
    waiting: [
      ["#", (row) => row.place ?? "", "number place"],
      ...who,
      ["Waited", ({ job }) => since(job.waiting_since ?? job.submitted), "number"],
      ["Starts in", ({ job }) => expected(job.estimate, now), "estimate"],
      ["Reason", told, "rest"],
    ],
    running: [
      ...who,
      ["Ran", ({ job }) => since(job.started), "number"],
      ["Time left", left, "number"],
      ["Likely to end in", ({ job }) => expected(job.likely_end, now), "estimate"],
      ["Note", told, "rest"],
    ],
    ended: [...who, ["Ago", ({ job }) => since(job.ends), "number"], ["How", told, "rest"]],
  };
}

function standing({ state, message }) {
  const text = message || (state === "running" ? "" : state);
  return text && make("span", { class: state }, text);
}

// The last time that the job was stopped. Its page has the whole story.
function setback(job, now) {
  const last = job.story.findLast(({ event }) => SETBACKS.includes(event));
  if (!last || job.message.includes(last.message)) return null;
  const text = `${last.event} ${fromNow(seconds(last.at), now)}: ${last.message}`;
  return make("div", { class: "setback" }, text);
}
