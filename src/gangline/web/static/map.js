// Racks, nodes and cards. One canvas draws 40,000 cards in a few milliseconds.

import { colourName } from "./parts.js";

const TALLEST = 460;
const SIZES = [24, 20, 18, 16, 13, 10, 8, 6, 4, 3, 2];
const NODES_DOWN = 16;

let boxes = [];

function layOut(racks, width, size) {
  const [label, gap] = size >= 8 ? [20, 16] : [0, size + 1];
  const placed = [];
  let [x, y, bottom] = [0, 0, 0];
  for (const rack of racks) {
    const across = size * rack.nodes.reduce((most, node) => Math.max(most, node.cards.length), 1);
    for (let first = 0; first < rack.nodes.length; first += NODES_DOWN) {
      if (x && x + across > width) [x, y] = [0, bottom + gap];
      const nodes = rack.nodes.slice(first, first + NODES_DOWN);
      placed.push({ rack: rack.name, nodes, x, y: y + label, across, size, labelled: label && !first });
      bottom = Math.max(bottom, y + label + size * nodes.length);
      x += across + gap;
    }
  }
  return { placed, height: bottom };
}

export function drawMap(canvas, listed) {
  const racks = listed.map(({ name, nodes }) => ({
    name,
    nodes: nodes.map(([node, model, cards, cordoned]) => ({ name: node, model, cards, cordoned })),
  }));
  const width = canvas.clientWidth;
  const layouts = SIZES.map((size) => layOut(racks, width, size));
  const inOneRow = ({ placed }) => placed.every((box) => box.size >= 13 && box.y === placed[0].y);
  const layout = layouts.find(inOneRow) ?? layouts.find(({ height }) => height <= TALLEST) ?? layouts.at(-1);
  boxes = layout.placed;

  const scale = window.devicePixelRatio;
  Object.assign(canvas, { width: width * scale, height: layout.height * scale });
  canvas.style.height = `${layout.height}px`;
  const pen = canvas.getContext("2d");
  const theme = getComputedStyle(canvas);
  const known = new Map();
  const colour = (name) => known.get(name) ?? known.set(name, theme.getPropertyValue(name)).get(name);
  pen.scale(scale, scale);
  pen.font = `12px ${theme.fontFamily}`;
  for (const box of boxes) drawBox(pen, box, colour);
}

function drawBox(pen, { rack, nodes, x, y, across, size, labelled }, colour) {
  const side = size - (size >= 10 ? 2 : size >= 4 ? 1 : 0);
  if (labelled) {
    let text = rack || "no rack label";
    while (text.length > 2 && pen.measureText(text).width > across + 8) text = `…${text.slice(2)}`;
    pen.fillStyle = colour("--dim");
    pen.fillText(text, x, y - 7);
  }
  nodes.forEach((node, row) => {
    pen.globalAlpha = node.cordoned ? 0.35 : 1;
    node.cards.forEach((card, column) => {
      const [left, top] = [x + column * size, y + row * size];
      const shade = colour(typeof card === "number" ? colourName(card) : `--${card}`);
      if (card === "reserved" && size >= 6) {
        Object.assign(pen, { strokeStyle: shade, lineWidth: 1.5 });
        pen.strokeRect(left + 0.75, top + 0.75, side - 1.5, side - 1.5);
      } else {
        pen.fillStyle = shade;
        pen.fillRect(left, top, side, side);
      }
    });
  });
  pen.globalAlpha = 1;
}

export function nodeAt(x, y) {
  for (const box of boxes) {
    const node = x >= box.x && x < box.x + box.across && box.nodes[Math.floor((y - box.y) / box.size)];
    if (node) return { ...node, rack: box.rack };
  }
  return null;
}
