// The jobs of the cluster, or of one namespace.

import { FIND_JOBS, jobLists } from "../parts/job-lists.js";
import { searchHeading } from "../parts/panels.js";

export const jobsPage = (data, namespace) => [
  searchHeading("h1", namespace ? `Jobs in ${namespace}` : "Jobs", FIND_JOBS),
  ...jobLists(data),
];
