// The tree of queues, and one queue with its limits, rules and jobs.

import { capitalised, counted, number } from "../format.js";
import { FIND_JOBS, jobLists } from "../parts/job-lists.js";
import { queueLink } from "../parts/names.js";
import { pageTitle, panel, paragraphs, searchHeading, tile, tiles } from "../parts/panels.js";
import { queueTable } from "../parts/queue-table.js";
import { pager, table } from "../parts/tables.js";

const LIMIT_COLUMNS = [
  ["Used", (limit) => limit.used, "rest"],
  ["Guarantee", (limit) => limit.guarantee ?? "–", "rest"],
  ["Cap", (limit) => limit.cap ?? "–", "rest"],
  ["Borrowed", (limit) => limit.borrowed, "rest"],
];

export function queuesPage({ queues, extent }) {
  const note = "GPUs in use, against the guarantee. A queue counts the queues below it";
  return [
    searchHeading("h1", "Queues", "Find a queue"),
    panel(
      { title: "Queues", note, id: "queues", tools: pager("page", extent, queues.length) },
      queueTable(queues, { ifEmpty: "None matches the search." }),
    ),
  ];
}

export function queuePage({ queue, weight, rules, children, lists }) {
  const sentences = [queue.problem, ...rules].filter(Boolean).map((s) => `${capitalised(s)}.`);
  const limits = table(LIMIT_COLUMNS, queue.limits, { keyOf: (limit) => limit.meter });
  return [
    pageTitle(queue.name, "Queue"),
    tiles(
      queue.state && tile("State", queue.state),
      tile("GPUs in use", number(queue.used), counted(queue.running_jobs, "job")),
      tile("GPUs waited for", number(queue.waiting), counted(queue.waiting_jobs, "job")),
      weight != null && tile("Weight", number(weight)),
      queue.parent && tile("Parent", queueLink(queue.parent)),
    ),
    queue.limits.length > 0 && panel({ title: "Guarantees and caps", id: "limits" }, limits),
    sentences.length > 0 && panel({ title: "Rules", id: "rules" }, paragraphs(sentences)),
    children.length > 0 &&
      panel(
        { title: "Queues below it", id: "queues" },
        queueTable(children.map((child) => ({ ...child, depth: 0 }))),
      ),
    searchHeading("h2", "Jobs", FIND_JOBS),
    ...jobLists(lists),
  ];
}
