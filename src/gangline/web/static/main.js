// Signing in, choosing the view, and keeping it fresh. The address after # says what to show.

import { showOverview } from "./overview.js";
import { jobPage, namespacePage } from "./pages.js";
import { make } from "./parts.js";

const PAUSE_MS = 1500;
const READING = "This is Gangline's reading of the cluster, which it does not schedule.";

const byId = (id) => document.getElementById(id);
let [timer, latestRequest] = [0, 0];

function reveal(id) {
  for (const each of ["sign-in", "overview", "page"]) byId(each).hidden = each !== id;
}

function tell(text, isTrouble) {
  Object.assign(byId("status"), { textContent: text, className: isTrouble ? "trouble" : "" });
}

function showPage(parts) {
  reveal("page");
  byId("page").replaceChildren(...parts);
}

// What to ask for, and what to do with the answer.
function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (place.has("key")) {
    sessionStorage.setItem("token", place.get("key"));
    history.replaceState(null, "", location.pathname);
  }
  const namespace = place.get("namespace") ?? sessionStorage.getItem("namespace");
  const jobs = `namespaces/${encodeURIComponent(namespace)}/jobs`;
  if (place.has("job")) return [`${jobs}/${encodeURIComponent(place.get("job"))}`, (data) => showPage(jobPage(data))];
  if (namespace) return [jobs, (data) => showPage(namespacePage(namespace, data))];
  const show = (data) => {
    reveal("overview");
    showOverview(data);
  };
  return [`overview?${new URLSearchParams({ find: byId("find").value })}`, show];
}

async function refresh() {
  clearTimeout(timer);
  const [[path, show], request] = [route(), ++latestRequest];
  const token = sessionStorage.getItem("token");
  if (!token) return reveal("sign-in");
  try {
    const response = await fetch(`api/v1/${path}`, { headers: { "X-Gangline-Token": token } });
    const body = await (response.ok ? response.json() : response.text());
    if (request !== latestRequest) return;
    if (response.status === 401 || response.status === 403) {
      tell(body, true);
      return reveal("sign-in");
    }
    if (response.status === 404) showPage([make("div", { className: "panel" }, "There is no such job now.")]);
    else if (!response.ok) throw new Error(body);
    else if (getSelection().isCollapsed) show(body); // Redrawing would drop what is being copied.
    byId("mode").textContent = (body.answer ?? body).foreign ? READING : "";
    tell(`Updated ${new Date().toLocaleTimeString()}`);
  } catch (error) {
    tell(`Not up to date: ${error.message}`, true);
  }
  if (request === latestRequest && !document.hidden) timer = setTimeout(refresh, PAUSE_MS);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  for (const [name, value] of new FormData(event.target)) sessionStorage.setItem(name, value.trim());
  event.target.reset();
  refresh();
});
byId("find").addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
});
document.addEventListener("visibilitychange", refresh);
window.addEventListener("hashchange", refresh);
refresh();
