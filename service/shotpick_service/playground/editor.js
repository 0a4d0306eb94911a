// Adding, changing and removing one example. Only what was touched is sent.
import { parseExact, parseObject } from "./json.js";
import { changed } from "./changes.js";
import { $, button, buttons, card, element, quiet, readImage, text, titleOf } from "./page.js";
import { attempt, call, decide, poolName, route, state } from "./server.js";

const KINDS = { text: "Text", json: "JSON", call: "A tool call" };

export const whereNow = () => `${state.selector.name}, ${poolName()}`;

/** Word the answer to a change, and list how to take it back. `place` is what `here` gave. */
export function report(words, { warnings, undo }, place, afterwards, ...further) {
  const other = warnings ? " The pool also has another answer to the same question." : "";
  const back = undo ? [{ path: place(["examples"]), method: "POST", body: undo }] : [];
  return changed(words + other, whereNow(), [...back, ...further], afterwards);
}

export function remove({ example, place, revision, afterwards, undone = afterwards }) {
  if (!confirm(`Remove the example ${titleOf(example)}?`)) return;
  decide(async () => {
    const path = place(["examples", example.id], { expected_revision: revision });
    const answer = await call(path, { method: "DELETE" }).catch(async (error) => {
      if (![404, 409].includes(error.status)) throw error;
      await undone();
      throw new Error("Someone has changed or removed this example, so nothing was removed. The list is now up to date.");
    });
    await afterwards();
    return report(`Removed ${titleOf(example)}.`, answer, place, undone);
  });
}

function kindOf(value) {
  if (typeof (value ?? "") === "string") return "text";
  return state.selector.tools.length && [value].flat().every((one) => one?.name && one.arguments) ? "call" : "json";
}

/** Read a box as the kind that was chosen for it. A browser shows "\r\n" as "\n". */
function valueOf(typed, kind, title, before) {
  if (kind === "text") {
    const line = typed.trim().includes("\n") ? typed : typed.trim();
    return typeof before === "string" && before.includes("\r\n") ? line.replaceAll("\n", "\r\n") : line;
  }
  let value;
  try {
    value = parseExact(typed);
  } catch (error) {
    throw new Error(`${title} is not valid JSON (${error.message}). Mend it, or make its type Text.`);
  }
  if (kind === "call" && kindOf(value) !== "call") throw new Error(`${title} must look like {"name": "…", "arguments": {…}}.`);
  return value;
}

/**
 * Open the editor. `save` is given the fields that were changed, or for a new example all of them,
 * and returns what to announce. `like` has the kinds of values that a new example starts with.
 */
export function openEditor({ title, example, like = example, action = "Save", save, place }) {
  const { fields, images, tools } = state.selector, fresh = !("output" in example);
  let labels = [];
  const add = (name, control) => ($("edit-fields").append(element("label", {}, name, control)), control);
  const field = (name, value, kind) => {
    const box = add(name, element("textarea", { rows: 2, value: value === undefined ? "" : text(value) })), shown = box.value;
    return { box, touched: () => fresh || box.value !== shown, read: (as = kind) => valueOf(box.value, as, name, value) };
  };
  $("editor-title").textContent = title;
  $("save").textContent = action;
  $("edit-fields").replaceChildren();
  $("edit-error").textContent = "";
  $("edit-current").replaceChildren();
  const names = typeof example.input === "string" ? [] : [...new Set([...fields, ...Object.keys(example.input ?? {})])];
  const inputs = names.length
    ? names.map((name) => [name, field(name, example.input?.[name], kindOf(like.input?.[name]) === "text" ? "text" : "json")])
    : [[null, field("Input", example.input, "text")]];
  const output = field("Output", example.output), was = kindOf(like.output);
  const offered = Object.entries(KINDS).filter(([value]) => value !== "call" || tools.length);
  const kind = add("Its type", element("select", {}, ...offered.map(([value, name]) => element("option", { value, selected: value === was }, name))));
  const described = call(place(["metadata"])).then((found) => {
    if (!(labels = found.labels.map(text)).length) return;
    const options = ["", ...labels].map((value) => element("option", { value }, value));
    const list = element("select", { onchange: () => (output.box.value = list.value) }, ...options);
    kind.parentElement.after(element("label", {}, "Or choose a label", list));
  }, () => {});
  const metadata = field("Metadata, as JSON", example.metadata ?? {});
  const file = images && add("Picture", element("input", { type: "file", accept: "image/*" }));

  async function changes() {
    const made = {}, touched = inputs.filter(([, one]) => one.touched());
    if (touched.length) made.input = names.length ? Object.fromEntries(touched.map(([name, one]) => [name, one.read()])) : touched[0][1].read();
    if (output.touched() || kind.value !== was) {
      if (!output.box.value.trim()) throw new Error("The output is empty. An example needs the answer that it teaches.");
      made.output = output.read(kind.value);
      await described;
      const label = text(made.output);
      if (labels.length && !labels.includes(label) && !confirm(`“${label}” is not one of the pool's labels. Add it as a new one?`)) {
        throw new Error("Nothing was saved. Choose a label from the list.");
      }
    }
    if (metadata.touched()) made.metadata = parseObject(metadata.box.value, "Metadata");
    if (file && (file.files[0] || !example.image)) made.image = await readImage(file.files[0]);
    return made;
  }

  $("edit").onsubmit = async (event) => {
    event.preventDefault();
    $("save").disabled = true;
    try {
      const finish = await save(await changes());
      $("editor").close();
      attempt(finish);
    } catch (error) {
      $("edit-error").textContent = error.message;
      $("edit-current").replaceChildren(...(error.offer ?? []));
      if (error.status === 401 && !$("edit-key")) {
        const entry = add("Write key", element("input", { id: "edit-key", type: "password", oninput: () => ($("key").value = entry.value) }));
        entry.focus();
      }
    } finally {
      $("save").disabled = false;
    }
  };
  if (!$("editor").open) $("editor").showModal();
}

/** Change an example where it came from, unless someone else has since `revision`. */
export function edit(about) {
  const { example, place, revision, afterwards, undone = afterwards } = about;
  async function conflict(error) {
    if (error.status === 404) throw new Error("Someone has removed this example, so nothing was saved.");
    if (error.status !== 409) throw error;
    const { pool_revision } = await call(route()), now = await call(place(["examples", example.id]));
    const again = buttons(button("Edit this version", () => edit({ ...about, example: now, revision: pool_revision })));
    const offer = [element("ul", {}, card(now, quiet("It now reads:"), again))];
    throw Object.assign(new Error("Someone has changed this example since you opened it, so nothing was saved."), { offer });
  }
  const save = async (fields) => {
    if (!Object.keys(fields).length) return () => "Nothing was changed.";
    const body = { ...fields, expected_revision: revision };
    const answer = await call(place(["examples", example.id]), { method: "PATCH", body }).catch(conflict);
    return async () => (await afterwards(), report(`Saved ${titleOf(example)}.`, answer, place, undone));
  };
  openEditor({ title: `An example in ${poolName()}`, example, save, place });
}

export function create({ like, place, afterwards }) {
  const where = poolName();
  const save = async (example) => {
    const answer = await call(place(["examples"]), { method: "POST", body: { examples: [example] } });
    return async () => {
      await afterwards();
      if (answer.duplicates) return `The pool has ${titleOf(example)} already, with that same answer.`;
      return report(`Added ${titleOf(example)} to ${where}.`, answer, place, afterwards);
    };
  };
  openEditor({ title: `A new example in ${where}`, example: {}, like, save, place });
}

$("cancel").addEventListener("click", () => $("editor").close());
