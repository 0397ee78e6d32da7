// Small pieces that every view uses. Text goes in as text, never as markup.

const COLOURS = 8;

export function make(tag, properties, ...children) {
  const { css = {}, ...rest } = properties;
  const element = Object.assign(document.createElement(tag), rest);
  for (const [name, value] of Object.entries(css)) element.style.setProperty(name, value);
  element.append(...children.filter((child) => child != null));
  return element;
}

export const colourName = (index) => (index < 0 ? "--used" : `--q${index && 1 + ((index - 1) % (COLOURS - 1))}`);

export function tinted(className, colour, css = {}) {
  return make("span", { className, css: { "--colour": `var(${colour})`, ...css } });
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });

export const seconds = (stamp) => (stamp ? Date.parse(stamp) / 1000 : null);

export function duration(span) {
  const whole = Math.max(0, Math.round(span));
  for (const [large, small, a, b] of [[86400, 3600, "d", "h"], [3600, 60, "h", "m"], [60, 1, "m", "s"]]) {
    const rest = Math.floor((whole % large) / small);
    if (whole >= large) return `${Math.floor(whole / large)}${a}${rest ? rest + b : ""}`;
  }
  return `${whole}s`;
}

export function jobLink({ namespace, name }) {
  const href = `#${new URLSearchParams({ namespace, job: name })}`;
  return make("a", { href }, make("span", { className: "dim" }, `${namespace}/`), name);
}

export const tile = (title, value, note) =>
  make("div", { className: "tile" }, make("small", {}, title), make("b", {}, value), note && make("small", {}, note));

// Each column is [title, cell of a row, class].
export function table(columns, rows, ifEmpty, more = 0) {
  if (!rows.length) return make("div", { className: "dim" }, ifEmpty);
  const line = (tag, content) =>
    make("tr", {}, ...columns.map((column) => make(tag, { className: column[2] ?? "" }, content(column))));
  const body = rows.map((row) => line("td", (column) => column[1](row)));
  const rest = more > 0 ? make("div", { className: "dim" }, `and ${number(more)} more`) : null;
  return make("div", {}, make("table", {}, line("th", (column) => column[0]), ...body), rest);
}
