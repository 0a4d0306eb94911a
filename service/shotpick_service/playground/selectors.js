// Which selector the page works on. Every action asks afresh, since the server may have restarted.
import { $, count, element } from "./page.js";
import { call, route, state, within } from "./server.js";

export function offer(select, choices, wanted = select.value) {
  select.replaceChildren(...choices.map(([value, title]) => element("option", { value, selected: value === wanted }, title)));
}

export async function refreshSelectors() {
  const { selectors } = await call("selectors");
  offer($("selector"), selectors.map(({ name }) => [name, name]), $("selector").value || sessionStorage.selector);
  $("selector-label").hidden = selectors.length < 2;
  state.selector = selectors[$("selector").selectedIndex];
  const { name, method, pool_size, version } = state.selector;
  sessionStorage.selector = name;
  $("about").textContent = `${name}: ${method}, ${count(pool_size, "example")}, version ${version}`;
}

/** Offer the pool's own metadata wherever a filter is typed. Without a key there may be none. */
export async function offerFilters() {
  const { metadata } = await call(within(route("metadata"))).catch(() => ({}));
  const filters = Object.entries(metadata ?? {}).flatMap(([key, values]) => values.map((value) => JSON.stringify({ [key]: value })));
  $("filters").replaceChildren(...filters.slice(0, 500).map((value) => element("option", { value })));
  for (const id of ["filter", "having"]) $(id).placeholder = filters[0] ?? (metadata ? "no example has metadata" : "");
}
