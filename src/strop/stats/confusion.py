"""Figures that come from confusion counts, such as recall and macro-F1.

Intervals come from the Bayesian bootstrap (Rubin, 1981), which weights the units at random. Alone
it collapses when a rare label has no errors. So each end is drawn with one more unit, the one that
would move the figure furthest that way. For recall this is exactly Clopper and Pearson's interval,
and for its difference the sign test. docs/measurements.md gives the coverage.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import chain
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from strop.stats.formula import Arithmetic
from strop.stats.scale import Scale
from strop.stats.statistic import LEVEL, Clusters, Formula, Interval, Labels, tail_of

Answers = tuple[Labels, ...]
"""A row's labels in each epoch."""
Array = NDArray[np.float64]

_TP, _FP, _FN, _FAILED = range(4)  # a tally has these counts for each label; a failure is an fn too
_KINDS = 1000  # beyond this many distinct units, they are dealt into this many groups
_IN_THE_TAIL, _MOST_DRAWS = 100, 20_000
_AT_ONCE = 2_000_000  # numbers in memory


class ConfusionStatistic:
    """The `Statistic` of a formula, for one label or averaged over those among the targets.

    >>> recall = ConfusionStatistic(Formula("tp / (tp + fn)", "fraud"))
    >>> recall.estimate([recall.row([pair]) for pair in zip(targets, answers)])
    """

    def __init__(self, formula: Formula) -> None:
        self.label, self.arithmetic = formula.label, Arithmetic(formula.text)
        higher = self.arithmetic.higher_is_better
        self.scale = Scale(higher, worst_seen=float(not higher))

    def row(self, epochs: Sequence[Labels]) -> Answers:
        return tuple(epochs)

    def score(self, value: Answers) -> float:
        """The share of the epochs without an error that counts, or with one if lower is better."""
        errors = sum(map(self._counts_against, value)) / len(value)
        return 1 - errors if self.scale.higher_is_better else errors

    def estimate(self, values: Sequence[Answers]) -> float:
        return _Tallies(self, [values]).estimate if values else math.nan

    def interval(
        self, values: Sequence[Answers], clusters: Clusters = None, level: float = LEVEL
    ) -> Interval:
        return _Tallies(self, [values], clusters).interval(level)

    def difference(
        self, a: Sequence[Answers], b: Sequence[Answers], clusters: Clusters = None
    ) -> "_Tallies":
        return _Tallies(self, [a, b], clusters)

    def lead(self, a: Sequence[Answers], b: Sequence[Answers]) -> float:
        return self.scale.sign * _Tallies(self, [a, b]).standardized() if a else 0.0

    def _counts_against(self, labels: Labels) -> bool:
        target, answer = labels
        missed = self.label in (None, target) and self.arithmetic.minds_misses
        flagged = self.label is None or (target != self.label and answer in (None, self.label))
        return answer != target and (missed or (flagged and self.arithmetic.minds_false_alarms))


class _Tallies:
    """One run's figure, or the `Difference` of two, from the counts of their independent units."""

    def __init__(
        self,
        statistic: ConfusionStatistic,
        runs: Sequence[Sequence[Answers]],
        clusters: Clusters = None,
    ) -> None:
        self.statistic, self.signs = statistic, (-1, 1)[-len(runs) :]
        kinds = _kinds(runs, clusters)
        targets = {value[0][0] for kind in kinds for row in kind for value in row}
        labels = sorted(targets) if statistic.label is None else [statistic.label]
        column = {label: n for n, label in enumerate(labels)}  # one more, the last, has the rest
        self.repeats = np.array(list(kinds.values()), dtype=float)
        self.units = np.zeros((len(kinds), len(runs), 4, len(labels) + 1))
        for unit, rows in zip(self.units, kinds, strict=True):
            for row, count in Counter(rows).items():
                for tally, value in zip(unit, row, strict=True):
                    for target, answer in value:
                        _add(tally, column, target, answer, count / len(value))
        self.total: Array = np.tensordot(self.repeats, self.units, 1)
        self.blame = np.array([self._blame(tally) for tally in self.total])
        self.estimate = float(self._figure(self.total))
        self._intervals: dict[float, Interval] = {}

    def interval(self, level: float = LEVEL) -> Interval:
        tail = 1 - tail_of(level)
        if math.isnan(self.estimate):
            return math.nan, math.nan
        if level not in self._intervals:
            rng = np.random.default_rng(0)  # the same rows always give the same interval
            draws = min(_MOST_DRAWS, round(_IN_THE_TAIL / tail))
            blocks = math.ceil(draws * max(len(self.repeats), self.total.size) / _AT_ONCE)
            lows, highs = np.hstack([self._draw(rng, 1 + draws // blocks) for _ in range(blocks)])
            low, high = np.round([np.nanquantile(lows, tail), np.nanquantile(highs, 1 - tail)], 12)
            self._intervals[level] = min(float(low), self.estimate), max(float(high), self.estimate)
        return self._intervals[level]

    def resolution(self, level: float) -> float | None:
        low, high = self.interval(level)
        return None if abs(self.estimate) > 1e-9 else min(0.05, (high - low) / 4)

    def times_to_settle(self, level: float) -> float:
        low, high = self.interval(level)
        if margin := self.resolution(level):
            changed = (self.units[:, 0] != self.units[:, -1]).any()
            return (max(-low, high) / margin) ** (2 if changed else 1)
        reach = self.estimate - low if self.estimate > 0 else high - self.estimate
        power = 1 + NormalDist().inv_cdf(0.8) / NormalDist().inv_cdf(tail_of(level))
        return max(1.0, (power * reach / (self.estimate or math.nan)) ** 2)

    def standardized(self) -> float:
        """The difference over its spread if each unit had its two answers swapped by chance."""
        swap = (self.units[:, ::-1] - self.units) / 2
        even = self.total.mean(axis=0)
        spread = math.sqrt(np.nansum(self.repeats * self._figure(even + swap) ** 2))
        return self.estimate / spread if spread and not math.isnan(self.estimate) else 0.0

    def _draw(self, rng: np.random.Generator, draws: int) -> Array:
        weights = rng.standard_gamma(self.repeats[:, None], (len(self.repeats), draws))
        drawn, extra = np.tensordot(self.units, weights, (0, 0)), rng.standard_exponential(draws)
        # The draws lie side by side in memory, as NumPy is slow along an axis of two labels.
        ends = (np.moveaxis(drawn + unit[..., None] * extra, -1, 0) for unit in self._unseen)
        return np.array(list(map(self._figure, ends)))

    @cached_property
    def _unseen(self) -> list[Array]:
        """The units, one in each run, that would lower the figure most, and raise it most."""
        support = (self.units[:, :, _TP] + self.units[:, :, _FN]).max(axis=1)
        # How many rows of a label come together in a unit.
        size = np.maximum(1, self.repeats @ support**2 / np.maximum(1e-9, self.repeats @ support))
        counts = np.array(self._counts(self.total, self.blame))
        nudged = self._by_label(*(counts[:, None] + np.eye(4)[:, :, None, None]))
        effects = np.nan_to_num(nudged - self._by_label(*counts)) * np.array(self.signs)[:, None]
        tp, fp, fn, tn = np.pad(effects, [(0, 0), (0, 0), (0, 1)])
        right = np.eye(len(size), dtype=bool)
        # By run, target and answer. Every label that the row does not involve gains a tn.
        rows = np.where(right, tp[:, None], fn[..., None] + (fp - tn)[:, None])
        rows += (tn.sum(axis=1, keepdims=True) - tn)[..., None]
        possible = np.append(np.ones(len(size) - 1), self.statistic.label is not None) > 0
        ends = [np.zeros_like(self.total) for _ in range(2)]
        for unit, pushes in zip(ends, (-rows, rows), strict=True):
            for tally, push in zip(unit, pushes, strict=True):
                push = np.where(possible[:, None], size[:, None] * push, -np.inf)
                target, answer = divmod(int(push.argmax()), len(size))
                _add(tally, {n: n for n in range(len(size))}, target, answer, size[target])
        return ends

    def _blame(self, tally: Array) -> Any:
        """For each label, the share of other labels' failures that count as its false positives.

        Each failure is taken for the wrong answer that costs most, so that failing never helps.
        """
        room = tally[_FAILED].sum() - tally[_FAILED, :-1]
        if not room.any() or len(room) == 1:
            return np.ones_like(room)
        tp, fp, fn, tn = self._counts(tally, np.zeros_like(room))
        step = tally[_FAILED].sum() / (steps := min(1000, math.ceil(tally[_FAILED].sum())))
        more = np.minimum(step * np.arange(steps + 1)[:, None], room)
        gains = self.statistic.scale.sign * np.diff(
            self._by_label(tp, fp + more, fn, tn - more), axis=0
        )
        costliest = np.argsort(gains, axis=None, kind="stable")[:steps] % len(room)
        blamed: Array = step * np.bincount(costliest, minlength=len(room))
        return np.minimum(1, blamed / np.maximum(room, 1e-9))

    def _counts(self, tally: Array, blame: Array) -> tuple[Array, ...]:
        """Each label's tp, fp, fn and tn."""
        tp, fp, fn, failed = np.moveaxis(tally, -2, 0)
        rows = (tp + fn).sum(axis=-1, keepdims=True)
        others = (failed.sum(axis=-1, keepdims=True) - failed)[..., :-1]
        tp, fp, fn = tp[..., :-1], fp[..., :-1] + blame * others, fn[..., :-1]
        return tp, fp, fn, np.maximum(0, np.round(rows - tp - fp - fn, 9))

    def _by_label(self, *counts: Array) -> Any:
        values = self.statistic.arithmetic(*counts)
        if self.statistic.label is None:  # as in scikit-learn, an average still counts the label
            return np.where(np.isnan(values), self.statistic.scale.worst, values)
        return values

    def _figure(self, tallies: Array) -> Any:
        values = self._by_label(*self._counts(tallies, self.blame))
        return (values.sum(axis=-1) / (values.shape[-1] or math.nan)) @ self.signs


def _add(tally: Array, column: dict[Any, int], target: Any, answer: Any, weight: float) -> None:
    tally[_TP if answer == target else _FN, column.get(target, -1)] += weight
    if answer is None:
        tally[_FAILED, column.get(target, -1)] += weight
    elif answer != target:
        tally[_FP, column.get(answer, -1)] += weight


def _kinds(runs: Sequence[Sequence[Answers]], clusters: Clusters) -> dict[Any, int]:
    """Each distinct unit, as its rows' values in each run, and how many there are of it."""
    rows = list(zip(*runs, strict=True))
    units: dict[Hashable, list[Any]] = {}
    for label, row in zip(clusters or range(len(rows)), rows, strict=True):
        units.setdefault(label, []).append(row)
    kinds = Counter(tuple(unit) for unit in units.values())
    if len(kinds) > _KINDS:
        every = list(units.values())
        kinds = Counter(tuple(chain(*every[n::_KINDS])) for n in range(_KINDS))
    return dict(sorted(kinds.items(), key=repr))  # so that the order of the rows does not matter
