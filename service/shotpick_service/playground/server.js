// Calls to the server, and what the page shows while they run or when they fail.
import { $ } from "./page.js";

const SECONDS = 15;
export const state = { selector: null };
let current = new AbortController();

export const key = () => $("key").value.trim();
export const namespace = () => $("namespace").value.trim();

/** A route of the chosen selector. */
export const route = (...parts) => ["selectors", state.selector.name, ...parts].map(encodeURIComponent).join("/");

/** The same, with the namespace and any other parameters. */
export function within(path, parameters = {}) {
  const given = Object.entries({ namespace: namespace(), ...parameters }).filter(([, value]) => value);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export async function call(path, { method = "GET", body, seconds = SECONDS } = {}) {
  if (!/^[ -~]*$/.test(key())) throw new Error("That API key holds characters that no key has.");
  const headers = { "Content-Type": "application/json", ...(key() && { Authorization: `Bearer ${key()}` }) };
  // A later action drops a reading that is under way, but never a change.
  const reading = method === "GET" || path === "select";
  const signal = AbortSignal.any([AbortSignal.timeout(1000 * seconds), ...(reading ? [current.signal] : [])]);
  let response, answer;
  try {
    response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
    answer = await response.text();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error(error.name === "TimeoutError"
      ? `The server did not answer within ${seconds} seconds. Try again.`
      : "The server cannot be reached. It may have stopped; try again once it runs.");
  }
  if (response.ok) return JSON.parse(answer);
  throw Object.assign(new Error(refusal(response.status, answer, reading)), { status: response.status });
}

function refusal(status, answer, reading) {
  if (status === 401) {
    if (!reading) return "This change needs a key that may write. Enter it above.";
    return key() ? "That API key is wrong." : "This server needs an API key.";
  }
  try {
    const { detail } = JSON.parse(answer);
    return Array.isArray(detail) ? detail.map((problem) => problem.msg).join("; ") : detail;
  } catch {
    return `The server answered with status ${status}.`;
  }
}

/** Run one action of the user's. What it returns is announced. */
export async function attempt(work) {
  current.abort();
  const mine = (current = new AbortController());
  const main = document.querySelector("main");
  main.ariaBusy = "true";
  $("notice").textContent = "Working…";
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
  main.ariaBusy = "false";
  $("notice").textContent = done ?? "";
  setTimeout(() => mine === current && ($("notice").textContent = ""), 5000);
}
