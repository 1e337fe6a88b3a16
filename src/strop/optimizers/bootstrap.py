"""Demos that the program works out for itself (Khattab et al., 2023)."""

from dataclasses import dataclass

from strop.programs.module import Module
from strop.runtime.checks import check_count
from strop.search.optimizer import SearchPlan
from strop.search.proposing.bootstrapping import Bootstrapping
from strop.search.proposing.demos import rows_to_try, with_demos
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial


@dataclass(frozen=True, kw_only=True)
class BootstrapFewShot(Bootstrapping):
    """Run the program on training rows, and show each predictor its calls from the best runs.

    >>> compile(answer, BootstrapFewShot(teacher="openai/gpt-6-luna"), "train.csv", metric_f1())
    """

    max_rounds: int = 1
    """How often a row may be tried. Each round is a new draw, with other labelled demos."""
    needs = Needs(val=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_rounds", self.max_rounds)

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        self.check(program)
        wanted = self.max_bootstrapped_demos
        steps = self.max_rounds * rows_to_try(len(splits.train), wanted)
        return SearchPlan(f"run training rows until {wanted} pass, and make demos of them", steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        pool = self.pool(search, start)
        try:
            await pool.fill(self.max_bootstrapped_demos, self.max_rounds)
        finally:  # if it is cut short, the runs so far still make demos
            program = with_demos(start.program, pool.draw(self.max_bootstrapped_demos))
            runs = min(len(pool.passing), self.max_bootstrapped_demos)
            search.best = search.add(program, start, note=f"demos from {runs} passing runs")
        return search.best
