"""Stochastic introspective mini-batch ascent: small lessons from the rows that runs differ on."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from strop.log.records import TracedSample
from strop.models.protocol import Model
from strop.programs.frozen import instructed, tunable
from strop.programs.module import Module
from strop.programs.predictor import Predictor, module
from strop.programs.rendering import fenced
from strop.runtime.checks import check_count
from strop.search.optimizer import Optimizer, SearchPlan, check_tunable
from strop.search.proposing.demos import DemoSet, calls_in, with_demos
from strop.search.proposing.instructions import propose, usable, with_instructions
from strop.search.proposing.reflection import describe_run, describe_step
from strop.search.race import race, race_steps
from strop.search.rows import SearchRow
from strop.search.search import Search
from strop.search.splits import Splits
from strop.search.trial import Trial

_SURVIVORS = 2  # the best of a step, which run again in the next
_TEMPERATURE = 0.2  # of the softmax that picks parents, as a share of the range of their utilities
_FINAL_EFFORT = 1 / 2

_ADVICE = (
    "A program of language model steps was run on one row. You are shown a poor run and, if "
    "another did better, that too. Find the step that went wrong and why. Write one short rule to "
    "add to that step's instructions, which would have prevented the mistake. Address the model "
    "directly. The rule must hold for other rows too, so do not quote this one."
)


@dataclass(frozen=True)
class Contrast:
    """A program's run on a row, beside the best that any made of it."""

    row: SearchRow
    best: TracedSample
    own: TracedSample
    gap: float


@dataclass(frozen=True, kw_only=True)
class SIMBA(Optimizer):
    """Find the rows on which a run is furthest behind the best, and make demos or rules of them.

    >>> compile(agent, SIMBA(max_steps=4), "train.csv", metric_f1())
    """

    prompt_model: Model | str | None = None
    """The model that writes rules. By default the run's."""
    bsize: int = 32
    """The training rows in each step."""
    num_candidates: int = 6
    """The new programs in each step."""
    max_steps: int = 8
    max_demos: int = 4
    """Beyond this many, a new demo takes the place of an old one. With 0 it adds only rules."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("bsize", "num_candidates", "max_steps"):
            check_count(name, getattr(self, name))
        check_count("max_demos", self.max_demos, least=0)

    def models(self) -> list[Model | str | None]:
        return [self.prompt_model]

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        check_tunable(self, program)
        text = f"take {self.max_steps} steps that each try {self.num_candidates} demos or rules"
        return SearchPlan(text, sum(self._steps(len(splits.train), len(splits.val))))

    async def optimize(self, search: Search, start: Trial) -> Trial:
        candidates, winners = [start], [start]
        sources: dict[Trial, SearchRow] = {}
        climbing, racing = self._steps(len(search.train), len(search.val))
        with search.spending(climbing / (climbing + racing), report=True):
            # The runs that score one step's children are also those that the next step learns from.
            for step, batch in enumerate(self._batches(search)):
                contrasts = await _contrasts(search, candidates, batch)
                taught = {sources.get(each) for trial in candidates for each in trial.lineage}
                unseen = [row for row in batch if row not in taught] or batch
                candidates = search.ranked(search.ranked(candidates, batch), unseen)
                search.best = candidates[0]
                winners.append(candidates[0])
                for trial in candidates[1:]:
                    trial.dropped = trial not in winners
                if step < self.max_steps:
                    weights = _weights(search, candidates, unseen)
                    parents = search.rng.choices(candidates, weights, k=self.num_candidates)
                    lessons = [(p, contrasts[p].pop(0)) for p in parents if contrasts[p]]
                    children = await self._teach(search, lessons)
                    sources |= children
                    candidates = list(dict.fromkeys([*candidates[:_SURVIVORS], *children]))
        return (await race(search, winners, effort=_FINAL_EFFORT))[0]

    async def _teach(
        self, search: Search, lessons: list[tuple[Trial, Contrast]]
    ) -> dict[Trial, SearchRow]:
        """A child of each parent, and the row from which it has a new demo or rule."""
        children, reflecting = {}, []
        for parent, contrast in lessons:
            demos = _demos_from(search, parent.program, contrast) if self.max_demos else {}
            if demos and search.rng.random() < 1 / 2:
                program = self._with_demo(search, parent.program, demos)
                children[search.add(program, parent, note="a demo")] = contrast.row
            else:
                reflecting.append((parent, contrast))

        paths = list(instructed(search.original.program))
        inputs = [
            _adviser_inputs(search, parent.program, contrast) for parent, contrast in reflecting
        ]
        adviser = _adviser(len(paths))
        answers = await propose(search, adviser, inputs, self.prompt_model)
        for (parent, contrast), answer in zip(reflecting, answers, strict=True):
            path = paths[getattr(answer, "step_number", 1) - 1]
            part, rule = instructed(parent.program)[path], answer.rule.strip() if answer else ""
            if any(map(str.isalpha, rule)) and rule not in part.instructions:
                for text in usable([f"{part.instructions.rstrip()}\n{rule}"], part, adviser):
                    program = with_instructions(parent.program, path, text)
                    note = f"a rule{f' for {path}' * bool(path)}"
                    children[search.add(program, parent, note=note)] = contrast.row
        return children

    def _with_demo(self, search: Search, program: Module, demos: DemoSet) -> Module:
        changed = {}
        for path, calls in demos.items():
            demo = search.rng.choice(calls)
            kept = [dict(old) for old in tunable(program)[path].demos]
            if demo not in kept:
                if len(kept) >= self.max_demos:
                    del kept[search.rng.randrange(len(kept))]
                changed[path] = [*kept, demo]
        return with_demos(program, changed)

    def _batches(self, search: Search) -> Iterator[list[SearchRow]]:
        rows, size = itertools.cycle(search.train), min(self.bsize, len(search.train))
        return (list(itertools.islice(rows, size)) for _ in range(self.max_steps + 1))

    def _steps(self, train: int, val: int) -> tuple[int, int]:
        """The runs and proposals that the ascent takes, and the runs of the last race."""
        size = min(self.bsize, train)
        each = size * (_SURVIVORS + self.num_candidates) + self.num_candidates
        return 2 * size + self.max_steps * each, race_steps(self.max_steps + 1, val, _FINAL_EFFORT)


async def _contrasts(
    search: Search, candidates: list[Trial], batch: list[SearchRow]
) -> dict[Trial, list[Contrast]]:
    """Where each trial falls short: furthest behind another run first, and then by how badly."""
    runners = (
        [(trial, 1) for trial in candidates]
        if len(candidates) > 1
        else [(candidates[0], 1), (candidates[0], 2)]
    )
    samples = iter(await search.run((trial, row, n) for row in batch for trial, n in runners))
    found: dict[Trial, dict[SearchRow, Contrast]] = {trial: {} for trial in candidates}
    for row in batch:
        runs = [(trial, next(samples)) for trial, _ in runners]
        runs.sort(key=lambda pair: -search.row_utility(pair[1]))
        best = runs[0][1]
        for trial, run in runs:
            gap = search.row_utility(best) - search.row_utility(run)
            # A provider's fault is nothing that a prompt could have prevented.
            if (gap or not _passed(search, run)) and not run.provider_failed:
                found[trial][row] = Contrast(row, best, run, gap)
    return {
        trial: sorted(rows.values(), key=lambda each: (-each.gap, search.row_utility(each.own)))
        for trial, rows in found.items()
    }


def _weights(search: Search, candidates: list[Trial], rows: list[SearchRow]) -> list[float]:
    utilities = [search.objective.utility(trial, rows) for trial in candidates]
    scale = _TEMPERATURE * (max(utilities) - min(utilities)) or 1.0
    return [math.exp((utility - max(utilities)) / scale) for utility in utilities]


def _passed(search: Search, run: TracedSample) -> bool:
    return not run.failure and search.row_utility(run) >= search.objective.row_pass_mark()


def _demos_from(search: Search, program: Module, contrast: Contrast) -> DemoSet:
    """The best run's calls if it passed, and otherwise the row with its labels."""
    if _passed(search, contrast.best):
        return calls_in(contrast.best, program)
    labels = search.labels
    return {path: [demo] for path in labels.columns if (demo := labels.demo(path, contrast.row))}


def _adviser(steps: int) -> Predictor[Any]:
    which = f"step_number: int[1, {steps}], " if steps > 1 else ""
    return module(f"steps, poor_run, better_run -> {which}rule", instructions=_ADVICE)


def _adviser_inputs(search: Search, program: Module, contrast: Contrast) -> dict[str, str]:
    row, predictors = contrast.row, instructed(program)
    steps = (
        f"{n}. {describe_step(path, each)}\n{fenced('instructions', each.instructions)}"
        for n, (path, each) in enumerate(predictors.items(), 1)
    )
    own, best = (
        describe_run(row, run, search.labels.expected(row), search.objectives, predictors)
        for run in (contrast.own, contrast.best)
    )
    better = best if contrast.gap else "(none)"
    return {"steps": "\n".join(steps), "poor_run": own, "better_run": better}
