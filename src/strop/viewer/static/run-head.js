// The top of a run's page: what was run, what to beware of, and the totals.

import { addressOf, changed } from "./address.js";
import { h } from "./dom.js";
import { UNKNOWN, brief, count, directed, moment, percent, plural, sentence } from "./format.js";
import { CLOSED_ROW } from "./run-rows.js";
import { isExport } from "./source.js";
import {
  amountUsed,
  byline,
  intervalBar,
  notice,
  paidNote,
  scaleFor,
  segments,
  sizeOf,
  stat,
  statusTag,
} from "./widgets.js";

export function runHead(run, setup, samples, metric, params) {
  const { summary } = run;
  const total = run.rows * run.epochs;
  const tabs = segments(
    "tab",
    params.tab,
    [
      [null, "Rows"],
      ["program", "Program"],
      ...(run.has_labels ? [["calibration", "Calibration"]] : []),
    ],
    CLOSED_ROW,
  );
  const isOver = ["complete", "decided"].includes(summary?.status);
  const canLabel = !isExport && isOver && run.metrics.length > 0 && !isPreference(setup);
  const labelling = addressOf(["label", run.file, run.metrics[metric]]);
  const labelLink = canLabel && h("a.button", { href: labelling, "data-press": "l" }, "Label");
  return [
    h(
      "header.title",
      h(
        "",
        h("h1", run.name, statusTag(summary?.status, summary?.finished, total)),
        byline(
          isStored(setup) ? "stored answers" : run.model,
          run.data,
          sizeOf(run),
          moment(run.created),
          run.file,
        ),
      ),
      h(".actions", labelLink, tabs),
    ),
    summary && runNotices(summary, total),
    h(
      ".card.stats",
      summary
        ? runStats(run, setup, samples, metric)
        : stat("Score", h("span.pending", "reading…"), "\u00a0"),
    ),
    summary && namedScores(summary.scores, run.metrics),
  ];
}

const isStored = ({ program }) => program[""]?.type === "Stored";
const isPreference = ({ program }) => program[""]?.type === "SideBySide";

/** The numbers of a rubric's scale. */
const pointsOf = ({ identity }) => [identity.scale].flat().filter(Number.isFinite);

/** The scores that a metric gives by name, besides its own. */
function namedScores(scores, metrics) {
  const parts = Object.entries(scores).filter(([name]) => !metrics.includes(name));
  const part = ([name, score]) =>
    h(
      "li",
      h("span.soft", name),
      h("b", score.mean == null ? UNKNOWN : score.text),
      h("span.faint", spreadOf(score)),
    );
  return parts.length > 0 && h("ul.card.parts", { "aria-label": "Named scores" }, parts.map(part));
}

const spreadOf = ({ mean, range, not_applicable: skipped, flattered }) =>
  (mean == null ? "no score" : `95% interval ${range}`) +
  (skipped ? `; ${count(skipped)} not applicable` : "") +
  (flattered ? "; perhaps too good, as failures count as the worst score seen" : "");

/** In the log of `strop.prefer`: who won, and how often the order of the answers decided it. */
function preferenceStats(setup, { outputs, positions }) {
  if (!isPreference(setup)) return null;
  const having = (name, value) =>
    count(positions.filter((at) => outputs.get(name)?.[at] === value).length);
  return stat(
    "Wins",
    `a ${having("winner", "a")} · b ${having("winner", "b")}`,
    `${having("winner", "tie")} tied, ${having("flipped", "true")} of them flipped with the order`,
  );
}

function runNotices(summary, total) {
  const { status, finished, stop_reason: reason, damaged, demo_rows: demos } = summary;
  const progress = `${count(finished)} of ${plural(total, "sample")} finished, and the figures cover only those.`;
  return [
    status === "running" &&
      notice("info", progress, h("progress", { value: finished, max: total })),
    status === "partial" &&
      notice("warn", h("b", "Partial run. "), progress, " ", sentence(reason)),
    status === "decided" &&
      notice(
        "info",
        h("b", "Decided early. "),
        `The comparison with its baseline was settled after ${count(finished)} of ${plural(total, "sample")}. The intervals allow for that.`,
      ),
    summary.n_tool_errors > 0 &&
      notice("warn", `${plural(summary.n_tool_errors, "tool call")} failed.`),
    damaged > 0 && notice("warn", `Skipped ${plural(damaged, "damaged line")} of the log.`),
    demos > 0 &&
      notice(
        "warn",
        `${count(demos)} of these rows also served as demos, which flatters the score.`,
      ),
  ];
}

function runStats({ summary, metrics }, setup, samples, chosen) {
  const { scores, causes, usage, roles, replayed, answered, n_escalated: escalated } = summary;
  const scoreStat = (metric, n) => {
    const score = scores[metric];
    const label = directed(metric, score.higher_is_better);
    const link = h(
      "a",
      {
        href: changed({ metric: n ? metric : null, grade: null }),
        "aria-current": n === chosen,
        "data-key": `metric ${n}`,
      },
      label,
    );
    return stat(
      metrics.length > 1 ? link : label,
      score.mean == null
        ? UNKNOWN
        : [score.text, intervalBar(score, scaleFor([...score.ci, ...pointsOf(setup.scorers[n])]))],
      spreadOf(score),
      setup.scorers[n]?.formula && h("", "from the counts of all rows, not a mean"),
    );
  };
  const failures = summary.n_run_errors + summary.n_metric_errors;
  const why = Object.entries(causes)
    .map(([cause, n]) => `${cause}: ${count(n)}`)
    .join(", ");
  const others = Object.entries(roles).filter(([role, used]) => role !== "solver" && used.calls);
  // Where the total is unknown, the solver's part of it may still be known.
  const parts = (total) =>
    total == null && others.length ? [["solver", roles.solver], ...others] : others;
  const split = others.length
    ? parts(usage.total_tokens)
        .map(([role, used]) => `${role} ${brief(used.total_tokens)}`)
        .join(", ")
    : `${brief(usage.input_tokens)} in, ${brief(usage.output_tokens)} out`;
  return [
    metrics.map(scoreStat),
    preferenceStats(setup, samples),
    stat("Errors", h(failures ? "span.bad" : "span", count(failures)), why || "no row failed"),
    stat(
      "Cost",
      amountUsed(usage, usage.dollars),
      (!isStored(setup) || others.length > 0) && paidNote(usage)
        ? h("b", paidNote(usage))
        : usage.calls
          ? plural(usage.calls, "call")
          : "no calls seen",
      parts(usage.cost).map(([role, used]) => used.cost > 0 && `; ${role} ${used.dollars}`),
    ),
    stat(
      "Tokens",
      amountUsed(usage, usage.total_tokens, brief),
      (usage.total_tokens != null || others.length > 0) && split,
    ),
    escalated != null &&
      stat(
        "Escalated",
        percent(escalated / answered),
        `${count(escalated)} of ${count(answered)} to the strong program`,
      ),
    roles.solver.calls > 0 &&
      !isStored(setup) &&
      stat(
        "Replayed",
        percent(replayed / answered),
        `${count(replayed)} of ${count(answered)} from the cache`,
      ),
  ];
}
