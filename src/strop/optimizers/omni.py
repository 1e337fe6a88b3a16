"""The other optimizers under one budget: the cheap ones first, then whichever is gaining."""

import contextlib
from dataclasses import KW_ONLY, dataclass

from strop.display.text import numbers
from strop.models.protocol import Model
from strop.optimizers.bootstrap import BootstrapFewShot
from strop.optimizers.gepa.evolution import GEPA
from strop.optimizers.knn import KNNFewShot
from strop.optimizers.labeled import LabeledFewShot
from strop.optimizers.random_search import BootstrapFewShotWithRandomSearch
from strop.optimizers.reanchor import ReAnchor, decisions_of
from strop.programs.module import Module
from strop.programs.neighbours import Vectorizer
from strop.runtime.errors import ConfigError, DataError
from strop.search.optimizer import Optimizer, SearchPlan, check_tunable, run_stage
from strop.search.race import race
from strop.search.rows import SearchRow
from strop.search.search import Search
from strop.search.splits import Splits
from strop.search.trial import Trial, scored_by_all

_FOR_DEMOS, _FOR_INSTRUCTIONS = 1 / 2, 1 / 3  # the most of what is left, for a first try
_BEFORE_THRESHOLDS = 0.7
_FIRST_ROWS, _DEMO_ROWS = 8, 60
_RACED = 1 / 20  # of the rows that the demos' share pays for, so little is lost if none helps
_ROWS_A_SET, _MOST_SETS = 40, 12
_EARNED = 1.0  # standard errors that demos must lead by, since they make every later run dearer


@dataclass(frozen=True)
class Omni(Optimizer):
    """Try demos, then instructions, and give the rest of the budget to whatever is gaining.

    `reflection_llm` writes the instructions, as for `GEPA`. With a `vectorizer`, as for
    `KNNFewShot`, it also tries the nearest rows. The result's notes say what each change gained.

    >>> compile(triage, Omni(reflection_llm=strong), "train.csv", metric, llm=cheap)
    """

    reflection_llm: Model | str | None = None
    _: KW_ONLY
    vectorizer: "Vectorizer | str | None" = None
    seed: int = 0

    def models(self) -> list[Model | str | None]:
        return [model for stage in (self._gepa, *self._cheap.values()) for model in stage.models()]

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        check_tunable(self, program)
        steps = self._gepa.plan(program, splits).steps
        if decisions_of(program):
            steps += ReAnchor().plan(program, splits).steps
        if not (cheap := self._fitting(program, splits)):
            return SearchPlan("rewrite instructions, as there is no place for demos", steps)
        steps += (1 + len(cheap)) * min(len(splits.val), _DEMO_ROWS)
        for stage in (*cheap.values(), BootstrapFewShotWithRandomSearch()):
            steps += stage.plan(program, splits).steps
        text = f"try {', '.join(cheap)} and instructions, and go on with whatever gains"
        return SearchPlan(text, steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        if not decisions_of(start.program):
            return await self._tune_prompts(search, start)
        with search.spending(_BEFORE_THRESHOLDS):
            search.best = await self._tune_prompts(search, start)
        return await run_stage(search, ReAnchor(), search.best, 1)  # a fit holds for one prompt

    async def _tune_prompts(self, search: Search, start: Trial) -> Trial:
        search.best = start
        demos = await self._try_demos(search, start)
        if search.objective.lead(demos, start, _shared(search, demos, start)) < _EARNED:
            share = 1 if demos is start else 0.9
            written = await _improve(search, "instructions", self._gepa, start, share)
            with search.spending(1):
                await race(search, [written, demos], effort=1)
            return search.best

        best = await _improve(search, "instructions", self._gepa, demos, _FOR_INSTRUCTIONS)
        by_demos = _gain(search, demos, start)
        by_instructions = _gain(search, best, demos) if search.ran_out else 0.0  # else it is done
        share = by_demos / (by_demos + by_instructions) if by_instructions else 1
        sets = int(min(share * search.affordable(best) / _ROWS_A_SET, _MOST_SETS))
        if sets and any(map(search.objective.row_shortfall, best.outcomes.values())):
            drawing = BootstrapFewShotWithRandomSearch(num_candidate_programs=sets, seed=self.seed)
            best = await _improve(search, "other demos", drawing, best, share)
        if by_instructions:
            best = await _improve(search, "more instructions", self._gepa, best, 1)
        return best

    async def _try_demos(self, search: Search, start: Trial) -> Trial:
        """The winner of a short race between `start` and each kind of demos."""
        splits, rows = Splits(search.train, search.val, [], search.labels), search.val[:_DEMO_ROWS]
        made = {}
        with search.spending(_FOR_DEMOS):
            # Demos may be too long for the model. If they ran first, the search would look doomed.
            await search.score([start], rows[:_FIRST_ROWS])
            count = int(min(_RACED * search.affordable(start), _DEMO_ROWS))
            for kind, stage in self._fitting(start.program, splits).items():
                made[kind] = await run_stage(search, stage, start, share=1 / 4)
            await race(
                search, [start, *made.values()], rows[: max(count, 2 * _FIRST_ROWS)], effort=1
            )
            if search.best is not start:  # a race ends too soon to say how large the gain is
                await search.score([start, search.best], rows)
        for kind, trial in made.items():
            _report(search, kind, trial, start)
        return search.best

    def _fitting(self, program: Module, splits: Splits) -> dict[str, Optimizer]:
        """An app's prompts take no demos, and rows may have no labels to make them from."""
        fitting = {}
        for kind, stage in self._cheap.items():
            with contextlib.suppress(ConfigError, DataError):
                stage.plan(program, splits)
                fitting[kind] = stage
        return fitting

    @property
    def _cheap(self) -> dict[str, Optimizer]:
        stages: dict[str, Optimizer] = {
            "labelled demos": LabeledFewShot(seed=self.seed),
            "bootstrapped demos": BootstrapFewShot(seed=self.seed),
        }
        if self.vectorizer is not None:
            stages["neighbours"] = KNNFewShot(vectorizer=self.vectorizer, seed=self.seed)
        return stages

    @property
    def _gepa(self) -> GEPA:
        return GEPA(self.reflection_llm, seed=self.seed)


async def _improve(search: Search, kind: str, stage: Optimizer, base: Trial, share: float) -> Trial:
    search.stopped, search.ran_out = "it finished", False  # the last stage says why it all ended
    search.best = await run_stage(search, stage, base, share)
    _report(search, kind, search.best, base)
    return search.best


def _report(search: Search, kind: str, trial: Trial, base: Trial) -> None:
    rows = _shared(search, trial, base)
    if trial is base:
        worth = f"none was found to beat trial {base.number}"
    elif len(rows) >= min(_FIRST_ROWS, len(search.val)):
        scores = " → ".join(numbers(*(search.objective.score(t, rows) for t in (base, trial))))
        worth = f"{scores} from trial {base.number} to {trial.number}, on {len(rows):,} rows that "
        worth += "also chose the winner"
    else:
        worth = "not measured, as the budget ran out"
    search.notes.append(f"{kind.capitalize()}: {worth}.")


def _gain(search: Search, trial: Trial, base: Trial) -> float:
    rows, utility = _shared(search, trial, base), search.objective.utility
    return max(0.0, utility(trial, rows) - utility(base, rows)) if rows else 0.0


def _shared(search: Search, *trials: Trial) -> list[SearchRow]:
    return scored_by_all(trials, search.val)
