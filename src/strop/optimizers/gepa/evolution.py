"""Evolving instructions by reflection, after GEPA (Agrawal et al., 2025, arXiv:2507.19457).

The paper scores every accepted child on all the validation rows. Here a child has only to fix
rows that its parent failed without breaking others, and the line of such children is raced
against the champion every few steps, when there is a difference large enough to measure.
"""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from strop.models.protocol import Model
from strop.optimizers.gepa.crossover import combine, without_deletions
from strop.optimizers.gepa.failures import Failures, shortfall
from strop.programs.arguments import check_count
from strop.programs.module import Module
from strop.programs.tree import join
from strop.runtime.errors import ConfigError
from strop.search.cases import Case
from strop.search.pareto import RowFront, trade_offs
from strop.search.proposing.reflection import (
    REFLECT,
    Originality,
    count_words,
    describe_run,
    describe_step,
)
from strop.search.race import race
from strop.search.runner import Question
from strop.search.search import Optimizer, Outline, Search
from strop.search.splits import Sets
from strop.search.trial import Scale, Trial

_MOST_ROWS = 2_000  # of the training rows, which is more than any search gets through
_GUARD_ROWS = 6
_STRIDE = 5  # steps of the leader between its races against the champion
_FIRST_RACE = 24  # rows
_FINALISTS = 3
_FOR_THE_FINAL = 0.1
_FRONT_ROWS = 50
_FRUITLESS = 15  # reflections in a row with nothing to try show that the model is not up to it
_NOTHING = "(none yet)"


@dataclass(frozen=True)
class GEPA(Optimizer):
    """Improve each predictor's instructions by having a model reflect on the rows that fail.

    `reflection_llm` should be a strong model, and is the run's by default. It reads `minibatch`
    failed runs at a time, and `parallel` reflections are under way at once. A share `explore` of
    them starts from a specialist rather than the leader. Instructions may grow to `max_words`, or
    to twice the original's. The search ends with its budget, or after `patience` reflections that
    bring no new champion.

    >>> compile(triage, GEPA(reflection_llm=strong), "train.csv", metric, llm=cheap)
    """

    reflection_llm: Model | str | None = None
    _: KW_ONLY
    minibatch: int = 4
    parallel: int = 2
    explore: float = 0.1
    merge: bool = True
    max_words: int = 800
    patience: int = 60
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("minibatch", "parallel", "max_words", "patience"):
            check_count(name, getattr(self, name))
        if not (isinstance(self.explore, int | float) and 0 <= self.explore <= 1):
            raise ConfigError(f"explore is a share from 0 to 1, not {self.explore!r:.40}.")

    def models(self) -> list[Model | str | None]:
        return [self.reflection_llm]

    def outline(self, program: Module, sets: Sets) -> Outline:
        if not program.predictors():
            raise ConfigError(
                f"GEPA rewrites instructions, and {program.label} holds no predictor. "
                "Declare each module that it calls as a field of a strop.Module."
            )
        text = f"rewrite instructions by reflecting on {self.minibatch} failed rows at a time"
        return Outline(text, steps=1_000 + 5 * min(len(sets.val), 300))

    async def optimize(self, search: Search, start: Trial) -> Trial:
        evolution = _Evolution(self, search, start)
        with search.spending(1 - _FOR_THE_FINAL * min(len(search.scales), 2), report=True):
            await evolution.evolve()
        with search.spending(1):
            await evolution.hold_final()
        if rejected := ", ".join(f"{n:,} {fault}" for fault, n in evolution.rejected.items()):
            search.notes.append(f"Some reflections were not tried: {rejected}.")
        return search.best


@dataclass(frozen=True)
class _Reflection:
    """A request for new instructions at `path`, from the parent's failures on `scale`."""

    parent: Trial
    path: str
    scale: Scale
    cases: list[Case]
    question: Question
    from_leader: bool


class _Evolution:
    """The leader is the head of the main line. The champion, `search.best`, is proven on val."""

    def __init__(self, settings: GEPA, search: Search, start: Trial) -> None:
        self.settings, self.search, self.start = settings, search, start
        self.leader = search.best = start
        self.champions = [start]
        self.failures = Failures(search, search.train[:_MOST_ROWS])
        self.originality = Originality(self.failures.cases)
        self.fronts = [RowFront(scale) for scale in search.scales]
        self.paths = list(start.program.predictors())
        self.turns = itertools.cycle(self.paths)
        self.lessons: dict[Trial, list[Case]] = {}
        """For each child that beat its parent, the rows on which it did."""
        self.tries: Counter[Trial] = Counter()
        self.rejected: Counter[str] = Counter()
        self.reflections = self.last_gain = self.last_child = self.steps = 0

    async def evolve(self) -> None:
        settings, search = self.settings, self.search
        under_way: deque[_Reflection] = deque()
        while self.reflections - self.last_gain < settings.patience:
            width = settings.parallel if self.reflections else 1  # the first shows what one costs
            while len(under_way) < width and (reflection := await self.next_reflection()):
                under_way.append(reflection)
            if not under_way:
                search.stopped = "it found no more training rows that fail"
                return
            self.reflections += 1
            await self.try_children(under_way.popleft())
            if self.reflections - self.last_child >= _FRUITLESS:
                search.stopped = f"{_FRUITLESS} reflections in a row gave nothing to try"
                return
            if self.steps >= _STRIDE:
                await self.challenge_champion()
        search.stopped = f"{settings.patience} reflections in a row brought no new champion"

    async def next_reflection(self) -> _Reflection | None:
        fallbacks = [(self.leader, scale) for scale in self.search.scales]
        for parent, scale in dict.fromkeys([self.choose_parent(), *fallbacks]):
            if reflection := await self.reflect(parent, scale):
                return reflection
        return None

    def choose_parent(self) -> tuple[Trial, Scale]:
        """The leader, or now and then a specialist, or someone to improve another metric."""
        rng, (main, *others) = self.search.rng, self.fronts
        front = rng.choice(others) if others and rng.random() < 1 / 3 else main
        if front is not main or rng.random() < self.settings.explore:
            front.admit(self.leader)
            if rows := front.specialists(self.leader):
                weights = [count**2 / (1 + self.tries[trial]) for trial, count in rows.items()]
                parent = rng.choices(list(rows), weights)[0]
                self.tries[parent] += 1
                return parent, front.scale
        return self.leader, front.scale

    async def reflect(self, parent: Trial, scale: Scale) -> _Reflection | None:
        """Start a reflection on the parent's failures, for the next predictor that ran in them."""
        search = self.search
        cases = await self.failures.find(parent, scale, self.settings.minibatch)
        if parent is self.leader:
            self.failures.follow(parent)
        for front in self.fronts:
            front.admit(parent)
        samples = await search.run((parent, case) for case in cases)
        for path in itertools.islice(self.turns, len(self.paths)):
            runs = {
                case: describe_run(
                    case, sample, search.labels.expected(case), search.scales, self.paths
                )
                for case, sample in zip(cases, samples, strict=True)
                if any(event.path == path for event in sample.events)
            }
            if runs:
                predictor = parent.program.predictors()[path]
                goal = f"\nThe aim now is {scale.name}." if len(search.scales) > 1 else ""
                inputs = {
                    "instructions": predictor.instructions or _NOTHING,
                    "step": describe_step(path, predictor) + goal,
                    "failures": "\n\n".join(runs.values()),
                    "word_limit": self.word_limit(path),
                }
                llm = self.settings.reflection_llm
                question = search.pose(REFLECT, inputs, llm, role="reflection")
                return _Reflection(parent, path, scale, list(runs), question, parent is self.leader)
        return None

    async def try_children(self, reflection: _Reflection) -> None:
        """Keep each child that beats its parent, until one also takes the lead."""
        search, parent, cases = self.search, reflection.parent, reflection.cases
        if (answer := await search.answer(reflection.question)) is None:
            return
        for child in self.children(reflection, answer.revised_instructions.strip()):
            self.last_child = self.reflections
            await search.score([child], cases)
            if _gain(reflection.scale, child, parent, cases) <= 0:
                child.dropped = child not in self.lessons and child is not self.start
                continue
            self.lessons[child], child.dropped = cases, False
            leads = await self.overtakes(child, parent, cases)
            for front in self.fronts:
                front.admit(child)
            if leads:
                self.leader, self.steps = child, self.steps + 1
                self.failures.follow(child)
                return

    def children(self, reflection: _Reflection, text: str) -> Iterator[Trial]:
        """The ways to use new instructions, the most cautious first.

        A model that rewrites a text loses sentences that it never meant to. So at first these
        are put back, and what the leader has learned meanwhile is merged in.
        """
        search, parent, path = self.search, reflection.parent, reflection.path
        before = _instructions(parent, path)
        if fault := self.fault(text, before, path):
            self.rejected[fault] += 1
            return
        note = f"reflection on {path}" if path else "reflection"
        address, written = join(path, "instructions"), _texts(parent) | {path: text}
        if self.settings.merge and reflection.scale is search.scales[0]:
            texts = written | {path: without_deletions(before, text)}
            parents, how = [parent], "with what it dropped put back"
            if parent is not self.leader:
                # A former leader's child brings its own edit, and a specialist's its whole line's.
                shared = (
                    {parent} if reflection.from_leader else parent.lineage & self.leader.lineage
                )
                base = _texts(max(shared, key=lambda trial: trial.number))
                ours = _texts(self.leader)
                merged = {each: combine(base[each], ours[each], texts[each]) for each in texts}
                if merged != texts:
                    texts, how = merged, f"merged with trial {self.leader.number}"
                    parents.append(self.leader)
            fits = all(count_words(texts[each]) <= self.word_limit(each) for each in texts)
            if fits and texts not in (written, _texts(parent), _texts(self.leader)):
                changes = {join(each, "instructions"): texts[each] for each in texts}
                yield search.add(parent.program.update(changes), *parents, note=f"{note}, {how}")
        yield search.add(parent.program.update({address: text}), parent, note=note)

    def fault(self, text: str, before: str, path: str) -> str | None:
        if not count_words(text) or text == _NOTHING:
            return "empty"
        if text == before.strip():
            return "unchanged"
        if count_words(text) > self.word_limit(path):
            return "too long"
        return "copied a training row" if self.originality.copies(text, before) else None

    async def overtakes(self, child: Trial, parent: Trial, cases: list[Case]) -> bool:
        """Whether the child gains on the leader at least twice what it breaks on a few rows."""
        search, leader, scale = self.search, self.leader, self.search.scales[0]
        if leader in child.parents:
            gain = _gain(scale, child, parent, cases)
        else:  # rival lines meet on the rows that each was made for
            heads = [leader] if parent in leader.lineage else [leader, parent]
            earlier = (case for trial in heads for case in self.lessons.get(trial, ()))
            cases = list(dict.fromkeys([*cases, *earlier]))
            await search.score([child, leader], cases)
            gain = _gain(scale, child, leader, cases)
        if gain <= 0 or child is leader:
            return False
        guard = self.failures.likely_passes(leader, _GUARD_ROWS, besides=cases)
        await search.score([child], guard)
        doubtful = [case for case in guard if shortfall(scale, child.outcomes[case])]
        await search.score([leader], doubtful)
        return 2 * _gain(scale, leader, child, doubtful) <= gain

    async def challenge_champion(self) -> None:
        """Race the leader against the champion, and go on from whichever wins.

        Gains shrink as a search goes on, so the race grows longer.
        """
        search, champion, self.steps = self.search, self.search.best, 0
        cases = search.val[: _FIRST_RACE + self.reflections]
        winner = (await race(search, [self.leader, champion], cases))[0]
        self.fronts[0].admit(self.leader)
        self.fronts[0].admit(champion)
        if winner is not champion:
            self.champions.append(winner)
            if _gain(search.scales[0], winner, champion, winner.met(champion.met(cases))) > 0:
                self.last_gain = self.reflections
        self.leader = winner
        self.failures.follow(winner)

    async def hold_final(self) -> None:
        """Race the leader, the last champions and the start on all the validation rows."""
        search = self.search
        latest = list(dict.fromkeys([self.leader, *reversed(self.champions)]))
        finalists = [*latest[:_FINALISTS], self.start]
        if len(search.scales) > 1:
            with search.spending(1 / 2):
                await self.find_trade_offs(finalists)
        await race(search, [*search.front[:1], *finalists], effort=1)

    async def find_trade_offs(self, trials: list[Trial]) -> None:
        search = self.search
        leading = (front.specialists(self.leader).most_common(_FINALISTS) for front in self.fronts)
        trials = list(dict.fromkeys([*trials, *(t for each in leading for t, _ in each)]))
        rows = min(_FRONT_ROWS, search.affordable(self.leader) / len(trials))
        if cases := search.val[: math.floor(rows)]:
            await search.score(trials, cases)
            search.front = trade_offs(search.scales, trials, cases)

    def word_limit(self, path: str) -> int:
        return max(self.settings.max_words, 2 * count_words(_instructions(self.start, path)))


def _gain(scale: Scale, trial: Trial, other: Trial, cases: list[Case]) -> float:
    return math.fsum(scale.merits(trial, cases)) - math.fsum(scale.merits(other, cases))


def _texts(trial: Trial) -> dict[str, str]:
    return {path: each.instructions for path, each in trial.program.predictors().items()}


def _instructions(trial: Trial, path: str) -> str:
    return trial.program.predictors()[path].instructions
