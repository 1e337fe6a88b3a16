"""Tuning a judge to agree with people."""

import sys
from dataclasses import replace
from typing import Any, Unpack

from strop.calibration.labels import LabelFile, answer_part
from strop.comparison.compare import Comparable, as_evaluation
from strop.data.strata import stratify
from strop.engine.options import RunOptions, check_options, lists_options
from strop.log.records import TracedSample
from strop.optimizers.gepa.evolution import GEPA
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.errors import ConfigError, DataError
from strop.runtime.score import Score
from strop.scoring.judges.case import logged_row
from strop.scoring.judges.judge import Judge
from strop.search.compiling.compilation import CompileOptions
from strop.search.compiling.compile import compiled
from strop.search.optimizer import Optimizer
from strop.search.result import optimization_result
from strop.signatures.record import Prediction, Row

_FEWEST_LABELS = 20
_HELD_OUT = 1 / 3


@lists_options
def align(
    judge: Judge,
    run: Comparable,
    labels: Any = None,
    *,
    optimizer: Optimizer | None = None,
    metric: str | None = None,
    **options: Unpack[RunOptions],
) -> Judge:
    """A new judge, tuned by `compile` to agree with people's labels of a run's answers.

    A third of the labels is held out, and `optimization_result` has the gain in agreement on
    those. The default optimizer is `GEPA`, which reads people's notes, on the judge's own model.
    `labels` and `metric` are as for `calibrate`, but the default metric is the judge's own.

    >>> better = align(polite, run, "labels.csv", budget=Budget(max_cost=1))
    >>> better.save("polite.json")
    """
    return run_sync(_align(judge, run, labels, optimizer, metric, options, answer_interrupt=True))


@lists_options
async def aalign(
    judge: Judge,
    run: Comparable,
    labels: Any = None,
    *,
    optimizer: Optimizer | None = None,
    metric: str | None = None,
    **options: Unpack[RunOptions],
) -> Judge:
    """`align`, on the caller's event loop. Cancelling it raises, as for any coroutine."""
    return await _align(judge, run, labels, optimizer, metric, options, answer_interrupt=False)


async def _align(
    judge: Judge,
    run: Comparable,
    labels: Any,
    optimizer: Optimizer | None,
    metric: str | None,
    options: RunOptions,
    *,
    answer_interrupt: bool,
) -> Judge:
    check_options(options, RunOptions, owner="align")
    if not isinstance(judge, Judge):
        raise ConfigError(f"align tunes one of the model_graded judges, not {judge!r:.60}.")
    rows = await call_user(_rows, judge, run, labels, metric, options.get("cluster"))
    seen = [row for row in rows if row["key"] in judge.tuned_on]
    fresh = [row for row in rows if row["key"] not in judge.tuned_on]
    if len(fresh) < _FEWEST_LABELS:
        raise DataError(
            f"align needs {_FEWEST_LABELS} labels that the judge could give and was not tuned on. "
            f"{len(fresh)} fit this run."
        )
    held_out = round(len(fresh) * _HELD_OUT)
    sizes = [len(fresh) - held_out, held_out]
    train, test = stratify(
        fresh, sizes, label=lambda row: row.get("verdict"), group=lambda row: row["unit"], seed=0
    )

    def agreement(prediction: Prediction, expected: Row) -> Score:
        grade = judge.read(prediction)
        gap = abs(grade.value - expected.label) if grade.applicable else 1.0
        said = expected.get("verdict", f"a score of {expected.label:g}")
        feedback = f"People gave: {said}. {expected.note or ''}".strip()
        return Score(gap == 0 if judge.values else 1 - gap, feedback)

    optimizer = optimizer or GEPA(None if options.get("llm") else judge.grader.llm)
    options["cluster"] = "unit"  # so that answers to one row, or to related rows, stay together
    options["name"] = options.get("name") or f"align {judge.name}"
    given = CompileOptions(**options, valset=None, testset=test)
    grader = await compiled(
        judge.grader, optimizer, seen + train, agreement, given, answer_interrupt=answer_interrupt
    )
    result = optimization_result(grader)
    if options.get("progress") is not False:
        print(result, file=sys.stderr)
    used = [row["key"] for row in train] if result.changes else []
    return replace(judge, grader=grader, tuned_on=(*judge.tuned_on, *used))


def _rows(
    judge: Judge, run: Comparable, source: Any, metric: str | None, cluster: str | None
) -> list[dict[str, Any]]:
    """Each labelled answer as the judge's case, with the verdict that people would have given."""
    run = as_evaluation(run)
    if not metric:
        judged = {
            (m.identity.get("name"), m.identity.get("criterion", "")): m.name
            for m in run.log.start.metrics
        }
        metric = judged.get((judge.name, judge.criterion))
    labels = LabelFile(run[metric] if metric else run, source)
    log, found, rows = run.log, labels.read()[0], []
    verdicts = {float(value): verdict for verdict, value in judge.values.items()}
    scored = [samples[0].row for _, samples in labels.run.scored_rows()]
    units = dict(zip(scored, labels.run.units(cluster) or scored, strict=True))
    for position, sample in log.read_samples(TracedSample, sorted(found)):
        label = found[position]
        if verdicts and label.value not in verdicts:
            continue
        given = logged_row(sample.data, log.start.inputs, sample.trace)
        row = judge.case(Prediction(sample.outputs), given, sample.trace)
        row |= {"key": answer_part(labels.keys[position]), "label": label.value, "note": label.note}
        row["unit"] = str(units[sample.row])
        rows.append(row | ({"verdict": verdicts[label.value]} if verdicts else {}))
    return rows
