// The keyboard. Everything is also a link or a button, so these are only short cuts.

import { h } from "./dom.js";

const SHORTCUTS = [
  [["j", "k"], "Next or previous row"],
  [["Enter"], "Open the row"],
  [["Esc"], "Close the row, or go back to the runs"],
  [["/"], "Search"],
  [["[", "]"], "Previous or next page"],
  [["x"], "Select a run"],
  [["c"], "Compare the two selected runs"],
  [["l"], "Label a run's answers"],
  [["t"], "Light or dark"],
  [["?"], "This list"],
];

export const keyHelp = h(
  "dialog.help",
  { "aria-label": "Keys", onclick: () => keyHelp.close() },
  h("h2", "Keys"),
  h(
    "dl",
    SHORTCUTS.map(([keys, what]) => [
      h(
        "dt",
        keys.map((key) => h("kbd", key)),
      ),
      h("dd", what),
    ]),
  ),
);

/** A key presses the last element that names it in `data-press`, so an open row comes first. */
export function onKey(event) {
  if (event.ctrlKey || event.metaKey || (event.altKey && !event.getModifierState("AltGraph")))
    return;
  if (document.querySelector("dialog[open]")) return;
  if (event.target.matches("input[type=search], input[type=text], select")) {
    if (event.key === "Escape") event.target.blur();
    else if (event.key === "Enter" && event.target.type === "text") event.target.blur();
    else if (event.key === "Enter" && event.target.type === "search") moveFocus(1);
    else return;
    return event.preventDefault();
  }
  const control = [...document.querySelectorAll(`[data-press="${CSS.escape(event.key)}"]`)].at(-1);
  if (event.repeat && control?.matches("[data-once]")) return;
  if (control?.type === "search" || control?.type === "text") control.select();
  else if (control) control.click();
  else if (event.key === "j" || event.key === "k") moveFocus(event.key === "j" ? 1 : -1);
  else if (event.key === "x") event.target.closest("tr")?.querySelector("[type=checkbox]")?.click();
  else return;
  event.preventDefault();
}

function moveFocus(by) {
  const stops = [...document.querySelectorAll("[data-stop]")];
  const here = document.activeElement.closest("tr, li") ?? document.activeElement;
  const at = here === document.body ? -1 : stops.findIndex((stop) => here.contains(stop));
  stops[Math.max(0, Math.min(stops.length - 1, at + by))]?.focus();
}
