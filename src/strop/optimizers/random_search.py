"""Random sets of demos, raced on the validation rows (after Khattab et al., 2023)."""

from dataclasses import dataclass

from strop.programs.module import Module
from strop.runtime.checks import check_count
from strop.search.optimizer import SearchPlan
from strop.search.proposing.bootstrapping import Bootstrapping
from strop.search.proposing.demos import with_demos
from strop.search.race import race, race_steps
from strop.search.search import Search
from strop.search.splits import Splits
from strop.search.trial import Trial

_FEWEST_ROWS = 16  # for each set; a budget that pays for fewer races fewer sets


@dataclass(frozen=True, kw_only=True)
class BootstrapFewShotWithRandomSearch(Bootstrapping):
    """Draw several sets of demos from one pool of passing runs, and race them and the original.

    >>> compile(triage, BootstrapFewShotWithRandomSearch(), "train.csv", detect_match())
    """

    num_candidate_programs: int = 12

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_candidate_programs", self.num_candidate_programs)

    @property
    def effort(self) -> float:
        """With the original in the race too, it costs a third of scoring the sets in full."""
        return self.num_candidate_programs / (self.num_candidate_programs + 1) / 3

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        self.check(program)
        count = self.num_candidate_programs
        teaching = self.teacher_steps(splits)
        racing = race_steps(count + 1, len(splits.val), self.effort)
        return SearchPlan(f"race {count} sets of demos", teaching + racing)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        candidates = await self.candidates(search, start)
        if candidates:
            room = search.affordable(candidates[0]) / min(_FEWEST_ROWS, len(search.val))
            del candidates[max(1, int(min(room, len(candidates)))) :]
        return (await race(search, [start, *candidates], effort=self.effort))[0]

    async def candidates(self, search: Search, start: Trial) -> list[Trial]:
        demo_sets = await self.demo_sets(search, start, self.num_candidate_programs)
        return [
            search.add(with_demos(start.program, demos), start, note=f"demo set {n}", demo_set=n)
            for n, demos in enumerate(demo_sets, 1)
        ]
