"""Which scores are better, and what a failure counts as."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Scale:
    """A failure counts as the worst score seen, so that failing never helps.

    >>> Scale(higher_is_better=False).including([3.0, 7.0]).counted(None)
    7.0
    """

    higher_is_better: bool = True
    worst_seen: float | None = None
    points: tuple[float, ...] = ()
    """The scores that the metric can give, if it says, such as 1 to 5."""

    @property
    def sign(self) -> int:
        """Multiply scores by this, and more is better."""
        return 1 if self.higher_is_better else -1

    @property
    def worst(self) -> float:
        """What a failure counts as: at most 0 if higher is better, else NaN until a score comes."""
        if self.higher_is_better:
            return min(0.0, self.worst_seen or 0.0)
        return math.nan if self.worst_seen is None else self.worst_seen

    def including(self, scores: Iterable[float | None]) -> "Scale":
        """The scale once these scores have been seen too."""
        seen = [score for score in (self.worst_seen, *scores) if score is not None]
        worst = min if self.higher_is_better else max
        return Scale(self.higher_is_better, worst(seen, default=None), self.points)

    def counted(self, score: float | None) -> float:
        """What a score counts as, where `None` is a failure."""
        return self.worst if score is None else score

    def gain(self, before: float, after: float) -> float:
        """By how much `after` is better. Scores that differ only by rounding tie, at 0."""
        return 0.0 if math.isclose(before, after) else self.sign * (after - before)
