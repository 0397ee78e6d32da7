// The page that the address asks for: what to fetch for it, and how to draw the answer.

import { address, linkTo, listQuery } from "./address.js";
import { make } from "./dom.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { nodePage, nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage, queuesPage } from "./pages/queues.js";
import { usagePage, usageQuery } from "./pages/usage.js";
import { scope } from "./session.js";

const TITLES = {
  overview: "Overview",
  jobs: "Jobs",
  nodes: "Nodes",
  queues: "Queues",
  usage: "Usage",
};
const IN_A_NAMESPACE = ["jobs", "usage"];
const [ROWS_ON_OVERVIEW, ROWS] = [10, 25];
// Use over time changes slowly, and may take a whole history to work out.
const USAGE_PAUSE_MS = 30_000;

export function route() {
  const [given, escaped] = [address(), encodeURIComponent];
  const namespace = given.get("namespace") ?? scope();
  const within = namespace ? `namespaces/${escaped(namespace)}/` : "";
  const page = (view, path, draw, title = TITLES[view]) => ({ view, path, draw, title });
  const [job, node, queue, view] = ["job", "node", "queue", "view"].map((name) => given.get(name));
  if (job && namespace) {
    const utcOffset = -60 * new Date().getTimezoneOffset();
    const name = [given.get("kind"), job].filter(Boolean).map(escaped).join("/");
    return page("jobs", `${within}jobs/${name}?utcOffset=${utcOffset}`, jobPage, job);
  }
  if (node) return page("nodes", `nodes/${escaped(node)}`, nodePage, node);
  if (queue) return page("queues", `queues/${escaped(queue)}?${listQuery(ROWS)}`, queuePage, queue);
  if (view === "nodes") return page(view, `nodes?${listQuery(ROWS)}`, nodesPage);
  if (view === "queues") return page(view, `queues?${listQuery(ROWS)}`, queuesPage);
  if (view === "usage") {
    const draw = (data) => usagePage(data, namespace);
    return { ...page(view, `${within}use-over-time?${usageQuery()}`, draw), pause: USAGE_PAUSE_MS };
  }
  if (view === "jobs" || namespace) {
    const draw = (data) => jobsPage(data, namespace);
    return page("jobs", `${within}job-lists?${listQuery(ROWS)}`, draw);
  }
  return page("overview", `overview?${listQuery(ROWS_ON_OVERVIEW)}`, overviewPage);
}

export function viewLinks(current) {
  return (scope() ? IN_A_NAMESPACE : Object.keys(TITLES)).map((view) => {
    const marks = { "aria-current": view === current ? "page" : null };
    return make("a", { key: view, href: linkTo({ view }), ...marks }, TITLES[view]);
  });
}
