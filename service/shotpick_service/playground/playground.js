// The console: one screen at a time, named by the address.
import { $ } from "./page.js";
import * as pool from "./pool.js";
import * as review from "./review.js";
import { refreshSelectors } from "./selectors.js";
import { attempt } from "./server.js";
import * as trying from "./try.js";
import * as versions from "./versions.js";

const SCREENS = { try: trying, pool, review, versions, terms: { show() {} } };
const screen = () => (Object.hasOwn(SCREENS, location.hash.slice(1)) ? location.hash.slice(1) : "try");

function open() {
  for (const name of Object.keys(SCREENS)) {
    $(`${name}-screen`).hidden = name !== screen();
    document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === screen() ? "page" : null;
  }
  attempt(async () => {
    await refreshSelectors();
    await SCREENS[screen()].show();
  });
}

$("access").addEventListener("submit", (event) => {
  event.preventDefault();
  if (screen() === "try" && trying.typed()) trying.select();
  else open();
});
$("selector").addEventListener("change", open);
$("namespace").addEventListener("change", open); // What is shown must be what an edit would reach.
addEventListener("hashchange", open);
open();
