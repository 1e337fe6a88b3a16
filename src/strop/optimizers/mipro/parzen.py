"""A tree-structured Parzen estimator over discrete choices (Bergstra et al., 2011)."""

import math
import random
from collections.abc import Sequence

Choice = tuple[int, ...]
"""For each variable, the number of one of its options."""

_GOOD = 0.25  # the share of the choices tried that the next should resemble
_DRAWS = 24


def covering(sizes: Sequence[int], rng: random.Random) -> list[Choice]:
    """The fewest choices that between them try every option but the first of every variable."""
    count = max(sizes) - 1
    columns = [[1 + n % (size - 1) if size > 1 else 0 for n in range(count)] for size in sizes]
    return list(zip(*(rng.sample(column, count) for column in columns), strict=True))


def promising(sizes: Sequence[int], ranked: Sequence[Choice], rng: random.Random) -> Choice | None:
    """An untried choice that is like the best of `ranked` and unlike the rest, if any is left."""
    if len(ranked) >= math.prod(sizes):
        return None
    split = math.ceil(_GOOD * len(ranked))
    good, bad = _densities(sizes, ranked[:split]), _densities(sizes, ranked[split:])
    fresh: list[Choice] = []
    while not fresh:
        columns = [rng.choices(range(len(weights)), weights, k=_DRAWS) for weights in good]
        fresh = [choice for choice in zip(*columns, strict=True) if choice not in ranked]
    return max(
        fresh, key=lambda choice: math.prod(good[v][n] / bad[v][n] for v, n in enumerate(choice))
    )


def _densities(sizes: Sequence[int], choices: Sequence[Choice]) -> list[list[float]]:
    """How often each option was chosen, with one more choice spread evenly over them all."""
    return [
        [1 / size + sum(choice[variable] == n for choice in choices) for n in range(size)]
        for variable, size in enumerate(sizes)
    ]
