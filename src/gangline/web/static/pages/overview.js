// The front page.

import { linkTo } from "../address.js";
import { make } from "../dom.js";
import { counted, duration, hours, number, seconds, sum } from "../format.js";
import { inUse, outOfService, stateLabel, stateName, tally, total } from "../parts/cards.js";
import { colourAt } from "../parts/colours.js";
import { FIND_JOBS, jobLists } from "../parts/job-lists.js";
import { mapOf } from "../parts/map.js";
import { modelsPanel } from "../parts/models.js";
import { jobKey, jobLink, queueLink } from "../parts/names.js";
import { panel, searchHeading, tile, tiles } from "../parts/panels.js";
import { queueTable } from "../parts/queue-table.js";
import { table } from "../parts/tables.js";
import { timelinePanel } from "../parts/timeline.js";

const QUEUES_SHOWN = 15;

export function overviewPage(data) {
  const indexes = new Map(data.queues.map((queue, index) => [queue.name, index]));
  const colourOf = (name) => colourAt(indexes.get(name) ?? -1);
  return [
    figures(data),
    panel({ title: "GPUs", panelId: "map-panel" }, legend(data), mapOf(data), closedNodes(data)),
    modelsPanel(data.models),
    queuesPanel(data.queues, colourOf),
    timelinePanel(data.timeline, data.now, colourOf),
    data.idle_jobs.length > 0 && idlePanel(data, colourOf),
    data.missed.length > 0 && missedPanel(data.missed),
    searchHeading("h2", "Jobs", FIND_JOBS),
    ...jobLists(data, colourOf),
  ];
}

function figures({ cards, counts, queues, idle_gpus, idle_gpu_hours }) {
  const asked = sum(queues.filter((queue) => !queue.depth).map((queue) => queue.waiting));
  const wasted = `${hours(idle_gpu_hours)} GPU-hours wasted`;
  return tiles(
    tile("GPUs in use", `${number(inUse(cards))} of ${number(total(cards))}`),
    tile("Free", number(cards.free), cards.stranded > 0 && `and ${cards.stranded} stranded`),
    tile("Held or reserved", number(cards.held + cards.reserved)),
    outOfService(cards) > 0 && tile("Out of service", number(outOfService(cards))),
    idle_gpus > 0 && tile("In use but idle", number(idle_gpus), wasted),
    tile("Jobs running", number(counts.running)),
    tile("Jobs waiting", number(counts.waiting), asked > 0 && `for ${counted(asked, "GPU")}`),
  );
}

// Every queue and state that is on the map.
function legend({ racks, queues, cards }) {
  const shown = new Set(racks.flatMap((rack) => rack.nodes.flatMap(([, , own]) => own)));
  const users = queues.map((queue, index) =>
    shown.has(index) ? make("span", {}, queueLink(queue.name, colourAt(index))) : null,
  );
  const others = Object.keys(cards).filter((state) => state !== "used" && cards[state] > 0);
  return make(
    "div",
    { id: "legend", class: "legend" },
    users,
    (shown.has("used") || shown.has(-1)) && stateLabel("used"),
    others.map((state) => stateLabel(state, cards[state])),
  );
}

function closedNodes({ out_of_service }) {
  const states = Object.values(out_of_service).sort();
  const links = [...new Set(states)].map((state) => {
    const text = tally(states.filter((each) => each === state).map(stateName));
    return make("a", { key: state, href: linkTo({ view: "nodes", find: state }) }, text);
  });
  const label = make("span", {}, "Nodes out of service:");
  return links.length > 0 && make("div", { id: "closed", class: "legend" }, label, links);
}

function queuesPanel(queues, colourOf) {
  const isBusy = (queue) => queue.used || queue.waiting || queue.problem;
  const listed = queues.filter((queue) => queue.name !== "default" || isBusy(queue));
  // If there is no room for all, those in use come first. They keep their order in the tree.
  const byUse = [...listed.filter(isBusy), ...listed.filter((queue) => !isBusy(queue))];
  const chosen = new Set(byUse.slice(0, QUEUES_SHOWN));
  const all = make("a", { href: linkTo({ view: "queues" }) }, `All ${queues.length} queues`);
  const tools = listed.length > QUEUES_SHOWN && make("div", { class: "pager" }, all);
  return panel(
    { title: "Queues", note: "GPUs in use, against the guarantee", id: "queues", tools },
    queueTable(listed.filter((q) => chosen.has(q)), { colourOf, ifEmpty: "No queue is in use." }),
  );
}

function idlePanel({ idle_jobs, now }, colourOf) {
  const columns = [
    ["Job", jobLink, "name"],
    ["Queue", (job) => queueLink(job.queue, colourOf(job.queue)), "word"],
    ["GPUs", (job) => number(job.idle_gpus), "number"],
    ["Idle for", (job) => duration(now - seconds(job.idle_since)), "number"],
    ["GPU-hours wasted", (job) => hours(job.idle_gpu_hours), "rest"],
  ];
  const heading = { title: "Idle", note: "holding GPUs, and using none", id: "idle" };
  return panel(heading, table(columns, idle_jobs, { keyOf: jobKey }));
}

function missedPanel(missed) {
  const span = (row) => `${duration(row.seconds)}${row.is_over ? "" : ", and it still waits"}`;
  const columns = [
    ["Job", jobLink, "name"],
    ["GPUs", (row) => number(row.gpus), "number"],
    ["Could have run for", span, "rest"],
  ];
  const title = "Gangline would have started these while they waited";
  return panel({ title, id: "missed" }, table(columns, missed, { keyOf: jobKey }));
}
