"""Instructions and demos, searched together (Opsahl-Ong et al., 2024)."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from strop.models.protocol import Model
from strop.optimizers.mipro.parzen import Choice, covering, promising
from strop.programs.frozen import instructed
from strop.programs.module import Module
from strop.programs.predictor import Predictor, module
from strop.programs.tree import join
from strop.runtime.checks import check_count
from strop.runtime.errors import ConfigError
from strop.search.optimizer import SearchPlan, check_tunable
from strop.search.proposing.bootstrapping import Bootstrapping
from strop.search.proposing.demos import DemoSet, check_teacher
from strop.search.proposing.instructions import approaches, describe, excerpt, propose, usable
from strop.search.race import race, race_steps
from strop.search.search import Search
from strop.search.splits import Splits
from strop.search.trial import Trial

Space = dict[str, list[Any]]
"""The options for each address of a program. The first of each is what it has now."""

_CANDIDATES = {"light": 6, "medium": 12, "heavy": 18}
_ROWS_SUMMARIZED, _CALLS_SHOWN = 12, 4
_FINAL_EFFORT = 1 / 2

_SUMMARIZER = module(
    "rows -> summary",
    instructions=(
        "These rows are a sample of a task's data. In two or three sentences, tell someone who "
        "must write a prompt for the task what the inputs are like and what a right answer is like."
    ),
)
_WRITER = module(
    "step, data_summary, example_calls, present_instructions, approach -> new_instructions",
    instructions=(
        "A language model carries out the step described, guided by instructions. Write new "
        "instructions under which it will be right more often, taking the approach given. Address "
        "the model directly. They must hold for any input, so do not answer or quote the examples."
    ),
)


@dataclass(frozen=True, kw_only=True)
class MIPROv2(Bootstrapping):
    """Have a model write instructions, and search their combinations with sets of demos.

    >>> compile(answer, MIPROv2(auto="medium"), "train.csv", metric_f1())
    """

    prompt_model: Model | str | None = None
    """The model that writes instructions. By default the run's."""
    auto: Literal["light", "medium", "heavy"] = "light"
    """Sets `num_candidates` to 6, 12 or 18."""
    num_candidates: int | None = None
    """The options for each predictor's instructions, and for its demos, with those it has now."""
    num_trials: int | None = None
    """How many combinations to try. By default it grows with the candidates and predictors."""
    minibatch_size: int = 25

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.auto not in tuple(_CANDIDATES):
            raise ConfigError(f"auto must be 'light', 'medium' or 'heavy', not {self.auto!r:.40}.")
        if self.num_candidates is not None:
            check_count("num_candidates", self.num_candidates, least=2)
        if self.num_trials is not None:
            check_count("num_trials", self.num_trials)
        check_count("minibatch_size", self.minibatch_size)

    def models(self) -> list[Model | str | None]:
        return [*super().models(), self.prompt_model]

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        check_tunable(self, program)
        check_teacher(self.teacher, program)
        teaching = self.teacher_steps(splits)
        proposals = self._new_options * len(instructed(program))
        text = f"write {proposals} instructions, try {self._trials(program)} combinations of them"
        steps = teaching + 1 + proposals + sum(self._steps(program, len(splits.val)))
        return SearchPlan(f"{text} with demos, and race the best", steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        demo_sets = await self.demo_sets(search, start, self._new_options)
        space = await self._space(search, start.program, demo_sets)

        sizes, trials = [len(options) for options in space.values()], self._trials(start.program)
        minibatch = search.val[: self.minibatch_size]
        ranked: dict[Choice, Trial] = {}
        batch = [(0,) * len(sizes), *covering(sizes, search.rng)[:trials]]
        trying, racing = self._steps(start.program, len(search.val))
        with search.spending(trying / (trying + racing), report=True):
            while len(ranked) <= trials:
                choice = batch.pop(0) if batch else promising(sizes, list(ranked), search.rng)
                if choice is None:
                    break
                trial = _combine(search, start, space, choice)
                await search.score([trial], minibatch)
                tried, utility = [*ranked.items(), (choice, trial)], search.objective.utility
                ranked = dict(sorted(tried, key=lambda each: -utility(each[1], minibatch)))
                search.best = next(iter(ranked.values()))

        finalists = list(ranked.values())[: _finalists(trials)]
        for trial in ranked.values():
            trial.dropped = trial not in finalists
        return (await race(search, [start, *finalists], effort=_FINAL_EFFORT))[0]

    async def _space(self, search: Search, program: Module, demo_sets: list[DemoSet]) -> Space:
        """Each proposal is grounded in the data, the program, and a demo set of its own."""
        rows = [c.inputs | search.labels.expected(c) for c in search.train[:_ROWS_SUMMARIZED]]
        sample = {"rows": "\n".join(map(excerpt, rows))}
        [summary] = await search.ask(_SUMMARIZER, [sample], self.prompt_model)
        space: Space = {}
        for path, predictor in instructed(program).items():
            demos = [each[path] for each in demo_sets if path in each]
            shown = [each[:_CALLS_SHOWN] for each in demos] or [rows[:_CALLS_SHOWN]]
            inputs = [
                {
                    "step": describe(program, path),
                    "data_summary": summary.summary if summary else "(none)",
                    "example_calls": "\n".join(map(excerpt, shown[n % len(shown)])),
                    "present_instructions": predictor.instructions or "(none)",
                    "approach": approach,
                }
                for n, approach in enumerate(approaches(search, self._new_options))
            ]
            answers = await propose(search, _WRITER, inputs, self.prompt_model)
            written = usable((a.new_instructions for a in answers if a), predictor, _WRITER)
            space[join(path, "instructions")] = [predictor.instructions, *written]
            if isinstance(predictor, Predictor):
                space[join(path, "demos")] = [predictor.demos, *demos]
        return space

    @property
    def _new_options(self) -> int:
        return (self.num_candidates or _CANDIDATES[self.auto]) - 1

    def _trials(self, program: Module) -> int:
        return self.num_trials or (self._new_options + 1) * (1 + len(instructed(program)))

    def _steps(self, program: Module, rows: int) -> tuple[int, int]:
        """The runs that the trials take, and those of the last race."""
        trials = self._trials(program)
        trying = (1 + trials) * min(self.minibatch_size, rows)
        return trying, race_steps(1 + _finalists(trials), rows, _FINAL_EFFORT)


def _finalists(trials: int) -> int:
    return max(3, math.ceil(trials / 4))


def _combine(search: Search, start: Trial, space: Space, choice: Choice) -> Trial:
    numbers = dict(zip(space, choice, strict=True))
    changes = {address: space[address][n] for address, n in numbers.items() if n}
    note = ", ".join(f"{address} {numbers[address]}" for address in changes)
    return search.add(start.program.update(changes), start, note=note, **numbers)
