"""The mean score, with intervals for it and for a paired difference.

Scores come in two kinds. Grades pile up on a few values, so their spread says little about the
rows not yet seen: 25 right answers have none. They get Wilson's interval, widened to any values
in a range. Measurements spread out, and get Student's, stretched towards their long tail. The
two are blended by how coarse the scores are, so that no small change in the data makes an
interval jump. That caution costs power, so where Student's test shows a difference, the end that
faces 0 is Student's. docs/measurements.md gives the coverage and the power.
"""

import math
import operator
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist

from strop.stats.scale import Scale
from strop.stats.statistic import LEVEL, Clusters, Interval, tail_of

_HEADROOM = 1.5  # The most extreme score seen is not the most extreme there is.
_FINE = 0.03  # Scores count as half measurement once their squared deviations add up to this.
_TIE = 0.01  # A difference well under this share of the range is as good as none.
_NEARLY = 0.05  # A score this near to 0 or 1 may be a fail or a pass, less a small penalty.
_FEWEST_UNITS = 15  # Fewer too often miss the rare large change that would outweigh them.


@dataclass(frozen=True, slots=True)
class Mean:
    """The `Statistic` whose value for a row is its mean score over the epochs.

    >>> Mean().interval([0.0] * 25)
    (0.0, 0.133...)
    >>> Mean().difference([1, 1], [1, 1]).interval()
    (-0.657..., 0.657...)
    """

    scale: Scale = field(default_factory=Scale)
    swing: float = 0.0
    """For runs with unequal epochs, how far a row's score was seen to move between its epochs."""

    def row(self, epochs: Sequence[float | None]) -> float:
        if len(epochs) == 1:
            return self.scale.counted(epochs[0])
        return math.fsum(map(self.scale.counted, epochs)) / len(epochs)

    def score(self, value: float) -> float:
        return value

    def estimate(self, values: Sequence[float]) -> float:
        return math.fsum(values) / len(values) if len(values) else math.nan

    def interval(
        self, values: Sequence[float], clusters: Clusters = None, level: float = LEVEL
    ) -> Interval:
        tail = tail_of(level)
        if not _has_mean(values):
            return math.nan, math.nan
        floor, ceiling = _range(values, self.scale)
        units = _Units.of(values, clusters)
        coarse = _coarseness(units, floor, ceiling)

        def margin(bound: float, side: int) -> float:
            return _blend(coarse, units.wilson(bound, tail), units, side, tail)

        return (
            max(floor, units.mean - margin(floor, -1)),
            min(ceiling, units.mean + margin(ceiling, 1)),
        )

    def difference(
        self, a: Sequence[float], b: Sequence[float], clusters: Clusters = None
    ) -> "MeanDifference":
        return MeanDifference.of(a, b, clusters, self)

    def lead(self, a: Sequence[float], b: Sequence[float]) -> float:
        gaps = [y - x for x, y in zip(a, b, strict=True)]
        # The spread is taken about zero, so that a few rows that all agree are not a certainty.
        spread = math.sqrt(math.fsum(gap * gap for gap in gaps))
        return self.scale.sign * math.fsum(gaps) / spread if spread else 0.0


@dataclass(frozen=True, slots=True)
class _Units:
    """The means of independent units: rows, or clusters weighted by their size."""

    units: list[tuple[float, float, int]]
    """Each distinct (value, weight), with how many units have it."""
    n: float
    """The number of equal units that would be worth as much (Kish)."""
    mean: float
    variance: float
    third_moment: float

    @classmethod
    def of(cls, values: Sequence[float], clusters: Clusters) -> "_Units":
        share = 1 / len(values)
        if clusters is None:
            return cls.weighted([(float(x), share, k) for x, k in Counter(values).items()])
        groups: dict[Hashable, list[float]] = {}
        for label, value in zip(clusters, values, strict=True):
            groups.setdefault(label, []).append(value)
        return cls.weighted([(math.fsum(g) / len(g), len(g) * share, 1) for g in groups.values()])

    @classmethod
    def weighted(cls, units: list[tuple[float, float, int]]) -> "_Units":
        n = 1 / sum(k * w * w for _, w, k in units)
        mean = math.fsum(k * w * x for x, w, k in units) / math.fsum(k * w for _, w, k in units)
        if len(units) == 1:
            return cls(units, n, units[0][0], 0.0, 0.0)
        # A big cluster pulls the mean towards itself, which hides part of its deviation.
        variance = (n - 1) * sum(k * (w * (x - mean)) ** 2 / (1 - w) for x, w, k in units)
        return cls(units, n, mean, variance, sum(k * w * (x - mean) ** 3 for x, w, k in units))

    def mapped(self, function: Callable[[float], float]) -> "_Units":
        return self.weighted([(function(x), w, k) for x, w, k in self.units])

    def leeway(self, tail: float) -> float:
        """What turns the variance of one unit into the square of the mean's margin."""
        return NormalDist().inv_cdf(tail) ** 2 / self.n

    def continuity(self) -> float:
        """Half a step of the mean, when all units are equally far from 0 and only signs vary.

        Units of other sizes, or at 0, smooth the steps out. For rows that flip or stay, this
        falls from Yates's correction when all of them flip to nothing when half do.
        """
        size = sum(k * w * abs(x) for x, w, k in self.units)
        square = sum(k * w * x * x for x, w, k in self.units)
        return max(0.0, 2 * size - square / size) / self.n if size else 0.0

    def wilson(self, bound: float, tail: float) -> float:
        """How far towards `bound` the true mean may lie, if unseen units lie at that bound.

        Each candidate mean is judged by the variance that such units would bring with them.
        For zeros and ones this is exactly Wilson's score interval.
        """
        reach = abs(bound - self.mean)
        if reach == 0:
            return 0.0
        k = self.leeway(tail)
        return _root(1 + k, k * (reach - self.variance / reach), k * self.variance)

    def student(self, side: int, tail: float) -> float:
        """The t interval's margin, with a variance that grows if the long tail is on `side`."""
        if self.variance == 0:
            return 0.0
        from scipy.special import stdtrit

        k = float(stdtrit(self.n - 1, tail)) ** 2 / (self.n - 1)
        growth = max(0.0, side * self.third_moment / self.variance)
        return _root(1, k * growth, k * self.variance)

    def clear_of_zero(self, tail: float, unseen: float) -> float:
        """The margin towards 0 if the mean is shown not to be 0, and otherwise infinity.

        Even when all units agree, others may lie as far on the other side, or `unseen` away.
        """
        if sum(k for *_, k in self.units) < _FEWEST_UNITS or self.n < 2:
            return math.inf
        bound = self.mean - math.copysign(max(2 * abs(self.mean), unseen), self.mean)
        margin = max(self.student(0, tail) + self.continuity(), self.wilson(bound, tail))
        return margin if margin < abs(self.mean) else math.inf

    def capped(self) -> "_Units":
        """With the tenth that lie furthest on the mean's side brought in to the rest."""
        side, left = math.copysign(1, self.mean), 0.1
        ranked = sorted((side * x, k * w) for x, w, k in self.units)
        while (left := left - ranked[-1][1]) > 0:
            ranked.pop()
        cap = max(0.0, ranked[-1][0])
        return replace(self.mapped(lambda x: side * min(side * x, cap)), n=self.n)


@dataclass(frozen=True, slots=True)
class MeanDifference:
    """The differences between two runs on the same rows, as far as their interval needs them."""

    estimate: float
    differences: _Units
    gains: _Units
    losses: _Units
    span: float
    """The width of the scores' range."""
    reach: float
    """How far the score of an unseen row might move."""
    coarse: float
    unseen: float
    """How far a row might move against a steady change, going by what else the scores show."""

    @classmethod
    def of(
        cls, a: Sequence[float], b: Sequence[float], clusters: Clusters, mean: Mean
    ) -> "MeanDifference":
        values = list(map(operator.sub, b, a))
        if not _has_mean(values):
            nothing = _Units([], 1, math.nan, math.nan, math.nan)
            return cls(math.nan, nothing, nothing, nothing, math.nan, math.nan, 1.0, 0.0)
        floor, ceiling = _range([*a, *b], mean.scale)
        span = ceiling - floor
        differences = _Units.of(values, clusters)
        # Fine scores still give coarse differences when most rows did not change at all.
        ties = sum(k * w / (1 + (x / span / _TIE) ** 4) for x, w, k in differences.units)
        runs = [_Units.of(run, clusters) for run in (a, b)]
        room = sum(k * w * max(x - floor, ceiling - x) for run in runs for x, w, k in run.units) / 2
        scores = min(_coarseness(run, floor, ceiling) for run in runs)
        estimate, moved = (
            math.fsum(values) / len(values),
            max(abs(x) for x, *_ in differences.units),
        )
        ends = {x > 0.5 if min(abs(x), abs(1 - x)) < _NEARLY else None for x in {*a, *b}}
        # Among passes and fails, one flip that was not seen would outweigh a slight steady change.
        may_flip = ends in ({True}, {True, False}) and moved < 0.5 and abs(estimate) < _TIE
        return cls(
            estimate,
            differences,
            gains=differences.mapped(lambda x: max(x, 0.0)),
            losses=differences.mapped(lambda x: max(-x, 0.0)),
            span=span,
            reach=max(room, moved),
            coarse=min(1.0, max(scores, ties**2)),
            unseen=1.0 if may_flip else mean.swing,
        )

    def interval(self, level: float = LEVEL, *, times: float = 1.0) -> Interval:
        """The interval, or what it would be with `times` as many rows that are just like these."""
        tail = tail_of(level)
        if math.isnan(self.estimate):
            return math.nan, math.nan
        differences, gains, losses = (
            replace(units, n=units.n * times)
            for units in (self.differences, self.gains, self.losses)
        )
        continuity = differences.continuity()

        def margin(fewer: _Units, more: _Units, side: int) -> float:
            # Newcombe's square-and-add. No row both gains and loses, hence the covariance.
            x, y = fewer.wilson(0.0, tail), more.wilson(self.reach, tail)
            covariance = differences.leeway(tail) * (fewer.mean - x) * (more.mean + y)
            both = math.sqrt(x * x + y * y + 2 * min(max(covariance, 0.0), x * y))
            cautious = _blend(self.coarse, both, differences, side, tail) + continuity
            if side * self.estimate >= 0:
                return cautious
            # One huge change must not hide a steady one. Capping it can only understate the mean,
            # and as a second try it gets a tenth of the error rate.
            capped = differences.capped()
            steady = capped.clear_of_zero(1 - (1 - tail) / 10, self.unseen)
            steady += abs(self.estimate - capped.mean) if capped.mean * side < 0 else math.inf
            return min(cautious, differences.clear_of_zero(tail, self.unseen), steady)

        return (
            max(-self.span, self.estimate - margin(gains, losses, -1)),
            min(self.span, self.estimate + margin(losses, gains, 1)),
        )

    def resolution(self, level: float) -> float | None:
        if abs(self.estimate) > 1e-9 * self.span:
            return None
        low, high = self.interval(level)
        return min(0.05 * self.span, (high - low) / 4)

    def times_to_settle(self, level: float) -> float:
        normal, margin = NormalDist(), self.resolution(level)
        with_power = 2 * normal.cdf(normal.inv_cdf(tail_of(level)) + normal.inv_cdf(0.8)) - 1

        def settled(times: float) -> bool:
            low, high = self.interval(level if margin else with_power, times=times)
            return max(-low, high) <= margin if margin else low > 0 or high < 0

        steps = [1.02**step for step in range(2500)]
        return steps[bisect_left(steps, True, hi=len(steps) - 1, key=settled)]


def _blend(coarse: float, wilson: float, units: _Units, side: int, tail: float) -> float:
    coarse = max(coarse, 3 / units.n)  # A handful of rows cannot show that scores are fine.
    if coarse >= 1:
        return wilson
    return coarse * wilson + (1 - coarse) * units.student(side, tail)


def _coarseness(units: _Units, floor: float, ceiling: float) -> float:
    """1 for scores at the ends of the range and one value between, towards 0 as they spread."""
    places = [((x - floor) / (ceiling - floor), k * w) for x, w, k in units.units]
    inner = [(x, w * (4 * x * (1 - x)) ** 2) for x, w in places]
    total = sum(w for _, w in inner)
    if total == 0:
        return 1.0
    centre = sum(w * x for x, w in inner) / total
    return 1 / (1 + units.n * sum(w * (x - centre) ** 2 for x, w in inner) / _FINE)


def _range(values: Sequence[float], scale: Scale) -> Interval:
    """Where a score might lie: from 0 to 1, unless the scale or the scores show otherwise."""
    lowest, highest = float(min(values)), float(max(values))
    if scale.points:
        return min(lowest, *scale.points), max(highest, *scale.points)
    if scale.sign < 0 and lowest > 0:  # A cost or a time, in whose unit 1 means nothing.
        return 0.0, _HEADROOM * highest
    return min(0.0, _HEADROOM * lowest), max(1.0, 1 + _HEADROOM * (highest - 1))


def _root(a: float, b: float, c: float) -> float:
    """The positive x for which a·x² = b·x + c."""
    return (b + math.sqrt(b * b + 4 * a * c)) / (2 * a)


def _has_mean(values: Sequence[float]) -> bool:
    return len(values) > 0 and math.isfinite(sum(values))
