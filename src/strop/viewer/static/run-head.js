// The top of a run's page: what was run, what to beware of, and the totals.

import { addressOf, changed } from "./address.js";
import { h } from "./dom.js";
import {
  UNKNOWN,
  brief,
  count,
  dollars,
  moment,
  percent,
  plural,
  range,
  score,
  sentence,
} from "./format.js";
import { CLOSED_ROW } from "./run-rows.js";
import { isExport } from "./source.js";
import {
  amountUsed,
  byline,
  intervalBar,
  notice,
  scaleFor,
  segments,
  sizeOf,
  stat,
  statusTag,
} from "./widgets.js";

export function runHead(run, metric, params) {
  const { summary } = run;
  const total = run.rows * run.epochs;
  const tabs = segments(
    "tab",
    params.tab,
    [
      [null, "Rows"],
      ["program", "Program"],
    ],
    CLOSED_ROW,
  );
  const isOver = ["complete", "decided"].includes(summary?.status);
  const canLabel = !isExport && isOver && run.metrics.length > 0;
  const labelling = addressOf(["label", run.file, run.metrics[metric]]);
  const labelLink = canLabel && h("a.button", { href: labelling, "data-press": "l" }, "Label");
  return [
    h(
      "header.title",
      h(
        "",
        h("h1", run.name, statusTag(summary?.status, summary?.finished, total)),
        byline(run.model, run.data, sizeOf(run), moment(run.created)),
      ),
      h(".actions", labelLink, tabs),
    ),
    summary && runNotices(summary, total),
    h(
      ".card.stats",
      summary ? runStats(run, metric) : stat("Score", h("span.pending", "reading…"), "\u00a0"),
    ),
  ];
}

function runNotices({ status, finished, stop_reason: reason, damaged, demo_rows: demos }, total) {
  const progress = `${count(finished)} of ${plural(total, "sample")} finished, and the figures cover only those.`;
  return [
    status === "running" &&
      notice("info", progress, h("progress", { value: finished, max: total })),
    status === "partial" &&
      notice("warn", h("b", "Partial run. "), progress, " ", sentence(reason)),
    damaged > 0 && notice("warn", `Skipped ${plural(damaged, "damaged line")} of the log.`),
    demos > 0 &&
      notice(
        "warn",
        `${count(demos)} of these rows also served as demos, which flatters the score.`,
      ),
  ];
}

function runStats({ summary, metrics }, chosen) {
  const { scores, causes, usage, solver, judge, spent, replayed, answered } = summary;
  const scoreStat = (metric, n) => {
    const { mean, ci, higher_is_better: higher } = scores[metric];
    const label = metric + (higher ? "" : ", lower is better");
    const link = h(
      "a",
      {
        href: changed({ metric: n ? metric : null }),
        "aria-current": n === chosen,
        "data-key": `metric ${n}`,
      },
      label,
    );
    if (mean == null) return stat(label, UNKNOWN, "no score");
    return stat(
      metrics.length > 1 ? link : label,
      [score(mean), intervalBar(mean, ci, scaleFor(ci))],
      `95% interval ${range(ci)}`,
    );
  };
  const failures = summary.n_run_errors + summary.n_metric_errors;
  const why = Object.entries(causes)
    .map(([cause, n]) => `${cause}: ${count(n)}`)
    .join(", ");
  const wasReplayed = usage.cost > 0 && spent.calls < usage.calls;
  const paid = wasReplayed
    ? `${dollars(spent.calls ? spent.cost : 0)} paid this time`
    : plural(usage.calls, "call");
  const split = judge.calls
    ? `judge ${brief(judge.total_tokens)}`
    : `${brief(usage.input_tokens)} in, ${brief(usage.output_tokens)} out`;
  return [
    metrics.map(scoreStat),
    stat("Errors", h(failures ? "span.bad" : "span", count(failures)), why || "no row failed"),
    stat(
      "Cost",
      amountUsed(usage, usage.cost, dollars),
      paid,
      judge.cost > 0 && `; judge ${dollars(judge.cost)}`,
    ),
    stat(
      "Tokens",
      amountUsed(usage, usage.total_tokens, brief),
      usage.total_tokens != null && split,
    ),
    solver.calls > 0 &&
      stat(
        "Replayed",
        percent(replayed / answered),
        `${count(replayed)} of ${count(answered)} from the cache`,
      ),
  ];
}
