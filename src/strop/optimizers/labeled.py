"""Labelled rows as demos."""

from dataclasses import KW_ONLY, dataclass

from strop.programs.module import Module
from strop.programs.tree import join
from strop.runtime.checks import check_count
from strop.search.optimizer import Optimizer, SearchPlan
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial


@dataclass(frozen=True)
class LabeledFewShot(Optimizer):
    """Show each predictor `k` training rows with their labels. It calls no model.

    >>> compile(triage, LabeledFewShot(k=8), trainset="train.csv")
    """

    k: int = 16
    _: KW_ONLY
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("k", self.k, least=0)

    @property
    def needs(self) -> Needs:
        return Needs(metric=False, train=max(self.k, 1), val=False)

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        splits.labels.check_fills(splits.train)
        return SearchPlan(
            f"take {min(self.k, len(splits.train)):,} labelled rows as demos", steps=0
        )

    async def optimize(self, search: Search, start: Trial) -> Trial:
        changes = {}
        for path in search.labels.columns:
            demos = search.labels.demos(path, search.train, self.k, self.seed)
            if demos or not self.k:
                changes[join(path, "demos")] = demos
        count = max(map(len, changes.values()))
        return search.add(start.program.update(changes), start, note=f"{count} labelled demos")
