"""Finding the training rows that a candidate fails, in as few runs as possible."""

from collections import Counter
from collections.abc import Collection

from strop.search.cases import Case
from strop.search.search import Search
from strop.search.trial import Outcome, Scale, Trial

_CLEARLY = 0.15  # of the scale: a row that falls short by more has failed
_PATIENCE = 8  # rows to try for each failure wanted, once there is something to show
_MOST_TRIES = 300  # if so many rows pass, too few fail to be worth the looking


class Failures:
    """Remembers how each row last went, since a child mostly fails where its parent did."""

    def __init__(self, search: Search, cases: list[Case]) -> None:
        self.search, self.cases = search, cases
        self._latest: dict[Case, Outcome] = {}
        self._shown: Counter[Case] = Counter()
        self._checked: Counter[Case] = Counter()

    def follow(self, trial: Trial) -> None:
        """Expect the rows to go as they went for this trial."""
        self._latest |= trial.outcomes

    async def find(self, trial: Trial, scale: Scale, count: int) -> list[Case]:
        """Up to `count` rows on which the trial falls short."""

        def promise(case: Case) -> float:
            # A row counts for less each time that it is shown, as it may be beyond any prompt.
            chance = self.search.rng.random()
            return self._expected(trial, case, scale) - self._shown[case] / 2 + chance

        order = sorted(self.cases, key=promise, reverse=True)[:_MOST_TRIES]
        short: dict[Case, float] = {}
        tried = 0
        while tried < len(order) and not (short and tried >= _PATIENCE * count):
            missing = count - sum(gap > _CLEARLY for gap in short.values())
            if missing <= 0:
                break
            batch = order[tried : tried + max(missing, tried // 2)]
            await self.search.score([trial], batch)
            tried += len(batch)
            for case in batch:
                outcome = trial.outcomes[case]
                if not outcome.outages and (gap := shortfall(scale, outcome)):
                    short[case] = gap
        found = sorted(short, key=short.__getitem__, reverse=True)[:count]
        self._shown.update(found)
        return found

    def likely_passes(self, trial: Trial, count: int, besides: Collection[Case]) -> list[Case]:
        """Rows that a change to the trial could break, in rotation."""
        scale = self.search.scales[0]

        def turn(case: Case) -> float:
            failing = self._expected(trial, case, scale) > 1 / 2
            return self._checked[case] + 1_000 * failing + self.search.rng.random()

        chosen = sorted((case for case in self.cases if case not in besides), key=turn)[:count]
        self._checked.update(chosen)
        return chosen

    def _expected(self, trial: Trial, case: Case, scale: Scale) -> float:
        outcome = trial.outcomes.get(case) or self._latest.get(case)
        return 1 / 2 if outcome is None else shortfall(scale, outcome)


def shortfall(scale: Scale, outcome: Outcome) -> float:
    """How far a row is from the best there is, from 0 to 1.

    That is a score of 1, or 0 where lower is better. Scores beyond it show that the scale has
    no known end, and then no row is quite perfect.
    """
    if outcome.values[scale.index] is None:
        return 1.0
    ideal = 1.0 if scale.higher_is_better else 0.0
    best = max(scale.sign * score for score in (ideal, *scale.extremes))
    span = best - scale.sign * scale.worst
    gap = (best - scale.sign * scale.score(outcome)) / span if span > 0 else 0.0
    return gap if best == ideal else max(gap, 1e-9)
