"""Finding the best of some candidates without scoring them all on every row."""

import math
from collections.abc import Iterable, Sequence

from strop.search.cases import Case
from strop.search.search import Search
from strop.search.trial import Trial

_FIRST_ROWS = 8
_FEWEST_EACH = 20  # rows a candidate, below which a race saves too little to be worth a mistake
_CLEAR = 2.0  # standard errors behind the leader


async def race(
    search: Search,
    trials: Iterable[Trial],
    cases: Sequence[Case] | None = None,
    effort: float = 1 / 3,
) -> list[Trial]:
    """The trials that last a race on `cases`, by default the validation rows, best first.

    All meet the same rows in the same order, in growing batches, and clear losers drop out after
    each. Where that is not enough to stay within `effort`, a share of the cost of scoring all in
    full, or within the budget, the field is halved in stages (Karnin et al., 2013). A tie goes to
    the trial listed first. If `search.best` is in the race, it follows the leader.
    """
    cases = search.val if cases is None else cases
    field = list(dict.fromkeys(trials))
    alive, met = field, 0
    follows = search.best in field
    left = race_steps(len(field), len(cases), effort)
    while len(alive) > 1 and met < len(cases):
        starters, goal = len(alive), met + 1
        first = met
        while len(alive) > 1 and met < goal:
            if met == first or not first:  # the first batch shows what the budget can pay for
                room = min(left, search.affordable(alive[0])) + (met - first) * starters
                goal = _stage_end(first, len(cases), starters, room)
            size = min(goal, max(_FIRST_ROWS, met * 3 // 2))
            left -= (size - met) * len(alive)
            met = max(met, size)
            await search.score(alive, cases[:met])
            alive = search.ranked((trial for trial in field if trial in alive), cases[:met])
            search.best = alive[0] if follows else search.best
            alive = [
                trial for trial in alive if lead(search, alive[0], trial, cases[:met]) < _CLEAR
            ]
            _mark(field, alive)
        if met < len(cases):
            alive = alive[: math.ceil(starters / 2)]
            _mark(field, alive)
    return alive


def race_steps(trials: int, rows: int, effort: float = 1 / 3) -> int:
    """The most that a race runs, for an optimizer's outline."""
    fewest = max(2 * rows, _FEWEST_EACH * trials)
    return min(trials * rows, max(math.floor(effort * trials * rows), fewest))


def lead(search: Search, a: Trial, b: Trial, cases: Sequence[Case]) -> float:
    """By how many standard errors `a` is ahead of `b` on these rows.

    This steers spending, and is never reported: it is looked at too often to be a test.
    """
    pairs = zip(search.merits(a, cases), search.merits(b, cases), strict=True)
    gaps = [x - y for x, y in pairs]
    # The spread is taken about zero, so that a few rows that all agree are not a certainty.
    spread = math.sqrt(math.fsum(gap * gap for gap in gaps))
    return math.fsum(gaps) / spread if spread else 0.0


def _stage_end(met: int, rows: int, alive: int, room: float) -> int:
    if room >= alive * (rows - met):
        return rows
    stages = math.ceil(math.log2(alive))
    return min(rows, max(_FIRST_ROWS, met + max(1, int(room / stages / alive))))


def _mark(field: list[Trial], alive: list[Trial]) -> None:
    for trial in field:
        trial.dropped = trial not in alive
