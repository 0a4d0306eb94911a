// Trying a query or a conversation, beside nearest neighbours.
import { parseObject } from "./json.js";
import { $, card, count, element, folded, imageUrl, quiet, readImage, text } from "./page.js";
import { offer, offerFilters, offerNamespaces, refreshSelectors } from "./selectors.js";
import { attempt, call, key, namespace, route, state } from "./server.js";
import * as turns from "./turns.js";

const REASONS = {
  eos: "the policy stopped",
  max_shots: "max shots reached",
  max_demo_tokens: "nothing else fits the token budget",
  max_distance: "nothing else is near enough",
  pool_exhausted: "no eligible example is left",
};
const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;
const boxes = () => [...$("query").querySelectorAll("textarea")];
const copied = { prompt: "", curl: "" };
let shape;

/** Fit the form to the selector. What was typed stays, also over a visit to another page. */
function showForm() {
  const { name, fields, images, max_shots, tools } = state.selector;
  $("image-label").hidden = !images;
  $("max_shots").placeholder = max_shots;
  $("add-turn").hidden = $("turns").hidden = $("pasting").hidden = images || fields.length > 0;
  $("add-call").hidden = $("add-result").hidden = $("turns").hidden || !tools.length;
  turns.showFor(name);
  if (shape === (shape = JSON.stringify(fields))) return;
  const typed = JSON.parse(sessionStorage.query ?? "[]");
  const box = (value = "") => element("textarea", { rows: 2, value, placeholder: "Enter selects; Shift+Enter adds a line" });
  $("query").replaceChildren(...(fields.length ? fields : ["Query"]).map((title, i) => element("label", {}, title, box(typed[i]))));
  if ([document.body, $("key")].includes(document.activeElement)) boxes()[0].focus();
}

function remember() {
  sessionStorage.query = JSON.stringify(Object.assign(JSON.parse(sessionStorage.query ?? "[]"), boxes().map((box) => box.value)));
  turns.remember();
}

/** Move what is typed as the query up among the earlier turns, and add one more after it. */
function goOn(role, content = "") {
  const [box] = boxes();
  if (!box) return select(); // It says what is missing, such as a key.
  if (box.value.trim() || role === "assistant") turns.add({ role: "user", content: box.value });
  box.value = "";
  const added = turns.add({ role, content });
  (role === "assistant" ? box : added).focus();
  remember();
}

/** Replace the conversation by these messages. */
export function use(messages, selector = state.selector.name) {
  turns.showFor(selector, messages);
  for (const box of boxes()) box.value = "";
  sessionStorage.query = "[]";
}

async function requestBody() {
  const { name, fields, images } = state.selector;
  const values = boxes().map((box) => box.value);
  const earlier = $("turns").hidden ? [] : turns.messages();
  const body = earlier.length
    ? { messages: [...earlier, ...(values[0].trim() ? [{ role: "user", content: values[0] }] : [])] }
    : { query: fields.length ? Object.fromEntries(fields.map((field, i) => [field, values[i]])) : values[0] };
  if (images) body.image = await readImage($("image").files[0]);
  if (!$("selector-label").hidden) body.selector = name;
  if (namespace()) body.namespace = namespace();
  if ($("version").value) body.version = $("version").value;
  for (const id of ["max_shots", "max_demo_tokens"]) if ($(id).value) body[id] = Number($(id).value);
  if ($("format").value !== "text") body.format = $("format").value;
  if ($("placement").value) body.placement = $("placement").value;
  if ($("filter").value.trim()) body.filter = parseObject($("filter").value, "The filter");
  return body;
}

function stepCard(step, number, selection) {
  const chance = [`stop ${Math.round(100 * step.stop_probability)}%`,
    element("meter", { value: step.stop_probability, ariaHidden: "true" })];
  const place = selection.demonstrations.findIndex((shown) => shown.id === step.id);
  if (place < 0) return element("li", { className: "end" }, quiet(`Step ${number} · `, ...chance), "No further example");
  const note = `Step ${number} · shown as no. ${place + 1} · ${step.demo_tokens} tokens in all · `;
  return card(selection.demonstrations[place], quiet(note, ...chance));
}

function showColumn(id, { demonstrations, demo_tokens, stop_reason, truncated }, cards) {
  const pinned = demonstrations.filter((shown) => shown.pinned).map((shown) => card(shown, quiet("Pinned: it opens every prompt")));
  $(id).querySelector("p").textContent =
    `${count(demonstrations.length, "shot")}, ${demo_tokens} tokens; ${REASONS[stop_reason] ?? stop_reason}`
    + (truncated ? ". Only the start of the query was embedded" : "");
  $(id).querySelector("ol").replaceChildren(...pinned, ...cards);
}

function showPrediction(prediction) {
  $("prediction").hidden = !prediction;
  if (!prediction) return;
  const named = (output) => (output === null ? "a reply" : typeof output === "string" ? output : JSON.stringify(output));
  const percent = ({ confidence }) => `${Math.floor(100 * confidence)}%`;
  const others = prediction.alternatives.filter((one) => one.confidence >= 0.01).map((one) => `${named(one.output)} ${percent(one)}`);
  $("prediction").replaceChildren("Without an LLM: ", element("strong", {}, named(prediction.output)), `, ${percent(prediction)} sure`,
    others.length ? `; or else ${others.join(", ")}.` : ".", prediction.out_of_scope ? " The query seems out of scope." : "");
}

/** Write a message of any provider as a person would read it. */
function readable(message) {
  const part = (one) => one.text ?? (one.type === "tool_use" ? `calls ${one.name}(${text(one.input)})` : one.type === "tool_result" ? `result: ${text(one.content)}` : "[image…]");
  const said = Array.isArray(message.content) ? message.content.map(part) : [message.content ?? message.output];
  const calls = [...(message.tool_calls ?? []).map((call) => call.function), ...(message.name ? [message] : [])];
  const lines = [...said, ...calls.map((call) => `calls ${call.name}(${text(call.arguments)})`)];
  return `[${message.role ?? (message.name ? "assistant" : "tool")}]\n${lines.filter(Boolean).join("\n")}`;
}

function showResult(selection, body) {
  showPrediction(selection.prediction);
  const { prompt, system, messages, instructions, input, warnings, explanation: { steps, knn } } = selection;
  showColumn("policy", selection, steps.map((step, i) => stepCard(step, i + 1, selection)));
  showColumn("knn", knn, knn.demonstrations.filter((shown) => !shown.pinned).reverse().map(
    (shown, i) => card(shown, quiet(`Neighbour ${i + 1} · similarity ${shown.score.toFixed(2)}`))));
  const written = () => prompt ?? JSON.stringify(input ? { instructions, input } : system === undefined ? messages : { system, messages }, null, 2);
  const opening = system || instructions ? [{ role: "system", content: system ?? instructions }] : [];
  $("prompt").textContent = prompt ?? [...opening, ...(messages ?? input)].map(readable).join("\n\n");
  $("tools").replaceChildren(selection.tools ? folded(`${count(selection.tools.length, "tool")} offered: ${selection.tools.map((tool) => tool.function?.name ?? tool.name).join(", ")}`, JSON.stringify(selection.tools, null, 2)) : "");
  $("masked").hidden = !/<[a-z0-9_]+_\d+>/.test(JSON.stringify([selection.demonstrations, knn.demonstrations]));
  copied.prompt = written();
  $("curl").textContent = copied.curl = curlLine(body);
  $("warnings").textContent = (warnings ?? []).join("\n");
  $("asked").hidden = !body.image;
  if (body.image) $("asked").src = imageUrl(body.image);
}

function curlLine({ image, ...body }) {
  const header = key() ? ' \\\n  -H "Authorization: Bearer $SHOTPICK_API_KEY"' : "";
  const curl = `curl ${quoted(new URL("select", location).href)} \\\n`
    + `  -H 'Content-Type: application/json'${header} \\\n  -d`;
  const json = JSON.stringify(body);
  if (!image) return `${curl} ${quoted(json)}`;
  const opening = quoted(`${json.slice(0, -1)},"image":"`);
  return `{ printf %s ${opening}; base64 < ${quoted($("image").files[0].name)}; echo '"}'; } |\n${curl} @-`;
}

async function offerChoices() {
  const { versions } = await call(route("versions"));
  offer($("version"), [["", "as served"], ...versions.map(({ version }) => [version, version])]);
  await offerFilters();
}

export async function show() {
  $("result").hidden = true;
  showForm();
  await offerChoices();
}

export function select() {
  attempt(async () => {
    try {
      await refreshSelectors();
      showForm();
      await offerChoices();
      await offerNamespaces();
      const body = await requestBody();
      showResult(await call("select", { method: "POST", body: { ...body, explain: true, record: false } }), body);
      $("result").hidden = false;
    } catch (error) {
      if (error.name !== "AbortError") $("result").hidden = true;
      throw error;
    }
  });
}

export const typed = () => boxes().some((box) => box.value.trim());

$("form").addEventListener("input", remember);
$("form").addEventListener("submit", (event) => { event.preventDefault(); select(); });
$("query").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("form").requestSubmit();
});

$("add-turn").addEventListener("click", () => goOn("assistant"));
$("add-result").addEventListener("click", () => goOn("result"));
$("add-call").addEventListener("click", () => goOn("call", JSON.stringify({ name: state.selector?.tools[0]?.function.name, arguments: {} })));
$("use-pasted").addEventListener("click", () => attempt(() => {
  use(turns.messagesIn($("pasted").value));
  $("pasting").open = false;
}));

for (const name of Object.keys(copied)) {
  $(`copy-${name}`).addEventListener("click", async ({ target }) => {
    try {
      await navigator.clipboard.writeText(copied[name]);
      target.textContent = "Copied";
    } catch { // There is no clipboard on plain HTTP, except on localhost.
      $(name).textContent = copied[name];
      getSelection().selectAllChildren($(name));
      target.textContent = "Press Ctrl+C";
    }
    setTimeout(() => (target.textContent = "Copy"), 2000);
  });
}
