// The address after # says what to show, so every page, search and page number has a link.

const PAGE_NUMBERS = ["page", "waiting", "running", "ended"];

export const address = () => new URLSearchParams(location.hash.slice(1));

export const linkTo = (fields) => `#${new URLSearchParams(fields)}`;

// Changes the present address, and adds no step to the browser's history.
export function amend(fields) {
  const amended = address();
  if ("find" in fields) for (const name of PAGE_NUMBERS) amended.delete(name);
  for (const [name, value] of Object.entries(fields)) {
    if (value) amended.set(name, value);
    else amended.delete(name);
  }
  history.replaceState(history.state, "", `${amended}` ? `#${amended}` : location.pathname);
}

// The search and the page numbers, as the API takes them.
export function listQuery(limit) {
  const [given, query] = [address(), new URLSearchParams({ limit })];
  if (given.get("find")) query.set("find", given.get("find"));
  for (const name of PAGE_NUMBERS) {
    if (/^[1-9][0-9]{0,8}$/.test(given.get(name))) query.set(name, given.get(name));
  }
  return query;
}
