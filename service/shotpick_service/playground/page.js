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
export const buttons = (...children) => element("p", { className: "row" }, ...children);

const named = (fields, between) => Object.entries(fields).map(([name, value]) => `${name}: ${text(value)}`).join(between);

function turnLine({ role, content, tool_calls }) {
  const said = Array.isArray(content) ? content.map((part) => part.text ?? `[${part.type}]`) : [content];
  const calls = (tool_calls ?? []).map(({ function: call }) => `${call.name}(${text(call.arguments)})`);
  return quiet(`${role}: ${[...said, ...calls].filter(Boolean).join("\n")}`);
}

export function card(example, note, ...below) {
  const { id, input, output, image, choices, metadata, history, steps, context } = example;
  return element("li", {},
    note,
    context ? element("details", {}, element("summary", {}, "Context"), element("pre", {}, context)) : "",
    ...(history ?? []).map(turnLine),
    image ? element("img", { src: imageUrl(image), alt: `Example ${id}` }) : "",
    element("p", { dir: "auto" }, typeof input === "string" ? input : named(input, "\n")),
    ...(steps ?? []).map(turnLine),
    choices ? quiet(`Choices: ${choices.join(" | ")}`) : "",
    element("p", { className: "output", dir: "auto" }, text(output)),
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
