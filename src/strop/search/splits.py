"""The rows to learn from, to choose by and to confirm on, with none in two of them."""

import random
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from strop.data.strata import stratify
from strop.engine.plan import Plan
from strop.evaluation.rows import check_column, cluster_labels
from strop.runtime.errors import DataError
from strop.search.rows import Labels, SearchRow
from strop.stats.margins import Margin
from strop.stats.units import units_of

FEWEST_TO_SPLIT = 60
"""With fewer rows than this, none is set aside for the confirmation."""
_FEWEST_TEST, _MOST_TEST, _MOST_VAL = 20, 200, 300
_MOST_TEST_FOR_MARGIN, _MOST_VAL_FOR_MARGIN = 2_000, 500  # a margin is a small difference


@dataclass(frozen=True)
class Needs:
    """What an optimizer works with, which decides how the rows are split."""

    metric: bool = True
    train: int = 1
    """The training rows it must be left with. With 0, all the rows are for choosing."""
    val: bool = True
    """Whether it chooses between candidates."""
    margin: Margin = None
    """If set, the winner must be shown to cost less and to lose less than this. Then most rows are
    held out, and only `train` are kept to learn from."""


@dataclass(frozen=True)
class Splits:
    """The `train`, `val` and `test` rows, each shuffled so that a prefix is a fair sample."""

    train: list[SearchRow]
    val: list[SearchRow]
    test: list[SearchRow]
    labels: Labels
    test_given: bool = False
    notes: list[str] = field(default_factory=list)
    """What was done about rows that the user's sets share."""
    margin: Margin = None

    @classmethod
    def of(
        cls,
        plan: Plan,
        needs: Needs,
        sources: tuple[Any, Any, Any],
        columns: Mapping[str, str] | None,
        seed: int,
        cluster: str | None = None,
    ) -> "Splits":
        """Read the train, val and test `sources`, and split off those that are `None`."""
        train, val, test = _read(plan, sources, columns, cluster)
        if not train:
            raise DataError("compile needs rows to learn from. Pass trainset=.")
        labels, notes = Labels(plan, train[0].dataset), []

        def without(
            rows: list[SearchRow], seen: set[Hashable], name: str, of: str
        ) -> list[SearchRow]:
            kept = [row for row in rows if row.unit not in seen]
            if shared := len(rows) - len(kept):
                how = f"share their inputs or {cluster} with" if cluster else "are also in"
                notes.append(
                    f"{shared:,} of the {len(rows):,} rows of {name} {how} {of}, "
                    f"and were left out of {name}."
                )
            return kept

        demos = plan.shown
        shown = {row.unit for row in (*train, *val, *test) if row.identity in demos}
        val = without(val, {row.unit for row in train}, "valset", "trainset")
        if sources[2] is not None:
            seen = {row.unit for row in (*train, *val)} | shown
            test = without(test, seen, "testset", "trainset, valset or the program's demos")
        elif plan.metrics:
            if needs.margin is not None:
                size = min(2 * len(val or train) // 3, _MOST_TEST_FOR_MARGIN)
                rest, test = _take(val or train, size, labels.stratum, seed)
                train, val = (train, rest) if val else (rest, val)
            elif len(val) >= FEWEST_TO_SPLIT:
                val, test = _take(val, _test_size(len(val), 1 / 3), labels.stratum, seed)
            elif len(train) >= FEWEST_TO_SPLIT and len(train) - needs.train >= _FEWEST_TEST:
                size = min(_test_size(len(train), 1 / 5), len(train) - needs.train)
                train, test = _take(train, size, labels.stratum, seed)
            train += [row for row in test if row.unit in shown]
            test = [row for row in test if row.unit not in shown]

        if needs.val and not needs.train:
            train, val = [], val + train
        elif needs.val and not val:
            size = min(len(train) // 2, _MOST_VAL)
            if needs.margin is not None:
                size = max(size, min(len(train) - needs.train, _MOST_VAL_FOR_MARGIN))
            train, val = _take(train, size, labels.stratum, seed)
            if not val:
                raise DataError(
                    f"{labels.dataset.name} has too few distinct rows both to learn from and to "
                    "choose by. Add rows, or pass valset=."
                )
        rng = random.Random(seed)
        for rows in (train, val, test):
            rng.shuffle(rows)
        return cls(train, val, test, labels, sources[2] is not None, notes, needs.margin)

    @property
    def sizes(self) -> dict[str, int]:
        return {"train": len(self.train), "val": len(self.val), "test": len(self.test)}


def _read(
    plan: Plan, sources: tuple[Any, ...], columns: Mapping[str, str] | None, cluster: str | None
) -> list[list[SearchRow]]:
    """The rows of each source, with units that span them all."""
    given = {
        n: plan.load(source, columns) for n, source in enumerate(sources) if source is not None
    }
    for dataset in given.values():
        check_column("cluster", cluster, dataset.columns)
    found = [(n, example) for n, dataset in given.items() for example in dataset]
    identities = [plan.identity(example.inputs) for _, example in found]
    related = cluster_labels(vars(example.row).get(cluster or "") for _, example in found)
    units = units_of(identities, related) or identities
    rows: list[list[SearchRow]] = [[] for _ in sources]
    for (n, example), identity, unit in zip(found, identities, units, strict=True):
        rows[n].append(SearchRow(given[n], example, identity, unit))
    return rows


def _test_size(rows: int, share: float) -> int:
    return min(max(round(rows * share), _FEWEST_TEST), _MOST_TEST)


def _take(
    rows: list[SearchRow], size: int, label: Callable[[SearchRow], Hashable], seed: int
) -> tuple[list[SearchRow], list[SearchRow]]:
    """The rest, which is never empty, and about `size` of the rows. Units stay whole."""
    rest, taken = stratify(
        rows, [len(rows) - size, size], label=label, group=lambda row: row.unit, seed=seed
    )
    return (rest, taken) if rest else (taken, rest)
