"""Whether one run is better than another on the same rows."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from strop.stats.calibrated import CalibratedMean, like_for_like
from strop.stats.sequential import Stopping, can_stop
from strop.stats.statistic import LEVEL, Clusters, Difference, Interval, Statistic, take

Verdict = Literal["better", "worse", "inconclusive"]


@dataclass(frozen=True)
class PairedTest:
    """`b` against `a`, which hold the values of the same rows in the same order.

    `lost` has the positions of the rows that the provider failed, in either run. They count as
    failures, but say nothing of the programs. So a conclusion can be relied on only if
    `without_lost` leads to it too. With `stopping`, the interval allows for the earlier looks.
    """

    statistic: Statistic[Any]
    a: Sequence[Any]
    b: Sequence[Any]
    clusters: Clusters = None
    lost: Collection[int] = ()
    level: float = LEVEL
    stopping: Stopping | None = None

    @property
    def rows(self) -> int:
        return len(self.a)

    @property
    def before(self) -> float:
        return self.statistic.estimate(self.a)

    @property
    def after(self) -> float:
        return self.statistic.estimate(self.b)

    @cached_property
    def difference(self) -> Difference:
        return self.statistic.difference(self.a, self.b, self.clusters)

    @cached_property
    def ci(self) -> Interval:
        if not self.stopping:
            return self.difference.interval(self.level)
        level = self.stopping.level(self.level)
        if not self.stopped_early:
            return self.difference.interval(level)
        if not can_stop(self.statistic, self.a, self.b):  # it was stopped against another run
            return math.nan, math.nan
        return self.stopping.difference(self.a, self.b, self.clusters, level)

    @property
    def stopped_early(self) -> bool:
        return bool(self.stopping and self.stopping.stopped_at)

    @property
    def gain(self) -> Interval:
        """The interval of how much better `b` is, whichever way the scores run."""
        low, high = self.ci
        return (low, high) if self.statistic.scale.higher_is_better else (-high, -low)

    @property
    def verdict(self) -> Verdict:
        """What the interval says of `b`. It is inconclusive while the interval holds 0."""
        return (
            "better" if self.rules_out_loss() else "worse" if self.shows_loss() else "inconclusive"
        )

    def rules_out_loss(self, margin: float = 0.0) -> bool:
        """The test of non-inferiority: whether `b` is shown to lose less than `margin`."""
        return self.gain[0] > -margin

    def shows_loss(self, margin: float = 0.0) -> bool:
        """Whether `b` is shown to lose more than `margin`."""
        return self.gain[1] < -margin

    @cached_property
    def fixed(self) -> list[int]:
        """The positions of the rows on which `b` does better, the greatest change first."""
        return [position for position, gain in self._moved if gain > 0]

    @cached_property
    def broken(self) -> list[int]:
        """The positions of the rows on which `b` does worse, the greatest change first."""
        return [position for position, gain in self._moved if gain < 0]

    @cached_property
    def without_lost(self) -> "PairedTest | None":
        """The test on the rows that the provider answered in both runs, if there are any."""
        return self.without(self.lost)

    def without(self, positions: Collection[int]) -> "PairedTest | None":
        """The test on the other rows, if there are any."""
        left_out = set(positions)
        if len(left_out) == self.rows:
            return None
        kept = [n for n in range(self.rows) if n not in left_out]
        return self.within(kept) if left_out else self

    def hangs_on(self, positions: Collection[int], finding: Callable[["PairedTest"], Any]) -> bool:
        """Whether these are most of the rows, or the `finding` would be another without them."""
        rest = self.without(positions)
        return not rest or 2 * rest.rows < self.rows or finding(rest) != finding(self)

    def within(self, positions: Sequence[int], level: float | None = None) -> "PairedTest":
        """The test on some of the rows."""
        a, b, clusters = (take(each, positions) for each in (self.a, self.b, self.clusters))
        lost = set(self.lost)
        kept = [n for n, position in enumerate(positions) if position in lost]
        return replace(self, a=a, b=b, clusters=clusters, lost=kept, level=level or self.level)

    def row_scores(self, position: int) -> tuple[float, float]:
        """How a row did in `a`, and in `b`."""
        if type(self.statistic) is CalibratedMean:
            return like_for_like(self.a[position], self.b[position])
        return self.statistic.score(self.a[position]), self.statistic.score(self.b[position])

    @cached_property
    def _moved(self) -> list[tuple[int, float]]:
        gain, a, b = self.statistic.scale.gain, self.a, self.b
        gains = ((n, gain(*self.row_scores(n))) for n in range(self.rows) if a[n] != b[n])
        return sorted((pair for pair in gains if pair[1]), key=lambda pair: -abs(pair[1]))
