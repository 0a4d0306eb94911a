// Deciding on proposals, and on what the audit finds.
import { edit, openEditor, remove, report } from "./editor.js";
import { $, button, buttons, card, count, element, quiet, text, warning } from "./page.js";
import { refreshSelectors } from "./selectors.js";
import { attempt, call, decide, here, state } from "./server.js";

const PAGE = 20;
const part = (id, tag) => $(id).querySelector(tag);
const focusFirst = (id) => (part(id, "li button") ?? part(id, "h2")).focus();

function proposalCard(proposal, place, revision) {
  const { id, kind, example, score, duplicate_of, conflicts_with, replaces, repeats, disputed } = proposal;
  const relist = async () => (await refreshSelectors(), await listProposals(), focusFirst("proposals"));
  const reopen = async () => (await call(place(["proposals", id, "reopen"]), { method: "POST" }), relist());
  const accept = async (changed) => {
    const answer = await call(place(["proposals", id, "accept"]), { method: "POST", body: { ...changed, expected_revision: revision } });
    const words = answer.replaced ? `It has replaced the answer of ${answer.replaced.join(", ")}.` : "Added to the pool.";
    return async () => (await relist(), report(words, answer, place, reopen));
  };
  const dismiss = async () => {
    await call(place(["proposals", id]), { method: "DELETE" });
    return async () => (await relist(), ["Dismissed.", reopen]);
  };
  const deciding = (title, send) => button(title, () => decide(async () => {
    const finish = await send({}).catch(async (error) => {
      if ([404, 409].includes(error.status)) await relist();
      throw error;
    });
    return finish();
  }));
  const staying = conflicts_with.filter((other) => !replaces.some((old) => old.id === other));
  const marks = [
    duplicate_of.length && `Duplicate: the pool has it, as ${duplicate_of.join(", ")}.`,
    ...replaces.map((old) => `Conflict: accepting it replaces the answer of ${old.id}: ${text(old.output)}`),
    staying.length && `Other answers stay, since their metadata differs: ${staying.join(", ")}.`,
    repeats && "Duplicate: it repeats a proposal above.",
    disputed && "Conflict: another proposal has another answer.",
  ];
  const why = kind === "correction" ? "A correction" : "A good answer, unlike anything in the pool";
  return card(example, quiet(`${why} · score ${score}`), ...marks.filter(Boolean).map(warning),
    buttons(deciding("Accept", accept), deciding("Dismiss", dismiss),
      button("Edit", () => openEditor({ title: "Proposal", example, action: "Save and accept", save: accept }))));
}

async function listProposals() {
  const place = here(), about = part("proposals", "p");
  if (!state.access.recording) return about.replaceChildren("Outcomes are off; start the server with --record.");
  const { proposals, next, pool_revision } = await call(place(["proposals"], { limit: 50 }));
  about.replaceChildren(`${next ? "The oldest " : ""}${count(proposals.length, "example")} that feedback suggests.`,
    ...(proposals.length ? [] : [" To make one, send a selection's id to ", element("code", {}, "POST /feedback"), " with a correction."]));
  part("proposals", "ol").replaceChildren(...proposals.map((proposal) => proposalCard(proposal, place, pool_revision)));
}

function findingCard({ example, suspicion, reasons }, place, revision) {
  const afterwards = async () => (made.remove(), focusFirst("audit"), refreshSelectors());
  const about = { example, place, revision, afterwards, undone: () => listFindings(0) };
  const output = reasons.find((reason) => "suggested" in reason)?.suggested;
  const relabel = () => decide(async () => {
    const body = { output, expected_revision: revision };
    const answer = await call(place(["examples", example.id]), { method: "PATCH", body }).catch(async (error) => {
      if (![404, 409].includes(error.status)) throw error;
      made.remove();
      throw new Error(`${example.id} has changed or gone since this audit, so nothing was saved. Run the audit again.`);
    });
    await afterwards();
    return report(`Saved ${example.id}.`, answer, place, about.undone);
  });
  const fine = () => decide(async () => {
    const mark = (method) => call(place(["audit", "fine", example.id]), { method });
    await mark("PUT");
    await afterwards();
    return [`The audit will leave out ${example.id}.`, async () => (await mark("DELETE"), about.undone())];
  });
  const made = card(example, quiet(`${example.id} · suspicion ${suspicion.toFixed(2)}`),
    ...reasons.map((reason) => warning(reason.text)),
    buttons(output === undefined ? "" : button(`Change to ${text(output)}`, relabel), button("This is fine", fine),
      button("Edit", () => edit(about)), button("Remove", () => remove(about))));
  made.dataset.id = example.id;
  return made;
}

async function listFindings(offset) {
  const place = here(), list = part("audit", "ol");
  const { findings, total, pool_revision } = await call(place(["audit"], { offset, limit: PAGE }), { seconds: 120 });
  if (!offset) list.replaceChildren();
  const shown = new Set([...list.children].map((one) => one.dataset.id));
  list.append(...findings.filter(({ example }) => !shown.has(example.id)).map((finding) => findingCard(finding, place, pool_revision)));
  part("audit", "p").textContent = `${count(total, "example")} worth a look.`;
  $("more-findings").hidden = offset + findings.length >= total;
}

export async function show() {
  $("more-findings").hidden = true;
  await listProposals();
}

$("run-audit").addEventListener("click", () => attempt(async () => (await refreshSelectors(), listFindings(0))));
$("more-findings").addEventListener("click", () => attempt(() => listFindings(part("audit", "ol").children.length)));
