// The conversation on the Try screen: its earlier turns, calls and results.
import { parseExact } from "./json.js";
import { $, button, element, text } from "./page.js";

const TITLES = { system: "System prompt", user: "Earlier turn: user", assistant: "Earlier turn: assistant", call: "The assistant calls", result: "The tool returns" };
let owner = null;

const rows = () => [...$("turns").querySelectorAll("textarea")].map((box) => ({ role: box.name, content: box.value }));
const keyOf = (selector) => `turns of ${selector}`;
export const remember = () => owner && (sessionStorage[keyOf(owner)] = JSON.stringify(rows()));

export function add({ role, content }) {
  const box = element("textarea", { rows: 1, name: role, value: content, placeholder: "may stay empty" });
  const remove = button("Remove", () => { row.remove(); remember(); });
  const row = element("div", { className: "row" }, element("label", { className: "wide" }, TITLES[role], box), remove);
  remove.className = "plain";
  $("turns").append(row);
  remember();
  return box;
}

/** Show a selector's own turns, or replace them by these messages in any provider's form. */
export function showFor(selector, messages) {
  if (selector === owner && !messages) return;
  const turns = messages ? messages.flatMap(rowsOf) : JSON.parse(sessionStorage[keyOf(selector)] ?? "[]");
  owner = selector;
  $("turns").replaceChildren();
  turns.forEach(add);
  remember();
}

function rowsOf(message) {
  const called = (name, given) => ({ role: "call", content: `{"name": ${JSON.stringify(name)}, "arguments": ${text(given ?? {})}}` });
  const spoken = (said) => (Array.isArray(said) ? said.map((part) => part.text ?? "").join("\n").trim() : text(said ?? ""));
  if (message.type === "function_call") return [called(message.name, message.arguments)];
  if (message.role === "tool" || message.type === "function_call_output") return [{ role: "result", content: spoken(message.content ?? message.output) }];
  const parts = Array.isArray(message.content) ? message.content : [], role = message.role === "developer" ? "system" : message.role;
  return [
    ...parts.filter((part) => part.type === "tool_result").map((part) => ({ role: "result", content: spoken(part.content) })),
    ...(Object.hasOwn(TITLES, role) && spoken(message.content) ? [{ role, content: spoken(message.content) }] : []),
    ...parts.filter((part) => part.type === "tool_use").map((part) => called(part.name, part.input)),
    ...(message.tool_calls ?? []).map((call) => called(call.function?.name, call.function?.arguments)),
  ];
}

/** Find the messages in pasted JSON. */
export function messagesIn(pasted) {
  try {
    const found = parseExact(pasted), messages = Array.isArray(found) ? found : found.messages ?? found.input;
    if (messages.flatMap(rowsOf).length) return messages;
  } catch { /* It is explained below. */ }
  throw new Error("That is no conversation. Paste a list of messages, or a request that has one, as JSON.");
}

/** Write the turns as OpenAI's chat messages. Each result answers the earliest call that has none. */
export function messages() {
  const written = [], waiting = [];
  for (const [place, { role, content }] of rows().entries()) {
    if (role === "result") {
      if (!waiting.length) throw new Error("A result needs a call before it. Add the call first.");
      written.push({ role: "tool", tool_call_id: waiting.shift(), content });
    } else if (role === "call") {
      const made = { id: `call_${place}`, type: "function", function: functionOf(content) };
      if (waiting.push(made.id) > 1 && written.at(-1).tool_calls) written.at(-1).tool_calls.push(made);
      else written.push({ role: "assistant", content: null, tool_calls: [made] });
    } else if (content.trim()) {
      written.push({ role, content });
    }
  }
  return written;
}

function functionOf(typed) {
  try {
    const { name, arguments: given } = parseExact(typed);
    if (typeof name === "string") return { name, arguments: JSON.stringify(given ?? {}) };
  } catch { /* It is explained below. */ }
  throw new Error('A call must look like {"name": "…", "arguments": {…}}.');
}
