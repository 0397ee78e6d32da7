// The sign-in form, and the namespace field and sign-out button in the header.

import { byId } from "./dom.js";
import * as session from "./session.js";

const [form, account] = [byId("sign-in"), byId("account")];

// The form keeps what was typed, so that one field can be put right.
export function showSignIn(refusal = "") {
  byId("refusal").textContent = refusal;
  [form.hidden, account.hidden] = [false, true];
}

export function showSignedIn() {
  if (!form.hidden) form.reset();
  [form.hidden, account.hidden] = [true, false];
}

export function showScope() {
  account.elements.scope.value = session.scope();
}

export function watchAccount({ onSignIn, onScope, onSignOut }) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const token = session.cleanToken(form.elements.token.value);
    const namespace = session.cleanNamespace(form.elements.namespace.value);
    const problem = session.tokenProblem(token) || session.namespaceProblem(namespace);
    if (problem || !token) return showSignIn(problem || "Give a token.");
    session.signIn(token, namespace);
    onSignIn();
  });
  const field = account.elements.scope;
  field.addEventListener("input", () => {
    field.setCustomValidity(session.namespaceProblem(session.cleanNamespace(field.value)));
  });
  account.addEventListener("submit", (event) => {
    event.preventDefault();
    session.setScope(session.cleanNamespace(field.value));
    onScope();
  });
  byId("sign-out").addEventListener("click", () => {
    session.signOut();
    form.reset();
    onSignOut();
  });
}
