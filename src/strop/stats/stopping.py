"""When a comparison that is under way is settled."""

import math
from collections.abc import Sequence
from functools import partial

from strop.stats.paired import PairedTest

FIRST_UNITS, _FEWEST_UNITS = 16, 8


def units_to_add(tests: Sequence[tuple[PairedTest, float]], seen: int) -> int:
    """How many more units to run before the next look, or 0 once the comparison is settled.

    It takes a test and a margin for each metric, on the `seen` units. It is settled when any metric
    is shown to lose more than its margin, or all are shown to lose less.
    """
    shortfalls = []
    for test, margin in tests:
        finding = partial(_finding, margin=margin)
        if not test.rows:
            shortfalls.append(math.inf)
        elif not any(finding(test)) or test.hangs_on(test.lost, finding):
            shortfalls.append(shortfall(test, margin))
        elif test.shows_loss(margin):
            return 0
    if not shortfalls:
        return 0
    # Going a quarter of the way seldom overshoots, and takes few looks while the end is far off.
    return max(_FEWEST_UNITS, math.ceil(seen * min(1.0, max(0.1, min(shortfalls))) / 4))


def _finding(test: PairedTest, margin: float) -> tuple[bool, bool]:
    return test.shows_loss(margin), test.rules_out_loss(margin)


def shortfall(test: PairedTest, margin: float) -> float:
    """About how many more rows it would take to settle, as a multiple of those so far."""
    gain, (low, high) = test.statistic.scale.sign * (test.after - test.before), test.gain
    reach = gain - low if gain > -margin else high - gain
    return (reach / (gain + margin)) ** 2 - 1 if abs(gain + margin) > 1e-9 else math.inf
