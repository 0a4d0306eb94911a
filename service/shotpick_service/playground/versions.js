// Each version's score and share of the traffic, and choosing the default.
import { changed } from "./changes.js";
import { $, button, buttons, count, element, quiet, warning } from "./page.js";
import { refreshSelectors } from "./selectors.js";
import { call, decide, here, route, state } from "./server.js";

const VERDICTS = {
  better: (than) => `Better than ${than}.`,
  worse: (than) => `Worse than ${than}.`,
  too_early: (than) => `Too early to tell it from ${than}.`,
  one_source: (than) => `Too early: its difference from ${than} rests on one customer or user.`,
};
let shown = { weights: {}, outcomes: {} }, selector;

function standing(title, found) {
  if (!found?.feedback) return quiet(`${title}: no feedback on ${count(found?.selections ?? 0, "selection")}`);
  const [low, high] = found.ci95.map((end) => end.toFixed(3));
  return element("p", {}, `${title}: `, element("strong", {}, found.score.toFixed(3)),
    quiet(`95% interval ${low} to ${high}; ${count(found.feedback, "outcome")} of ${count(found.selections, "selection")}`));
}

function cost({ replies, input_tokens, cached_tokens, output_tokens, usd_per_thousand: usd }) {
  const tokens = `${Math.round(input_tokens)} tokens in, ${Math.round(cached_tokens)} of them cached, and ${Math.round(output_tokens)} out`;
  return element("p", {}, "Cost: ", element("strong", {}, usd === null ? tokens : `$${usd.toFixed(2)} a thousand`),
    quiet(`${usd === null ? "" : `${tokens}; `}the mean of ${count(replies, "call")} that told their tokens. Calls has the totals.`));
}

const again = async () => (await refreshSelectors(), show());

function change(path, body, done) {
  decide(async () => {
    const before = shown, put = { method: "PUT", body: { ...body(), expected_stamp: shown.stamp }, seconds: 120 };
    const { stamp } = await call(`${selector}/${path}`, put).catch(async (error) => {
      if (error.status !== 409 || !/has changed since/.test(error.message)) throw error;
      await again();
      throw new Error("The guard or another person has changed the traffic since you read it, so nothing was stored. The page is now up to date.");
    });
    const back = path === "default" ? { version: before.serving } : { weights: before.weights, guard: before.guard };
    await again();
    return changed(done, state.selector.name, [{ path: `${selector}/${path}`, method: "PUT", body: { ...back, expected_stamp: stamp } }], again);
  });
}

function makeDefault(version, pools) {
  const ends = Object.keys(shown.weights).length ? " This ends the split." : "";
  if (confirm(`Let version ${version} answer everyone?${ends} ${pools}`.trim())) change("default", () => ({ version }), `Version ${version} is the default.`);
}

export async function show() {
  const { versions } = await call(route("versions"));
  const { weights, guard, stopped, outcomes, verdicts, warnings, pinned } = (shown = await call(route("traffic")));
  const ever = state.access.recording && await call(here()(["outcomes"]));
  const split = Object.keys(weights).length > 0, known = Object.fromEntries(versions.map((v) => [v.version, v]));
  const date = (built) => new Date(built).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const describe = (v) => [v.built && `Built ${date(v.built)}`, v.method, count(v.pool_size, "example"),
    v.default && `the default${pinned ? ", until you choose another" : ""}`, v.in_folder && !v.default && "the latest build"];
  const serving = versions.find((v) => v.default);
  const pools = (v) => (v && v.pool_size !== serving.pool_size
    ? `It was built with ${count(v.pool_size, "example")}, and the default with ${serving.pool_size}. A split tries it on the default's examples. As the default, it brings its own.` : "");
  [selector, shown.serving] = [route(), serving.version];
  $("split").textContent = [split ? "Traffic is split." : "There is no split, so the default answers.", ...warnings,
    ...(ever ? [] : ["Outcomes are off; start the server with --record."])].join(" ");
  $("guard").checked = guard;
  $("end-split").disabled = !split;
  $("arms").replaceChildren(...Object.keys({ ...known, knn: 0, ...weights }).map((name) => {
    const v = known[name], share = split ? weights[name] ?? 0 : Number(v?.default ?? 0);
    const entry = element("input", { name, type: "number", min: 0, max: 100, step: "any", value: Math.round(1e4 * share) / 100 });
    const about = v ? describe(v).filter(Boolean).join(" · ") : name === "knn" ? "nearest neighbours, as a control" : "no longer on disk";
    return element("li", {},
      element("p", { className: "output" }, name), quiet(about), pools(v) && warning(pools(v)),
      name in verdicts ? element("p", { className: "verdict" }, VERDICTS[verdicts[name].verdict](verdicts[name].than)) : "",
      ever ? standing("Score", ever.versions[name]) : "",
      ever && ever.versions[name]?.cost ? cost(ever.versions[name].cost) : "",
      ever && name in weights ? standing("In this split", outcomes[name]) : "",
      name in stopped ? warning(`Stopped by the guard: ${stopped[name]}.`) : "",
      element("label", {}, `Percent for ${name}`, entry),
      v && (split || !v.default) ? buttons(button("Make default", () => makeDefault(name, pools(v)))) : "");
  }));
}

function typedShares() {
  const shares = [...$("arms").querySelectorAll("input")].map((entry) => [entry.name, Number(entry.value)]);
  const total = shares.reduce((sum, [, share]) => sum + share, 0);
  if (Math.abs(total - 100) > 0.1) throw new Error(`The percentages add up to ${total}, and not to 100.`);
  return Object.fromEntries(shares.filter(([, share]) => share));
}

$("traffic").addEventListener("submit", (event) => {
  event.preventDefault();
  const joins = [...$("arms").querySelectorAll("input")].some((entry) => Number(entry.value) && !shown.weights[entry.name]);
  const counted = Object.keys(shown.weights).length && Object.values(shown.outcomes).some((found) => found.feedback);
  if (joins && counted && !confirm("A version joins the split, so its results start again from nothing. Go on?")) return;
  change("traffic", () => ({ weights: typedShares(), guard: $("guard").checked }), "Traffic is set.");
});
$("end-split").addEventListener("click", () => change("traffic", () => ({ weights: {}, guard: $("guard").checked }), "The split has ended."));
