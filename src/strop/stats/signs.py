"""The sign-flip test, which is exact between equal programs whatever their scores look like."""

import math
from collections.abc import Sequence

_STEPS = 64  # Sizes are rounded up to this many steps. The test is exact for the rounded ones.


def flip_chance(differences: Sequence[float], tie: float = 1.0) -> float:
    """The chance of a sum above theirs, were each as likely to have had the other sign.

    An equal sum counts for `tie`.

    >>> flip_chance([0.1, 0.2, 0.3, -0.05])
    0.125
    """
    import numpy as np

    largest = max(map(abs, differences))
    sizes = [math.ceil(_STEPS * abs(x) / largest - 1e-9) for x in differences]
    against = sum(size for size, x in zip(sizes, differences, strict=True) if x < 0)
    # The chance of each total of the sizes that point down, as far as the one that was seen.
    chances = np.zeros(against + 1)
    chances[0] = 1.0
    for size in sizes:
        chances[size:] += chances[: max(0, against + 1 - size)].copy()
        chances /= 2
    return float(chances[:-1].sum() + tie * chances[-1])
