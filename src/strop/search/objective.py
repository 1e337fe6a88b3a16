"""One metric as a search sees it: a statistic that judges candidates, and a signal for each row."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from strop.scoring.metric import Metric
from strop.search.rows import SearchRow
from strop.search.trial import Outcome, Trial
from strop.stats.mean import Mean
from strop.stats.scale import Scale
from strop.stats.statistic import Statistic


class Objective:
    """One metric in a search. A utility is its score, with the sign that makes more better.

    Candidates are judged by `score`, `utility`, `gain` and `lead`, which use the metric's
    statistic. The `row_` methods say which rows to learn from, and are never to be added up.
    """

    def __init__(self, index: int, name: str, metric: Metric) -> None:
        self.name, self.index = name, index
        self.extremes: tuple[float, ...] = ()
        """The lowest and highest score seen so far."""
        # Until there is a score, all candidates tie at 0.
        self.scale = Scale(metric.higher_is_better, worst_seen=0.0)

    @property
    def statistic(self) -> Statistic[Any]:
        return Mean(self.scale)

    def observe(self, outcome: Outcome) -> None:
        if (value := outcome.values[self.index]) is not None:
            seen = (value, *self.extremes)
            self.extremes = min(seen), max(seen)
            self.scale = Scale(self.scale.higher_is_better).including(seen)

    def values(self, trial: Trial, rows: Iterable[SearchRow]) -> list[Any]:
        """What the statistic needs of these rows, on all of which the trial has been scored."""
        value_of = self.statistic.row
        return [value_of([trial.outcomes[row].values[self.index]]) for row in rows]

    def score(self, trial: Trial, rows: Sequence[SearchRow]) -> float:
        return self.statistic.estimate(self.values(trial, rows))

    def utility(self, trial: Trial, rows: Sequence[SearchRow]) -> float:
        return self.scale.sign * self.score(trial, rows) if rows else -math.inf

    def gain(self, trial: Trial, other: Trial, rows: Sequence[SearchRow]) -> float:
        """How far `trial` is ahead, times the number of rows, so that any two batches compare."""
        ahead = self.utility(trial, rows) - self.utility(other, rows) if rows else 0.0
        return float(f"{ahead * len(rows):.12g}")  # so that one row in three is exactly one row

    def lead(self, trial: Trial, other: Trial, rows: Sequence[SearchRow]) -> float:
        """By how many standard errors `trial` is ahead."""
        return self.statistic.lead(self.values(other, rows), self.values(trial, rows))

    def row_utility(self, value: float | None) -> float:
        return self.scale.sign * self.scale.counted(value)

    def row_shortfall(self, outcome: Outcome) -> float:
        """How far a row is from the best there is, from 0 to 1.

        That is a score of 1, or 0 where lower is better. Scores beyond it show that the metric
        has no known end, and then no row is quite perfect.
        """
        if (value := outcome.values[self.index]) is None:
            return 1.0
        ideal = 1.0 if self.scale.higher_is_better else 0.0
        best = max(map(self.row_utility, (ideal, *self.extremes)))
        span = best - self.row_utility(None)
        gap = (best - self.row_utility(value)) / span if span > 0 else 0.0
        return gap if best == ideal else max(gap, 1e-9)

    def row_pass_mark(self, threshold: float | None = None) -> float:
        """The least utility of a run that passes: `threshold`, or the best fifth of the range.

        The range is taken to be 0 to 1, unless a score has been seen that is larger than 1 in size.
        """
        if threshold is not None:
            return self.row_utility(threshold)
        seen = self.extremes if any(abs(value) > 1 for value in self.extremes) else (0, 1)
        ends = [self.row_utility(value) for value in seen]
        return round(max(ends) - 0.2 * (max(ends) - min(*ends, 0)), 12)
