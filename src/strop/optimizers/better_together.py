"""Optimizers in a chain, each from where the last left off (after Soylu et al., 2024)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from strop.models.protocol import Model
from strop.optimizers.gepa.evolution import GEPA
from strop.optimizers.random_search import BootstrapFewShotWithRandomSearch
from strop.programs.frozen import tunable
from strop.programs.module import Module
from strop.runtime.errors import ConfigError
from strop.search.optimizer import Optimizer, SearchPlan, run_stage
from strop.search.race import race
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial

_DEFAULT = (GEPA(), BootstrapFewShotWithRandomSearch())


@dataclass(frozen=True)
class BetterTogether(Optimizer):
    """Run optimizers one after another, and keep the stage that does best on the validation rows.

    They share the budget in proportion to their plans. By default: instructions, then demos.

    >>> compile(triage, BetterTogether([COPRO(), BootstrapFewShot()]), "train.csv", detect_match())
    """

    optimizers: Sequence[Optimizer] = _DEFAULT
    _: KW_ONLY
    seed: int = 0

    def __post_init__(self) -> None:
        stages = self.optimizers
        listed = isinstance(stages, list | tuple) and stages
        if not (listed and all(isinstance(stage, Optimizer) for stage in stages)):
            raise ConfigError(
                "BetterTogether takes a list of optimizers, such as "
                f"[strop.GEPA(), strop.BootstrapFewShot()], not {stages!r:.80}."
            )
        vars(self)["optimizers"] = tuple(stages)

    @property
    def needs(self) -> Needs:
        return Needs(train=max(stage.needs.train for stage in self.optimizers))

    def models(self) -> list[Model | str | None]:
        return [model for stage in self.optimizers for model in stage.models()]

    def _stages(self, program: Module) -> Sequence[Optimizer]:
        no_demos = self.optimizers is _DEFAULT and not tunable(program)  # as with an app's prompts
        return _DEFAULT[:1] if no_demos else self.optimizers

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        plans = [stage.plan(program, splits) for stage in self._stages(program)]
        steps = sum(each.steps for each in plans) + (len(plans) + 1) * len(splits.val)
        return SearchPlan("; then ".join(each.text for each in plans), steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        splits = Splits(search.train, search.val, [], search.labels)
        left = self.plan(start.program, splits).steps
        search.best = latest = start
        finished = search.stopped
        for number, stage in enumerate(self._stages(start.program), 1):
            steps = stage.plan(start.program, splits).steps
            latest = await run_stage(search, stage, latest, share=steps / left)
            if not search.ran_out:  # why one stage ended is not why the chain did
                search.stopped = finished
            latest.facts.setdefault("stage", number)
            search.best = (await race(search, [search.best, latest], effort=1))[0]
            left -= steps + len(search.val)
        return search.best
