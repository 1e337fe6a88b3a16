// The table of a run's samples, and the controls that filter it.

import { changed } from "./address.js";
import { h } from "./dom.js";
import { UNKNOWN, count, duration, plural } from "./format.js";
import { PAGE_SIZE } from "./table.js";
import { GRADE_NAMES, emptyState, gradeMark, icon, menu, segments, tally } from "./widgets.js";

const NO_FILTERS = {
  q: null,
  grade: null,
  error: null,
  epoch: null,
  target: null,
  answer: null,
  page: null,
};
export const CLOSED_ROW = { row: null, of: null, call: null };
const MOST_INPUT_COLUMNS = 3;

export const rowAddress = (samples, at) =>
  changed({
    ...CLOSED_ROW,
    row: samples.id[at],
    of: samples.epochs > 1 ? samples.epochOf(at) : null,
  });

export function filterControls({ summary, epochs }, isGraded, grades, params) {
  const counts = { C: 0, P: 0, I: 0, N: 0 };
  for (const grade of grades) if (grade) counts[grade] += 1;
  const offered = Object.keys(counts).filter(
    (grade) => counts[grade] || params.grade === grade || (isGraded && "CI".includes(grade)),
  );
  const names = isGraded ? GRADE_NAMES : { ...GRADE_NAMES, I: "Failed" };
  const causes = Object.entries(summary?.causes ?? {}).map(([cause, n]) => [
    cause,
    `${cause} (${count(n)})`,
  ]);
  const cell = [
    params.target != null && `target ${params.target}`,
    params.answer != null && `answered ${params.answer}`,
  ].filter(Boolean);
  return [
    offered.length > 0 &&
      segments("grade", params.grade, [
        [null, "All", tally(grades.length)],
        ...offered.map((grade) => [grade, names[grade] ?? grade, tally(counts[grade])]),
      ]),
    (causes.length > 0 || params.error) &&
      menu("error", params.error, [
        ["", "All outcomes"],
        ["any", "Any error"],
        ["none", "No error"],
        ...causes,
      ]),
    epochs > 1 &&
      menu("epoch", params.epoch, [
        ["", "All epochs"],
        ...Array.from({ length: epochs }, (_, n) => [`${n + 1}`, `Epoch ${n + 1}`]),
      ]),
    cell.length > 0 &&
      h(
        "a.chip",
        { href: changed({ target: null, answer: null, page: null }), title: "Remove this filter" },
        cell.join(", "),
        icon("close"),
      ),
  ];
}

export function sampleColumns(samples, { inputs, targets, scorers }, metric, worst) {
  const marks = samples.marks[metric];
  // The table shows a line's worth, and a browser is slow to lay out the rest.
  const text = (title, key, kind, values) => ({
    title,
    key,
    kind,
    value: (at) => values?.[at],
    cell: (at) => values?.[at]?.slice(0, 240),
  });
  const ofData = (kind) => (name) => text(name, `data.${name}`, kind, samples.data.get(name));
  const named = inputs.length
    ? inputs
    : [...samples.data.keys()].filter((name) => !targets.includes(name));
  const answers = [...samples.answers].map((name) => [name, samples.outputs.get(name)]);
  const answer = (at) =>
    answers
      .filter(([, values]) => values[at])
      .map(([name, values]) => (answers.length > 1 ? `${name}: ${values[at]}` : values[at]))
      .join(" · ");
  const link = (at) =>
    h(
      "a",
      { href: rowAddress(samples, at), "data-stop": "", "data-key": `row ${at}` },
      samples.id[at],
      samples.epochs > 1 && h("span.faint", ` · ${samples.epochOf(at)}`),
    );
  const outcome = (at) => [
    samples.cause[at] && h("span.bad", { title: samples.error[at] }, samples.cause[at], " "),
    answer(at).slice(0, 240),
  ];
  const graded = (at) =>
    h(
      ".graded",
      gradeMark(samples.gradeOf(metric, at)),
      samples.hasFailed(metric, at)
        ? h("span.soft", worst ? `counts as ${worst}` : "failed")
        : (marks.text[at] ?? h("span.faint", marks.grade[at] === "N" ? "n/a" : UNKNOWN)),
    );
  const worseThanAny = (scorers[metric]?.higher_is_better ? -1 : 1) * Number.MAX_VALUE;
  const columns = [
    {
      title: samples.epochs > 1 ? "id · epoch" : "id",
      key: "id",
      kind: "soft id",
      value: (at) => samples.id[at],
      cell: link,
    },
    marks && {
      title: "score",
      key: "score",
      kind: "fit",
      value: (at) => (samples.hasFailed(metric, at) ? worseThanAny : marks.score[at]),
      cell: graded,
    },
    ...named.slice(0, MOST_INPUT_COLUMNS).map(ofData("text")),
    ...targets.slice(0, 2).map((name) => ({
      ...ofData("text soft")(name),
      title: targets.length > 1 ? `target ${name}` : "target",
    })),
    { title: "output", key: "output", kind: "text", value: answer, cell: outcome },
    {
      title: "tokens",
      key: "tokens",
      kind: "number soft wide",
      value: (at) => samples.tokens[at],
      cell: (at) => count(samples.tokens[at]),
    },
    {
      title: "latency",
      key: "latency",
      kind: "number soft wide",
      value: (at) => samples.latency[at],
      cell: (at) => duration(samples.latency[at]),
    },
  ].filter(Boolean);
  return withWidths(columns, samples.positions.slice(0, PAGE_SIZE));
}

/** Columns of text share the room by how much the first rows have to say, whatever is shown. */
function withWidths(columns, first) {
  const need = ({ kind, value }) =>
    kind.includes("text")
      ? Math.min(48, Math.max(12, ...first.map((at) => value(at)?.length ?? 0)))
      : 0;
  const total = columns.reduce((sum, column) => sum + need(column), 0);
  return columns.map((column) => ({
    ...column,
    width: need(column) ? `${(90 * need(column)) / total}%` : null,
  }));
}

export const noRows = (samples) =>
  samples.positions.length
    ? emptyState(
        "No row matches",
        h("a.button", { href: changed(NO_FILTERS) }, "Clear the filters"),
      )
    : emptyState("No row has finished");

export function rowsNote(run, samples, shown) {
  const all = samples.positions.length;
  const size =
    shown.length === all
      ? plural(all, "sample")
      : `${count(shown.length)} of ${plural(all, "sample")}`;
  const cut = samples.cutAt
    ? `. Of long values, search reads only the first ${count(samples.cutAt)} characters.`
    : "";
  return run.summary ? size + cut : `${size} read so far…`;
}
