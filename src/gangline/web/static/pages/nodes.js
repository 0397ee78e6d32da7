// The list of nodes, and one node with the jobs on it.

import { make } from "../dom.js";
import { moment, number } from "../format.js";
import { stateLabel, stateName, swatch, tally } from "../parts/cards.js";
import { expected } from "../parts/estimates.js";
import { modelsPanel } from "../parts/models.js";
import { jobKey, jobLink, nodeLink, plainName, podName, queueLink } from "../parts/names.js";
import { dim, pageTitle, panel, paragraphs, searchHeading, tile, tiles } from "../parts/panels.js";
import { pager, table } from "../parts/tables.js";

const MOST_SWATCHES = 64;

export function nodesPage({ models, nodes, extent, now }) {
  const columns = [
    ["Node", ({ status }) => nodeLink(status.name), "name"],
    ["Model", ({ status }) => plainName(status.gpu_model || "–"), "model"],
    ["Rack", ({ rack }) => plainName(rack || "–"), "word"],
    ["State", ({ status }) => stateLabel(status.state), "word"],
    ["Jobs", ({ jobs }) => number(jobs), "number"],
    ["GPUs", ({ status }) => [cardsOf(status), dim(notesOn(status, now).join("; "))], "rest"],
  ];
  const ifEmpty = extent.total ? "None matches the search." : "The cluster has no nodes.";
  return [
    searchHeading("h1", "Nodes", "Find a node, model, rack or state"),
    modelsPanel(models),
    panel(
      { title: "Nodes", id: "nodes", tools: pager("page", extent, nodes.length) },
      table(columns, nodes, { keyOf: ({ status }) => status.name, ifEmpty }),
    ),
  ];
}

export function nodePage({ node: { status, rack }, tenants, other_pods, reserved_for, now }) {
  const name = ["Job", ({ job }) => jobLink(job), "name"];
  const user = ["User", ({ job }) => plainName(job.user || "–"), "word"];
  const queue = ["Queue", ({ job }) => queueLink(job.queue), "word"];
  const gpus = ["GPUs here", (row) => number(row.gpus), "number broad"];
  const pods = ["Pods here", (row) => number(row.pods), "number broad"];
  const ends = ["Likely to end in", ({ job }) => expected(job.likely_end, now), "rest"];
  const starts = ["Starts in", ({ job }) => expected(job.estimate, now), "rest"];
  const pod = ["Pod", (row) => podName(`${row.namespace}/${row.name}`), "name rest"];
  const options = { keyOf: ({ job }) => jobKey(job), ifEmpty: "No job runs here." };
  const holders = reserved_for.map((job) => ({ job }));
  return [
    pageTitle(status.name, "Node"),
    tiles(
      tile("State", stateLabel(status.state)),
      tile("Model", plainName(status.gpu_model || "–")),
      tile("GPUs", number(status.cards.length)),
      tile("Rack", plainName(rack || "–")),
    ),
    panel({ title: "GPUs", id: "cards" }, cardsOf(status), paragraphs(notesOn(status, now))),
    panel(
      { title: "Jobs", id: "jobs" },
      table([name, user, queue, pods, gpus, ends], tenants, options),
    ),
    holders.length > 0 &&
      panel({ title: "Reserved for" }, table([name, user, queue, starts], holders, options)),
    other_pods.length > 0 &&
      panel({ title: "Other pods with GPUs" }, table([pod, gpus], other_pods)),
  ];
}

const cardsOf = ({ cards }) =>
  make("span", { class: "cards" }, cards.slice(0, MOST_SWATCHES).map(swatch));

function notesOn(node, now) {
  const gaps = node.gaps.map((gap) => number(gap / 1000)).join(" and ");
  return [
    tally(node.cards.map(stateName)) || "no GPUs",
    ...node.slices.map((each) => `${each.free} of ${each.total} slices of ${each.profile} free`),
    gaps && `${gaps} of a GPU left to share`,
    node.cordoned && node.state !== "cordoned" && "cordoned",
    node.closes && `to be empty by ${moment(node.closes, now)}`,
    node.failing && "pods keep failing on it",
  ].filter(Boolean);
}
