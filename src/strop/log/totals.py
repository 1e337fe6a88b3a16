"""A log's scores and totals, from one pass over its samples."""

import copy
import math
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from strop.log.reader import Log
from strop.log.records import Mark, MetricInfo, Sample, Start
from strop.runtime.errors import ConfigError, Failure
from strop.runtime.usage import JUDGE, SOLVER, Spend, Usage
from strop.signatures.identity import row_identity
from strop.stats.choice import statistic_for
from strop.stats.scale import Scale
from strop.stats.statistic import LEVEL, Labels, Statistic, corrected_level

_FAILED = math.inf  # no score is infinite or NaN, so these can mark its absence
_NOT_APPLICABLE = -math.inf
_UNSCORED = math.nan
_MOST_PARTS = 200  # of one metric. More than that are data, not names


class Scores:
    """One metric's values, by position: row by row, then by epoch."""

    def __init__(self, start: Start, metric: MetricInfo) -> None:
        self.metric, self.epochs = metric, start.epochs
        self.values = array("d", [_UNSCORED]) * (start.data.rows * start.epochs)
        self.classes: dict[int, Labels] = {}
        self.parts: dict[str, Scores] = {}
        """The metric's named scores."""
        self.hints: Counter[str] = Counter()

    def add(self, position: int, mark: Mark) -> None:
        absent = _FAILED if mark.applicable else _NOT_APPLICABLE
        self.values[position] = absent if mark.value is None else mark.value
        if mark.labels:
            self.classes[position] = mark.labels
        if mark.hint:
            self.hints[mark.hint] += 1
        for name, part in self.parts.items():
            part.add(position, mark.part(name))

    def add_part(self, name: str) -> "Scores":
        """A named score that the samples so far did not have, or failed to get."""
        part = self.parts[name] = self._mapped(lambda x: _NOT_APPLICABLE if math.isfinite(x) else x)
        part.metric = replace(self.metric, name=f"{self.metric.name}.{name}")
        part.parts, part.hints = {}, Counter()
        return part

    @property
    def not_applicable(self) -> int:
        return self.values.count(_NOT_APPLICABLE)

    @property
    def failed(self) -> int:
        return self.values.count(_FAILED)

    def applies_to(self, row: int) -> bool:
        first = row * self.epochs
        return self.values[first : first + self.epochs].count(_NOT_APPLICABLE) < self.epochs

    def compared(self) -> "Scores":
        """With "not applicable" as a failure, so that it gains nothing on another run's score."""
        return self._mapped(lambda x: _FAILED if x == _NOT_APPLICABLE else x)

    def _mapped(self, function: Callable[[float], float]) -> "Scores":
        scores = copy.copy(self)
        scores.values = array("d", map(function, self.values))
        vars(scores).pop("statistic", None)
        return scores

    def given(self) -> list[float | None]:
        """What the metric said, with `None` where it said nothing."""
        return [value if math.isfinite(value) else None for value in self.values]

    @cached_property
    def statistic(self) -> Statistic[Any]:
        return shared_statistic([self])

    def statistic_among(self, runs: Sequence["Scores"]) -> Statistic[Any]:
        seen = (value for run in runs for value in run.values if math.isfinite(value))
        scale = Scale(self.metric.higher_is_better, points=self.metric.points).including(seen)
        # More epochs even out the rare bad score that a run with fewer may happen to have missed.
        uneven = runs if len({run.epochs for run in runs}) > 1 else ()
        swing = max((swing for run in uneven for swing in run._swings(scale)), default=0.0)
        return statistic_for(self.metric.formula, scale, swing)

    def _swings(self, scale: Scale) -> Iterator[float]:
        for first in range(0, len(self.values), self.epochs):
            counted = (self.counted(n, scale) for n in range(first, first + self.epochs))
            if scores := [score for score in counted if score is not None]:
                yield max(scores) - min(scores)

    def counted(self, position: int, scale: Scale | None = None) -> float | None:
        """What a sample counts as, or `None` if it is not scored yet, or not applicable."""
        value = self.values[position]
        if value == _FAILED:
            return (scale or self.statistic.scale).worst
        return value if math.isfinite(value) else None

    def by_row(self, statistic: Statistic[Any]) -> Iterator[Any]:
        """Each row's value for a statistic, or `None` if the row has no score."""
        values, labels = self.values, self.classes
        for first in range(0, len(self.values), self.epochs):
            epochs = range(first, first + self.epochs)
            given = [
                labels.get(n) or (None if values[n] == _FAILED else values[n])
                for n in epochs
                if values[n] > _NOT_APPLICABLE
            ]
            value = statistic.row(given) if given else None
            yield None if value is None or math.isnan(statistic.score(value)) else value


def shared_statistic(runs: Sequence[Scores]) -> Statistic[Any]:
    """The statistic of one metric, for which a failure counts the same in all these runs."""
    if len({type(run) for run in runs}) > 1:
        raise ConfigError("Only some of the runs are calibrated. Calibrate all of them, or none.")
    if len({run.metric.formula for run in runs}) > 1:
        names = " and ".join(dict.fromkeys(run.metric.name for run in runs))
        raise ConfigError(f"The runs have different kinds of figure for {names}. Score them alike.")
    return runs[0].statistic_among(runs)


def unit_of(values: Mapping[str, Any], inputs: Sequence[str]) -> int:
    """A number that rows with the same inputs share."""
    return int(row_identity(values, inputs)[:15], 16)


@dataclass
class Totals:
    scores: dict[str, Scores]
    inputs: list[str]
    units: "array[int]"
    """For each row, its `unit_of`. It is negative, and the row's own, if that is not known."""
    n_parts: int = 0
    """How many of the `scores` are the named scores of a metric, as `metric.name`."""
    answered: int = 0
    finished: int = 0
    """Samples that have an answer or a failure, and a mark from every metric."""
    replayed: int = 0
    run_errors: int = 0
    metric_errors: int = 0
    lost: int = 0
    """Samples that the provider failed, for the solver or a judge."""
    causes: Counter[str] = field(default_factory=Counter)
    first_failure: Failure | None = None
    tool_errors: int = 0
    first_tool_error: str = ""
    escalated: int | None = None
    spend: dict[str, Spend] = field(default_factory=lambda: {SOLVER: Spend(), JUDGE: Spend()})
    """By role."""

    @classmethod
    def of(cls, log: Log) -> "Totals":
        totals = cls.empty(log.start)
        totals.spend[SOLVER] = Spend(spent=log.abandoned)
        for position, sample in log.read_samples(Sample):
            totals.add(position, sample)
        return totals

    @classmethod
    def empty(cls, start: Start) -> "Totals":
        scores = {metric.name: Scores(start, metric) for metric in start.metrics}
        inputs = [name for name in start.inputs if name in start.data.columns]
        return cls(scores, inputs, array("q", range(-start.data.rows, 0)))

    def level(self, metric: str, among: Collection[str]) -> float:
        """The level of one metric's interval, so that those of all of them hold together.

        Named scores divide one share of the error rate, or many of them would blind the rest.
        """
        named = {part.metric.name for each in self.scores.values() for part in each.parts.values()}
        parts = named.intersection(among)
        shares = len(among) - len(parts) + bool(parts)
        return corrected_level(LEVEL, shares * (len(parts) if metric in parts else 1))

    def snapshot(self, abandoned: Usage) -> "Totals":
        """A copy to read from, while this one is still added to."""
        totals = copy.deepcopy(self)
        totals.spend[SOLVER] += Spend(spent=abandoned)
        return totals

    def add(self, position: int, sample: Sample) -> None:
        self.answered += 1
        if self.inputs and self.units[sample.row] < 0:
            self.units[sample.row] = unit_of(sample.data, self.inputs)
        self.finished += len(sample.marks) == len(self.scores) - self.n_parts
        self.replayed += sample.replayed
        for role, spend in sample.spend.items():
            self.spend[role] = self.spend[role] + spend if role in self.spend else spend
        for name, mark in sample.marks.items():
            if scores := self.scores.get(name):
                for part in mark.parts or ():
                    if f"{name}.{part}" not in self.scores and len(scores.parts) < _MOST_PARTS:
                        self.scores[f"{name}.{part}"] = scores.add_part(part)
                        self.n_parts += 1
                scores.add(position, mark)
        if sample.tool_errors:
            self.tool_errors += len(sample.tool_errors)
            self.first_tool_error = self.first_tool_error or sample.tool_errors[0]
        if sample.escalated is not None:
            self.escalated = (self.escalated or 0) + sample.escalated
        if failure := sample.failure:
            self.run_errors += sample.error is not None
            self.metric_errors += sample.error is None
            self.lost += sample.provider_failed
            self.causes[failure.cause] += 1
            self.first_failure = self.first_failure or failure
