// Searching, filtering and editing the pool.
import { edit, remove } from "./editor.js";
import { $, button, buttons, card, count, parseObject, quiet } from "./page.js";
import { offerFilters, refreshSelectors } from "./selectors.js";
import { attempt, call, namespace, route, within } from "./server.js";

const PAGE = 24;
let offset = 0, first = {};

async function list() {
  const filter = JSON.stringify(parseObject($("having").value, "The filter"));
  const { examples, total, next_offset } = await call(within(route("examples"), { offset, limit: PAGE, search: $("search").value, filter }));
  if (offset && !examples.length) return (offset -= PAGE), list();
  first = examples[0] ?? first;
  $("found").textContent = count(total, "example") + (namespace() ? ` of ${namespace()}'s own` : "")
    + (total > PAGE ? `; showing ${offset + 1} to ${offset + examples.length}` : "");
  $("examples").replaceChildren(...examples.map((example) => card(example, quiet(example.id),
    buttons(button("Edit", () => edit(example, changed)), button("Remove", () => remove(example, changed))))));
  $("previous").disabled = !offset;
  $("next").disabled = next_offset === null;
}

async function changed() {
  await refreshSelectors();
  await list();
  $("found").focus();
}

export async function show() {
  offset = 0;
  $("examples").replaceChildren();
  await list();
  await offerFilters();
}

$("find").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(async () => (await refreshSelectors(), show()));
});
$("new").addEventListener("click", () => edit({}, changed, first));
$("previous").addEventListener("click", () => attempt(() => ((offset = Math.max(0, offset - PAGE)), changed())));
$("next").addEventListener("click", () => attempt(() => ((offset += PAGE), changed())));
