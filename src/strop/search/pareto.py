"""Who is best at something: on a row, or at a trade-off between metrics."""

from collections import Counter
from collections.abc import Iterable, Sequence

from strop.search.cases import Case
from strop.search.trial import Scale, Trial


class RowFront:
    """For each row, the trials with the best merit on it."""

    def __init__(self, scale: Scale) -> None:
        self.scale = scale
        self._best: dict[Case, tuple[float, dict[Trial, None]]] = {}

    def admit(self, trial: Trial) -> None:
        """Enter a trial on every row that it has met so far."""
        for case, outcome in trial.outcomes.items():
            if outcome.values[self.scale.index] is None:
                continue
            merit = self.scale.sign * self.scale.score(outcome)
            if case not in self._best or merit > self._best[case][0]:
                self._best[case] = merit, {}
            if merit == self._best[case][0]:
                self._best[case][1][trial] = None

    def specialists(self, leader: Trial) -> Counter[Trial]:
        """The trials that are best on rows where no trial of the leader's line is, and how often.

        A row that several are best on counts for the newest of them.
        """
        found: Counter[Trial] = Counter()
        for case, (_, trials) in self._best.items():
            if leader.lineage.isdisjoint(trials) and any(
                case in t.outcomes for t in leader.lineage
            ):
                found[next(reversed(trials))] += 1
        return found


def trade_offs(
    scales: Sequence[Scale], trials: Iterable[Trial], cases: Sequence[Case]
) -> list[Trial]:
    """The trials that no other matches on every metric and beats on one, best first."""
    points: dict[tuple[float, ...], Trial] = {}
    for trial in trials:
        points.setdefault(tuple(scale.merit(trial, cases) for scale in scales), trial)

    def beaten(point: tuple[float, ...]) -> bool:
        others = (other for other in points if other != point)
        return any(all(x >= y for x, y in zip(other, point, strict=True)) for other in others)

    return [points[point] for point in sorted(points, reverse=True) if not beaten(point)]
