"""Telling from what two runs' scorers did whether they are the same scorer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from strop.display.text import number, one_line
from strop.evaluation.result import Evaluation
from strop.log.migration import judging_of
from strop.log.records import Judging, Sample, TracedSample
from strop.runtime.encoding import digest, to_json

_Marks = dict[str, list[tuple[int, float, Judging]]]
"""By a digest of the row and the output: each sample's position, its score and who judged it."""

_BY_RULE = Judging((), "", "")


def scorer_check(a: Evaluation) -> Callable[[Evaluation], str | None]:
    """Given another run, it says what shows that the two were scored differently, if anything."""
    return partial(_difference, a, cache(partial(_marks, a)))


def _difference(a: Evaluation, marks_of_a: Callable[..., _Marks], b: Evaluation) -> str | None:
    columns = tuple(sorted({*a.log.start.data.columns} & {*b.log.start.data.columns} - {"id"}))
    ours, theirs = marks_of_a(columns), _marks(b, columns)
    if reason := _other_judges(ours, theirs):
        return reason
    metric = b.metric_scores.metric
    sees_trace = metric.sees_trace or b'"sees_trace":true' in to_json(metric.identity)
    for key, (old, *others) in ours.items():
        if key not in theirs:
            continue
        new, *more = theirs[key]
        if any(_differ(old, each) for each in others) or any(_differ(new, each) for each in more):
            return None  # it differs from itself, so its scores cannot tell
        if old[2].prompt and new[2].prompt and old[2].prompt != new[2].prompt:
            return "the judge had other instructions for the same output"
        if _differ(old, new):
            before, after = _traced(a, old[0]), _traced(b, new[0])
            if _evidence(before, sees_trace) == _evidence(after, sees_trace):
                row, scores = one_line(str(before.id), 40), f"{number(old[1])} and {number(new[1])}"
                return f"the same output on row {row} scored {scores}"
    return None


def _marks(run: Evaluation, columns: tuple[str, ...]) -> _Marks:
    marks: _Marks = defaultdict(list)
    old = run.log.start.judges is None  # version 1
    for position, sample in run.log.read_samples(TracedSample if old else Sample):
        mark = sample.mark(run.metric)
        if mark and mark.value is not None and sample.outputs is not None:
            judging = judging_of(sample, run.metric_scores.metric) if old else mark.judging
            key = digest([sample.outputs, [sample.data.get(column) for column in columns]])
            marks[key].append((position, mark.value, judging or _BY_RULE))
    return marks


def _other_judges(*runs: _Marks) -> str | None:
    """A metric may turn to a second judge for some answers only, so a subset is no difference."""
    ours, theirs = (set(_judges(marks)) for marks in runs)
    names = [{name for name, _ in judges} for judges in (ours, theirs)]
    if not (names[0] <= names[1] or names[1] <= names[0]):
        return f"the judge was {' and then '.join(', '.join(sorted(each)) for each in names)}"
    if all(settings is not None for _, settings in ours | theirs):
        return None if ours <= theirs or theirs <= ours else "the judge had other settings"
    return None


def _judges(marks: _Marks) -> Iterator[tuple[str, str | None]]:
    return (judge for found in marks.values() for *_, judging in found for judge in judging.models)


def _differ(old: tuple[int, float, Judging], new: tuple[int, float, Judging]) -> bool:
    """Whether the scores differ, other than by a judge that said something else this time."""
    resampled = old[2].replies and new[2].replies and old[2].replies != new[2].replies
    return not resampled and not math.isclose(old[1], new[1], abs_tol=1e-12)


def _traced(run: Evaluation, position: int) -> TracedSample:
    return next(run.log.read_samples(TracedSample, [position]))[1]


def _evidence(sample: TracedSample, sees_trace: bool) -> Any:
    """What else a score may rest on: the trace if it is given, and whatever the tools did."""
    if sees_trace:
        calls = [(e.name, e.inputs, e.outputs, e.usage, e.duration_ms) for e in sample.events]
        return to_json([calls, sample.row, sample.epoch, sample.latency_ms])
    return [(event.name, event.inputs) for event in sample.events if event.kind == "tool"]
