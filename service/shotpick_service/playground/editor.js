// Adding, changing and removing one example.
import { $, element, parseObject, readImage, text } from "./page.js";
import { attempt, call, route, state, within } from "./server.js";

export const save = (example) => call(within(route("examples")), { method: "POST", body: { examples: [example] } });

export function remove(example, afterwards) {
  if (!confirm(`Remove the example ${example.id}?`)) return;
  attempt(async () => {
    await call(within(route("examples", example.id)), { method: "DELETE" });
    await afterwards();
    return `Removed ${example.id}.`;
  });
}

/** A value that was JSON stays JSON, and text stays text, even if it spells a number. */
function asBefore(typed, before, title) {
  if (typeof (before ?? "") === "string") return typed;
  try {
    return JSON.parse(typed);
  } catch {
    throw new Error(`${title} must be JSON, like the pool's other examples.`);
  }
}

/** Without an `id`, it is a new example, and `like` is one whose kinds of values it should have. */
export function edit(example, afterwards, like = example) {
  const { fields, images } = state.selector;
  const box = (title, value) => {
    const made = element("textarea", { rows: 2, value: value === undefined ? "" : text(value) });
    $("edit-fields").append(element("label", {}, title, made));
    return made;
  };
  $("editor-title").textContent = example.id ? `Example ${example.id}` : "New example";
  $("edit-fields").replaceChildren();
  const inputs = fields.length ? fields.map((name) => box(name, example.input?.[name])) : [box("Input", example.input)];
  const output = box("Output", example.output);
  const metadata = box("Metadata, as JSON", example.metadata ?? {});
  const file = element("input", { type: "file", accept: "image/*" });
  if (images) $("edit-fields").append(element("label", {}, "Picture", file));
  $("edit-error").textContent = "";
  $("edit").onsubmit = async (event) => {
    event.preventDefault();
    try {
      const named = fields.map((name, i) => [name, asBefore(inputs[i].value, like.input?.[name], name)]);
      const { ids, warnings } = await save({
        ...example,
        input: fields.length ? Object.fromEntries(named) : inputs[0].value,
        output: asBefore(output.value, like.output, "The output"),
        metadata: parseObject(metadata.value, "Metadata"),
        ...(images && (file.files[0] || !example.image) && { image: await readImage(file.files[0]) }),
      });
      $("editor").close();
      attempt(async () => (await afterwards(), [`Saved ${ids[0]}.`, ...(warnings ?? [])].join(" ")));
    } catch (error) {
      $("edit-error").textContent = error.message;
      if (error.status === 401 && !$("edit-key")) {
        const entry = element("input", { id: "edit-key", type: "password", oninput: () => ($("key").value = entry.value) });
        $("edit-fields").append(element("label", {}, "Write key", entry));
        entry.focus();
      }
    }
  };
  $("editor").showModal();
}

$("cancel").addEventListener("click", () => $("editor").close());
