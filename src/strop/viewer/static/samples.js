// A run's samples, held column by column, and the filters over them.

import { searchTerms, sorted } from "./table.js";

/** A sample is its position, `row * epochs + epoch - 1`, which indexes every column. */
export class Samples {
  constructor({ rows, epochs, metrics }) {
    const column = () => Array(rows * epochs);
    Object.assign(this, { epochs, column, positions: [], answers: new Set(), cutAt: null });
    for (const name of ["id", "cause", "error", "tokens", "latency"]) this[name] = column();
    this.data = new Map();
    this.outputs = new Map();
    this.cells = new Map();
    this.marks = metrics.map(() => ({
      score: column(),
      text: column(),
      grade: column(),
      explanation: column(),
    }));
  }

  /** Take in a piece of the log. A later sample replaces an earlier one at its position. */
  add(piece) {
    if (!piece.position.length) return;
    const put = (column, values) =>
      values.forEach((value, n) => (column[piece.position[n]] = value));
    for (const at of piece.position) {
      if (this.id[at] === undefined) this.positions.push(at);
      else for (const column of this.outputs.values()) column[at] = undefined;
    }
    this.positions.sort((a, b) => a - b);
    for (const name of ["id", "cause", "error", "tokens", "latency"]) put(this[name], piece[name]);
    const named = { data: piece.data, outputs: piece.outputs, cells: Object.entries(piece.cells) };
    for (const [side, columns] of Object.entries(named)) {
      for (const [name, values] of columns) {
        if (!this[side].has(name)) this[side].set(name, this.column());
        put(this[side].get(name), values);
      }
    }
    piece.marks.forEach((marks, n) =>
      Object.keys(marks).forEach((part) => put(this.marks[n][part], marks[part])),
    );
    piece.marks.forEach(({ score }, n) => {
      this.marks[n].isRating ||= score.some((value) => value < 0 || value > 1);
    });
    for (const name of piece.answers) this.answers.add(name);
    this.cutAt ??= piece.cut_at;
    this.order = null;
  }

  epochOf = (at) => (at % this.epochs) + 1;

  /** "N" is not applicable. On a scale wider than 0 to 1 no score is "correct", or "incorrect". */
  gradeOf(metric, at) {
    const marks = this.marks[metric];
    return marks?.isRating && marks.score[at] != null ? null : marks?.grade[at];
  }

  /** Whether the row or the metric failed, so that it counts as the worst score. */
  hasFailed = (metric, at) =>
    this.marks[metric].score[at] == null && this.marks[metric].grade[at] === "I";

  find(id, epoch) {
    const first = this.id.indexOf(id);
    const at = first - (first % this.epochs) + Number(epoch ?? this.epochOf(first)) - 1;
    return first >= 0 && this.id[at] === id ? at : null;
  }

  /** The samples that pass every filter but the grade's, in order. Sorting is done once. */
  matching({ q, error, epoch, target, answer, sort }, columns, metric, output) {
    if (this.order?.by !== `${sort} ${metric}`)
      this.order = { by: `${sort} ${metric}`, positions: sorted(this.positions, columns, sort) };
    const explanations = this.marks.map((marks) => marks.explanation);
    const searched = [
      ...this.data.values(),
      ...this.outputs.values(),
      this.id,
      this.cause,
      this.error,
      ...explanations,
    ];
    const [cause, cell] = [this.cause, this.cells.get(output) ?? []];
    const tests = [
      epoch && ((at) => this.epochOf(at) === Number(epoch)),
      error && ((at) => (error === "any" ? cause[at] : (cause[at] ?? "none") === error)),
      target != null && ((at) => cell[at]?.[0] === target),
      answer != null && ((at) => cell[at]?.[1] === answer),
      ...searchTerms(q).map(
        (term) => (at) => searched.some((column) => term.test(column[at] ?? "")),
      ),
    ];
    return tests.filter(Boolean).reduce((kept, test) => kept.filter(test), this.order.positions);
  }
}
