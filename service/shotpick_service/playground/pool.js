// Searching, filtering and editing the pool.
import { create, edit, remove } from "./editor.js";
import { parseObject } from "./json.js";
import { $, button, buttons, card, count, quiet } from "./page.js";
import { offerFilters, refreshSelectors } from "./selectors.js";
import { attempt, call, here, namespace } from "./server.js";

const PAGE = 24;
let offsets = [0], next = null, first = {};

async function list() {
  const filter = JSON.stringify(parseObject($("having").value, "The filter")), offset = offsets.at(-1), from = here();
  const { examples, total, next_offset, pool_revision } = await call(from(["examples"], { offset, limit: PAGE, search: $("search").value, filter }));
  if (offset && !examples.length) return offsets.pop(), list();
  [first, next] = [examples[0] ?? {}, next_offset];
  $("found").textContent = count(total, "example") + (namespace() ? ` of ${namespace()}'s own` : "")
    + (total > examples.length ? `; showing ${offset + 1} to ${offset + examples.length}` : "");
  $("examples").replaceChildren(...examples.map((example) => {
    const about = { example, place: from, revision: pool_revision, afterwards: changed };
    return card(example, quiet(example.id), buttons(button("Edit", () => edit(about)), button("Remove", () => remove(about))));
  }));
  $("previous").disabled = !offset;
  $("next").disabled = next === null;
}

async function changed() {
  await refreshSelectors();
  await list();
  $("found").focus();
}

export async function show() {
  offsets = [0];
  await list();
  await offerFilters();
}

$("find").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(async () => (await refreshSelectors(), show()));
});
$("new").addEventListener("click", () => attempt(async () => {
  await refreshSelectors(); // The namespace may have been typed just now.
  const place = here(), { sample_output: output } = await call(place(["metadata"]));
  await list();
  create({ like: { ...first, output }, place, afterwards: changed });
}));
$("previous").addEventListener("click", () => attempt(() => (offsets.length > 1 && offsets.pop(), changed())));
$("next").addEventListener("click", () => attempt(() => (next > offsets.at(-1) && offsets.push(next), changed())));
