"""Demos that the program works out for itself (Khattab et al., 2023)."""

import math
from dataclasses import dataclass

from strop.models.choice import as_model
from strop.models.protocol import Model
from strop.programs.arguments import check_count
from strop.programs.module import Module
from strop.runtime.errors import ConfigError
from strop.search.proposing.demos import Pool, Teacher, check_teacher, rows_to_try, with_demos
from strop.search.search import Optimizer, Outline, Search
from strop.search.splits import Needs, Sets
from strop.search.trial import Trial

RUNS_EACH = 4
"""Passing runs in a pool for each place in a set of demos, so that the sets drawn differ."""
FOR_TEACHER = 0.3
"""The most of a budget that fills a pool, in a search that goes on to choose between sets."""


@dataclass(frozen=True, kw_only=True)
class Bootstrapping(Optimizer):
    """The settings of every optimizer that makes demos from a teacher's runs."""

    max_bootstrapped_demos: int = 4
    """For each predictor, the most demos from passing runs."""
    max_labeled_demos: int = 16
    """Labelled rows top each predictor's demos up to this many."""
    metric_threshold: float | None = None
    """The score at which a run passes. By default, the best fifth of the metric's range."""
    teacher: Teacher = None
    """A model to run the program with, or a program built like it. By default the program."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("max_bootstrapped_demos", self.max_bootstrapped_demos, least=0)
        check_count("max_labeled_demos", self.max_labeled_demos, least=0)
        bar = self.metric_threshold
        if bar is not None and not (isinstance(bar, int | float) and math.isfinite(bar)):
            raise ConfigError(f"metric_threshold must be a number, not {bar!r:.40}.")
        if not isinstance(self.teacher, Module | Model | str | None):
            raise ConfigError(f"teacher must be a model or a program, not {self.teacher!r:.40}.")
        if isinstance(self.teacher, str):
            vars(self)["teacher"] = as_model(self.teacher)

    def models(self) -> list[Model | str | None]:
        if isinstance(self.teacher, Module):
            return [each.llm for each in self.teacher.predictors().values()]
        return [self.teacher] if self.teacher else []

    def check(self, program: Module) -> None:
        check_tunable(self, program)
        check_teacher(self.teacher, program)

    def pool(self, search: Search, start: Trial) -> Pool:
        return Pool(search, start, self.teacher, self.metric_threshold, self.max_labeled_demos)


@dataclass(frozen=True, kw_only=True)
class BootstrapFewShot(Bootstrapping):
    """Run the program on training rows, and show each predictor its calls from the best runs.

    >>> compile(answer, BootstrapFewShot(teacher="openai/gpt-6-luna"), "train.csv", metric_f1())
    """

    max_rounds: int = 1
    """How often a row may be tried. Each round is a new draw, with other labelled demos."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_rounds", self.max_rounds)

    @property
    def needs(self) -> Needs:
        return Needs(val=False)

    def outline(self, program: Module, sets: Sets) -> Outline:
        self.check(program)
        wanted = self.max_bootstrapped_demos
        steps = self.max_rounds * rows_to_try(len(sets.train), wanted)
        return Outline(f"run training rows until {wanted} pass, and make demos of them", steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        pool = self.pool(search, start)
        try:
            await pool.fill(self.max_bootstrapped_demos, self.max_rounds)
        finally:  # if it is cut short, the runs so far still make demos
            program = with_demos(start.program, pool.draw(self.max_bootstrapped_demos))
            runs = min(len(pool.passing), self.max_bootstrapped_demos)
            search.best = search.add(program, start, note=f"demos from {runs} passing runs")
        return search.best


def check_tunable(optimizer: Optimizer, program: Module) -> None:
    if not program.predictors():
        raise ConfigError(
            f"{type(optimizer).__name__} tunes predictors, and {program.label} holds none. "
            "Declare each as a field of a strop.Module."
        )
