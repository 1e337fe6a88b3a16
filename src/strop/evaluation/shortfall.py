"""Whether a run reaches a score, and the rows at fault if it does not."""

import heapq
from dataclasses import replace

from strop.display.checks import Check
from strop.display.report import TableSection
from strop.display.text import number, numbers
from strop.evaluation import summary
from strop.evaluation.rows import answer_of, has_failed, is_lost, pick, shown
from strop.evaluation.scored import ScoredLog
from strop.log.records import Sample
from strop.runtime.checks import check_number
from strop.stats.calibrated import CalibratedMean


def score_check(run: ScoredLog, limit: float) -> Check:
    """Whether the run's score is at least as good as `limit`."""
    check_number("The limit", limit)
    statistic, mean = run.metric_scores.statistic, run.mean_score
    scale, name = statistic.scale, f"{run.metric} reaches {limit:g}"
    unsettled = run.status == "decided" and run.ci[0] <= limit <= run.ci[1]
    if run.provisional or unsettled:
        return Check(
            name, "error", f"The run is {run.status}, so its score proves nothing. Resume it."
        )
    if mean is None:
        return Check(name, "error", f"{run.metric} has no score on these rows.")
    if doubt := _stands_for_unscored(run):
        low, high = run.ci
        if (scale.gain(limit, low) >= 0) != (scale.gain(limit, high) >= 0):
            return Check(name, "error", doubt.format(" to ".join(numbers(low, high))))
    reached = scale.gain(limit, mean) >= 0
    if reached and (scale.gain(limit, scale.worst) < 0 or not run.totals.causes):
        return Check(name)
    rows = [
        (value, is_lost(samples, run.metric), has_failed(samples, run.metric))
        for value, samples in run.scored_rows()
    ]
    values = [value for value, lost, _ in rows if not lost]
    rerun = (
        "The score cannot be judged: the provider or the judge failed "
        f"{len(rows) - len(values):,} of the rows. Resume the run, or replace their stored answers."
    )
    if not reached:
        best = max(values, key=lambda value: scale.sign * statistic.score(value), default=None)
        at_best = [best if lost else value for value, lost, _ in rows]
        if 2 * len(values) < len(rows) or scale.gain(limit, statistic.estimate(at_best)) >= 0:
            return Check(name, "error", rerun)
        score, bound = numbers(mean, limit)
        side = "below" if mean < limit else "above"
        return Check(name, "failure", f"The score {score} is {side} {bound}, on {run.metric}.")
    # With no known worst score, a failure counts as the worst seen, which here would pass.
    if failed := sum(failed and not lost for _, lost, failed in rows):
        text = f"{failed:,} rows failed, and would pass as the worst seen, {number(scale.worst)}."
        return Check(name, "failure", text)
    return Check(name) if len(values) == len(rows) else Check(name, "error", rerun)


def _stands_for_unscored(run: ScoredLog) -> str | None:
    """Why the score is an estimate even for these rows, so that its whole interval must pass."""
    if isinstance(run.statistic, CalibratedMean):
        return "People's score may be {}. Label more answers."
    if 2 * run.n_not_applicable > run.n_samples:
        return "Most samples are not applicable, and the others put the score at {}. Add rows."
    return None


def completion_check(run: ScoredLog) -> Check:
    """Whether the run says anything of the program."""
    totals, name = run.totals, "the run is finished and scored"
    if run.provisional:
        return Check(name, "error", f"The run is {run.status}.")
    if totals.lost == run.n_samples:
        return Check(name, "error", "The provider failed every sample.")
    if 2 * totals.metric_errors > (answers := totals.finished - totals.run_errors):
        failed = f"{totals.metric_errors:,} of the {answers:,} answers"
        return Check(name, "error", f"The metric or its judge failed on {failed}.")
    unscored = all(x is None for scores in totals.scores.values() for x in scores.given())
    if totals.run_errors == run.n_samples and unscored:
        return Check(name, "error", "The program failed on every sample.")
    return Check(name)


def shortfall(run: ScoredLog) -> str:
    """The summary of a run, and its worst samples if it has scores."""
    tables = [] if run.mean_score is None else [_worst(run)]
    return replace(summary.as_report(run), sections=tables).text()


def _worst(run: ScoredLog, most: int = 10) -> TableSection:
    """The worst samples, leaving out any as good as the best unless all of them are."""
    scores, log, sign = run.metric_scores, run.log, run.statistic.scale.sign
    counted = {n: x for n in range(run.n_samples) if (x := scores.counted(n)) is not None}
    signed = {n: sign * x for n, x in counted.items()}
    best = max(signed.values(), default=0.0)
    short = [n for n in signed if signed[n] < best] or list(signed)
    targets, rows = run.target_columns, []
    for n, sample in log.read_samples(Sample, heapq.nsmallest(most, short, signed.__getitem__)):
        rows.append(
            [
                f"{sample.id}" + f", epoch {sample.epoch}" * (log.start.epochs > 1),
                shown(pick(sample.data, log.start.inputs)),
                shown(pick(sample.data, targets)),
                shown(answer_of(sample), str(sample.failure or "")),
                number(counted[n]),
            ]
        )
    return TableSection("Worst samples", ["id", "inputs", "target", "output", "score"], rows)
