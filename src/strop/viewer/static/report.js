// What Python has laid out as facts and tables, and a run's calibration, which is such a report.

import { fill, h } from "./dom.js";
import { Unreachable, load } from "./source.js";
import { dataTable } from "./table.js";
import { card, notice } from "./widgets.js";

export const factList = (facts) =>
  h(
    "dl.facts.inset",
    facts.map(([label, text]) => [h("dt", label), h("dd", text)]),
  );

function reportTable({ title, header, rows }) {
  const columns = header.map((name, n) => ({
    title: name,
    kind: rows.some((row) => row[n].length > 8) ? "wrapped" : "wrapped brief",
    cell: (row) => h(".clamped", row[n].slice(0, 2000)),
  }));
  return card(title, null, dataTable(title, columns, rows));
}

export function calibrationView(file, metric) {
  const node = h(".stack", h("p.pending", "Reading the labels…"));
  load("calibration", file, metric).then(
    ({ title, facts, sections }) =>
      fill(node, card(title, null, factList(facts)), sections.map(reportTable)),
    (error) => fill(node, notice(error instanceof Unreachable ? "bad" : "info", error.message)),
  );
  return node;
}
