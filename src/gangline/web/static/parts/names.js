// Names as links. One that is too long for its place is cut, and is whole in its tooltip.

import { linkTo } from "../address.js";
import { make } from "../dom.js";
import { scope } from "../session.js";

const [LONGEST_WHOLE, TAIL] = [16, 6];

const dot = (colour) => colour && make("span", { class: "dot", css: { "--colour": colour } });

const cut = (name, ...before) => make("span", { class: "cut" }, ...before, name);

// The names of jobs, pods and nodes often differ only at their ends, so those ends are kept.
function cutInside(name, ...before) {
  if (name.length <= LONGEST_WHOLE) return cut(name, ...before);
  const head = make("span", { class: "cut before-tail" }, ...before, name.slice(0, -TAIL));
  return [head, name.slice(-TAIL)];
}

export const plainName = (name, colour) => make("span", { title: name }, cut(name, dot(colour)));

export const podName = (name) => make("span", { title: name }, cutInside(name));

export const jobKey = ({ namespace, name, kind = "" }) => `${namespace}/${kind}/${name}`;

export function jobLink({ namespace, name, kind = "" }) {
  const home = make("span", { class: "dim" }, make("span", { class: "cut home" }, namespace), "/");
  const href = linkTo({ namespace, kind, job: name });
  return make("a", { href, title: `${namespace}/${name}` }, cutInside(name, home));
}

// Whoever looks at one namespace may have no right to the pages of nodes and queues.
function clusterLink(field, name, content) {
  const href = scope() ? null : linkTo({ [field]: name });
  return make(href ? "a" : "span", { href, title: name }, content);
}

export const nodeLink = (name) => clusterLink("node", name, cutInside(name));

export const queueLink = (name, colour) => clusterLink("queue", name, cut(name, dot(colour)));
