"""Whether the winner beats the original, on rows that played no part in choosing it."""

import math
from collections.abc import Sequence

from strop.search.margin import paired_test
from strop.search.record import HeldOut
from strop.search.rows import SearchRow
from strop.search.search import Search


def held_out(search: Search, test: Sequence[SearchRow]) -> HeldOut | None:
    """The comparison on the test rows that were answered for both, if it can be relied on."""
    whole = paired_test(objective := search.objective, search.original, search.best, test)
    if not (answered := whole.without_lost):
        return None
    if math.isnan(answered.difference.estimate):
        search.notes.append(f"{objective.name} is undefined for a program on the held-out rows.")
        return None
    # A loss stands either way: it only gives the user their own program back.
    if answered.verdict not in (whole.verdict, "worse"):
        lost = len(whole.lost)
        search.notes.append(f"The verdict depends on {lost:,} rows that the provider failed.")
        return None
    return HeldOut(
        rows=answered.rows,
        before=answered.before,
        after=answered.after,
        difference=answered.difference.estimate,
        ci=answered.ci,
        verdict=answered.verdict,
        improved=len(answered.fixed),
        regressed=len(answered.broken),
    )
