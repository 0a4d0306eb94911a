// The changes that this tab has made, each with the requests that take it back.
import { $, button, buttons, element, quiet } from "./page.js";
import { call, decide } from "./server.js";

const KEPT = 50;
const stored = () => JSON.parse(sessionStorage.changes ?? "[]");

function store(changes) {
  try {
    sessionStorage.changes = JSON.stringify(changes.slice(0, KEPT));
  } catch { // The browser's room is used up, as by pictures.
    if (changes.length) store(changes.slice(0, -1));
  }
}

async function undo({ id, words, requests }) {
  for (const { path, method, body } of requests) {
    await call(path, { method, body, seconds: 120 }).catch((error) => {
      if (error.status !== 409) throw error;
      throw new Error("This cannot be undone any more, since someone has changed the same thing again.");
    });
  }
  store(stored().filter((change) => change.id !== id));
  return `Undone: ${words}`;
}

/** List a change. Return what to announce, and how to undo it at once. */
export function changed(words, where, requests, afterwards) {
  const written = requests.map(({ body, ...request }) => ({ ...request, body: JSON.stringify(body) }));
  const change = { id: Math.random(), at: Date.now(), words, where, requests: written };
  if (!requests.length) return words;
  store([change, ...stored()]);
  return [words, async () => {
    const said = await undo(change);
    await afterwards();
    return said;
  }];
}

export function show() {
  $("changes").replaceChildren(...stored().map((change) => element("li", {},
    quiet(`${new Date(change.at).toLocaleTimeString()} · ${change.where}`),
    element("p", {}, change.words),
    buttons(button("Undo", () => decide(async () => {
      const said = await undo(change);
      show();
      return said;
    }))))));
}
