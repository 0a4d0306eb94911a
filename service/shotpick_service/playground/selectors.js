// Which selector and namespace the page works on. Every action asks afresh, since the server may have restarted.
import { $, count, element } from "./page.js";
import { call, here, key, poolName, route, state } from "./server.js";

const ROLES = { anonymous: "No key", reader: "The read key", admin: "The admin key" };

export function offer(select, choices, wanted = select.value) {
  select.replaceChildren(...choices.map(([value, title]) => element("option", { value, selected: value === wanted }, title)));
}

async function refreshAccess() {
  const access = await call("access");
  if (key() && access.role === "anonymous") throw Object.assign(new Error("That API key is wrong."), { status: 401 });
  if (access.namespace || $("namespace").readOnly) $("namespace").value = access.namespace;
  $("namespace").readOnly = Boolean(access.namespace);
  Object.assign(sessionStorage, { apiKey: key(), namespace: access.namespace ? "" : $("namespace").value });
  state.access = access;
  const who = ROLES[access.role] ?? `A key that ${access.write ? "edits" : "reads"}`;
  $("who").textContent = `${who}, in ${poolName()}.`;
}

export async function refreshSelectors() {
  await refreshAccess();
  const { selectors } = await call("selectors");
  const wanted = $("selector").value || sessionStorage.selector, names = selectors.map(({ name }) => name);
  const gone = $("selector").value && !names.includes(wanted);
  offer($("selector"), names.map((name) => [name, name]), wanted);
  $("selector-label").hidden = selectors.length < 2;
  state.selector = selectors[$("selector").selectedIndex];
  if (!state.selector) return void ($("about").textContent = "The gateway, with no selector");
  const { name, method, pool_size, version } = state.selector;
  sessionStorage.selector = name;
  $("about").textContent = `${name}: ${method}, ${count(pool_size, "example")}, version ${version}`;
  if (gone) throw new Error(`The selector ${wanted} is no longer served. The page now works on ${name}.`);
}

/** Offer the pool's own metadata wherever a filter is typed, and to the admin the namespaces. */
export async function offerFilters() {
  const { metadata } = await call(here()(["metadata"])).catch(() => ({}));
  const filters = Object.entries(metadata ?? {}).flatMap(([key, values]) => values.map((value) => JSON.stringify({ [key]: value })));
  $("filters").replaceChildren(...filters.slice(0, 500).map((value) => element("option", { value })));
  for (const id of ["filter", "having"]) $(id).placeholder = filters[0] ?? (metadata ? "no example has metadata" : "");
}

export async function offerNamespaces() {
  const found = state.access.role === "admin" && state.selector ? await call(route("namespaces")) : {};
  const names = [...new Set([...Object.keys(found.namespaces ?? {}), ...(found.with_feedback ?? [])])].sort();
  $("namespaces").replaceChildren(...names.map((value) => element("option", { value })));
  $("known").textContent = names.length
    ? `Namespaces: ${names.slice(0, 8).join(", ")}${names.length > 8 ? `, and ${names.length - 8} more` : ""}.` : "";
}
