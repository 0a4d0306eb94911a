// Calls to the server, and what the page shows while they run or when they fail.
import { parseAnswer } from "./json.js";
import { $, button } from "./page.js";

const SECONDS = 15;
export const state = { selector: null, access: null };
let current = new AbortController();

export const key = () => $("key").value.trim();
export const poolName = () => (namespace() ? `the namespace ${namespace()}` : "the shared pool");

export function namespace() {
  const name = state.access?.namespace || $("namespace").value.trim();
  if (/^(\w[\w.:@-]{0,127})?$/.test(name)) return name;
  throw new Error(`“${name}” cannot name a namespace. Use letters, digits, dots, hyphens and underscores, with no spaces.`);
}

/** A route of the chosen selector. */
export const route = (...parts) => ["selectors", state.selector.name, ...parts].map(encodeURIComponent).join("/");

/** Fix the selector and the namespace as they are now, so that a card changes the pool that it came from. */
export function here(start = route()) {
  const own = namespace();
  return (parts, parameters = {}) => {
    const given = Object.entries({ namespace: own, ...parameters }).filter(([, value]) => value !== "" && value != null);
    return [start, ...parts.map(encodeURIComponent)].join("/") + (given.length ? `?${new URLSearchParams(given)}` : "");
  };
}

export async function call(path, { method = "GET", body, seconds = SECONDS } = {}) {
  if (!/^[ -~]*$/.test(key())) throw new Error("That API key holds characters that no key has.");
  const headers = { "Content-Type": "application/json", ...(key() && { Authorization: `Bearer ${key()}` }) };
  // A later action drops a reading that is under way, but never a change.
  const reading = method === "GET" || path === "select";
  const signal = AbortSignal.any([AbortSignal.timeout(1000 * seconds), ...(reading ? [current.signal] : [])]);
  let response, answer;
  try {
    response = await fetch(path, { method, headers, signal, body: typeof body === "string" ? body : JSON.stringify(body) });
    answer = await response.text();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error(error.name === "TimeoutError"
      ? `The server did not answer within ${seconds} seconds. Try again.`
      : "The server cannot be reached. It may have stopped; try again once it runs.");
  }
  if (!response.ok) throw Object.assign(new Error(refusal(response.status, answer, reading, path)), { status: response.status });
  try {
    return parseAnswer(answer);
  } catch {
    throw new Error("The answer is not Shotpick's. Something in front of the server may want you to sign in.");
  }
}

function refusal(status, answer, reading, path) {
  let detail;
  try {
    ({ detail } = JSON.parse(answer));
  } catch { /* It did not come from Shotpick. */ }
  if (Array.isArray(detail)) detail = detail.map((problem) => problem.msg).join("; ");
  if (status === 401 && !/^the key /.test(detail)) {
    if (!reading) return "This change needs a key that may write. Enter it above.";
    if (key()) return "That API key is wrong.";
    return path === "access" ? "This server needs an API key." : "This needs an API key. Enter it above.";
  }
  if (typeof detail === "string" && detail) return `${detail[0].toUpperCase()}${detail.slice(1)}${detail.endsWith(".") ? "" : "."}`;
  return `The server answered with status ${status}.`;
}

/** Run one action of the user's. What it returns is announced: a text, or a text and how to undo it. */
export async function attempt(work) {
  current.abort();
  const mine = (current = new AbortController());
  const main = document.querySelector("main");
  main.ariaBusy = "true";
  $("notice").textContent = "Working…";
  $("undo").replaceChildren();
  let done, problem = "";
  try {
    done = await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    problem = error.message;
    if (error.status === 401) $("key").focus();
  }
  $("error").textContent = problem;
  $("error").hidden = !problem;
  if (mine !== current) return;
  const [words, undo] = [done].flat();
  main.ariaBusy = "false";
  $("notice").textContent = words ?? "";
  if (undo) $("undo").append(button("Undo", () => attempt(undo)));
  else setTimeout(() => mine === current && ($("notice").textContent = ""), 5000);
}

/** Run a decision, unless another is still under way. */
export function decide(work) {
  if (decide.busy) return;
  decide.busy = true;
  attempt(work).finally(() => (decide.busy = false));
}
