"""Intervals that hold although the run was looked at as it went, and stopped on what was seen.

A candidate mean is ruled out once betting against it, unit by unit, would have multiplied the
stake by more than 1 / alpha. Against the true mean that happens with a chance of at most alpha,
however often one looks (Ville's inequality). It takes only that the scores lie from 0 to 1, and
that the units come in a random order.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from strop.stats.mean import Mean
from strop.stats.statistic import Clusters, Interval, Statistic, take
from strop.stats.units import members

EARLY_SHARE = 0.3
"""How much of the error rate is for stopping early. The rest is kept for the last row."""
_BETS, _BOLDEST = 6, 0.8


def can_stop(statistic: Statistic[Any], *runs: Sequence[Any]) -> bool:
    """Without a known range, the rows not yet run could outweigh any that were."""
    return type(statistic) is Mean and all(0 <= x <= 1 for values in runs for x in values)


class Stopping(msgspec.Struct, frozen=True):
    """How a run that could stop early was laid out, and how far it went."""

    units: int
    largest: int
    """The rows in its largest unit."""
    stopped_at: int | None = None
    """How many samples it had run, if it stopped early."""

    def level(self, level: float) -> float:
        """The level at which to judge a difference, so that all the looks hold at `level`."""
        return 1 - (1 - level) * (EARLY_SHARE if self.stopped_at else 1 - EARLY_SHARE)

    def interval(self, values: Sequence[float], clusters: Clusters, level: float) -> Interval:
        """The interval of a mean of values from 0 to 1, whenever the run stopped."""
        if clusters is None:
            units = Counter(zip(values, [1] * len(values), strict=True))
        else:
            groups = (take(values, rows) for rows in members(clusters))
            units = Counter((math.fsum(group) / len(group), len(group)) for group in groups)
        mirrored = [(1 - mean, size, count) for (mean, size), count in units.items()]
        alpha = (1 - level) / 2
        low = self._lowest([(*unit, count) for unit, count in units.items()], alpha)
        return low, 1 - self._lowest(mirrored, alpha)

    def difference(
        self, a: Sequence[float], b: Sequence[float], clusters: Clusters, level: float
    ) -> Interval:
        shifted = [(1 + y - x) / 2 for x, y in zip(a, b, strict=True)]
        low, high = self.interval(shifted, clusters, level)
        return 2 * low - 1, 2 * high - 1

    def _lowest(self, units: list[tuple[float, int, int]], alpha: float) -> float:
        """The lowest mean that is not ruled out, from each (mean, size) and how many have it."""
        import numpy as np

        means, sizes, counts = np.array(units).T
        # A smaller share of the stake would seldom win within the units that there are.
        meekest = min(_BOLDEST, 2 * math.sqrt(2 * -math.log(alpha) / self.units))
        bets = np.linspace(meekest**0.5, _BOLDEST**0.5, _BETS)[:, None] ** 2
        stakes = bets * sizes / max(self.largest, sizes.max())
        low, high = 0.0, 1.0
        for _ in range(20):
            mean = (low + high) / 2
            growth = np.logaddexp.reduce(np.log1p(stakes * (means / mean - 1)) @ counts)
            low, high = (mean, high) if growth > math.log(_BETS / alpha) else (low, mean)
        return low
