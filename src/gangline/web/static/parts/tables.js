// Tables, and the buttons that turn a list's pages.

import { make } from "../dom.js";
import { number } from "../format.js";

// A column is [title, the cell of a row, classes], and the classes set its width. On a narrow
// screen a row becomes a block, and each cell shows its title.
export function table(columns, rows, { keyOf, ifEmpty = "" } = {}) {
  if (!rows.length) return make("p", { class: "dim" }, ifEmpty);
  const titles = columns.map(([title, , classes]) => make("th", { class: classes }, title));
  const cells = (row) =>
    columns.map(([title, cell, classes]) => {
      const label = typeof title === "string" ? title : "";
      return make("td", { class: classes, "data-label": label || null }, cell(row));
    });
  return make(
    "table",
    {},
    make("thead", {}, make("tr", {}, titles)),
    make("tbody", {}, rows.map((row) => make("tr", { key: keyOf?.(row) }, cells(row)))),
  );
}

// `name` is the field of the address that holds this list's page number.
export function pager(name, { page, pages, first, matches, total }, shown) {
  const turn = (label, to) => {
    // A button that is really disabled would lose the focus.
    const isOff = to < 1 || to > pages || to === page;
    return make("button", { key: label, name, value: to, "aria-disabled": isOff }, label);
  };
  const rows = pages > 1 ? `${number(first)} to ${number(first + shown - 1)} of ` : "";
  const whole = pages > 1 ? "" : " in all";
  const among = matches < total ? ` found among ${number(total)}` : whole;
  const buttons = { First: 1, Previous: page - 1, Next: page + 1, Last: pages };
  return make(
    "div",
    { class: "pager" },
    make("span", { class: "dim" }, total > 0 && `${rows}${number(matches)}${among}`),
    pages > 1 && Object.entries(buttons).map(([label, to]) => turn(label, to)),
  );
}
