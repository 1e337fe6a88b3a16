// The confusion matrix. Each cell and label is a link that filters the rows.

import { changed } from "./address.js";
import { h } from "./dom.js";
import { brief, count, percent, plural } from "./format.js";
import { card, segments } from "./widgets.js";

export function confusionCard(matrix, outputs, params) {
  const { output, labels, failed, counts, precision, recall } = matrix;
  const choices = outputs.map((name) => [name, name]);
  const answers = counts.some((row) => row.at(-1)) ? [...labels, failed] : labels;
  const most = Math.max(1, ...counts.map((row) => Math.max(...row)));
  const filter = (target, answer, title, text) => {
    const isOn = target === (params.target ?? null) && answer === (params.answer ?? null);
    const href = changed({
      target: isOn ? null : target,
      answer: isOn ? null : answer,
      page: null,
      row: null,
    });
    return h(
      "a",
      { href, title, "aria-label": title, "aria-current": isOn, "data-key": title },
      text,
    );
  };
  const cell = (target, answer, n) =>
    h(
      "td.cell",
      {
        class: n ? (target === answer ? "right" : "wrong") : "zero",
        style: { "--weight": Math.sqrt(n / most) },
      },
      n
        ? filter(
            target,
            answer,
            `Target ${target}, answered ${answer}: ${plural(n, "sample")}`,
            n < 1000 ? count(n) : brief(n),
          )
        : "·",
    );
  const isCrowded = answers.length > 7 || answers.join("").length > 46;
  const share = (value) =>
    h("td.share", isCrowded ? percent(value).replace("%", "") : percent(value));
  const unit = isCrowded && " %";
  return card(
    "Confusion",
    outputs.length > 1
      ? [
          "targets down, answers across",
          segments("output", output, choices, { target: null, answer: null, page: null }),
        ]
      : `${output}: targets down, answers across`,
    h(
      ".scroller.inset",
      h(
        "table.matrix",
        {
          class: isCrowded ? "broad crowded" : answers.length > 3 && "broad",
          "aria-label": "Confusion matrix",
        },
        h(
          "tr",
          h("td"),
          answers.map((answer) =>
            h("th", { scope: "col" }, filter(null, answer, `Answered ${answer}`, answer)),
          ),
          h("th.share", { scope: "col" }, h("span", "recall", unit)),
        ),
        labels.map((target, row) =>
          h(
            "tr",
            h("th", { scope: "row" }, filter(target, null, `Target ${target}`, target)),
            answers.map((answer, column) => cell(target, answer, counts[row][column])),
            share(recall[row]),
          ),
        ),
        h("tr", h("th.share", { scope: "row" }, "precision", unit), precision.map(share)),
      ),
    ),
    answers.length > labels.length &&
      h("p.note.inset", "Precision here leaves out failures, which a metric counts against it."),
  );
}
