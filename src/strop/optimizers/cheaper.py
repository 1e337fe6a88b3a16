"""The cheapest program that is shown to stay within a margin of the original."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from msgspec.structs import replace

from strop.models.defaults import as_model
from strop.models.protocol import Model
from strop.programs import saving
from strop.programs.frozen import instructed, tunable
from strop.programs.module import Module
from strop.programs.modules.ensemble import agree, cascade
from strop.programs.predictor import module
from strop.programs.tree import join
from strop.runtime.checks import check_count
from strop.runtime.errors import ConfigError
from strop.runtime.usage import Usage, total
from strop.search.margin import chance_to_hold, margin_tests, share_saved, void_margins
from strop.search.optimizer import Optimizer, SearchPlan, check_tunable
from strop.search.proposing.demos import DemoPool, rows_to_try, with_demos
from strop.search.proposing.instructions import propose, usable, with_instructions
from strop.search.race import race
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial, scored_by_all
from strop.stats.margins import Margin, margins_by_metric

_PRICING_ROWS = 16  # enough to see which candidates cost more than the original
_FEWEST_WORDS = 40  # shortening fewer would save less than trying it costs
_MOST_PROMPTS = 6

_SHORTEN = module(
    "instructions, word_limit: int -> new_instructions",
    instructions=(
        "These instructions are sent to a language model with every request, and each word is "
        "paid for. Rewrite them within the word limit. Keep every rule that could change an "
        "answer, and every placeholder exactly as it is. Cut repetition and explanation first."
    ),
)


@dataclass(frozen=True)
class Cheaper(Optimizer):
    """Try cheaper models, leaner prompts and cascades. Keep one only if held-out rows bear it out.

    The result carries its models. `optimization_result(lean).saving` has the figures.

    >>> lean = compile(triage, Cheaper([mini, flash], margin=0.03), rows, detect_match(), llm=big)
    """

    llms: Sequence[Model | str] = ()
    """The cheaper models to try."""
    _: KW_ONLY
    margin: Margin = 0.03
    """The loss that must be ruled out: on every metric, or on some of them by name."""
    max_bootstrapped_demos: int = 4
    """How many of the original's passing runs the cheaper models are tried with."""
    prompt_model: Model | str | None = None
    """The model that shortens instructions. By default the original's."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.llms, list | tuple):
            raise ConfigError(f"Cheaper takes a list of models, not {self.llms!r:.60}.")
        if self.margin is None or self.margin == {}:
            raise ConfigError("Cheaper needs a margin: the loss that you accept, such as 0.03.")
        check_count("max_bootstrapped_demos", self.max_bootstrapped_demos, least=0)
        vars(self)["llms"] = tuple(map(as_model, self.llms))

    @property
    def needs(self) -> Needs:
        return Needs(train=max(1, 4 * self.max_bootstrapped_demos), margin=self.margin)

    def models(self) -> list[Model | str | None]:
        return [*self.llms, self.prompt_model]

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        check_tunable(self, program)
        margins_by_metric(self.margin, list(splits.labels.plan.metrics))
        if not splits.test:
            raise ConfigError(
                "Cheaper needs held-out rows to confirm on, so it cannot be a stage of another "
                "optimizer. Give it a compile of its own, with more rows or testset=."
            )
        if self.llms and not tunable(program):
            raise ConfigError("An app chooses its own models. Cheaper() can shorten its prompts.")
        own = (predictor.llm for predictor in program.predictors().values() if predictor.llm)
        for llm in map(as_model, [*own, *self.llms]):
            if llm.cost(Usage(1, 1, 1)) is None:
                raise ConfigError(
                    f"Cheaper needs a price for {llm.name}, and none is known. Give one with "
                    "chat(..., price=(input, output)) in dollars per million tokens."
                )
        steps = len(instructed(program)) + _MOST_PROMPTS * (1 + len(self.llms)) * len(splits.val)
        steps += rows_to_try(len(splits.train), self.max_bootstrapped_demos)
        others = f", on {len(self.llms)} other models and cascades of them" * bool(self.llms)
        return SearchPlan(f"try leaner prompts{others}", steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        groups = await self.candidates(search, start)
        alive = list(dict.fromkeys(itertools.chain(*groups)))
        try:
            await search.score([start, *alive], first := search.val[:_PRICING_ROWS])
            alive = [trial for trial in alive if share_saved(search, trial, first)]
            groups = [[trial for trial in group if trial in alive] for group in groups]
            # A model that is too weak alone may do in a cascade, so each keeps its best prompt.
            best = []
            with search.spending(1 / 2):
                for group in filter(None, groups[1:]):
                    best.append((await race(search, group))[0])
            alive = [trial for trial in alive if trial in best or not self.loses(search, trial)]
            await search.score([start, *alive], search.val)
        finally:  # if it is cut short, the rows so far still choose
            if void := void_margins(search, self.margin):
                search.notes.append(
                    f"A program that always scores 0 would be within the margin on {void[0]}, so "
                    "nothing can be shown. Check the metric, and set the margin on its scale."
                )
            else:
                search.best = self.choose(search, alive, groups[1:])
        if search.best is start and not void:
            search.notes.append(
                "On the rows to choose by, nothing had a known, lower cost and came within the "
                "margin, so more rows are unlikely to help. Try other models, or a wider margin."
            )
        return search.best

    async def candidates(self, search: Search, start: Trial) -> list[list[Trial]]:
        """Every prompt on the original's models, and then on each of the others."""
        program = shorter = start.program
        for path, part in instructed(program).items():
            if (words := len(part.instructions.split())) >= _FEWEST_WORDS:
                asked = {"instructions": part.instructions, "word_limit": words // 2}
                [reply] = await propose(search, _SHORTEN, [asked], self.prompt_model)
                for text in usable([reply.new_instructions] if reply else [], part, _SHORTEN):
                    shorter = with_instructions(shorter, path, text)
        prompts = {
            "half the demos": _fewer_demos(program, 1 / 2),
            "no demos": _fewer_demos(program, 0),
            "shorter instructions": shorter,
            "shorter instructions, no demos": _fewer_demos(shorter, 0),
        }
        groups = [[search.add(each, start, note=note) for note, each in prompts.items()]]
        if self.llms and (count := self.max_bootstrapped_demos):
            pool = DemoPool(search, start, teacher=None, threshold=None, labeled=0)
            await pool.fill(count)
            prompts["demos from the original"] = with_demos(program, pool.draw(count))
        for llm in map(as_model, self.llms):
            swap = {join(path, "llm"): llm for path in tunable(program)}
            made = {llm.name: program} | {f"{llm.name} with {n}": p for n, p in prompts.items()}
            groups.append([search.add(p.update(swap), start, note=n) for n, p in made.items()])
        return groups

    def loses(self, search: Search, trial: Trial) -> bool:
        """Whether the rows so far show that it loses more than the margin."""
        tests = margin_tests(search, trial, search.val, self.margin).values()
        return any(test.rows and test.shows_loss(margin) for test, margin in tests)

    def choose(self, search: Search, alive: list[Trial], groups: list[list[Trial]]) -> Trial:
        """The candidate with the most saving to expect, since only one is confirmed."""
        start = search.original
        rows = scored_by_all([start, *alive], search.val)

        def promise(trial: Trial) -> float:
            if not (saved := share_saved(search, trial, rows)):
                return 0.0
            tests = margin_tests(search, trial, rows, self.margin).values()
            return saved * math.prod(chance_to_hold(*each, search.test_size) for each in tests)

        single = max([start, *alive], key=promise)
        left = ([trial for trial in group if trial in alive] for group in groups)
        members = dict.fromkeys(search.ranked(group, rows)[0] for group in left if group)
        cascades = [
            _cascade_of(pair, strong)
            for strong in dict.fromkeys([start, single])
            for pair in itertools.combinations([m for m in members if m is not strong], 2)
        ]
        for trial in search.trials[1:]:
            trial.dropped = trial not in alive
        if (best := max([single, *cascades], key=promise)) is single:
            return single
        return search.add(best.program, *best.parents, note=best.note)

    @staticmethod
    def load(program: Module, path: str | os.PathLike[str], llms: Sequence[Model | str]) -> Module:
        """A saved result, built from the original `program` and the models that the file names.

        The file has no key or address, so its models are taken from `llms`, by name and settings.

        >>> lean = Cheaper.load(triage, "lean.json", [mini, flash, big])
        """
        state, given = saving.read(path).modules, list(map(as_model, llms))
        if saving.adds_cascade(state, program):
            count = sum(f"cheap.{n}" in state for n in range(len(state)))
            program = cascade([program] * count, program)
        for where, predictor in program.predictors().items():
            if not (wanted := state.get(where, {}).get("model")):
                continue
            fit = [llm for llm in given if _noted(predictor, llm) == wanted]
            if not fit and predictor.state()[""].get("model") == wanted:
                continue
            if not fit or any(llm != fit[0] for llm in fit):
                found = "; ".join(str(_noted(predictor, llm)) for llm in given) or "none"
                raise ConfigError(
                    f"{path} runs on {wanted}. Give exactly one model with that name and those "
                    f"settings (given: {found})."
                )
            program = program.update({join(where, "llm"): fit[0]})
        return saving.load(program, path)


def _noted(predictor: Module, llm: Model) -> object:
    return predictor.update({"llm": llm}).state()[""]["model"]


def _fewer_demos(program: Module, share: float) -> Module:
    shown = {path: each.demos for path, each in tunable(program).items() if each.demos}
    return program.update({join(p, "demos"): d[: int(share * len(d))] for p, d in shown.items()})


def _cascade_of(cheap: Sequence[Trial], strong: Trial) -> Trial:
    """A cascade with the outcomes that its parts' runs imply, so that trying it costs nothing."""
    program, parts = cascade([trial.program for trial in cheap], strong.program), (*cheap, strong)
    note = f"cascade of {' and '.join(trial.note for trial in cheap)}, then {strong.note}"
    trial = Trial(-1, program, parts, note)
    for row in scored_by_all(parts, strong.outcomes):
        called = [each.outcomes[row] for each in cheap]
        if agree([outcome.ballot for outcome in called]):
            used = called[0]
        else:
            called.append(used := strong.outcomes[row])
        trial.outcomes[row] = replace(used, usage=total(outcome.usage for outcome in called))
    return trial
