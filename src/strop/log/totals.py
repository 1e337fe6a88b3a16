"""A log's scores and totals, from one pass over its samples."""

import copy
import math
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from strop.log.reader import Log
from strop.log.records import MetricInfo, Sample, Start
from strop.runtime.errors import ConfigError, Failure
from strop.runtime.usage import JUDGE, SOLVER, Spend, Usage
from strop.signatures.identity import row_identity
from strop.stats.mean import Mean
from strop.stats.scale import Scale
from strop.stats.statistic import Statistic

_FAILED = math.inf  # no score is infinite or NaN, so these two can mark its absence
_UNSCORED = math.nan


class Scores:
    """One metric's values, by position: row by row, then by epoch."""

    def __init__(self, start: Start, metric: MetricInfo) -> None:
        self.metric, self.epochs = metric, start.epochs
        self.values = array("d", [_UNSCORED]) * (start.data.rows * start.epochs)

    def given(self) -> list[float | None]:
        """What the metric said, with `None` where it said nothing."""
        return [value if math.isfinite(value) else None for value in self.values]

    @cached_property
    def statistic(self) -> Statistic[Any]:
        return shared_statistic([self])

    def statistic_among(self, runs: Sequence["Scores"]) -> Statistic[Any]:
        seen = (value for run in runs for value in run.values if math.isfinite(value))
        return Mean(Scale(self.metric.higher_is_better).including(seen))

    def counted(self, position: int, scale: Scale | None = None) -> float | None:
        """What a sample counts as, or `None` if it has not been run and scored."""
        value = self.values[position]
        if value == _FAILED:
            return (scale or self.statistic.scale).worst
        return None if math.isnan(value) else value

    def by_row(self, statistic: Statistic[Any]) -> Iterator[Any]:
        """Each row's value for a statistic, or `None` if the row has no score."""
        for first in range(0, len(self.values), self.epochs):
            epochs = self.values[first : first + self.epochs]
            given = [None if x == _FAILED else x for x in epochs if not math.isnan(x)]
            value = statistic.row(given) if given else None
            yield None if value is None or math.isnan(statistic.score(value)) else value


def shared_statistic(runs: Sequence[Scores]) -> Statistic[Any]:
    """The statistic of one metric, for which a failure counts the same in all these runs."""
    if len({type(run) for run in runs}) > 1:
        raise ConfigError("Only some of the runs are calibrated. Calibrate all of them, or none.")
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

    def snapshot(self, abandoned: Usage) -> "Totals":
        """A copy to read from, while this one is still added to."""
        totals = copy.deepcopy(self)
        totals.spend[SOLVER] += Spend(spent=abandoned)
        return totals

    def add(self, position: int, sample: Sample) -> None:
        self.answered += 1
        if self.inputs and self.units[sample.row] < 0:
            self.units[sample.row] = unit_of(sample.data, self.inputs)
        self.finished += len(sample.marks) == len(self.scores)
        self.replayed += sample.replayed
        for role, spend in sample.spend.items():
            self.spend[role] = self.spend[role] + spend if role in self.spend else spend
        for name, mark in sample.marks.items():
            if scores := self.scores.get(name):
                scores.values[position] = _FAILED if mark.value is None else mark.value
        if sample.tool_errors:
            self.tool_errors += len(sample.tool_errors)
            self.first_tool_error = self.first_tool_error or sample.tool_errors[0]
        if failure := sample.failure:
            self.run_errors += sample.error is not None
            self.metric_errors += sample.error is None
            self.lost += sample.provider_failed
            self.causes[failure.cause] += 1
            self.first_failure = self.first_failure or failure
