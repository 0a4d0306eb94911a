// What every screen builds with. Users' text only ever enters the page as text nodes.
export const $ = (id) => document.getElementById(id);
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const imageUrl = (base64) => `data:image/png;base64,${base64}`; // Browsers find the true type.
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const quiet = (...children) => element("p", { className: "quiet" }, ...children);
export const warning = (words) => element("p", { className: "warning" }, words);
/** The second click of a double click, or a held key, would land on whatever has moved into its place. */
export const button = (title, action) => element("button", {
  type: "button",
  onclick: (event) => { if (event.detail <= 1) action(); },
  onkeydown: (event) => { if (event.repeat && event.key === "Enter") event.preventDefault(); },
}, title);
addEventListener("click", (event) => { if (event.detail > 1 && event.target.closest("summary")) event.preventDefault(); });
export const buttons = (...children) => element("p", { className: "row" }, ...children);

const named = (fields, between) => Object.entries(fields).map(([name, value]) => `${name}: ${text(value)}`).join(between);

function turnLine({ role, content, tool_calls }) {
  const said = Array.isArray(content) ? content.map((part) => part.text ?? `[${part.type}]`) : [content];
  const calls = (tool_calls ?? []).map(({ function: call }) => `${call.name}(${text(call.arguments)})`);
  return quiet(`${role}: ${[...said, ...calls].filter(Boolean).join("\n")}`);
}

export const percent = (share) => `${(100 * share).toFixed(share > 0.99 && share < 1 ? 1 : 0)}%`;
export const shortened = (words, size = 60) => (words.length > size ? `${words.slice(0, size - 1).trimEnd()}…` : words);
/** Name an example as a person knows it: by how it begins. */
export const titleOf = ({ input }) => `“${shortened(typeof input === "string" ? input : named(input, ", "), 40)}”`;
export const folded = (title, words) => element("details", {}, element("summary", {}, title), element("pre", {}, words));

/** Write an output. An episode has one line for each thing that the agent did. */
export function outputText(output) {
  if (!Array.isArray(output?.episode)) return text(output);
  return output.episode.map((item) => (typeof item === "string" ? item
    : item.name ? `${item.name}(${text(item.arguments)})` : named(item, ""))).join("\n");
}

export function card(example, note, ...below) {
  const { id, input, output, image, choices, metadata: { system, ...metadata }, history, steps, context } = example;
  return element("li", {},
    note,
    system ? folded("System prompt", text(system)) : "",
    context ? folded("Context", context) : "",
    ...(history ?? []).map(turnLine),
    image ? element("img", { src: imageUrl(image), alt: `Example ${id}` }) : "",
    element("p", { dir: "auto" }, typeof input === "string" ? input : named(input, "\n")),
    ...(steps ?? []).map(turnLine),
    choices ? quiet(`Choices: ${choices.join(" | ")}`) : "",
    element("p", { className: "output", dir: "auto" }, outputText(output)),
    quiet(named(metadata, " · ")),
    ...below);
}

export function readImage(file) {
  if (!file) throw new Error("This selector needs an image.");
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1]);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
