// Users' text only ever enters the page as text nodes.
const $ = (id) => document.getElementById(id);
const REASONS = {
  eos: "the policy stopped",
  max_shots: "max shots reached",
  max_demo_tokens: "nothing else fits the token budget",
  pool_exhausted: "no eligible example is left",
};
let selectors = [];
let latest = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const chosen = () => selectors[$("selector").selectedIndex];
const imageUrl = (base64) => `data:image/png;base64,${base64}`; // Browsers find the true type.
const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

function showSelector() {
  const { name, method, pool_size, version, fields, images, max_shots } = chosen();
  $("image-label").hidden = !images;
  $("about").textContent = `${name}: ${method}, ${pool_size.toLocaleString()} examples, version ${version}`;
  $("max_shots").placeholder = max_shots;
  const titles = fields.length ? fields : ["Query"];
  const box = () => element("textarea", { rows: 2, placeholder: "Enter selects; Shift+Enter adds a line" });
  $("query").replaceChildren(...titles.map((title) => element("label", {}, title, box())));
  $("result").hidden = true;
}

function readImage() {
  const [file] = $("image").files;
  if (!file) throw new Error("This selector needs an image.");
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1]);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function requestBody() {
  const { name, fields, images } = chosen();
  const values = [...$("query").querySelectorAll("textarea")].map((box) => box.value);
  const body = { query: fields.length ? Object.fromEntries(fields.map((f, i) => [f, values[i]])) : values[0] };
  if (images) body.image = await readImage();
  if (selectors.length > 1) body.selector = name;
  for (const id of ["max_shots", "max_demo_tokens"]) if ($(id).value) body[id] = Number($(id).value);
  if ($("format").value !== "text") body.format = $("format").value;
  try {
    if ($("filter").value.trim()) body.filter = JSON.parse($("filter").value);
  } catch {
    throw new Error('The filter must be a JSON object, such as {"lang": "de"}.');
  }
  return body;
}

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value.trim()) headers.Authorization = `Bearer ${$("key").value.trim()}`;
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : {});
  if (response.ok) return response.json();
  if (response.status === 401) {
    $("key-label").hidden = false;
    $("key").focus();
    throw new Error(headers.Authorization ? "That API key is wrong." : "This server needs an API key.");
  }
  const { detail } = await response.json().catch(() => ({ detail: `HTTP ${response.status}` }));
  throw new Error(Array.isArray(detail) ? detail.map((problem) => problem.msg).join("; ") : detail);
}

function card(shown, ...notes) {
  const fields = typeof shown.input === "string" ? [] : Object.entries(shown.input);
  const input = fields.map(([name, value]) => `${name}: ${text(value)}`).join("\n") || shown.input;
  return element("li", {},
    element("p", { className: "quiet" }, ...notes),
    shown.image ? element("img", { src: imageUrl(shown.image), alt: `Example ${shown.id}` }) : "",
    element("p", { dir: "auto" }, input),
    element("p", { className: "output", dir: "auto" }, text(shown.output)));
}

function stepCard(step, number, selection) {
  const chance = [`stop ${Math.round(100 * step.stop_probability)}%`,
    element("meter", { value: step.stop_probability, ariaHidden: "true" })];
  const place = selection.demonstrations.findIndex((shown) => shown.id === step.id);
  if (place < 0) {
    const note = element("p", { className: "quiet" }, `Step ${number} · `, ...chance);
    return element("li", { className: "end" }, note, "No further example");
  }
  const note = `Step ${number} · shown as no. ${place + 1} · ${step.demo_tokens} tokens in all · `;
  return card(selection.demonstrations[place], note, ...chance);
}

function showColumn(id, selection, cards) {
  const { demonstrations: { length }, demo_tokens, stop_reason, truncated } = selection;
  $(id).querySelector("p").textContent =
    `${length} shot${length === 1 ? "" : "s"}, ${demo_tokens} tokens; ${REASONS[stop_reason] ?? stop_reason}`
    + (truncated ? ". Only the start of the query was embedded" : "");
  $(id).querySelector("ol").replaceChildren(...cards);
}

function showResult(selection, body) {
  const { steps, knn } = selection.explanation;
  showColumn("policy", selection, steps.map((step, i) => stepCard(step, i + 1, selection)));
  showColumn("knn", knn, knn.demonstrations.toReversed().map(
    (shown, i) => card(shown, `Neighbour ${i + 1} · similarity ${shown.score.toFixed(2)}`)));
  const { prompt, system, messages } = selection;
  const short = (name, value) => (name === "url" || name === "data" ? `${value.slice(0, 48)}…` : value);
  $("prompt").textContent = prompt ?? JSON.stringify(system === undefined ? messages : { system, messages }, short, 2);
  $("curl").textContent = curlLine(body);
  $("asked").hidden = !body.image;
  if (body.image) $("asked").src = imageUrl(body.image);
}

function curlLine({ image, ...body }) {
  const key = $("key").value ? ' \\\n  -H "Authorization: Bearer $SHOTPICK_API_KEY"' : "";
  const curl = `curl ${quoted(new URL("select", location).href)} \\\n`
    + `  -H 'Content-Type: application/json'${key} \\\n  -d`;
  const json = JSON.stringify(body);
  if (!image) return `${curl} ${quoted(json)}`;
  const opening = quoted(`${json.slice(0, -1)},"image":"`);
  return `{ printf %s ${opening}; base64 < ${quoted($("image").files[0].name)}; echo '"}'; } |\n${curl} @-`;
}

async function attempt(work) {
  const mine = ++latest;
  let problem = "";
  try {
    await work(() => mine === latest);
  } catch (error) {
    problem = error instanceof TypeError ? `The request could not be sent: ${error.message}` : error.message;
  }
  if (mine !== latest) return;
  $("error").textContent = problem;
  $("error").hidden = !problem;
  if (problem) $("result").hidden = true;
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(async (isLatest) => {
    const body = await requestBody();
    const selection = await call("select", { ...body, explain: true });
    if (!isLatest()) return;
    showResult(selection, body);
    $("result").hidden = false;
  });
});

$("query").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches("textarea")) return;
  event.preventDefault();
  $("form").requestSubmit();
});

$("selector").addEventListener("change", showSelector);

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const source = $(button.dataset.copy);
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch { // There is no clipboard on plain HTTP, except on localhost.
      getSelection().selectAllChildren(source);
      button.textContent = "Press Ctrl+C";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

attempt(async () => {
  ({ selectors } = await call("selectors"));
  $("selector").append(...selectors.map(({ name }) => element("option", {}, name)));
  $("selector-label").hidden = selectors.length < 2;
  showSelector();
  $("query").querySelector("textarea").focus();
});
