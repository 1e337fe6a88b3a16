"""A candidate program, and how it did on the rows it was scored on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from strop.log.records import Sample, TracedSample
from strop.programs.module import Module
from strop.programs.modules.ensemble import ballot
from strop.runtime.usage import Usage
from strop.search.rows import SearchRow
from strop.stats.statistic import Labels


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """All that is kept of most samples."""

    values: tuple[float | None, ...]
    """Each metric's score, or `None` where it is not applicable, or the row or metric failed."""
    labels: tuple[Labels | None, ...]
    applicable: tuple[bool, ...]
    failed: bool
    provider_failures: int
    """How many attempts in a row the provider has failed. It is 0 once there is an answer."""
    usage: Usage
    """The program's own calls, without a judge's."""
    ballot: str | None
    """Equal for answers that agree. It is kept only where `Needs.margin` is set."""

    @classmethod
    def of(cls, sample: Sample, earlier: "Outcome | None", ballots: bool) -> "Outcome":
        marks = sample.marks.values()
        values = tuple(mark.value for mark in marks)
        labels, applicable = tuple(m.labels for m in marks), tuple(m.applicable for m in marks)
        before = earlier.provider_failures if earlier else 0
        lost = before + 1 if sample.provider_failed else 0
        answer = ballot(sample.outputs) if ballots and sample.outputs else None
        return cls(values, labels, applicable, bool(sample.failure), lost, sample.usage, answer)


@dataclass(eq=False, repr=False)
class Trial:
    """A candidate `program` in a search, with its `parents` and how it did on each row so far.

    Make one with `Search.add`. An optimizer sets `dropped` on one that it has given up on.
    """

    number: int
    program: Module
    parents: Sequence["Trial"] = ()
    note: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    dropped: bool = False
    outcomes: dict[SearchRow, Outcome] = field(default_factory=dict)
    """For each row that it was scored on in epoch 1."""
    spend: Usage = field(default_factory=Usage)
    answers: dict[SearchRow, TracedSample] = field(default_factory=dict)
    """Samples that are scored in place of running the program on their rows."""

    @cached_property
    def lineage(self) -> frozenset["Trial"]:
        """This trial and its ancestors."""
        found, queue = {self}, [self]
        for trial in queue:
            queue += [parent for parent in trial.parents if parent not in found]
            found.update(trial.parents)
        return frozenset(found)

    def scored(self, rows: Iterable[SearchRow]) -> list[SearchRow]:
        """Those of the rows on which it has been scored."""
        return [row for row in rows if row in self.outcomes]

    def __repr__(self) -> str:
        return f"<Trial {self.number}: {self.note}>"


def scored_by_all(trials: Collection[Trial], rows: Iterable[SearchRow]) -> list[SearchRow]:
    return [row for row in rows if all(row in trial.outcomes for trial in trials)]
