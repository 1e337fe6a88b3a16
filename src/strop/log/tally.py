"""A log's scores and totals, from one pass over its samples."""

import copy
import math
from array import array
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from strop.log.reader import Log
from strop.log.records import Sample, Start
from strop.runtime.errors import Failure
from strop.runtime.usage import NO_USAGE, Usage
from strop.stats.intervals import worst_score

_FAILED = math.inf  # no score is infinite or NaN, so these two can mark its absence
_UNSCORED = math.nan


class Scores:
    """One metric's values, by position: row by row, then by epoch."""

    def __init__(self, rows: int, epochs: int, higher_is_better: bool) -> None:
        self.epochs = epochs
        self.higher_is_better = higher_is_better
        self.values = array("d", [_UNSCORED]) * (rows * epochs)

    def given(self) -> list[float | None]:
        """What the metric said, with `None` where it said nothing."""
        return [value if math.isfinite(value) else None for value in self.values]

    @cached_property
    def worst(self) -> float:
        """What a failure counts as."""
        return worst_score(filter(math.isfinite, self.values), self.higher_is_better)

    def counted(self, position: int, worst: float | None = None) -> float | None:
        """What a sample counts as, or `None` if it has not been run and scored."""
        value = self.values[position]
        if value == _FAILED:
            return self.worst if worst is None else worst
        return None if math.isnan(value) else value

    def row_means(self, worst: float | None = None) -> list[float | None]:
        """Each row's mean over its epochs. `worst` overrides what a failure counts as."""
        counted = [self.counted(position, worst) for position in range(len(self.values))]
        if self.epochs == 1:
            return counted
        rows = (
            [value for value in counted[first : first + self.epochs] if value is not None]
            for first in range(0, len(counted), self.epochs)
        )
        return [math.fsum(row) / len(row) if row else None for row in rows]


@dataclass
class Tally:
    scores: dict[str, Scores]
    answered: int = 0
    finished: int = 0
    """Samples that have an answer or a failure, and a mark from every metric."""
    replayed: int = 0
    run_errors: int = 0
    metric_errors: int = 0
    transient_errors: int = 0
    """Samples that failed through the provider or the transport, for the solver or a judge."""
    causes: Counter[str] = field(default_factory=Counter)
    first_failure: Failure | None = None
    solver_usage: Usage = NO_USAGE
    solver_spent: Usage = NO_USAGE
    judge_usage: Usage = NO_USAGE
    judge_spent: Usage = NO_USAGE

    @classmethod
    def of(cls, log: Log) -> "Tally":
        tally = cls.empty(log.start)
        tally.solver_spent = log.abandoned
        for position, sample in log.read_samples(Sample):
            tally.add(position, sample)
        return tally

    @classmethod
    def empty(cls, start: Start) -> "Tally":
        return cls(
            {
                metric.name: Scores(start.data.rows, start.epochs, metric.higher_is_better)
                for metric in start.metrics
            }
        )

    def snapshot(self, abandoned: Usage) -> "Tally":
        """A copy to read from, while this one is still added to."""
        tally = copy.deepcopy(self)
        tally.solver_spent += abandoned
        return tally

    def add(self, position: int, sample: Sample) -> None:
        self.answered += 1
        self.finished += len(sample.marks) == len(self.scores)
        self.replayed += sample.replayed
        self.solver_usage += sample.usage
        self.solver_spent += sample.spent
        self.judge_usage += sample.judge_usage
        self.judge_spent += sample.judge_spent
        for name, mark in sample.marks.items():
            if scores := self.scores.get(name):
                scores.values[position] = _FAILED if mark.value is None else mark.value
        if failure := sample.failure:
            self.run_errors += sample.error is not None
            self.metric_errors += sample.error is None
            self.transient_errors += failure.transient
            self.causes[failure.cause] += 1
            self.first_failure = self.first_failure or failure
