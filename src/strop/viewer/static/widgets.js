// The small parts that several pages share.

import { adjust, changed, go } from "./address.js";
import { h, svg } from "./dom.js";
import { UNKNOWN, count, plural } from "./format.js";
import { isExport } from "./source.js";

const ICONS = {
  logo: "M2 4v8M14 4v8M2 8h12M9 6.2a1.8 1.8 0 1 0 0 3.6a1.8 1.8 0 1 0 0-3.6",
  C: "M3.5 8.5l3 3l6-7",
  P: "M4 8h8",
  I: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  N: "M5 11l6-6",
  close: "M4 4l8 8M12 4l-8 8",
  up: "M4 10l4-4l4 4",
  down: "M4 6l4 4l4-4",
  left: "M10 4l-4 4l4 4",
  right: "M6 4l4 4l-4 4",
  swap: "M3 5.5h10l-2.5-2.5M13 10.5h-10l2.5 2.5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.5 10.5l3 3",
  theme: "M13.5 9.5a5.7 5.7 0 1 1-7-7a5 5 0 0 0 7 7",
  keys: "M2 4h12v8h-12zM5 9.5h6M5 6.7h.01M8 6.7h.01M11 6.7h.01",
};

export const GRADE_NAMES = {
  C: "Correct",
  P: "Partial credit",
  I: "Incorrect",
  N: "Not applicable",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

export const iconButton = (name, label, onclick, more = {}) =>
  h(
    "button.square",
    { onclick, title: label, "aria-label": label, "data-key": label, ...more },
    icon(name),
  );

export const gradeMark = (grade) =>
  grade &&
  h(
    "span.grade",
    { class: grade, role: "img", title: GRADE_NAMES[grade], "aria-label": GRADE_NAMES[grade] },
    icon(grade),
  );

export const tag = (kind, ...text) => h("span.tag", { class: kind }, text);

/** Nothing for a complete run. In an export, a run that was still going will not go on. */
export function statusTag(status, done, total) {
  if (!status || status === "complete") return null;
  const word = status === "running" && isExport ? "partial" : status;
  const progress = total ? ` · ${Math.floor((100 * done) / total)}%` : "";
  return tag({ running: "running", decided: "info" }[word] ?? "partial", word + progress);
}

export const notice = (kind, ...text) =>
  h("p.notice", { class: kind, role: kind === "bad" ? "alert" : "status" }, text);

export const emptyState = (title, ...more) => h(".empty", h("h2", title), more);

export const card = (title, aside, ...body) =>
  h("section.card", h("header", h("h2", title), aside && h(".aside", aside)), body);

export const stat = (label, value, ...detail) =>
  h(".stat", h(".label", label), h(".value", value), h(".detail", detail));

/** Facts on one line, parted by dots. */
export const byline = (...facts) =>
  h(
    ".byline",
    facts.filter(Boolean).map((fact) => h("span", fact)),
  );

export const sizeOf = ({ rows, epochs }) =>
  plural(rows, "row") + (epochs > 1 ? ` × ${epochs} epochs` : "");

export const searchBox = (label) =>
  h(
    "label.search",
    icon("search"),
    h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      "data-press": "/",
      oninput: ({ target }) => adjust({ q: target.value || null, page: null }),
    }),
    h("kbd", "/"),
  );

/** Show the address's search, which Back can change, unless it is being typed. */
export function showSearch(box, text) {
  const input = box.querySelector("input");
  if (input !== document.activeElement) input.value = text ?? "";
}

/** A row of links that each set one parameter. A choice is `[value, ...label]`. */
export const segments = (name, current, choices, reset = { page: null }) =>
  h(
    "nav.segments",
    { "aria-label": name },
    choices.map(([value, ...label]) =>
      h(
        "a",
        {
          href: changed({ [name]: value, ...reset }),
          "aria-current": value === (current ?? null),
          "data-key": `${name} ${value}`,
        },
        label,
      ),
    ),
  );

/** A menu that sets one parameter. A choice is `[value, label]`, and "" removes it. */
export const menu = (name, current, choices) =>
  h(
    "select",
    {
      "aria-label": name,
      "data-key": name,
      onchange: ({ target }) => go(changed({ [name]: target.value || null, page: null })),
    },
    choices.map(([value, label]) =>
      h("option", { value, selected: value === (current ?? "") }, label),
    ),
  );

/** A score's interval as a bar, on a scale from `floor` to `ceiling`. */
export function intervalBar({ mean, ci, text, range }, [floor, ceiling] = [0, 1]) {
  const at = (value) => `${(100 * (value - floor)) / (ceiling - floor)}%`;
  const style = { "--low": at(ci[0]), "--mean": at(mean), "--high": at(ci[1]) };
  return h("span.interval", { style, title: `${text}, 95% interval ${range}` });
}

/** From 0 to 1, or further if the values go further. */
export const scaleFor = (values) => [Math.min(0, ...values), Math.max(1, ...values)];

export const tally = (n) => h("span.tally", count(n));

/** Tokens or cost, which a provider may not report, and which no calls have none of. */
export const amountUsed = (usage, amount, write = (text) => text ?? UNKNOWN) =>
  usage?.calls && amount == null ? h("span.faint", "unknown") : write(amount);

/** What was really paid, if a replay or a resumed run made that differ from the cost. */
export const paidNote = (usage) =>
  usage?.paid != null && usage.paid !== usage.dollars && `${usage.paid} paid`;

export const costOf = (usage) => [
  amountUsed(usage, usage?.dollars),
  paidNote(usage) && h("span.faint.paid", paidNote(usage)),
];

/** An image that a click shows as large as the window allows, and a second one at its true size. */
export function picture({ media_type: type, image }) {
  const [src, alt] = [`data:${type};base64,${image}`, "Attached image"];
  const enlarge = () => {
    const onclick = ({ target }) =>
      target === dialog ? dialog.close() : dialog.classList.toggle("whole");
    const dialog = h(
      "dialog.enlarged",
      { "aria-label": alt, onclick, onclose: () => dialog.remove() },
      h("img", { src, alt }),
    );
    document.body.append(dialog);
    dialog.showModal();
  };
  return h("button.picture", { onclick: enlarge, title: "Enlarge" }, h("img", { src, alt }));
}
