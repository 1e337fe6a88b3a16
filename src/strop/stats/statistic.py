"""What turns the rows of a run into one figure, with an interval."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import msgspec

from strop.runtime.errors import ConfigError
from strop.stats.scale import Scale

V = TypeVar("V")

Interval = tuple[float, float]
Clusters = Sequence[Hashable] | None
"""For each row, a label that it shares with the rows it is related to."""

Labels = tuple[str, str | None]
"""A classifier's (target, answer) on one sample. A failure has no answer."""

LEVEL = 0.95


class Formula(msgspec.Struct, frozen=True):
    """A statistic of the confusion counts of one `label`, or else its mean over the labels."""

    text: str
    label: str | None = None


class Difference(Protocol):
    """A statistic of one run minus that of another, on the same rows."""

    @property
    def estimate(self) -> float: ...

    def interval(self, level: float = LEVEL) -> Interval: ...

    def times_to_settle(self, level: float) -> float:
        """How many times the rows it takes to confirm the difference in four tries out of five.

        If there is no difference, how many it takes to get within the `resolution` of none.
        """

    def resolution(self, level: float) -> float | None:
        """With equal estimates no number of rows gives a verdict. This is a margin to aim for."""


class Statistic(Protocol[V]):
    """A figure over rows, such as their mean score. Where it is undefined, it is NaN.

    `V` is what the statistic needs to know of a row. Callers get it from `row`, select and pair
    such values, and never look inside one.
    """

    @property
    def scale(self) -> Scale: ...

    def row(self, epochs: Sequence[Any]) -> V:
        """A row's value, from each epoch's score (`None` is a failure), or else its `Labels`."""

    def score(self, value: V) -> float:
        """How one row did, to show it and to tell whether it was fixed or broken."""

    def estimate(self, values: Sequence[V]) -> float: ...

    def interval(
        self, values: Sequence[V], clusters: Clusters = None, level: float = LEVEL
    ) -> Interval: ...

    def difference(self, a: Sequence[V], b: Sequence[V], clusters: Clusters = None) -> Difference:
        """`b` minus `a`, which hold the same rows in the same order."""

    def lead(self, a: Sequence[V], b: Sequence[V]) -> float:
        """By about how many standard errors `b` is better than `a`, worked out quickly.

        It steers a search, and is never reported: it is looked at too often to be a test.
        """


def tail_of(level: float) -> float:
    """The quantile at the upper end of an interval."""
    if not 0 < level < 1:
        raise ConfigError(f"level is a probability between 0 and 1, such as 0.95, not {level!r}.")
    return (1 + level) / 2


def corrected_level(level: float, comparisons: int) -> float:
    """The level for each of several intervals, so that all hold together at `level`."""
    return 1 - (1 - level) / max(1, comparisons)


def take(values: Sequence[Any] | None, positions: Iterable[int]) -> Any:
    """The values or cluster labels of some of the rows."""
    return None if values is None else [values[position] for position in positions]
