// Each version's score, and its share of the traffic.
import { $, count, element, quiet, warning } from "./page.js";
import { attempt, call, route, within } from "./server.js";

function standing(title, found) {
  if (!found?.feedback) return quiet(`${title}: no feedback on ${count(found?.selections ?? 0, "selection")}`);
  const [low, high] = found.ci95.map((end) => end.toFixed(3));
  return element("p", {}, `${title}: `, element("strong", {}, found.score.toFixed(3)),
    quiet(`95% interval ${low} to ${high}; ${count(found.feedback, "outcome")} of ${count(found.selections, "selection")}`));
}

export async function show() {
  const { versions } = await call(route("versions"));
  const { weights, guard, stopped, outcomes, warnings } = await call(route("traffic"));
  const ever = await call(within(route("outcomes"))).catch((error) => {
    if (error.status !== 403) throw error;
    warnings.push(error.message);
  });
  const split = Object.keys(weights).length > 0;
  const about = Object.fromEntries(versions.map((v) => [v.version,
    [v.method, v.default && "the default", v.in_folder && !v.default && "new: the default after a reload"].filter(Boolean).join(" · ")]));
  about.knn = "nearest neighbours, as a control";
  $("split").textContent = [split ? "Traffic is split." : "There is no split, so the default answers.", ...warnings].join(" ");
  $("guard").checked = guard;
  $("end-split").disabled = !split;
  $("arms").replaceChildren(...Object.keys({ ...about, ...weights }).map((name) => {
    const share = split ? weights[name] ?? 0 : Number(versions.some((v) => v.default && v.version === name));
    const entry = element("input", { name, type: "number", min: 0, max: 100, step: "any", value: Math.round(1e4 * share) / 100 });
    return element("li", {},
      element("p", { className: "output" }, name), quiet(about[name] ?? "no longer on disk"),
      ever ? standing("Score", ever.versions[name]) : "",
      ever && name in weights ? standing("In this split", outcomes[name]) : "",
      name in stopped ? warning(`Stopped by the guard: ${stopped[name]}.`) : "",
      element("label", {}, `Percent for ${name}`, entry));
  }));
}

function typedShares() {
  const shares = [...$("arms").querySelectorAll("input")].map((entry) => [entry.name, Number(entry.value)]);
  const total = shares.reduce((sum, [, share]) => sum + share, 0);
  if (Math.abs(total - 100) > 0.1) throw new Error(`The percentages add up to ${total}, and not to 100.`);
  return Object.fromEntries(shares.filter(([, share]) => share));
}

function setTraffic(chosen, done) {
  attempt(async () => {
    const weights = chosen();
    await call(route("traffic"), { method: "PUT", body: { weights, guard: $("guard").checked }, seconds: 120 });
    await show();
    return done;
  });
}

$("traffic").addEventListener("submit", (event) => {
  event.preventDefault();
  setTraffic(typedShares, "Traffic is set.");
});
$("end-split").addEventListener("click", () => setTraffic(() => ({}), "The split has ended."));
