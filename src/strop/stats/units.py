"""Which rows are related, and so count as one unit of evidence."""

from collections.abc import Hashable, Iterable, Sequence

from strop.stats.statistic import Clusters


def units_of(*labellings: Sequence[Hashable]) -> Clusters:
    """A label for each row, shared by rows that agree in any of these, even through other rows.

    It is `None` if no two rows are related.

    >>> units_of("aabcd", "xyyzw")
    [0, 0, 0, 3, 4]
    """
    linking = [labels for labels in labellings if len(set(labels)) < len(labels)]
    if not linking:
        return None
    parents = list(range(len(linking[0])))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = row = parents[parents[row]]
        return row

    for labels in linking:
        firsts: dict[Hashable, int] = {}
        for row, label in enumerate(labels):
            earlier, later = sorted((root(firsts.setdefault(label, row)), root(row)))
            parents[later] = earlier
    return [root(row) for row in range(len(parents))]


def members(units: Iterable[Hashable]) -> list[list[int]]:
    """The positions of each unit's rows."""
    found: dict[Hashable, list[int]] = {}
    for position, unit in enumerate(units):
        found.setdefault(unit, []).append(position)
    return list(found.values())
