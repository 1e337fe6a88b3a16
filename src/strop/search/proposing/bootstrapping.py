"""What the optimizers that make demos from a teacher's runs have in common."""

from dataclasses import dataclass

from strop.models.defaults import as_model
from strop.models.protocol import Model
from strop.programs.frozen import tunable
from strop.programs.module import Module
from strop.runtime.checks import check_count, check_number
from strop.runtime.errors import ConfigError
from strop.search.optimizer import Optimizer, check_tunable
from strop.search.proposing.demos import DemoPool, DemoSet, Teacher, check_teacher, rows_to_try
from strop.search.search import Search
from strop.search.splits import Splits
from strop.search.trial import Trial

_RUNS_PER_DEMO = 4  # passing runs for each place in a set of demos, so that the sets drawn differ
_TEACHER_SHARE = 0.3  # the most of a budget that goes to them, as the sets are yet to be compared


@dataclass(frozen=True, kw_only=True)
class Bootstrapping(Optimizer):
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
        if self.metric_threshold is not None:
            check_number("metric_threshold", self.metric_threshold)
        if not isinstance(self.teacher, Module | Model | str | None):
            raise ConfigError(f"teacher must be a model or a program, not {self.teacher!r:.40}.")
        if isinstance(self.teacher, str):
            vars(self)["teacher"] = as_model(self.teacher)

    def models(self) -> list[Model | str | None]:
        if isinstance(self.teacher, Module):
            return [each.llm for each in self.teacher.predictors().values()]
        return [self.teacher] if self.teacher else []

    def check(self, program: Module) -> None:
        check_tunable(self, program, demos=True)
        check_teacher(self.teacher, program)

    def pool(self, search: Search, start: Trial) -> DemoPool:
        return DemoPool(search, start, self.teacher, self.metric_threshold, self.max_labeled_demos)

    async def demo_sets(self, search: Search, start: Trial, count: int) -> list[DemoSet]:
        """Up to `count` distinct sets of demos, from one pool of the teacher's runs."""
        if not tunable(start.program):  # an app's prompts take no demos
            return []
        pool = self.pool(search, start)
        with search.spending(_TEACHER_SHARE):
            await pool.fill(_RUNS_PER_DEMO * self.max_bootstrapped_demos)
        return pool.sets(count, self.max_bootstrapped_demos)

    def teacher_steps(self, splits: Splits) -> int:
        """The most that `demo_sets` runs."""
        return rows_to_try(len(splits.train), _RUNS_PER_DEMO * self.max_bootstrapped_demos)
