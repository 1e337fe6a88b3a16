"""One run's side of a comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from strop.evaluation.result import Evaluation
from strop.log.records import Sample
from strop.log.totals import unit_of
from strop.runtime.usage import Usage, total
from strop.stats.statistic import Statistic


class ScoredRow(msgspec.Struct, frozen=True, gc=False):
    """As much of one run's row as a comparison keeps in memory."""

    index: int
    id: int | str
    inputs: str
    target: int
    """A hash, since a target may be long."""
    value: Any
    """What the statistic takes of it."""
    answers: int
    usage: Usage
    latency_ms: float | None
    failed: bool
    lost: bool
    """Whether it was the provider or the judge that failed."""


def total_latency(parts: Sequence[ScoredRow | Sample]) -> float | None:
    known = [part.latency_ms for part in parts if part.latency_ms is not None]
    return sum(known) if len(known) == len(parts) else None


@dataclass(frozen=True)
class Side:
    """One run, cut down to the shared rows."""

    index: int
    """Its place among the runs."""
    evaluation: Evaluation
    label: str
    rows: list[ScoredRow]
    values: list[Any]
    statistic: Statistic[Any]
    """The same for all the runs, so that a failure counts the same in each."""
    share: float = 1
    """The share of the usual price that it paid, where the other runs did not."""

    @property
    def mean(self) -> float:
        return self.statistic.estimate(self.values)

    @cached_property
    def lost(self) -> set[int]:
        """The positions of the rows that the provider or the judge failed."""
        return {n for n, row in enumerate(self.rows) if row.lost}

    @cached_property
    def shown(self) -> set[int]:
        """The run's rows that are among its demos, by their `index`."""
        start, totals = self.evaluation.log.start, self.evaluation.totals
        if not start.demo_rows:
            return set()
        demos = (demo for part in start.program.values() for demo in part.get("demos", ()))
        units = {unit_of(demo, totals.inputs) for demo in demos}
        found = {row for row, unit in enumerate(totals.units) if unit in units}
        # A demo's image is stored in another form than a row's. Then it may be any of them.
        known = len(found) >= start.demo_rows or totals.answered < self.evaluation.n_samples
        return found if known else set(range(start.data.rows))

    def per_answer(self) -> dict[str, float | None]:
        """The solver's mean cost, tokens and latency. Unknown is `None`."""
        rows = [row for row in self.rows if not row.lost]  # an outage is no saving
        answers, usage = sum(row.answers for row in rows), total(row.usage for row in rows)
        totals = {
            "cost": usage.cost and usage.cost / self.share,
            "tokens": usage.total_tokens,
            "latency_ms": total_latency(rows),
        }
        return {name: x / answers if rows and x is not None else None for name, x in totals.items()}

    def samples(self, rows: Sequence[ScoredRow], best: bool) -> Iterator[Sample]:
        """Each row's best or worst epoch, read from the log."""
        log, scores, scale = (
            self.evaluation.log,
            self.evaluation.metric_scores,
            self.statistic.scale,
        )
        epochs, choose = log.start.epochs, max if best == scale.higher_is_better else min

        def position(row: ScoredRow) -> int:
            own = range(row.index * epochs, (row.index + 1) * epochs)
            counted = {at: x for at in own if (x := scores.counted(at, scale)) is not None}
            return choose(counted, key=counted.__getitem__, default=own[0])

        return (sample for _, sample in log.read_samples(Sample, list(map(position, rows))))
