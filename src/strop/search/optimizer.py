"""What an optimizer is: settings, a plan, and one coroutine that searches."""

import inspect
import random
from abc import ABC, abstractmethod
from dataclasses import dataclass

from strop.models.protocol import Model
from strop.programs.frozen import instructed, tunable
from strop.programs.module import Module
from strop.runtime.errors import ConfigError
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial


@dataclass(frozen=True)
class SearchPlan:
    """What an optimizer means to do, which is printed before anything is spent."""

    text: str
    """As in "race 12 sets of demos"."""
    steps: int
    """The most runs of a program on a row, plus proposals, that it takes. The default budget."""


class Optimizer(ABC):
    """A search strategy. Only `optimize` has to be written.

    >>> class Terse(Optimizer):
    ...     async def optimize(self, search, start):
    ...         terse = search.add(start.program.update({"instructions": "Be brief."}), start)
    ...         return (await race(search, [start, terse]))[0]
    """

    seed: int = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not inspect.iscoroutinefunction(inspect.unwrap(cls.optimize)):
            raise ConfigError(
                f"{cls.__name__}.optimize must be `async def`, as it awaits the search's methods."
            )

    @property
    def needs(self) -> Needs:
        """By default a metric, rows to learn from and rows to choose by."""
        return Needs()

    def models(self) -> list[Model | str | None]:
        """The models that it calls itself, with `None` for the run's. They are checked first."""
        return []

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        """Raises a `StropError` if it cannot work on this program and these rows."""
        return SearchPlan("search", steps=1_000 + 5 * min(len(splits.val), 300))

    @abstractmethod
    async def optimize(self, search: Search, start: Trial) -> Trial:
        """Improve on `start`, and return the winner. Keep `search.best` current on the way."""


async def run_optimizer(search: Search, optimizer: Optimizer, start: Trial) -> None:
    """Make the optimizer's winner `search.best`."""
    winner = await optimizer.optimize(search, start)
    if not isinstance(winner, Trial):
        raise ConfigError(
            f"{type(optimizer).__name__}.optimize must return a Trial, not {winner!r:.40}. "
            "Make one with search.add(program, start)."
        )
    search.best = winner


async def run_stage(search: Search, optimizer: Optimizer, start: Trial, share: float) -> Trial:
    """Run one optimizer inside another, on a share of the budget left, and give its winner."""
    outer = search.seed, search.rng, search.best
    search.seed, search.best = optimizer.seed, start
    search.rng = random.Random(f"{search.rng.random()}/{optimizer.seed}")
    with search.spending(share, report=True):  # if the search ends here, the stage's best stands
        await run_optimizer(search, optimizer, start)
    winner = search.best
    search.seed, search.rng, search.best = outer
    return winner


def check_tunable(optimizer: Optimizer, program: Module, *, demos: bool = False) -> None:
    """Raise unless the program has instructions to write or, with `demos`, a place for those."""
    if demos and instructed(program) and not tunable(program):
        raise ConfigError(
            f"{type(optimizer).__name__} chooses demos, which an app's prompts do not take. "
            "Use an optimizer that writes instructions: GEPA, COPRO, MIPROv2 or SIMBA."
        )
    if not instructed(program):
        if any(hasattr(part, "instructions") for _, part in program.walk()):
            raise ConfigError(f"{type(optimizer).__name__} has nothing to tune: all is frozen.")
        raise ConfigError(
            f"{type(optimizer).__name__} tunes predictors, and {program.__label__} holds none. "
            "A function holds no predictor: declare each as a field of a strop.Module, or name "
            "the prompts that it sends with module_fn(..., prompts=)."
        )
