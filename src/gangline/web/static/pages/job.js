// One job: where it stands, its story, and its pods.

import { make } from "../dom.js";
import { counted, fromNow, moment, seconds } from "../format.js";
import { guessMark, spansUntil, timesOf } from "../parts/estimates.js";
import { nodeLink, plainName, podName, queueLink } from "../parts/names.js";
import { dim, pageTitle, panel, paragraphs, tile, tiles } from "../parts/panels.js";
import { table } from "../parts/tables.js";

const FINAL = ["succeeded", "failed"];
const POD_COLUMNS = [
  ["Pod", (pod) => podName(pod.name), "name"],
  ["Node", (pod) => (pod.node ? nodeLink(pod.node) : "–"), "model"],
  ["State", (pod) => make("span", { class: pod.state.split(":")[0] }, pod.state), "rest"],
  ["Needs", (pod) => pod.needs, "rest"],
];

export function jobPage({ job, answer, pods }) {
  const now = seconds(answer.as_of);
  const exit = job.exit_code == null ? "" : `exit code ${job.exit_code}`;
  const size = [counted(job.pods, "pod"), job.gpus > 0 && counted(job.gpus, "GPU")];
  const podTable = table(POD_COLUMNS, pods, { keyOf: (p) => p.name, ifEmpty: "It has no pods." });
  return [
    pageTitle(`${job.namespace}/${job.name}`, job.kind),
    tiles(
      tile("State", make("span", { class: job.state }, job.state), exit),
      tile("User", job.user ? plainName(job.user) : "–"),
      tile("Queue", queueLink(job.queue)),
      tile("Size", size.filter(Boolean).join(", ")),
      ...timeTiles(job, job.estimate ?? answer.estimate, now),
    ),
    panel(
      { title: job.state === "waiting" ? "Why it waits" : "Where it stands", id: "answer" },
      paragraphs(answer.message.split("\n")),
    ),
    job.story.length > 0 && panel({ title: "Story", id: "story" }, story(job.story, now)),
    panel({ title: "Pods", id: "pods" }, podTable),
  ];
}

function timeTiles(job, start, now) {
  const when = (title, stamp) =>
    stamp && tile(title, fromNow(seconds(stamp), now), moment(seconds(stamp), now));
  const likely = (title, estimate) => {
    if (!estimate) return null;
    const spans = spansUntil(timesOf(estimate), now);
    const note = spans.range ? `Probably ${spans.range}` : `Basis: ${estimate.basis}`;
    return tile(title, `in ${spans.likely}${guessMark(estimate)}`, note);
  };
  return [
    when("Submitted", job.submitted),
    when("Started", job.started),
    likely("Should start", start),
    likely("Likely to end", job.likely_end),
    when(FINAL.includes(job.state) ? "Ended" : "Time is up", job.ends),
  ];
}

function story(events, now) {
  const step = ({ at, event, message }) =>
    make(
      "li",
      { key: `${at} ${event}`, "data-event": event },
      make("b", {}, event.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`)),
      " ",
      dim(`${moment(seconds(at), now, { withSeconds: true })}, ${fromNow(seconds(at), now)}`),
      make("div", {}, message),
    );
  return make("ol", { class: "story" }, events.map(step));
}
