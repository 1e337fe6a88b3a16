"""Pareto fronts: the trials that are best on some row, or at some trade-off between metrics."""

from collections import Counter
from collections.abc import Iterable, Sequence

from strop.search.objective import Objective
from strop.search.rows import SearchRow
from strop.search.trial import Trial


class RowFront:
    """For each row, the trials with the best score on it."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._best: dict[SearchRow, tuple[float, dict[Trial, None]]] = {}

    def admit(self, trial: Trial) -> None:
        """Enter a trial on every row that it has been scored on so far."""
        for row, outcome in trial.outcomes.items():
            if (value := outcome.values[self.objective.index]) is None:
                continue
            utility = self.objective.row_utility(value)
            if row not in self._best or utility > self._best[row][0]:
                self._best[row] = utility, {}
            if utility == self._best[row][0]:
                self._best[row][1][trial] = None

    def specialists(self, leader: Trial) -> Counter[Trial]:
        """The trials that are best on rows where no trial of the leader's line is, and how often.

        A row that several are best on counts for the newest of them.
        """
        found: Counter[Trial] = Counter()
        for row, (_, trials) in self._best.items():
            if leader.lineage.isdisjoint(trials) and any(row in t.outcomes for t in leader.lineage):
                found[next(reversed(trials))] += 1
        return found


def trade_offs(
    objectives: Sequence[Objective], trials: Iterable[Trial], rows: Sequence[SearchRow]
) -> list[Trial]:
    """The trials that no other matches on every metric and beats on one, best first."""
    points: dict[tuple[float, ...], Trial] = {}
    for trial in trials:
        points.setdefault(tuple(objective.utility(trial, rows) for objective in objectives), trial)

    def beaten(point: tuple[float, ...]) -> bool:
        others = (other for other in points if other != point)
        return any(all(x >= y for x, y in zip(other, point, strict=True)) for other in others)

    return [points[point] for point in sorted(points, reverse=True) if not beaten(point)]
