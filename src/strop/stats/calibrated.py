"""The mean score that people would give, from a judge's grades on all answers and labels on some.

Answers are put in strata by the judge's grade, and each stratum is corrected by the mean error of
its own labelled answers. So it does not matter which strata people looked at most, as long as the
labels within each were drawn at random. docs/measurements.md gives the coverage.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist, fmean
from typing import NamedTuple

from strop.stats.mean import Mean
from strop.stats.scale import Scale
from strop.stats.statistic import LEVEL, Clusters, Difference, Interval

_MOST_GRADES = 11  # A judge that gives more has a continuous scale, which is cut in quarters.


class Judged(NamedTuple):
    """One answer, with the judge's grade and a person's label."""

    grade: float
    label: float | None = None
    group: str = ""
    """Answers of different groups never correct each other, such as those the judge failed on."""
    stale: bool = False
    """Whether it was drawn for labelling, and its label is for an answer that has changed since."""


Answers = Sequence[Judged]
"""A row's answers, one for each epoch."""


@dataclass(frozen=True)
class Stratum:
    """Answers that the judge graded alike."""

    group: str
    grade: float
    share: float
    size: int
    labels: float
    stale: int
    mean: float
    variance: float
    """Of the judge's error on one answer."""

    @property
    def leverage(self) -> float:
        """What turns `variance` into that of its mean. Labelled answers are not estimated."""
        return (1 - self.labels / self.size) / self.labels if self.labels else 0.0

    @property
    def unknown(self) -> float:
        """The share of all answers that are in this stratum, and that no label speaks for."""
        return self.share * (self.stale / (self.stale + self.labels) if self.labels else 1.0)


def like_for_like(a: Answers, b: Answers) -> tuple[float, float]:
    """A row's score in two runs: people's if they labelled all of both, and else the judge's."""
    labelled = all(answer.label is not None for answer in (*a, *b))
    old, new = (fmean(x.label or 0 if labelled else x.grade for x in row) for row in (a, b))
    return old, new


class Correction:
    """The corrected score of one run's rows."""

    def __init__(self, rows: Sequence[Answers], clusters: Clusters = None) -> None:
        self.units = range(len(rows)) if clusters is None else clusters
        seen = [x for row in rows for a in row for x in (a.grade, a.label) if x is not None]
        self.floor, self.ceiling = min(0.0, *seen), max(1.0, *seen)
        self.filled = [0.0] * len(rows)
        """Each row's label, or for want of one its corrected grade."""
        self.influence = [0.0] * len(rows)
        """What each row adds to the estimate by standing in for unlabelled ones."""
        self.strata: list[Stratum] = []
        self.labelled: list[tuple[Judged, float]] = []
        """Each answer that has a label, and how many answers it stands for."""
        residuals: list[tuple[Hashable, float]] = []
        for members in _stratified(rows):
            errors = [(n, a.label - a.grade) for n, a in members if a.label is not None]
            bias = fmean(error for _, error in errors) if errors else 0.0
            for n, answer in members:
                value = answer.grade + bias if answer.label is None else answer.label
                self.filled[n] += value / len(rows[n])
            for n, error in errors if len(errors) < len(members) else ():
                residual = (error - bias) * (len(members) / len(errors) - 1) / len(rows[n])
                self.influence[n] += residual
                residuals.append((self.units[n], residual))
            self.labelled += [
                (a, len(members) / len(errors)) for _, a in members if a.label is not None
            ]
            grade = fmean(answer.grade for _, answer in members)
            self.strata.append(
                Stratum(
                    members[0][1].group,
                    grade,
                    share=sum(1 / len(rows[n]) for n, _ in members) / len(rows),
                    size=len(members),
                    labels=len(errors),
                    stale=sum(answer.stale for _, answer in members),
                    mean=grade + bias,
                    variance=sum((e - bias) ** 2 for _, e in errors) / max(1, len(errors) - 1),
                )
            )
        self.estimate = fmean(self.filled)
        self.design_effect = _design_effect(residuals)

    def interval(self, level: float = LEVEL, more: int = 0) -> Interval:
        """Where the mean would lie if people labelled all these rows, or `more` of them first."""
        down, up = (self.margin(side, level, more) for side in (-1, 1))
        return max(self.floor, self.estimate - down), min(self.ceiling, self.estimate + up)

    def labels_to_halve(self) -> int:
        """How many more labels, drawn at random, would halve the interval."""
        low, high = self.interval()

        def halved(more: int) -> bool:
            start, end = self.interval(more=more)
            return end - start <= (high - low) / 2

        return bisect_left(range(self._unlabelled), True, key=halved)

    @property
    def variance(self) -> float:
        """Of the estimate, over the labels that might have been drawn."""
        return self.design_effect * sum(s.share**2 * s.leverage * s.variance for s in self.strata)

    def margin(self, side: int, level: float, more: int = 0) -> float:
        """The score interval's margin for a weighted sum of means. With one stratum, Wilson's.

        Each candidate mean is judged by the variance that the strata would have under it, so one
        whose labels all agree is not taken for certain.
        """
        bound, part = self.ceiling if side > 0 else self.floor, more / (self._unlabelled or 1)
        strata = [replace(s, labels=s.labels + part * (s.size - s.labels)) for s in self.strata]

        def shift(pull: float) -> float:
            """The likeliest move of the whole mean, for a Lagrange multiplier."""
            total = 0.0
            for s in strata:
                k, reach = pull * s.share * s.leverage * self.design_effect, abs(bound - s.mean)
                if k and reach:
                    b = k * (reach - s.variance / reach) - 1
                    total += s.share * (b + math.sqrt(b * b + 4 * k * k * s.variance)) / (2 * k)
            return total

        limit, low, high = NormalDist().inv_cdf((1 + level) / 2) ** 2, 1e-9, 1e12
        for _ in range(40):
            pull = math.sqrt(low * high)
            low, high = (pull, high) if pull * shift(pull) < limit else (low, pull)
        return shift(high) + sum(s.unknown * abs(bound - s.mean) for s in strata)

    @property
    def _unlabelled(self) -> int:
        return round(sum(s.size - s.labels for s in self.strata))


@dataclass(frozen=True, slots=True)
class CalibratedMean:
    """The `Statistic` of calibrated runs. Its intervals are for other rows like these.

    They have two parts: that of the mean, as if the corrected grades were people's, and the
    uncertainty of each run's own correction.
    """

    scale: Scale = field(default_factory=Scale)

    def row(self, epochs: Sequence[Judged]) -> Answers:
        return tuple(epochs)

    def score(self, value: Answers) -> float:
        return fmean(answer.grade if answer.label is None else answer.label for answer in value)

    def estimate(self, values: Sequence[Answers]) -> float:
        return Correction(values).estimate if values else math.nan

    def interval(
        self, values: Sequence[Answers], clusters: Clusters = None, level: float = LEVEL
    ) -> Interval:
        if not values:
            return math.nan, math.nan
        run = Correction(values, clusters)
        rows = Mean(self.scale).interval(run.filled, clusters, level)
        low, high = _widened(run.estimate, rows, {run: 1}, level)
        return max(run.floor, low), min(run.ceiling, high)

    def difference(
        self, a: Sequence[Answers], b: Sequence[Answers], clusters: Clusters = None
    ) -> "CalibratedDifference":
        old, new = Correction(a, clusters), Correction(b, clusters)
        rows = Mean(self.scale).difference(old.filled, new.filled, clusters)
        return CalibratedDifference(rows.estimate, rows, {old: -1, new: 1})

    def lead(self, a: Sequence[Answers], b: Sequence[Answers]) -> float:
        return Mean(self.scale).lead(Correction(a).filled, Correction(b).filled)


@dataclass(frozen=True)
class CalibratedDifference:
    estimate: float
    rows: Difference
    runs: dict[Correction, int]

    def interval(self, level: float = LEVEL) -> Interval:
        return _widened(self.estimate, self.rows.interval(level), self.runs, level)

    def resolution(self, level: float) -> float | None:
        low, high = self.interval(level)
        return None if abs(self.estimate) > 1e-9 else (high - low) / 4

    def times_to_settle(self, level: float) -> float:
        """With the same share of the rows labelled."""
        (low, high), normal = self.interval(level), NormalDist()
        power = 1 + normal.inv_cdf(0.8) / normal.inv_cdf((1 + level) / 2)
        return ((high - low) / 2 / (self.resolution(level) or self.estimate / power)) ** 2


def _widened(
    estimate: float, rows: Interval, runs: dict[Correction, int], level: float
) -> Interval:
    """The interval of a signed sum of runs, from the one that takes their corrections as exact."""
    from scipy.special import stdtrit

    units = next(iter(runs)).units
    signs = list(runs.values())
    filled, influence = (
        [sum(map(math.prod, zip(signs, row, strict=True))) for row in zip(*parts, strict=True)]
        for parts in ([run.filled for run in runs], [run.influence for run in runs])
    )
    whole = [x + y for x, y in zip(filled, influence, strict=True)]
    # Neither part allows for errors that related rows share, or that go with the judge's grade.
    tail = (1 + level) / 2
    t, z = float(stdtrit(max(1, len(set(units)) - 1), tail)), NormalDist().inv_cdf(tail)
    needed = t * t * (_variance(whole, units) - _variance(filled, units))
    rest = math.sqrt(max(0.0, needed - z * z * sum(run.variance for run in runs)))
    down, up = (
        math.hypot(end - estimate, rest, *(run.margin(side * runs[run], level) for run in runs))
        for side, end in zip((-1, 1), rows, strict=True)
    )
    return estimate - down, estimate + up


def _stratified(rows: Sequence[Answers]) -> list[list[tuple[int, Judged]]]:
    """The answers of each stratum, with their rows' positions. Labels play no part in it."""
    grades = sorted({answer.grade for row in rows for answer in row})
    strata: dict[Hashable, list[tuple[int, Judged]]] = defaultdict(list)
    for n, row in enumerate(rows):
        for answer in row:
            place = answer.grade
            if len(grades) > _MOST_GRADES:  # the best and the worst grade stay apart
                place = 4 * (place - grades[0]) / (grades[-1] - grades[0])
                place = place and math.floor(place) + 1
            strata[answer.group, place].append((n, answer))
    return list(strata.values())


def _variance(values: Sequence[float], units: Sequence[Hashable]) -> float:
    """Of the mean of values, where those of one unit are related."""
    mean, count = fmean(values), len(set(units))
    squares = _squared_sums([(unit, x - mean) for unit, x in zip(units, values, strict=True)])
    return squares / len(values) ** 2 * count / max(1, count - 1)


def _design_effect(residuals: list[tuple[Hashable, float]]) -> float:
    """How many labels are worth one, given that the judge may err alike on related answers."""
    sizes = Counter(unit for unit, _ in residuals)
    if len(sizes) == len(residuals):
        return 1.0
    at_worst = sum(size * size for size in sizes.values()) / len(residuals)
    apart = sum(x * x for _, x in residuals)
    measured = max(1.0, _squared_sums(residuals) / apart) if apart > 1e-12 else at_worst
    # Few units show little of how alike their answers are, so the worst case counts as five more.
    return max(measured, (len(sizes) * measured + 5 * at_worst) / (len(sizes) + 5))


def _squared_sums(values: list[tuple[Hashable, float]]) -> float:
    sums: dict[Hashable, float] = defaultdict(float)
    for unit, value in values:
        sums[unit] += value
    return sum(x * x for x in sums.values())
