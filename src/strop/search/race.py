"""Finding the best of some candidates without scoring them all on every row."""

import itertools
import math
from collections.abc import Iterable, Sequence

from strop.runtime.errors import BudgetError
from strop.search.rows import SearchRow
from strop.search.search import Search
from strop.search.trial import Trial, scored_by_all

_FIRST_ROWS = 8
_FEWEST_EACH = 20  # rows a candidate, below which a race saves too little to be worth a mistake
_CLEAR = 2.0  # standard errors behind the leader


async def race(
    search: Search,
    trials: Iterable[Trial],
    rows: Sequence[SearchRow] | None = None,
    effort: float = 1 / 3,
) -> list[Trial]:
    """The trials that last a race on `rows`, by default the validation rows, best first.

    All run on the same rows in the same order, in growing batches, and clear losers drop out after
    each. Where that is not enough to stay within `effort`, a share of the cost of scoring all in
    full, or within the budget, they are halved in stages (Karnin et al., 2013). A tie goes to the
    trial listed first. If `search.best` is in the race, it follows the leader.

    >>> winner, *others = await race(search, [start, *candidates])
    """
    rows = search.val if rows is None else rows
    candidates = list(dict.fromkeys(trials))
    survivors, scored = candidates, 0
    follows = search.best in candidates
    left = race_steps(len(candidates), len(rows), effort)
    # Rows that all have met cost nothing, so no trial is judged on fewer.
    met = sum(1 for _ in itertools.takewhile(lambda row: scored_by_all(candidates, [row]), rows))
    while len(survivors) > 1 and scored < len(rows):
        starters, first, goal = len(survivors), scored, scored + 1
        while len(survivors) > 1 and scored < goal:
            if scored == first or not first:  # the first batch shows what the budget can pay for
                remaining = min(left, search.affordable(survivors[0])) + (scored - first) * starters
                goal = _stage_end(first, len(rows), starters, remaining)
            size = max(met, min(goal, max(_FIRST_ROWS, scored * 3 // 2)))
            left -= (size - scored) * len(survivors)
            scored = max(scored, size)
            try:
                await search.score(survivors, batch := rows[:scored])
            except BudgetError:  # half of a first batch is still better than no race
                shared = scored_by_all(survivors, batch)
                if follows and 2 * len(shared) >= _FIRST_ROWS >= scored:
                    search.best = search.ranked(survivors, shared)[0]
                raise
            ranked = search.ranked((trial for trial in candidates if trial in survivors), batch)
            search.best = ranked[0] if follows else search.best
            survivors = [t for t in ranked if search.objective.lead(ranked[0], t, batch) < _CLEAR]
            _mark_dropped(candidates, survivors)
        if scored < len(rows):
            survivors = survivors[: math.ceil(starters / 2)]
            _mark_dropped(candidates, survivors)
    return survivors


def race_steps(trials: int, rows: int, effort: float = 1 / 3) -> int:
    """The most that a race runs, for an optimizer's plan."""
    fewest = max(2 * rows, _FEWEST_EACH * trials)
    return min(trials * rows, max(math.floor(effort * trials * rows), fewest))


def _stage_end(scored: int, total: int, survivors: int, remaining: float) -> int:
    if remaining >= survivors * (total - scored):
        return total
    stages = math.ceil(math.log2(survivors))
    return min(total, max(_FIRST_ROWS, scored + max(1, int(remaining / stages / survivors))))


def _mark_dropped(candidates: list[Trial], survivors: list[Trial]) -> None:
    for trial in candidates:
        trial.dropped = trial not in survivors
