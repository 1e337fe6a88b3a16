"""Coordinate ascent on instructions, by a model that sees the scores so far (Yang et al., 2023)."""

from dataclasses import dataclass

from strop.models.protocol import Model
from strop.programs.frozen import instructed
from strop.programs.module import Module
from strop.programs.predictor import module
from strop.programs.rendering import fenced
from strop.runtime.checks import check_count
from strop.search.optimizer import Optimizer, SearchPlan, check_tunable
from strop.search.proposing.instructions import (
    approaches,
    describe,
    propose,
    usable,
    with_instructions,
)
from strop.search.race import race, race_steps
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial

_ATTEMPTS_SHOWN = 8

_WRITER = module(
    "step, earlier_attempts, best_instructions, approach -> new_instructions",
    instructions=(
        "A language model carries out the step described, guided by instructions. You are shown "
        "the best instructions so far, and any others that were tried, from worst to best. Work "
        "out what helped, and write new instructions that will beat them all, taking the approach "
        "given. Address the model directly."
    ),
)


@dataclass(frozen=True, kw_only=True)
class COPRO(Optimizer):
    """Rewrite one predictor's instructions at a time, and keep whichever wins a race.

    >>> compile(triage, COPRO(breadth=6, depth=2), "train.csv", detect_match())
    """

    prompt_model: Model | str | None = None
    """The model that writes instructions. By default the run's."""
    breadth: int = 10
    """The candidates in each race, with the best so far."""
    depth: int = 3
    """How many times each predictor gets a turn."""
    seed: int = 0
    needs = Needs(train=0)

    def __post_init__(self) -> None:
        check_count("breadth", self.breadth, least=2)
        check_count("depth", self.depth)

    def models(self) -> list[Model | str | None]:
        return [self.prompt_model]

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        check_tunable(self, program)
        rounds = self.depth * len(instructed(program))
        steps = rounds * (self.breadth - 1 + race_steps(self.breadth, len(splits.val)))
        return SearchPlan(f"write and race {self.breadth - 1} instructions, {rounds} times", steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        search.best = start
        tried: dict[str, dict[str, Trial]] = {path: {} for path in instructed(start.program)}
        for depth in range(1, self.depth + 1):
            for path, attempts in tried.items():
                best = search.best
                note = f"round {depth}: new instructions{f' for {path}' * bool(path)}"
                candidates = {instructed(best.program)[path].instructions: best}
                for text in await self._write(search, best.program, path, attempts):
                    program = with_instructions(best.program, path, text)
                    candidates[text] = search.add(program, best, note=note)
                search.best = (await race(search, candidates.values()))[0]
                attempts |= candidates
        return search.best

    async def _write(
        self, search: Search, program: Module, path: str, attempts: dict[str, Trial]
    ) -> list[str]:
        part = instructed(program)[path]
        shared = {
            "step": describe(program, path),
            "earlier_attempts": _history(search, attempts) or "(none)",
            "best_instructions": part.instructions or "(none)",
        }
        inputs = [shared | {"approach": each} for each in approaches(search, self.breadth - 1)]
        answers = await propose(search, _WRITER, inputs, self.prompt_model)
        return usable((answer.new_instructions for answer in answers if answer), part, _WRITER)


def _history(search: Search, attempts: dict[str, Trial]) -> str:
    """The best attempts, worst first. One that lasted longer in its race counts as better."""
    objective, scale = search.objective, search.objective.scale
    standings = sorted(
        (len(rows), objective.utility(trial, rows), text)
        for text, trial in attempts.items()
        if (rows := trial.scored(search.val))
    )
    sense = "" if scale.higher_is_better else " (lower is better)"
    return "\n".join(
        f"Scored {scale.sign * utility:.3g}{sense} on {count} rows:\n{fenced('attempt', text)}"
        for count, utility, text in standings[-_ATTEMPTS_SHOWN:]
    )
