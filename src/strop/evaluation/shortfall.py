"""Whether a run reaches a score, and the rows at fault if it does not."""

import heapq
from dataclasses import replace

from strop.display.report import TableSection
from strop.display.text import number
from strop.evaluation import summary
from strop.evaluation.rows import answer_of, pick, shown
from strop.evaluation.scored import ScoredLog
from strop.log.records import Sample
from strop.runtime.errors import CheckError


def assert_score(run: ScoredLog, limit: float) -> None:
    __tracebackhide__ = True
    scale, mean = run.metric_scores.statistic.scale, run.mean_score
    if run.status != "complete":
        problem = f"The run is {run.status}, so its score proves nothing."
    elif mean is None:
        problem = "No row has a score."
    elif scale.gain(limit, mean) >= 0:
        return
    else:
        problem = f"The score {number(mean)} is {'below' if mean < limit else 'above'} {limit}."
    raise CheckError(f"{problem}\n{shortfall(run)}")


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
                f"{counted[n]:.3g}",
            ]
        )
    return TableSection("Worst samples", ["id", "inputs", "target", "output", "score"], rows)
