// Says how old the page is. This runs by the clock, so it also tells of a request that hangs.

import { byId } from "./dom.js";
import { clock } from "./format.js";

const GRACE_MS = 8000;

let [updated, due, trouble] = [null, Infinity, ""];

// A page is being loaded, or none is wanted.
export function forget({ isLoading = false } = {}) {
  [updated, due, trouble] = [null, isLoading ? Date.now() + GRACE_MS : Infinity, ""];
  show();
}

// The page is up to date, and the next answer is expected within `expectedMs`.
export function noteAnswer(expectedMs) {
  [updated, due, trouble] = [Date.now(), Date.now() + expectedMs + GRACE_MS, ""];
  show();
}

export function noteTrouble(sentence) {
  trouble = sentence;
  show();
}

function show() {
  const cause = trouble || (Date.now() > due ? "Gangline has not answered." : "");
  const time = updated && clock(updated / 1000, { withSeconds: true });
  const state = time
    ? `This page is out of date: it shows the cluster at ${time}.`
    : "This page has not loaded.";
  setText("status", cause ? "Not up to date" : time ? `Updated ${time}` : "");
  setText("warning", cause && `${state} ${cause} Still trying.`);
  byId("warning").hidden = !cause;
  document.body.classList.toggle("stale", Boolean(cause));
}

// A screen reader reads an alert again whenever its text is set.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

setInterval(show, 500);
