"""Finding the training rows that a candidate fails, in as few runs as possible."""

from collections import Counter
from collections.abc import Collection

from strop.search.objective import Objective
from strop.search.rows import SearchRow
from strop.search.search import Search
from strop.search.trial import Outcome, Trial

_CLEARLY = 0.15  # of the metric's range: a row that falls short by more has failed
_PATIENCE = 8  # rows to try for each failure wanted, once there is something to show
_MOST_TRIES = 300  # if so many rows pass, too few fail to be worth the looking


class FailureFinder:
    """Remembers how each row last went, since a child mostly fails where its parent did."""

    def __init__(self, search: Search, rows: list[SearchRow]) -> None:
        self.search, self.rows = search, rows
        self._latest: dict[SearchRow, Outcome] = {}
        self._shown: Counter[SearchRow] = Counter()
        self._checked: Counter[SearchRow] = Counter()

    def follow(self, trial: Trial) -> None:
        """Expect the rows to go as they went for this trial."""
        self._latest |= trial.outcomes

    async def find(self, trial: Trial, objective: Objective, count: int) -> list[SearchRow]:
        """Up to `count` rows on which the trial falls short."""

        def priority(row: SearchRow) -> float:
            # A row counts for less each time that it is shown, as it may be beyond any prompt.
            chance = self.search.rng.random()
            return self._expected(trial, row, objective) - self._shown[row] / 2 + chance

        order = sorted(self.rows, key=priority, reverse=True)[:_MOST_TRIES]
        short: dict[SearchRow, float] = {}
        tried = 0
        while tried < len(order) and not (short and tried >= _PATIENCE * count):
            missing = count - sum(gap > _CLEARLY for gap in short.values())
            if missing <= 0:
                break
            batch = order[tried : tried + max(missing, tried // 2)]
            await self.search.score([trial], batch)
            tried += len(batch)
            for row in batch:
                outcome = trial.outcomes[row]
                if not outcome.provider_failures and (gap := objective.row_shortfall(outcome)):
                    short[row] = gap
        found = sorted(short, key=short.__getitem__, reverse=True)[:count]
        self._shown.update(found)
        return found

    def likely_passes(
        self, trial: Trial, count: int, besides: Collection[SearchRow]
    ) -> list[SearchRow]:
        """Rows that a change to the trial could break, in rotation."""
        objective = self.search.objective

        def turn(row: SearchRow) -> float:
            failing = self._expected(trial, row, objective) > 1 / 2
            return self._checked[row] + 1_000 * failing + self.search.rng.random()

        chosen = sorted((row for row in self.rows if row not in besides), key=turn)[:count]
        self._checked.update(chosen)
        return chosen

    def _expected(self, trial: Trial, row: SearchRow, objective: Objective) -> float:
        outcome = trial.outcomes.get(row) or self._latest.get(row)
        return 1 / 2 if outcome is None else objective.row_shortfall(outcome)
