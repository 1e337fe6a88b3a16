"""One metric as a search sees it: a statistic that judges candidates, and a signal for each row."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from strop.log.records import points_of
from strop.scoring.metric import Metric
from strop.search.rows import SearchRow
from strop.search.trial import Outcome, Trial
from strop.stats.choice import statistic_for
from strop.stats.scale import Scale


class Objective:
    """One metric in a search. A utility is its score, with the sign that makes more better.

    Candidates are judged by `score`, `utility`, `gain` and `lead`, which use the metric's
    statistic. The `row_` methods say which rows to learn from, and are never to be added up.
    """

    def __init__(self, index: int, name: str, metric: Metric) -> None:
        self.name, self.index = name, index
        self.extremes: tuple[float, ...] = ()
        """The lowest and highest score seen so far."""
        self._formula, self._points = metric.__formula__, points_of(metric.identity())
        # Until there is a score, all candidates tie at 0.
        self.statistic = statistic_for(self._formula, Scale(metric.higher_is_better, 0.0))
        self.scale = self.statistic.scale
        self._first: dict[SearchRow, Outcome] = {}
        """The first score that any trial got on each row."""
        self._not_applicable: set[SearchRow] = set()

    def observe(self, row: SearchRow, outcome: Outcome) -> None:
        if (value := outcome.values[self.index]) is not None:
            self._first.setdefault(row, outcome)
            seen = (value, *self.extremes)
            self.extremes = min(seen), max(seen)
            if self._formula is None:
                self.scale = Scale(self.scale.higher_is_better).including(seen)
                self.statistic = statistic_for(None, self.scale)
        elif not outcome.applicable[self.index]:
            self._not_applicable.add(row)

    def counted(self, rows: Iterable[SearchRow]) -> list[SearchRow]:
        """Without those that are not applicable, unless some trial has a score there.

        Then "not applicable" counts as a failure, so that no trial gains by it.
        """
        return [row for row in rows if row not in self._not_applicable or row in self._first]

    def values(self, trial: Trial, rows: Iterable[SearchRow]) -> list[Any]:
        """What the statistic needs of the rows that count. The trial has run on all of them."""
        return [self._value(trial.outcomes[row]) for row in self.counted(rows)]

    def score(self, trial: Trial, rows: Sequence[SearchRow]) -> float | None:
        """It is `None` where the statistic is undefined, as recall is without its label."""
        return self._estimate(self.values(trial, rows))

    def utility(self, trial: Trial, rows: Sequence[SearchRow]) -> float:
        return self.row_utility(self.score(trial, rows)) if rows else -math.inf

    def gain(self, trial: Trial, other: Trial, rows: Sequence[SearchRow]) -> float:
        """How far `trial` is ahead, times the number of rows, so that any two batches compare.

        What a few rows are worth to a statistic such as precision depends on all the others, so
        they are counted among the rest of the rows seen so far.
        """
        rest = self._first.keys() - set(rows) if self._formula else ()
        shared = [self._value(self._first[row]) for row in rest]
        ours, theirs = (self.values(each, rows) + shared for each in (trial, other))
        ahead = self.row_utility(self._estimate(ours)) - self.row_utility(self._estimate(theirs))
        return float(f"{ahead * len(ours):.12g}")  # so that one row in three is exactly one row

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
            return float(outcome.applicable[self.index])
        if self._formula:  # a false alarm is nothing to recall
            value = self.statistic.score(self._value(outcome))
        ideal = 1.0 if self.scale.higher_is_better else 0.0
        best = max(map(self.row_utility, (ideal, *self.extremes)))
        span = best - self.row_utility(None)
        gap = (best - self.row_utility(value)) / span if span > 0 else 0.0
        return gap if best == ideal else max(gap, 1e-9)

    def row_pass_mark(self, threshold: float | None = None) -> float:
        """The least utility of a run that passes: `threshold`, or the best fifth of the range.

        The range is a rubric's scale, or 0 to 1, unless a score beyond 1 or -1 has been seen.
        """
        if threshold is not None:
            return self.row_utility(threshold)
        seen = self.extremes if any(abs(value) > 1 for value in self.extremes) else (0, 1)
        ends = [self.row_utility(value) for value in self._points or seen]
        return round(max(ends) - 0.2 * (max(ends) - min(*ends, 0)), 12)

    def _value(self, outcome: Outcome) -> Any:
        return self.statistic.row([outcome.labels[self.index] or outcome.values[self.index]])

    def _estimate(self, values: list[Any]) -> float | None:
        return None if math.isnan(estimate := self.statistic.estimate(values)) else estimate
