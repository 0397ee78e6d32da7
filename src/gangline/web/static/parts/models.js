// The cluster's GPUs, added up by model.

import { make } from "../dom.js";
import { number } from "../format.js";
import { stateLabel, total } from "./cards.js";
import { plainName } from "./names.js";
import { panel } from "./panels.js";
import { table } from "./tables.js";

function states({ cards }) {
  const present = Object.entries(cards).filter(([, count]) => count > 0);
  return make("div", { class: "legend" }, present.map((each) => stateLabel(...each)));
}

const COLUMNS = [
  ["Model", (row) => plainName(row.model || "unknown"), "name model"],
  ["Nodes", (row) => number(row.nodes), "number"],
  ["GPUs", (row) => number(total(row.cards)), "number"],
  ["By state", states, "rest"],
];

export function modelsPanel(models) {
  const options = { keyOf: (row) => row.model, ifEmpty: "No node has GPUs." };
  return panel({ title: "GPUs by model", id: "models" }, table(COLUMNS, models, options));
}
