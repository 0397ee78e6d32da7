// Panels, tiles and headings.

import { address } from "../address.js";
import { make } from "../dom.js";

// `tools` go at the right of the title. `id` is for the content, and `panelId` for the whole.
export function panel({ title, note, tools, id, panelId = id && `${id}-panel` }, ...content) {
  const heading = [make("h2", {}, title), note && dim(note), tools];
  return make(
    "section",
    { id: panelId, key: title, class: "panel" },
    make("div", { class: "heading" }, heading),
    make("div", { id }, ...content),
  );
}

export const dim = (...content) => make("span", { class: "dim" }, ...content);

export const tiles = (...all) => make("div", { id: "tiles" }, all);

export function tile(title, value, note) {
  const parts = [make("small", {}, title), make("b", {}, value), note && make("small", {}, note)];
  return make("div", { class: "tile", key: title }, parts);
}

export const pageTitle = (title, note) =>
  make("div", { id: "title", class: "heading" }, make("h1", {}, title), note && dim(note));

// A heading with the search field for the lists below it.
export function searchHeading(tag, title, hint) {
  const value = address().get("find") ?? "";
  const field = { id: "find", type: "search", placeholder: hint, "aria-label": hint, value };
  const parts = [make(tag, {}, title), make("input", { ...field, autocapitalize: "none" })];
  return make("div", { id: "search", class: "heading" }, parts);
}

export const paragraphs = (lines) =>
  make("div", { class: "answer" }, lines.map((line) => make("p", {}, line)));
