// Where the reader was on each page of the browser's history: the scroll position and the link
// in focus. The browser cannot restore these, as a page is empty until its answer comes.

import { byId } from "./dom.js";

history.scrollRestoration = "manual";

// The history entry whose page is on the screen, if one is.
let shownEntry = null;

function presentEntry() {
  if (!history.state?.entry) history.replaceState({ entry: `${Math.random()}` }, "");
  return history.state.entry;
}

// A link's address, with the id of the list that it is in. Rows come and go, and these do not.
export function focusedLink() {
  const link = document.activeElement?.closest("main a");
  return link ? { href: link.getAttribute("href"), list: link.closest("[id]").id } : null;
}

export function focusOn(wanted) {
  const links = [...byId("page").querySelectorAll("a")];
  const same = links.filter((link) => link.getAttribute("href") === wanted?.href);
  const link = same.find((each) => each.closest("[id]").id === wanted.list) ?? same.at(-1);
  (link ?? byId("page")).focus({ preventScroll: true });
}

export function leave() {
  if (!shownEntry) return;
  const place = { top: scrollY, link: focusedLink() };
  sessionStorage.setItem(`place ${shownEntry}`, JSON.stringify(place));
  shownEntry = null;
}

// Call this once a page is drawn. A page that was not visited before opens at its top.
export function arrive() {
  if (shownEntry === presentEntry()) return;
  shownEntry = presentEntry();
  const { top = 0, link } = JSON.parse(sessionStorage.getItem(`place ${shownEntry}`)) ?? {};
  if (!document.activeElement?.closest("header, input")) focusOn(link);
  scrollTo(0, top);
}

addEventListener("pagehide", leave);
