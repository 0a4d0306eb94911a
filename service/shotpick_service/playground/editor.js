// Adding, changing and removing one example. Only what was touched is sent.
import { parseExact, parseObject } from "./json.js";
import { $, element, readImage, text } from "./page.js";
import { attempt, call, decide, state } from "./server.js";

const KINDS = { text: "Text", json: "JSON", call: "A tool call" };

/** Word the answer to a change, with how to take it back. `place` is what `here` gave. */
export function report(words, { warnings, undo }, place, afterwards) {
  const back = async () => {
    if (undo) await call(place(["examples"]), { method: "POST", body: undo });
    await afterwards();
  };
  return [[words, ...(warnings ?? [])].join(" "), back];
}

export function remove({ example, place, revision, afterwards, undone = afterwards }) {
  if (!confirm(`Remove the example ${example.id}?`)) return;
  decide(async () => {
    const answer = await call(place(["examples", example.id], { expected_revision: revision }), { method: "DELETE" });
    await afterwards();
    return report(`Removed ${example.id}.`, answer, place, undone);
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
export function openEditor({ title, example, like = example, action = "Save", save }) {
  const { fields, images, tools } = state.selector, fresh = !("output" in example);
  const add = (name, control) => ($("edit-fields").append(element("label", {}, name, control)), control);
  const field = (name, value, kind) => {
    const box = add(name, element("textarea", { rows: 2, value: value === undefined ? "" : text(value) })), shown = box.value;
    return { box, touched: () => fresh || box.value !== shown, read: (as = kind) => valueOf(box.value, as, name, value) };
  };
  $("editor-title").textContent = title;
  $("save").textContent = action;
  $("edit-fields").replaceChildren();
  $("edit-error").textContent = "";
  const names = typeof example.input === "string" ? [] : [...new Set([...fields, ...Object.keys(example.input ?? {})])];
  const inputs = names.length
    ? names.map((name) => [name, field(name, example.input?.[name], kindOf(like.input?.[name]) === "text" ? "text" : "json")])
    : [[null, field("Input", example.input, "text")]];
  const output = field("Output", example.output), was = kindOf(like.output);
  const offered = Object.entries(KINDS).filter(([value]) => value !== "call" || tools.length);
  const kind = add("Its type", element("select", {}, ...offered.map(([value, name]) => element("option", { value, selected: value === was }, name))));
  const metadata = field("Metadata, as JSON", example.metadata ?? {});
  const file = images && add("Picture", element("input", { type: "file", accept: "image/*" }));

  async function changes() {
    const changed = {}, touched = inputs.filter(([, one]) => one.touched());
    if (touched.length) changed.input = names.length ? Object.fromEntries(touched.map(([name, one]) => [name, one.read()])) : touched[0][1].read();
    if (output.touched() || kind.value !== was) {
      if (!output.box.value.trim()) throw new Error("The output is empty. An example needs the answer that it teaches.");
      changed.output = output.read(kind.value);
    }
    if (metadata.touched()) changed.metadata = parseObject(metadata.box.value, "Metadata");
    if (file && (file.files[0] || !example.image)) changed.image = await readImage(file.files[0]);
    return changed;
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
      if (error.status === 401 && !$("edit-key")) {
        const entry = add("Write key", element("input", { id: "edit-key", type: "password", oninput: () => ($("key").value = entry.value) }));
        entry.focus();
      }
    } finally {
      $("save").disabled = false;
    }
  };
  $("editor").showModal();
}

/** Change an example where it came from, unless someone else has since `revision`. */
export function edit({ example, place, revision, afterwards, undone = afterwards }) {
  const save = async (changed) => {
    if (!Object.keys(changed).length) return () => "Nothing was changed.";
    const answer = await call(place(["examples", example.id]), { method: "PATCH", body: { ...changed, expected_revision: revision } });
    return async () => (await afterwards(), report(`Saved ${example.id}.`, answer, place, undone));
  };
  openEditor({ title: `Example ${example.id}`, example, save });
}

export function create({ like, place, afterwards }) {
  const save = async (example) => {
    const { ids, warnings } = await call(place(["examples"]), { method: "POST", body: { examples: [example] } });
    return async () => (await afterwards(), [`Saved ${ids[0]}.`, ...(warnings ?? [])].join(" "));
  };
  openEditor({ title: "New example", example: {}, like, save });
}

$("cancel").addEventListener("click", () => $("editor").close());
