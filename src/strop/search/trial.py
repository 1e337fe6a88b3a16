"""A candidate program, and how it did on the rows it has met."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from strop.log.records import Sample
from strop.programs.module import Module
from strop.runtime.usage import Usage
from strop.scoring.metric import Metric
from strop.search.cases import Case
from strop.stats.intervals import worst_score


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """All that is kept of most samples."""

    values: tuple[float | None, ...]
    """Each metric's score, or `None` where the row or the metric failed."""
    failed: bool
    outages: int
    """How many attempts in a row the provider has let down. It is 0 once there is an answer."""

    @classmethod
    def of(cls, sample: Sample, earlier: "Outcome | None") -> "Outcome":
        failure = sample.failure
        outages = 1 + (earlier.outages if earlier else 0) if failure and failure.transient else 0
        return cls(tuple(mark.value for mark in sample.marks.values()), bool(failure), outages)


@dataclass(eq=False, repr=False)
class Trial:
    """Make one with `Search.add`. An optimizer sets `dropped` on one that it has given up on."""

    number: int
    program: Module
    parents: Sequence["Trial"] = ()
    note: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    dropped: bool = False
    outcomes: dict[Case, Outcome] = field(default_factory=dict)
    """For each row that it has met in epoch 1."""
    spend: Usage = field(default_factory=Usage)

    @cached_property
    def lineage(self) -> frozenset["Trial"]:
        """This trial and its ancestors."""
        found, queue = {self}, [self]
        for trial in queue:
            queue += [parent for parent in trial.parents if parent not in found]
            found.update(trial.parents)
        return frozenset(found)

    def met(self, cases: Iterable[Case]) -> list[Case]:
        """Those of the rows on which it has been scored."""
        return [case for case in cases if case in self.outcomes]

    def __repr__(self) -> str:
        return f"<Trial {self.number}: {self.note}>"


class Scale:
    """Turns one metric's outcomes into numbers. A failure counts as the worst score seen."""

    def __init__(self, name: str, index: int, higher_is_better: bool) -> None:
        self.name, self.index, self.higher_is_better = name, index, higher_is_better
        self.sign = 1 if higher_is_better else -1
        self.extremes: tuple[float, ...] = ()
        self.worst = 0.0

    @classmethod
    def each_of(cls, metrics: Mapping[str, Metric]) -> list["Scale"]:
        return [cls(name, n, metrics[name].higher_is_better) for n, name in enumerate(metrics)]

    def see(self, outcome: Outcome) -> None:
        if (value := outcome.values[self.index]) is not None:
            seen = (value, *self.extremes)
            self.extremes = min(seen), max(seen)
            self.worst = worst_score(self.extremes, self.higher_is_better)

    def score(self, outcome: Outcome) -> float:
        value = outcome.values[self.index]
        return self.worst if value is None else value

    def merits(self, trial: Trial, cases: Iterable[Case]) -> list[float]:
        """The trial's scores, with the sign that makes more of them better."""
        return [self.sign * self.score(trial.outcomes[case]) for case in cases]

    def merit(self, trial: Trial, cases: Iterable[Case]) -> float:
        merits = self.merits(trial, cases)
        return math.fsum(merits) / len(merits) if merits else -math.inf
