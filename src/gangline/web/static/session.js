// Who is signed in. It is kept for this tab only.

import { address, amend } from "./address.js";

const NAMESPACE = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

export const token = () => sessionStorage.getItem("token");

// The one namespace that is being looked at, or "" for all.
export const scope = () => sessionStorage.getItem("namespace") ?? "";

export const isByKey = () => sessionStorage.getItem("by") === "key";

// Whether the token has been let in yet. Until then, a refusal belongs in the sign-in form.
export const isAccepted = () => sessionStorage.getItem("accepted") === "yes";

export const accept = () => sessionStorage.setItem("accepted", "yes");

export const setScope = (namespace) => sessionStorage.setItem("namespace", namespace);

export function signIn(given, namespace = "", by = "token") {
  signOut();
  for (const [name, value] of Object.entries({ token: given, namespace, by })) {
    sessionStorage.setItem(name, value);
  }
}

export function signOut() {
  for (const name of ["token", "namespace", "by", "accepted"]) sessionStorage.removeItem(name);
}

// Signs in with the key in the link that `serve` prints, and takes it out of the address.
export function takeKey() {
  if (!address().has("key")) return;
  signIn(address().get("key"), "", "key");
  amend({ key: "" });
}

// A token as it was pasted, without the spaces, quotes or "Bearer" that may come with it.
export const cleanToken = (text) => text.replace(/^[\s"']*(bearer\s+)?|[\s"']+$/gi, "");

export const cleanNamespace = (text) => text.trim().toLowerCase();

// What is wrong with a token that no request could carry, or "".
export function tokenProblem(text) {
  const [stray] = text.match(/[^ -~]/u) ?? [];
  if (!stray) return "";
  const code = stray.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return `The token has the character ${stray} (U+${code}), which no token has. Copy it again.`;
}

export const namespaceProblem = (text) =>
  !text || NAMESPACE.test(text) ? "" : "A namespace has only letters, digits and dashes.";
