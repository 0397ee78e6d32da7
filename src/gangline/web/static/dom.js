// Building elements, and bringing the page up to date without replacing what is in use.
// Text goes in as text, never as markup.

// `css` holds styles, and the other attributes are set as they are. `key` tells `patch` which
// old element a new one stands for. Children that are null, false or "" are left out.
export function make(tag, attributes, ...children) {
  const { css = {}, key, ...rest } = attributes;
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries({ ...rest, "data-key": key })) {
    if (value != null) element.setAttribute(name, value);
  }
  for (const [name, value] of Object.entries(css)) element.style.setProperty(name, value);
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

export const byId = (id) => document.getElementById(id);

const isShown = (child) => child != null && child !== false && child !== "";

// Gives `parent` the children `wanted`. An old node that stands for one of them is edited and
// kept, so that the selection, the focus and what is being typed stay as they are.
export function patch(parent, wanted) {
  const old = new Map();
  for (const node of parent.childNodes) {
    if (!old.has(identity(node))) old.set(identity(node), []);
    old.get(identity(node)).push(node);
  }
  const children = wanted.flat().filter(isShown).map((fresh) => {
    const kept = old.get(identity(fresh))?.shift();
    return kept ? edited(kept, fresh) : fresh;
  });
  for (const unwanted of [...old.values()].flat()) unwanted.remove();
  let next = parent.firstChild;
  for (const child of children) {
    // Moving a node drops its focus and selection, so the others are moved around it.
    if (child === next || (comesAfter(child, next) && isInUse(child))) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

const identity = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function comesAfter(node, other) {
  if (node.parentNode !== other?.parentNode) return false;
  return Boolean(other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING);
}

function isInUse(node) {
  const { anchorNode, focusNode } = getSelection();
  return [document.activeElement, anchorNode, focusNode].some((each) => node.contains(each));
}

function edited(old, fresh) {
  if (old instanceof Text) editText(old, fresh.data);
  else if (!(old instanceof HTMLCanvasElement) && !isSame(old, fresh)) editElement(old, fresh);
  return old;
}

// What is typed in an input is no attribute of it, so equal nodes may show different text.
const isSame = (old, fresh) =>
  old.isEqualNode(fresh) && !(old.matches("input") || old.querySelector("input"));

// Only the part that differs is replaced, which keeps a selection of the rest.
function editText(node, text) {
  const old = node.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

function editElement(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The Content-Security-Policy refuses a style that is set as an attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  if (old instanceof HTMLInputElement && old !== document.activeElement) old.value = fresh.value;
  patch(old, [...fresh.childNodes]);
}
