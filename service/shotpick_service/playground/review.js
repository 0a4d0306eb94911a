// Deciding on proposals, and on what the audit finds.
import { edit, remove, save } from "./editor.js";
import { $, button, buttons, card, count, quiet, text, warning } from "./page.js";
import { refreshSelectors } from "./selectors.js";
import { attempt, call, route, within } from "./server.js";

const part = (id, tag) => $(id).querySelector(tag);

function proposalCard({ id, kind, example, score, duplicate_of, conflicts_with, repeats, disputed }) {
  const decide = (title, done, method, ...path) => button(title, () => attempt(async () => {
    await call(within(route("proposals", id, ...path)), { method });
    await refreshSelectors();
    await listProposals();
    (part("proposals", "li button") ?? part("proposals", "h2")).focus();
    return done;
  }));
  const marks = [
    duplicate_of.length && `Duplicate: the pool has it, as ${duplicate_of.join(", ")}.`,
    conflicts_with.length && `Conflict: accepting it replaces ${conflicts_with.join(", ")}, with another answer.`,
    repeats && "Duplicate: it repeats a proposal above.",
    disputed && "Conflict: another proposal has another answer.",
  ];
  const why = kind === "correction" ? "A correction" : "A good answer, unlike anything in the pool";
  return card(example, quiet(`${why} · score ${score}`), ...marks.filter(Boolean).map(warning),
    buttons(decide("Accept", "Added to the pool.", "POST", "accept"), decide("Dismiss", "Dismissed.", "DELETE")));
}

async function listProposals() {
  try {
    const { proposals, next } = await call(within(route("proposals"), { limit: 50 }));
    part("proposals", "p").textContent = `${next ? "The oldest " : ""}${count(proposals.length, "example")} that feedback suggests.`;
    part("proposals", "ol").replaceChildren(...proposals.map(proposalCard));
  } catch (error) {
    if (error.status !== 403) throw error;
    part("proposals", "p").textContent = error.message;
  }
}

function findingCard({ example, suspicion, reasons }) {
  const settled = async () => {
    made.remove();
    (part("audit", "li button") ?? part("audit", "h2")).focus();
    await refreshSelectors();
  };
  const output = reasons.find((reason) => "suggested" in reason)?.suggested;
  const relabel = () => attempt(async () => (await save({ ...example, output }), await settled(), `Saved ${example.id}.`));
  const made = card(example, quiet(`${example.id} · suspicion ${suspicion.toFixed(2)}`),
    ...reasons.map((reason) => warning(reason.text)),
    buttons(output === undefined ? "" : button(`Change to ${text(output)}`, relabel),
      button("Edit", () => edit(example, settled)), button("Remove", () => remove(example, settled))));
  return made;
}

export async function show() {
  for (const id of ["proposals", "audit"]) part(id, "ol").replaceChildren();
  await listProposals();
}

$("run-audit").addEventListener("click", () => attempt(async () => {
  const { findings, total } = await call(within(route("audit")), { seconds: 120 });
  part("audit", "p").textContent = `${count(total, "example")} worth a look${total > findings.length ? `; the first ${findings.length} are shown` : ""}.`;
  part("audit", "ol").replaceChildren(...findings.map(findingCard));
}));
