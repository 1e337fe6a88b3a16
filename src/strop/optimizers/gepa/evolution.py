"""Evolving instructions by reflection, after GEPA (Agrawal et al., 2025, arXiv:2507.19457).

The paper scores every accepted child on all the validation rows. Here a child has only to fix
rows that its parent failed without breaking others, and the line of such children is raced
against the incumbent every few steps, when there is a difference large enough to measure.
"""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from strop.models.protocol import Model
from strop.optimizers.gepa.crossover import combine, without_deletions
from strop.optimizers.gepa.failures import FailureFinder
from strop.programs.frozen import instructed
from strop.programs.module import Module
from strop.programs.tree import join
from strop.runtime.checks import check_count, check_share
from strop.search.objective import Objective
from strop.search.optimizer import Optimizer, SearchPlan, check_tunable
from strop.search.pareto import RowFront, trade_offs
from strop.search.proposing.instructions import repaired
from strop.search.proposing.reflection import (
    REFLECT,
    CopyDetector,
    count_words,
    describe_run,
    describe_step,
)
from strop.search.race import race
from strop.search.rows import SearchRow
from strop.search.search import Search
from strop.search.spending.runner import PendingCall
from strop.search.splits import Splits
from strop.search.trial import Trial

_MOST_ROWS = 2_000  # of the training rows, which is more than any search gets through
_GUARD_ROWS = 6
_STRIDE = 5  # steps of the leader between its races against the incumbent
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
    bring no new best.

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
        check_share("explore", self.explore)

    def models(self) -> list[Model | str | None]:
        return [self.reflection_llm]

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        check_tunable(self, program)
        text = f"rewrite instructions by reflecting on {self.minibatch} failed rows at a time"
        return SearchPlan(text, super().plan(program, splits).steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        evolution = _Evolution(self, search, start)
        with search.spending(1 - _FOR_THE_FINAL * min(len(search.objectives), 2), report=True):
            await evolution.evolve()
        with search.spending(1):
            await evolution.race_finalists()
        if rejected := ", ".join(f"{n:,} {fault}" for fault, n in evolution.rejected.items()):
            search.notes.append(f"Some reflections were not tried: {rejected}.")
        return search.best


@dataclass(frozen=True)
class _Reflection:
    """A request for new instructions at `path`, from the parent's failures on `objective`."""

    parent: Trial
    path: str
    objective: Objective
    rows: list[SearchRow]
    pending: PendingCall
    from_leader: bool


class _Evolution:
    """The leader is the head of the main line. The incumbent, `search.best`, won on val."""

    def __init__(self, settings: GEPA, search: Search, start: Trial) -> None:
        self.settings, self.search, self.start = settings, search, start
        self.leader = search.best = start
        self.incumbents = [start]
        self.failures = FailureFinder(search, search.train[:_MOST_ROWS])
        self.copy_detector = CopyDetector(self.failures.rows)
        self.fronts = [RowFront(objective) for objective in search.objectives]
        self.paths = list(instructed(start.program))
        self.turns = itertools.cycle(self.paths)
        self.fixed_rows: dict[Trial, list[SearchRow]] = {}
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
                await self.challenge_incumbent()
        search.stopped = f"{settings.patience} reflections in a row brought no new best"

    async def next_reflection(self) -> _Reflection | None:
        fallbacks = [(self.leader, objective) for objective in self.search.objectives]
        for parent, objective in dict.fromkeys([self.choose_parent(), *fallbacks]):
            if reflection := await self.reflect(parent, objective):
                return reflection
        return None

    def choose_parent(self) -> tuple[Trial, Objective]:
        """The leader, or now and then a specialist, or a parent for another metric."""
        rng, (main, *others) = self.search.rng, self.fronts
        front = rng.choice(others) if others and rng.random() < 1 / 3 else main
        if front is not main or rng.random() < self.settings.explore:
            front.admit(self.leader)
            if wins := front.specialists(self.leader):
                weights = [count**2 / (1 + self.tries[trial]) for trial, count in wins.items()]
                parent = rng.choices(list(wins), weights)[0]
                self.tries[parent] += 1
                return parent, front.objective
        return self.leader, front.objective

    async def reflect(self, parent: Trial, objective: Objective) -> _Reflection | None:
        """Start a reflection on the parent's failures, for the next predictor that ran in them."""
        search = self.search
        rows = await self.failures.find(parent, objective, self.settings.minibatch)
        if parent is self.leader:
            self.failures.follow(parent)
        for front in self.fronts:
            front.admit(parent)
        samples = await search.run((parent, row) for row in rows)
        for path in itertools.islice(self.turns, len(self.paths)):
            runs = {
                row: describe_run(
                    row, sample, search.labels.expected(row), search.objectives, self.paths
                )
                for row, sample in zip(rows, samples, strict=True)
                if any(event.path == path for event in sample.events)
            }
            if runs:
                predictor = instructed(parent.program)[path]
                goal = f"\nThe aim now is {objective.name}." if len(search.objectives) > 1 else ""
                inputs = {
                    "instructions": predictor.instructions or _NOTHING,
                    "step": describe_step(path, predictor) + goal,
                    "failures": "\n\n".join(runs.values()),
                    "word_limit": self.word_limit(path),
                }
                llm = self.settings.reflection_llm
                pending = search.submit(REFLECT, inputs, llm, role="reflection")
                return _Reflection(
                    parent, path, objective, list(runs), pending, parent is self.leader
                )
        return None

    async def try_children(self, reflection: _Reflection) -> None:
        """Keep each child that beats its parent, until one also takes the lead."""
        search, parent, rows = self.search, reflection.parent, reflection.rows
        if (answer := await search.collect(reflection.pending)) is None:
            return
        for child in self.children(reflection, answer.revised_instructions.strip()):
            self.last_child = self.reflections
            await search.score([child], rows)
            if reflection.objective.gain(child, parent, rows) <= 0:
                child.dropped = child not in self.fixed_rows and child is not self.start
                continue
            self.fixed_rows[child], child.dropped = rows, False
            leads = await self.overtakes(child, parent, rows)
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
        parts = instructed(parent.program)
        if fault := self.fault(text, before, path):
            self.rejected[fault] += 1
            return
        if not (text := repaired(text, parts[path]) or ""):
            self.rejected["had stray placeholders or braces"] += 1
            return
        note = f"reflection on {path}" if path else "reflection"
        address, written = join(path, "instructions"), _texts(parent) | {path: text}
        if self.settings.merge and reflection.objective is search.objective:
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
            mended = {each: repaired(texts[each], parts[each]) for each in texts}
            texts = {each: mended[each] or written[each] for each in texts}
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
        return "copied a training row" if self.copy_detector.copies(text, before) else None

    async def overtakes(self, child: Trial, parent: Trial, rows: list[SearchRow]) -> bool:
        """Whether the child gains on the leader at least twice what it breaks on a few rows."""
        search, leader, objective = self.search, self.leader, self.search.objective
        if leader in child.parents:
            gain = objective.gain(child, parent, rows)
        else:  # rival lines meet on the rows that each was made for
            heads = [leader] if parent in leader.lineage else [leader, parent]
            earlier = (row for trial in heads for row in self.fixed_rows.get(trial, ()))
            rows = list(dict.fromkeys([*rows, *earlier]))
            await search.score([child, leader], rows)
            gain = objective.gain(child, leader, rows)
        if gain <= 0 or child is leader:
            return False
        guard = self.failures.likely_passes(leader, _GUARD_ROWS, besides=rows)
        await search.score([child], guard)
        doubtful = [row for row in guard if objective.row_shortfall(child.outcomes[row])]
        await search.score([leader], doubtful)
        return 2 * objective.gain(leader, child, doubtful) <= gain

    async def challenge_incumbent(self) -> None:
        """Race the leader against the incumbent, and go on from whichever wins.

        Gains shrink as a search goes on, so the race grows longer.
        """
        search, incumbent, self.steps = self.search, self.search.best, 0
        rows = search.val[: _FIRST_RACE + self.reflections]
        winner = (await race(search, [self.leader, incumbent], rows))[0]
        self.fronts[0].admit(self.leader)
        self.fronts[0].admit(incumbent)
        if winner is not incumbent:
            self.incumbents.append(winner)
            if search.objective.gain(winner, incumbent, winner.scored(incumbent.scored(rows))) > 0:
                self.last_gain = self.reflections
        self.leader = winner
        self.failures.follow(winner)

    async def race_finalists(self) -> None:
        """Race the leader, the last incumbents and the start on all the validation rows."""
        search = self.search
        latest = list(dict.fromkeys([self.leader, *reversed(self.incumbents)]))
        finalists = [*latest[:_FINALISTS], self.start]
        if len(search.objectives) > 1:
            with search.spending(1 / 2):
                await self.find_trade_offs(finalists)
        await race(search, [*search.front[:1], *finalists], effort=1)

    async def find_trade_offs(self, trials: list[Trial]) -> None:
        search = self.search
        leading = (front.specialists(self.leader).most_common(_FINALISTS) for front in self.fronts)
        trials = list(dict.fromkeys([*trials, *(t for each in leading for t, _ in each)]))
        count = min(_FRONT_ROWS, search.affordable(self.leader) / len(trials))
        if rows := search.val[: math.floor(count)]:
            await search.score(trials, rows)
            search.front = trade_offs(search.objectives, trials, rows)

    def word_limit(self, path: str) -> int:
        return max(self.settings.max_words, 2 * count_words(_instructions(self.start, path)))


def _texts(trial: Trial) -> dict[str, str]:
    return {path: each.instructions for path, each in instructed(trial.program).items()}


def _instructions(trial: Trial, path: str) -> str:
    return instructed(trial.program)[path].instructions
