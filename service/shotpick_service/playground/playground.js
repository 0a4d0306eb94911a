// The console: one screen at a time, named by the address.
import { $ } from "./page.js";
import * as calls from "./calls.js";
import * as changes from "./changes.js";
import * as pool from "./pool.js";
import * as review from "./review.js";
import { offerNamespaces, refreshSelectors } from "./selectors.js";
import { attempt, state } from "./server.js";
import * as trying from "./try.js";
import * as versions from "./versions.js";

const SCREENS = { calls, try: trying, pool, review, versions, changes, terms: { show() {} } };
const WITHOUT_A_SELECTOR = ["calls", "changes", "terms"];
const screen = () => (Object.hasOwn(SCREENS, location.hash.slice(1)) ? location.hash.slice(1) : "try");

function open() {
  if (location.hash.startsWith("#key=")) { // The link that `shotpick demo` prints.
    $("key").value = decodeURIComponent(location.hash.slice("#key=".length));
    history.replaceState(null, "", location.pathname);
  }
  for (const name of Object.keys(SCREENS)) {
    $(`${name}-screen`).hidden = name !== screen();
    document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === screen() ? "page" : null;
  }
  for (const list of document.querySelectorAll("section:not(#try-screen, #try-screen *) > ol")) list.replaceChildren();
  attempt(async () => {
    await refreshSelectors();
    if (!state.selector && !WITHOUT_A_SELECTOR.includes(screen())) {
      if (location.hash.length > 1) throw new Error("No selector is served yet. Run shotpick learn on the recorded calls.");
      return void (location.hash = "calls");
    }
    await SCREENS[screen()].show();
    await offerNamespaces();
  });
}

$("access").addEventListener("submit", (event) => {
  event.preventDefault();
  if (screen() === "try" && trying.typed()) trying.select();
  else open();
});
$("selector").addEventListener("change", open);
$("namespace").addEventListener("change", open);
addEventListener("hashchange", open);
$("key").value = sessionStorage.apiKey ?? "";
$("namespace").value = sessionStorage.namespace ?? "";
open();
