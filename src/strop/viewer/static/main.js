// The frame around the pages, and which page an address shows.

import { addressOf, currentAddress } from "./address.js";
import { comparePage } from "./compare.js";
import { fill, h, refill } from "./dom.js";
import { keyHelp, onKey } from "./keys.js";
import { labelPage } from "./label.js";
import { keepPlace, listAddress, returnToPlace, withStorage } from "./place.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { searchPage } from "./search.js";
import { Unreachable, isExport } from "./source.js";
import { emptyState, icon, iconButton, notice, tag } from "./widgets.js";

// A page is a function of its context and of the rest of its path. It returns its `node`, a
// `draw` to call when the parameters change, and `done`, which is rejected if it cannot go on.
const PAGES = new Map([
  [undefined, runsPage],
  ["run", runPage],
  ["compare", comparePage],
  ["label", labelPage],
  ["search", searchPage],
]);

const crumbs = h("nav.crumbs", { "aria-label": "Location" });
const stage = h("main");
let showing = null;

function showAddress() {
  const { path } = currentAddress();
  const place = addressOf(path);
  if (place === showing?.place && !showing.leaving.signal.aborted) {
    showing.address = location.hash;
    Promise.resolve(showing.page.draw()).catch(showing.fail);
    return;
  }
  leave();
  showing?.leaving.abort();
  const leaving = new AbortController();
  const name = (title) => leaving.signal.aborted || showName(title, path.length > 0);
  const fail = (error) => {
    if (leaving.signal.aborted) return;
    // What is on show is still true, and worth keeping.
    if (error instanceof Unreachable)
      return stage.prepend(h(".page.banner", notice("bad", error.message)));
    leaving.abort();
    showProblem(error.message);
  };
  showing = null;
  name("");
  const makePage = PAGES.get(path[0]);
  if (makePage?.length !== Math.max(1, path.length))
    return showProblem("There is nothing at this address.");
  const page = makePage({ signal: leaving.signal, name }, ...path.slice(1));
  showing = { place, address: location.hash, page, leaving, fail };
  page.done.catch(fail);
  stage.replaceChildren(page.node);
  returnToPlace(place, page.node, leaving.signal);
}

const leave = () => showing && keepPlace(showing.place, showing.address);

function showName(title, isInside) {
  document.title = title ? `${title} · strop` : "strop";
  refill(crumbs, [title, isInside], () => [
    h("a.brand", { href: "#/" }, icon("logo"), "strop"),
    isInside && [
      h("a", { href: listAddress(), "data-press": "Escape" }, "Runs"),
      title && h("span", title),
    ],
  ]);
}

function showProblem(message) {
  const back = h("a.button", { href: listAddress() }, "Back to the runs");
  fill(
    stage,
    h(".page", emptyState("This page cannot be shown", h("p", { role: "alert" }, message), back)),
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  withStorage(() => localStorage.setItem("strop theme", dataset.theme));
}

document.documentElement.dataset.theme =
  withStorage(() => localStorage.getItem("strop theme")) ?? "";
document.body.append(
  h(
    "header.top",
    crumbs,
    h(
      ".actions",
      isExport && tag("", "exported copy"),
      iconButton("keys", "Keys", () => keyHelp.showModal(), { "data-press": "?" }),
      iconButton("theme", "Light or dark", switchTheme, { "data-press": "t" }),
    ),
  ),
  stage,
  keyHelp,
);
addEventListener("hashchange", showAddress);
addEventListener("pagehide", leave);
addEventListener("keydown", onKey);
showAddress();
