// Racks, nodes and cards. One canvas draws 40,000 cards in a few milliseconds.

import { linkTo } from "../address.js";
import { byId, make } from "../dom.js";
import { STATES, stateName, tally } from "./cards.js";
import { colourAt } from "./colours.js";

const TALLEST = 520;
const SIZES = [24, 20, 18, 16, 13, 10, 8, 6, 5, 4, 3, 2];
const NODES_DOWN = 16;

let [overview, boxes] = [null, []];

// The canvas for an overview. `paintMap` fills it in once it is on the page.
export function mapOf(data) {
  overview = data;
  const label = "Each GPU, by rack and node. The page Nodes has the same as a list.";
  return make("canvas", { id: "map", role: "img", "aria-label": label });
}

export function paintMap() {
  const canvas = byId("map");
  if (!canvas) {
    byId("tip").hidden = true;
    return;
  }
  const width = canvas.clientWidth;
  const layouts = SIZES.map((size) => layOut(overview.racks, width, size));
  const fitting = layouts.filter((layout) => layout.width <= width);
  const layout =
    fitting.find(({ placed }) => placed.every((box) => box.size >= 13 && box.y === placed[0].y)) ??
    fitting.find(({ height }) => height <= Math.min(TALLEST, width)) ??
    layouts.at(-1);
  boxes = layout.placed;

  const scale = window.devicePixelRatio;
  Object.assign(canvas, { width: width * scale, height: layout.height * scale });
  canvas.style.height = `${layout.height}px`;
  const [pen, theme] = [canvas.getContext("2d"), getComputedStyle(canvas)];
  const names = [...Object.keys(STATES), "dim", "panel"];
  const colours = Object.fromEntries(names.map((n) => [n, theme.getPropertyValue(`--${n}`)]));
  pen.scale(scale, scale);
  pen.font = `12px ${theme.fontFamily}`;
  for (const box of boxes) drawBox(pen, box, colours);
}

function layOut(racks, width, size) {
  const [label, gap] = size >= 8 ? [20, 16] : [0, size + 1];
  const placed = [];
  let [x, y, right, bottom] = [0, 0, 0, 0];
  for (const rack of racks) {
    const across = size * rack.nodes.reduce((most, [, , cards]) => Math.max(most, cards.length), 1);
    for (let first = 0; first < rack.nodes.length; first += NODES_DOWN) {
      if (x && x + across > width) [x, y] = [0, bottom + gap];
      const nodes = rack.nodes.slice(first, first + NODES_DOWN);
      const isLabelled = label > 0 && first === 0;
      placed.push({ rack: rack.name, nodes, x, y: y + label, across, size, isLabelled });
      right = Math.max(right, x + across);
      bottom = Math.max(bottom, y + label + size * nodes.length);
      x += across + gap;
    }
  }
  return { placed, width: right, height: bottom };
}

function drawBox(pen, { rack, nodes, x, y, across, size, isLabelled }, colours) {
  const side = size - (size >= 10 ? 2 : size >= 4 ? 1 : 0);
  if (isLabelled) {
    let text = rack || "no rack label";
    const isTooWide = () => pen.measureText(text).width > across + 8;
    while (text.length > 2 && isTooWide()) text = `…${text.slice(2)}`;
    pen.fillStyle = colours.dim;
    pen.fillText(text, x, y - 7);
  }
  nodes.forEach(([, , cards], row) => {
    cards.forEach((card, column) => {
      drawCard(pen, card, [x + column * size, y + row * size, side], colours);
    });
  });
}

// A card is its state or, if it is in use, the index of its queue.
function drawCard(pen, card, [left, top, side], colours) {
  pen.fillStyle = colours[card] ?? (card >= 0 ? colourAt(card) : colours.used);
  pen.fillRect(left, top, side, side);
  const pattern = STATES[card]?.pattern;
  if (!pattern || side < 4) return;
  pen.fillStyle = pen.strokeStyle = colours.panel;
  if (pattern === "outline" || pattern === "spot") {
    const rim = pattern === "spot" ? side / 3 : Math.min(1.5, side / 4);
    pen.fillRect(left + rim, top + rim, side - 2 * rim, side - 2 * rim);
    return;
  }
  pen.lineWidth = Math.max(1, side / 10);
  pen.beginPath();
  pen.moveTo(left, top + side);
  pen.lineTo(left + side, top);
  if (pattern === "cross") {
    pen.moveTo(left, top);
    pen.lineTo(left + side, top + side);
  }
  pen.stroke();
}

function nodeUnder({ target, offsetX: x, offsetY: y }) {
  for (const box of target.id === "map" ? boxes : []) {
    const isAcross = x >= box.x && x < box.x + box.across;
    const node = isAcross && box.nodes[Math.floor((y - box.y) / box.size)];
    if (node) return { name: node[0], model: node[1], cards: node[2], rack: box.rack };
  }
  return null;
}

function describe({ name, model, cards, rack }) {
  const nameOf = (card) =>
    typeof card === "number" ? (overview.queues[card]?.name ?? "used") : stateName(card);
  const state = overview.out_of_service[name];
  const title = state ? `${name} (${stateName(state)})` : name;
  return [title, rack, model, tally(cards.map(nameOf))].filter(Boolean).join("\n");
}

document.addEventListener("pointermove", (event) => {
  const [node, tip] = [nodeUnder(event), byId("tip")];
  tip.hidden = !node;
  byId("map")?.classList.toggle("pointing", Boolean(node));
  if (!node) return;
  tip.textContent = describe(node);
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth))}px`;
  tip.style.top = `${event.clientY + 14}px`;
});
byId("page").addEventListener("click", (event) => {
  const node = nodeUnder(event);
  if (node) location.hash = linkTo({ node: node.name });
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paintMap);
