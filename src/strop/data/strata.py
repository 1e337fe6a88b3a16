"""Random draws that respect labels, over any sequence."""

import itertools
import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def stratify(
    items: Sequence[T],
    shares: Sequence[float],
    *,
    label: Callable[[T], Hashable],
    group: Callable[[T], Hashable] | None = None,
    seed: int = 0,
) -> list[list[T]]:
    """Disjoint parts of `items`, in proportion to `shares`, each with the whole's mix of labels.

    Items with the same `group` land in the same part. Each part keeps the items' order. A part's
    size is within one group of its share, so it can be empty when there are few groups.

    >>> train, val = stratify(examples, [0.7, 0.3], label=lambda e: e.row.target, seed=1)
    """
    rng = random.Random(seed)
    positions = range(len(items))
    groups = _gather(positions, (lambda at: group(items[at])) if group else int)
    strata = _shuffled(groups, lambda members: label(items[members[0]]), rng)
    whole = sum(shares)
    parts: list[list[int]] = [[] for _ in shares]
    dealt = 0
    # Dealing one label after another to whichever part is furthest behind keeps both the sizes
    # and each label's count in proportion.
    for members in itertools.chain.from_iterable(strata):
        dealt += len(members)
        behind = [dealt * share / whole - len(p) for share, p in zip(shares, parts, strict=True)]
        parts[behind.index(max(behind))] += members
    return [[items[at] for at in sorted(part)] for part in parts]


def spread(items: Iterable[T], *, label: Callable[[T], Hashable], seed: int = 0) -> list[T]:
    """`items` in a random order whose every prefix covers the labels as evenly as it can.

    >>> demos = spread(examples, label=lambda e: e.row.target)[:k]
    """
    rng = random.Random(seed)
    rounds: list[list[T]] = []
    for stratum in _shuffled(items, label, rng):
        rounds += ([] for _ in range(len(stratum) - len(rounds)))
        for turn, item in zip(rounds, stratum, strict=False):
            turn.append(item)
    for turn in rounds:  # a fixed cycle of labels would be a pattern for a model to copy
        rng.shuffle(turn)
    return list(itertools.chain.from_iterable(rounds))


def _gather(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    gathered: dict[Hashable, list[T]] = {}
    for item in items:
        gathered.setdefault(key(item), []).append(item)
    return list(gathered.values())


def _shuffled(
    items: Iterable[T], label: Callable[[T], Hashable], rng: random.Random
) -> list[list[T]]:
    strata = _gather(items, label)
    for stratum in strata:
        rng.shuffle(stratum)
    rng.shuffle(strata)
    return strata
