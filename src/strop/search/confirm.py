"""Whether the winner beats the original, on rows that played no part in choosing it."""

import math
from collections.abc import Sequence

from strop.comparison.comparison import verdict_of
from strop.search.cases import Case
from strop.search.record import HeldOut
from strop.search.trial import Scale, Trial
from strop.stats.intervals import Paired


def held_out(scale: Scale, original: Trial, winner: Trial, test: Sequence[Case]) -> HeldOut | None:
    """The comparison on the test rows that both have met, if there are any.

    A row on which the provider let the original down is left out: an outage is no gain.
    """
    cases = [case for case in winner.met(original.met(test)) if not original.outcomes[case].outages]
    if not cases:
        return None
    before, after = ([scale.score(t.outcomes[case]) for case in cases] for t in (original, winner))
    alike = [case.likeness for case in cases]
    clusters = alike if len(set(alike)) < len(alike) else None
    paired = Paired.of(before, after, clusters, scale.higher_is_better)
    ci = paired.interval()
    gains = [scale.sign * (y - x) for x, y in zip(before, after, strict=True)]
    return HeldOut(
        rows=len(cases),
        before=math.fsum(before) / len(cases),
        after=math.fsum(after) / len(cases),
        difference=paired.difference,
        ci=ci,
        verdict=verdict_of(ci, scale.higher_is_better),
        improved=sum(gain > 0 for gain in gains),
        regressed=sum(gain < 0 for gain in gains),
    )
