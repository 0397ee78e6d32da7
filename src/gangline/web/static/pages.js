// The page of one job, and that of one namespace.

import { duration, jobLink, make, number, seconds, table, tile } from "./parts.js";

const panel = (title, ...content) => make("section", { className: "panel" }, make("h2", {}, title), ...content);

export function jobPage({ job, answer, pods }) {
  const now = seconds(answer.as_of);
  const ago = (stamp) => {
    const past = now - seconds(stamp);
    return !stamp ? "–" : past >= 0 ? `${duration(past)} ago` : `in ${duration(-past)}`;
  };
  const columns = [
    ["Pod", (pod) => pod.name],
    ["State", (pod) => make("span", { className: pod.state.split(":")[0] }, pod.state)],
    ["Node", (pod) => pod.node ?? "–"],
    ["Needs", (pod) => pod.needs, "wide"],
  ];
  return [
    make("h1", {}, `${job.namespace}/${job.name} `, make("span", { className: "dim" }, job.kind)),
    make(
      "div",
      { className: "tiles" },
      tile("State", job.state),
      tile("Queue", job.queue),
      tile("Size", `${number(job.pods)} pods${job.gpus ? `, ${number(job.gpus)} GPUs` : ""}`),
      tile("Submitted", ago(job.submitted)),
      job.started ? tile("Started", ago(job.started)) : tile("Should start", ago(answer.estimated_start)),
      tile("End", ago(job.ends)),
    ),
    panel(
      job.state === "waiting" ? "Why it waits" : "Where it stands",
      make("div", { className: "answer" }, ...answer.message.split("\n").map((line) => make("p", {}, line))),
    ),
    panel("Pods", table(columns, pods, "It has no pods.")),
  ];
}

export function namespacePage(namespace, { jobs }) {
  const columns = [
    ["Job", jobLink],
    ["Queue", (job) => job.queue],
    ["State", (job) => make("span", { className: job.state }, job.state)],
    ["GPUs", (job) => number(job.gpus), "number"],
    ["Reason", (job) => job.message, "wide"],
  ];
  return [panel(`Jobs in ${namespace}`, table(columns, jobs.slice(0, 1000), "It has no jobs.", jobs.length - 1000))];
}
