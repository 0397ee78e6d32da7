// Fetches the page that the address asks for, draws it, and keeps it up to date.

import { showScope, showSignedIn, showSignIn, watchAccount } from "./account.js";
import { amend, linkTo } from "./address.js";
import { byId, make, patch } from "./dom.js";
import { capitalised } from "./format.js";
import * as freshness from "./freshness.js";
import { paintMap } from "./parts/map.js";
import { panel } from "./parts/panels.js";
import * as place from "./place.js";
import { route, viewLinks } from "./routes.js";
import * as session from "./session.js";

const [PAUSE_MS, TYPING_PAUSE_MS] = [1500, 200];
// A replica that has died may never answer, where a new request would reach the other one. An
// answer may also just be slow, so each request that is given up doubles the next one's time.
const [LEAST_PATIENCE_MS, MOST_PATIENCE_MS] = [15_000, 300_000];
const OLD_KEY =
  "This link's key no longer works. Each time that gangline serve starts, it prints a new " +
  "link. Open the new link, or give a token.";

let [timer, request, patience] = [0, null, LEAST_PATIENCE_MS];
// Whether the screen shows something else than the address asks for.
let isLoading = true;

function load() {
  place.leave();
  session.takeKey();
  showScope();
  freshness.forget({ isLoading: true });
  isLoading = true;
  byId("page").classList.add("loading");
  refresh();
}

function stopAsking() {
  clearTimeout(timer);
  request?.abort();
}

async function refresh() {
  stopAsking();
  const token = session.token();
  if (!token || session.tokenProblem(token)) return turnAway(session.tokenProblem(token ?? ""));
  const [page, own, began] = [route(), (request = new AbortController()), Date.now()];
  let pause = PAUSE_MS;
  try {
    const answer = await ask(page.path, token, own.signal);
    const took = Date.now() - began;
    patience = Math.max(LEAST_PATIENCE_MS, 3 * took);
    if (answer.status === 401 || (answer.status === 403 && !session.isAccepted())) {
      return turnAway(refusalIn(answer));
    }
    if (answer.status === 408 || answer.status >= 429) throw new Error(answer.sentence);
    session.accept();
    if (answer.data) pause = page.pause ?? PAUSE_MS;
    show(page, answer.data ? page.draw(answer.data) : [problemIn(answer)]);
    byId("mode").hidden = !(answer.data?.answer ?? answer.data)?.foreign;
    freshness.noteAnswer(pause + 2 * took);
  } catch (error) {
    if (own.signal.aborted) return;
    if (error.name === "TimeoutError") patience = Math.min(MOST_PATIENCE_MS, 2 * patience);
    if (isLoading && session.isAccepted()) draw(page, []);
    freshness.noteTrouble(error.name === "Error" ? error.message : "Gangline does not answer.");
  }
  if (!document.hidden) timer = setTimeout(refresh, pause);
}

async function ask(path, token, cancelled) {
  const signal = AbortSignal.any([cancelled, AbortSignal.timeout(patience)]);
  const options = { headers: { "X-Gangline-Token": token }, signal };
  const response = await fetch(`api/v1/${path}`, options);
  const { ok, status, headers } = response;
  const body = await (ok ? response.json() : response.text());
  cancelled.throwIfAborted();
  if (ok) return { status, data: body };
  // A proxy in between may answer with a page of its own.
  const isOurs = body && headers.get("Content-Type")?.startsWith("text/plain");
  return { status, sentence: isOurs ? `${capitalised(body.trim())}.` : `HTTP error ${status}.` };
}

function refusalIn({ status, sentence }) {
  if (status === 401) return session.isByKey() ? OLD_KEY : sentence;
  return `${sentence} Give a namespace whose pods you may list.`;
}

function problemIn({ status, sentence }) {
  const texts = {
    403: `${sentence} Choose another namespace at the top of the page, or sign out.`,
    404: sentence.replace("; check -n", ""),
  };
  const title = { 403: "Not allowed", 404: "Not found" }[status] ?? "This cannot be shown";
  return panel({ title }, make("p", {}, texts[status] ?? sentence));
}

function turnAway(refusal) {
  for (const id of ["page", "views"]) byId(id).replaceChildren();
  byId("mode").hidden = true;
  document.title = "Gangline";
  freshness.forget();
  showSignIn(refusal);
}

function draw(page, parts) {
  showSignedIn();
  document.title = `${page.title} · Gangline`;
  patch(byId("views"), viewLinks(page.view));
  patch(byId("page"), parts);
}

function show(page, parts) {
  const link = place.focusedLink();
  draw(page, parts);
  paintMap();
  // A job's link is made anew when the job moves from one list to another.
  if (link && !isLoading && !place.focusedLink()) place.focusOn(link);
  isLoading = false;
  byId("page").classList.remove("loading");
  place.arrive();
}

function goTo(fields) {
  place.leave();
  history.pushState(null, "", linkTo(fields));
  load();
}

watchAccount({
  onSignIn: load,
  onScope: () => goTo({ view: route().view === "usage" ? "usage" : "home" }),
  onSignOut: () => goTo({ view: "home" }),
});
byId("page").addEventListener("input", (event) => {
  amend({ find: event.target.value });
  stopAsking();
  timer = setTimeout(refresh, TYPING_PAUSE_MS);
});
byId("page").addEventListener("click", (event) => {
  const button = event.target.closest("button[name]:not([aria-disabled=true])");
  if (!button) return;
  amend({ [button.name]: button.value });
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", load);
addEventListener("resize", paintMap);
load();
