// Deciding on proposals, and on what the audit finds.
import { changed } from "./changes.js";
import { edit, openEditor, remove, report, whereNow } from "./editor.js";
import { $, button, buttons, card, count, element, quiet, text, titleOf, warning } from "./page.js";
import { refreshSelectors } from "./selectors.js";
import { attempt, call, decide, here, state } from "./server.js";

const PAGE = 20;
const part = (id, tag) => $(id).querySelector(tag);
const focusFirst = (id) => (part(id, "li button") ?? part(id, "h2")).focus();

function proposalCard(proposal, place, revision) {
  const { id, kind, example, score, content, duplicate_of, conflicts_with, replaces, repeats, disputed } = proposal;
  const relist = async () => (await refreshSelectors(), await listProposals(), focusFirst("proposals"));
  const reopen = (body) => ({ path: place(["proposals", id, "reopen"]), method: "POST", body });
  async function outdated(error) {
    if (![404, 409].includes(error.status)) throw error;
    await relist();
    throw new Error("This proposal or its example has changed since you read it, so nothing was stored. The list is now up to date.");
  }
  const accept = async (fields) => {
    const body = { ...fields, expected_revision: revision, expected_content: content };
    const answer = await call(place(["proposals", id, "accept"]), { method: "POST", body }).catch(outdated);
    const words = answer.replaced ? `Replaced the answer to ${titleOf(example)}.`
      : answer.undo ? `Added ${titleOf(example)} to the pool.` : `The pool had ${titleOf(example)} already.`;
    const before = Object.keys(fields).length ? Object.fromEntries(Object.keys(fields).map((name) => [name, example[name]])) : undefined;
    return async () => (await relist(), report(words, answer, place, relist, reopen(before)));
  };
  const dismiss = async () => {
    await call(place(["proposals", id], { expected_content: content }), { method: "DELETE" }).catch(outdated);
    return async () => (await relist(), changed(`Dismissed ${titleOf(example)}.`, whereNow(), [reopen()], relist));
  };
  const deciding = (title, send) => button(title, () => decide(async () => (await send({}))()));
  const staying = conflicts_with.filter((other) => !replaces.some((old) => old.id === other));
  const marks = [
    duplicate_of.length && "Duplicate: the pool has it already.",
    ...replaces.map((old) => `Conflict: accepting it replaces the answer ${text(old.output)}`),
    staying.length && `${count(staying.length, "other answer")} will stay, since the metadata differs.`,
    repeats && "Duplicate: it repeats a proposal above.",
    disputed && "Conflict: another proposal has another answer.",
  ];
  const why = kind === "correction" ? "A correction" : "A good answer, unlike anything in the pool";
  return card(example, quiet(`${why} · score ${score}`), ...marks.filter(Boolean).map(warning),
    buttons(deciding("Accept", accept), deciding("Dismiss", dismiss),
      button("Edit", () => openEditor({ title: "Proposal", example, action: "Save and accept", save: accept, place }))));
}

async function listProposals() {
  const place = here(), about = part("proposals", "p");
  if (!state.access.recording) return about.replaceChildren("Outcomes are off; start the server with --record.");
  const { proposals, next, pool_revision } = await call(place(["proposals"], { limit: 50 }));
  about.replaceChildren(`${next ? "The oldest " : ""}${count(proposals.length, "example")} that feedback suggests.`,
    ...(proposals.length ? [] : [" To make one, send a selection's id to ", element("code", {}, "POST /feedback"), " with a correction."]));
  part("proposals", "ol").replaceChildren(...proposals.map((proposal) => proposalCard(proposal, place, pool_revision)));
  if ($("dismissed").open) await listDismissed();
}

/** Fill a list of earlier decisions, each with a button that takes it back. */
function listDecided(id, entries, title, afterwards) {
  const item = ({ example, path, method }) => card(example, "", buttons(button(title, () => decide(async () => {
    await call(path, { method });
    await afterwards();
    return `${titleOf(example)} is up for review again.`;
  }))));
  part(id, "ul").replaceChildren(...(entries.length ? entries.map(item) : [element("li", {}, "None.")]));
}

async function listDismissed() {
  const place = here(), { proposals } = await call(place(["proposals", "dismissed"], { limit: 50 }));
  const entries = proposals.map(({ id, example }) => ({ example, path: place(["proposals", id, "reopen"]), method: "POST" }));
  listDecided("dismissed", entries, "Propose again", listProposals);
}

async function listFine() {
  const place = here(), { ids } = await call(place(["audit", "fine"]));
  const entry = async (id) => ({ example: await call(place(["examples", id])), path: place(["audit", "fine", id]), method: "DELETE" });
  listDecided("fine", await Promise.all(ids.slice(0, 100).map(entry)), "Audit again", listFine);
}

function findingCard({ example, suspicion, reasons }, place, revision) {
  const afterwards = async () => (made.remove(), focusFirst("audit"), refreshSelectors());
  const about = { example, place, revision, afterwards, undone: () => listFindings() };
  const output = reasons.find((reason) => "suggested" in reason)?.suggested;
  function outdated(error) {
    if (![404, 409].includes(error.status)) throw error;
    made.remove();
    throw new Error(`${titleOf(example)} has changed or gone since this audit, so nothing was saved. Run the audit again.`);
  }
  const relabel = () => decide(async () => {
    const body = { output, expected_revision: revision };
    const answer = await call(place(["examples", example.id]), { method: "PATCH", body }).catch(outdated);
    await afterwards();
    return report(`Saved ${titleOf(example)}.`, answer, place, about.undone);
  });
  const fine = () => decide(async () => {
    const parts = ["audit", "fine", example.id];
    await call(place(parts, { expected_revision: revision }), { method: "PUT" }).catch(outdated);
    await afterwards();
    return changed(`The audit will leave out ${titleOf(example)}.`, whereNow(), [{ path: place(parts), method: "DELETE" }], about.undone);
  });
  const made = card(example, quiet(`${example.id} · suspicion ${suspicion.toFixed(2)}`),
    ...reasons.map((reason) => warning(reason.text)),
    buttons(output === undefined ? "" : button(`Change to ${text(output)}`, relabel), button("This is fine", fine),
      button("Edit", () => edit(about)), button("Remove", () => remove(about))));
  return made;
}

/** List the findings from the top. Fixes reorder them, so a later page could skip one. */
async function listFindings(shown = 0) {
  const place = here(), limit = Math.min(1000, shown + PAGE);
  const { findings, total, pool_revision } = await call(place(["audit"], { limit }), { seconds: 120 });
  part("audit", "ol").replaceChildren(...findings.map((finding) => findingCard(finding, place, pool_revision)));
  part("audit", "p").textContent = `${count(total, "example")} worth a look.`;
  $("more-findings").hidden = findings.length >= total;
}

export async function show() {
  $("more-findings").hidden = true;
  $("dismissed").open = $("fine").open = false;
  await listProposals();
}

$("run-audit").addEventListener("click", () => attempt(async () => (await refreshSelectors(), listFindings())));
$("more-findings").addEventListener("click", () => attempt(() => listFindings(part("audit", "ol").children.length)));
$("dismissed").addEventListener("toggle", () => $("dismissed").open && attempt(listDismissed));
$("fine").addEventListener("toggle", () => $("fine").open && attempt(listFine));
