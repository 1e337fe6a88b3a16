"""The rows to learn from, to choose by and to confirm on, with none in two of them."""

import random
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from strop.data.strata import stratify
from strop.engine.plan import Plan
from strop.runtime.errors import DataError
from strop.search.cases import Case, Labels, likeness

FEWEST_TO_SPLIT = 60
"""With fewer rows than this, none is set aside for the confirmation."""
_FEWEST_TEST, _MOST_TEST, _MOST_VAL = 20, 200, 300


@dataclass(frozen=True)
class Needs:
    """What an optimizer works with."""

    metric: bool = True
    train: int = 1
    """The training rows it must be left with. With 0, all the rows are for choosing."""
    val: bool = True
    """Whether it chooses between candidates."""


@dataclass(frozen=True)
class Sets:
    """Each is in a random order, so that a prefix of it is a fair sample."""

    train: list[Case]
    val: list[Case]
    test: list[Case]
    labels: Labels
    notes: list[str] = field(default_factory=list)
    """What was done about rows that the user's sets share."""

    @classmethod
    def of(
        cls,
        plan: Plan,
        needs: Needs,
        sources: tuple[Any, Any, Any],
        columns: Mapping[str, str] | None,
        seed: int,
    ) -> "Sets":
        """Read the train, val and test `sources`, and split off those that are `None`."""
        train, val, test = (_read(plan, source, columns) for source in sources)
        if not train:
            raise DataError("compile needs rows to learn from. Pass trainset=.")
        labels, notes = Labels(plan, train[0].dataset), []

        def without(cases: list[Case], seen: set[str], name: str, others: str) -> list[Case]:
            kept = [case for case in cases if case.likeness not in seen]
            if shared := len(cases) - len(kept):
                notes.append(
                    f"{shared:,} of the {len(cases):,} rows of {name} are also in {others}, "
                    f"and were left out of {name}."
                )
            return kept

        shown = _shown(plan)
        val = without(val, {case.likeness for case in train}, "valset", "trainset")
        if sources[2] is not None:
            seen = {case.likeness for case in (*train, *val)} | shown
            test = without(test, seen, "testset", "trainset, valset or the program's demos")
        elif plan.metrics:
            if len(val) >= FEWEST_TO_SPLIT:
                val, test = _take(val, _test_size(len(val), 1 / 3), labels.stratum, seed)
            elif len(train) >= FEWEST_TO_SPLIT and len(train) - needs.train >= _FEWEST_TEST:
                size = min(_test_size(len(train), 1 / 5), len(train) - needs.train)
                train, test = _take(train, size, labels.stratum, seed)
            train += [case for case in test if case.likeness in shown]
            test = [case for case in test if case.likeness not in shown]

        if needs.val and not needs.train:
            train, val = [], val + train
        elif needs.val and not val:
            train, val = _take(train, min(len(train) // 2, _MOST_VAL), labels.stratum, seed)
            if not val:
                raise DataError(
                    f"{labels.dataset.name} has too few distinct rows both to learn from and to "
                    "choose by. Add rows, or pass valset=."
                )
        rng = random.Random(seed)
        for cases in (train, val, test):
            rng.shuffle(cases)
        return cls(train, val, test, labels, notes)

    @property
    def sizes(self) -> dict[str, int]:
        return {"train": len(self.train), "val": len(self.val), "test": len(self.test)}


def _read(plan: Plan, source: Any, columns: Mapping[str, str] | None) -> list[Case]:
    if source is None:
        return []
    dataset = plan.load(source, columns)
    return [Case(dataset, example, likeness(example.inputs)) for example in dataset]


def _shown(plan: Plan) -> set[str]:
    """The rows that the program already has as demos."""
    names = plan.program.interface.inputs
    demos = (demo for predictor in plan.program.predictors().values() for demo in predictor.demos)
    return {likeness({name: demo[name] for name in names if name in demo}) for demo in demos}


def _test_size(rows: int, share: float) -> int:
    return min(max(round(rows * share), _FEWEST_TEST), _MOST_TEST)


def _take(
    cases: list[Case], size: int, label: Callable[[Case], Hashable], seed: int
) -> tuple[list[Case], list[Case]]:
    """The rest, which is never empty, and about `size` of the rows. Duplicates stay together."""
    rest, taken = stratify(
        cases, [len(cases) - size, size], label=label, group=lambda case: case.likeness, seed=seed
    )
    return (rest, taken) if rest else (taken, rest)
