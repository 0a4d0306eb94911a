// The calls that went through the gateway: their kinds, and the latest of them.
import { changed } from "./changes.js";
import { parseExact } from "./json.js";
import { $, button, buttons, card, count, element, folded, percent, quiet, shortened, text, warning } from "./page.js";
import { plot } from "./plots.js";
import { attempt, call, decide, here, namespace, state } from "./server.js";
import { use } from "./try.js";

const STATUSES = {
  answered: "Answered without the LLM",
  checked: "Sent to the LLM as a check",
  selected: "Sent on with examples",
  passed: "Sent on untouched",
  failed: "Sent on after selection failed",
  timed_out: "Sent on after selection took too long",
};
const dollars = (usd) => `$${usd.toFixed(usd && usd < 0.1 ? 4 : 2)}`;
const sentence = (words) => `${words[0].toUpperCase()}${words.slice(1)}.`;
let next = null;

function totals({ calls, skipped, with_examples, failed, input_tokens, output_tokens, usd, usd_saved }) {
  const tokens = `The LLM read ${count(input_tokens, "token")} and wrote ${output_tokens.toLocaleString()}`;
  return `${count(calls, "call")}: ${skipped.toLocaleString()} skipped, ${with_examples.toLocaleString()} with examples, ${failed.toLocaleString()} with a failure. `
    + (usd === null ? `${tokens}.` : `${tokens}, for ${dollars(usd)}. Skipping saved ${dollars(usd_saved)}.`);
}

function kindCard({ kind, title, bound, stopped, total, days }, selectors) {
  const name = selectors.includes(kind) ? kind : kind === "others" ? "Other calls" : "Calls that no selector took";
  const shown = (more) => plot({ days, ...more });
  const agreement = total.checks ? `${percent(total.agreed / total.checks)} of ${count(total.checks, "check")} agree` : "No checks yet";
  const plots = [shown({ title: count(total.calls, "call"), valueOf: (day) => day.calls, written: (n) => count(n, "call") })];
  if (bound || total.skipped) {
    plots.push(shown({ title: `${percent(total.skipped / total.calls)} skipped`, valueOf: (day) => day.skipped / day.calls, written: percent, high: 1 }));
    if (bound) plots.push(shown({ title: `${agreement}; the bound is ${percent(bound)}`, valueOf: (day) => day.agreed / day.checks, written: percent, low: Math.max(0, 5 * bound - 4), high: 1, line: bound }));
    if (total.usd_saved !== null) plots.push(shown({ title: `${dollars(total.usd_saved)} saved`, valueOf: (day) => day.usd_saved, written: dollars }));
  }
  return element("li", {}, element("p", { className: "output" }, name), title ? quiet(title) : "",
    stopped ? warning("Too many checks disagreed, so nothing is skipped. Run shotpick learn again.") : "",
    element("div", { className: "plots" }, ...plots));
}

function correcting(record, place, into) {
  const before = record.correction ?? record.answer;
  const box = element("textarea", { rows: 2, value: before === null ? "" : text(before) });
  const save = () => decide(async () => {
    if (!box.value.trim()) throw new Error("Type the answer that the LLM should have given.");
    let correction = box.value.trim();
    try {
      if (/^[[{]/.test(correction)) correction = parseExact(correction);
    } catch {
      throw new Error("That answer begins like JSON, but is not valid JSON.");
    }
    const path = place([record.id, "correction"]);
    const { proposal } = await call(path, { method: "PUT", body: { correction, expected_correction: record.correction } }).catch(async (error) => {
      if (error.status !== 409) throw error;
      await show();
      throw new Error("Someone has corrected this call since you read it, so nothing was stored. The list is now up to date.");
    });
    const stored = (await call(place([record.id]))).call.correction;
    await show();
    const words = `Corrected the answer to “${shortened(record.asked, 40)}”. ${proposal ? "It is proposed as an example on Review." : "The next shotpick learn will use it."}`;
    return changed(words, "calls", [{ path, method: "PUT", body: { correction: record.correction, expected_correction: stored } }], show);
  });
  into.replaceChildren(element("label", {}, "The right answer", box), buttons(button("Save the correction", save)));
  box.focus();
}

function callCard(record, place) {
  const { id, time, status, reason, upstream_status, model, usage, shown, asked, answer, correction, agreed, selector } = record;
  const more = element("div", {}), details = () => call(place([id]));
  const when = new Date(1000 * time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const tokens = usage?.input_tokens && `${usage.input_tokens} tokens in, ${usage.output_tokens} out`;
  const open = () => attempt(async () => {
    const { call: whole, added } = await details(), gone = shown.length - added.length;
    more.replaceChildren(whole.system ? folded("System prompt", whole.system) : "",
      quiet(shown.length ? `What was added${gone ? `, but for ${gone} that the pool no longer has` : ""}:` : "Nothing was added."),
      element("ul", {}, ...added.map((example) => card(example, ""))));
  });
  const tryIt = () => attempt(async () => {
    use((await details()).messages, ($("selector").value = selector ?? state.selector.name));
    location.hash = "try";
  });
  return element("li", {},
    quiet([when, model, record.namespace, tokens].filter(Boolean).join(" · ")),
    element("p", { className: "verdict" }, status === "selected" ? `Sent on with ${count(shown.length, "example")}` : STATUSES[status] ?? status),
    reason ? quiet(sentence(reason)) : "",
    upstream_status >= 400 ? warning(`The provider answered with status ${upstream_status}.`) : "",
    agreed === null ? "" : (agreed ? quiet : warning)(agreed ? "The LLM agreed with Shotpick." : `Shotpick would have said ${text(record.predicted)}.`),
    element("p", { dir: "auto" }, shortened(asked, 600)),
    answer === null ? quiet("No answer was recorded.") : element("p", { className: "output", dir: "auto" }, shortened(text(answer), 600)),
    correction === null ? "" : warning(`Corrected to: ${text(correction)}`),
    buttons(button("Details", open), button("Correct", () => correcting(record, place, more)), state.selector ? button("Try it", tryIt) : ""),
    more);
}

async function list(before = "") {
  const place = here("calls"), page = await call(place([], { before }));
  if (!before) $("calls").replaceChildren();
  $("calls").append(...page.calls.map((record) => callCard(record, place)));
  $("older").hidden = !(next = page.next);
}

export async function show() {
  if (!(state.access.gateway && state.access.recording)) {
    return void ($("totals").textContent = "No calls are recorded. Start the server with --upstream and --record.");
  }
  const [{ total, kinds }] = await Promise.all([call(here("calls")(["summary"])), list()]);
  const selectors = [...$("selector").options].map((option) => option.value);
  $("totals").textContent = `${namespace() ? `In ${namespace()}` : "In all namespaces"}, ${totals(total)}`;
  $("kinds").replaceChildren(...kinds.slice(0, 30).map((kind) => kindCard(kind, selectors)));
}

$("older").addEventListener("click", () => attempt(() => list(next)));
