"""Evolving instructions by reflection, after GEPA (Agrawal et al., 2025, arXiv:2507.19457).

The paper scores every accepted child on all the validation rows. Here a child has only to fix
rows that its parent failed without breaking others, and the line of such children is raced
against the incumbent once the two may differ enough to measure. That takes several steps where
a rewrite changes few answers, and one where any rewording changes many.
"""

import itertools
import math
from collections import Counter, defaultdict, deque
from dataclasses import KW_ONLY, dataclass
from statistics import fmean

from strop.models.protocol import Model
from strop.optimizers.gepa.failures import FailureFinder
from strop.programs.frozen import instructed
from strop.programs.module import Module
from strop.programs.tree import join
from strop.runtime.checks import check_count, check_share
from strop.search.objective import Objective
from strop.search.optimizer import Optimizer, SearchPlan, check_tunable
from strop.search.pareto import RowFront, trade_offs
from strop.search.proposing.echoes import CopyDetector
from strop.search.proposing.instructions import repaired, with_instructions
from strop.search.proposing.reflection import (
    REFLECT,
    count_words,
    describe_run,
    describe_step,
    what_is_new,
)
from strop.search.race import race
from strop.search.rows import SearchRow
from strop.search.search import Search
from strop.search.spending.runner import PendingCall
from strop.search.splits import Splits
from strop.search.trial import Trial, scored_by_all

_MOST_ROWS = 2_000  # of the training rows, which is more than any search gets through
_GUARD_ROWS = 6
_STRIDE = 5  # the most steps of the leader between its races against the incumbent
_DRIFT = 1 / 3  # or fewer, if so many steps tend to break this share of the rows that passed
_FIRST_RACE = 24  # rows
_FINALISTS = 3
_FOR_THE_FINAL = 0.1
_FRONT_ROWS = 50
_FRUITLESS = 15  # reflections in a row with nothing to try show that the model is not up to it
_MOST_REPEATS = 5
_TRIED_SHOWN = 3
_LOOKS = 4  # at failing rows, for some that a predictor ran on
_NOTHING = "(none yet)"


@dataclass(frozen=True)
class GEPA(Optimizer):
    """Improve each predictor's instructions by having a model reflect on the rows that fail.

    `reflection_llm` should be a strong model, and is the run's by default. It reads `minibatch`
    failed runs at a time. `parallel` reflections are under way at once: by default two if there
    are several predictors, and otherwise one. A share `explore` of them starts from a specialist
    rather than the leader. Instructions may grow to `max_words`, or to twice the original's. The
    search ends with its budget, or after `patience` reflections that bring no new best.

    >>> compile(triage, GEPA(reflection_llm=strong), "train.csv", metric, llm=cheap)
    """

    reflection_llm: Model | str | None = None
    _: KW_ONLY
    minibatch: int = 4
    parallel: int | None = None
    explore: float = 0.1
    merge: bool = True
    max_words: int = 1_500
    patience: int = 60
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("minibatch", "max_words", "patience"):
            check_count(name, getattr(self, name))
        if self.parallel is not None:
            check_count("parallel", self.parallel)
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
            search.notes.append(f"Some reflections gave nothing new to try: {rejected}.")
        return search.best


@dataclass(frozen=True)
class _Reflection:
    """A request for new instructions at `path`, from the parent's failures on `objective`."""

    parent: Trial
    path: str
    objective: Objective
    rows: list[SearchRow]
    pending: PendingCall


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
        self.proposed = {start}
        self.in_vain: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        """For a path and its instructions, the revisions of them that came to nothing."""
        self.guarded: list[float] = []
        """For each row that the leader did well on, how much worse a child then did."""
        self.reflections = self.last_gain = self.last_child = self.steps = self.repeats = 0

    async def evolve(self) -> None:
        settings, search = self.settings, self.search
        under_way: deque[_Reflection] = deque()
        # Of two rewrites of one text only one can be kept, so the other is mostly wasted.
        parallel = settings.parallel or min(len(self.paths), 2)
        while self.reflections - self.last_gain < settings.patience:
            width = parallel if self.reflections else 1  # the first shows what one costs
            while len(under_way) < width and (reflection := await self.next_reflection()):
                under_way.append(reflection)
            if not under_way:
                return
            self.reflections += 1
            await self.try_child(under_way.popleft())
            if self.repeats >= _MOST_REPEATS:
                search.stopped = "the reflection model kept repeating itself"
                return
            if self.reflections - self.last_child >= _FRUITLESS:
                search.stopped = f"{_FRUITLESS} reflections in a row gave nothing to try"
                return
            if self.steps >= _STRIDE or self.steps * fmean(self.guarded or [0]) >= _DRIFT:
                await self.challenge_incumbent()
        search.stopped = f"{settings.patience} reflections in a row brought no new best"

    async def next_reflection(self) -> _Reflection | None:
        """If there is none to make, `search.stopped` says why."""
        search, why = self.search, "it found no more training rows that fail"
        fallbacks = [(self.leader, objective) for objective in search.objectives]
        for parent, objective in dict.fromkeys([self.choose_parent(), *fallbacks]):
            for _ in range(_LOOKS):
                rows = await self.failures.find(parent, objective, self.settings.minibatch)
                if reflection := await self.reflect(parent, objective, rows):
                    return reflection
                if not rows:
                    break
                why = "no predictor that it can change ran on the failing rows that it found"
        search.stopped = why
        return None

    def choose_parent(self) -> tuple[Trial, Objective]:
        """The leader, or now and then a specialist, or a parent for another metric."""
        rng, (main, *others) = self.search.rng, self.fronts
        front = rng.choice(others) if others and rng.random() < 1 / 3 else main
        explore = self.settings.explore
        stuck = explore and self.repeats % 2  # after a repeat, another parent may do better
        if front is not main or stuck or rng.random() < explore:
            front.admit(self.leader)
            if wins := front.specialists(self.leader):
                weights = [count**2 / (1 + self.tries[trial]) for trial, count in wins.items()]
                parent = rng.choices(list(wins), weights)[0]
                self.tries[parent] += 1
                return parent, front.objective
        return self.leader, front.objective

    async def reflect(
        self, parent: Trial, objective: Objective, rows: list[SearchRow]
    ) -> _Reflection | None:
        """Start a reflection on the parent's failures, for the next predictor that ran in them."""
        search = self.search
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
                tried = dict.fromkeys(self.in_vain[path, predictor.instructions][-_TRIED_SHOWN:])
                inputs = {
                    "instructions": predictor.instructions or _NOTHING,
                    "step": describe_step(path, predictor) + goal,
                    "failures": "\n\n".join(runs.values()),
                    "already_tried": "\n".join(tried) or _NOTHING,
                    "word_limit": self.word_limit(path),
                }
                llm = self.settings.reflection_llm
                pending = search.submit(REFLECT, inputs, llm, role="reflection")
                return _Reflection(parent, path, objective, list(runs), pending)
        return None

    async def try_child(self, reflection: _Reflection) -> None:
        """Keep the child if it beats its parent, and let it lead if it also passes the gate."""
        search, parent, rows = self.search, reflection.parent, reflection.rows
        answer = await search.collect(reflection.pending)
        if not (child := answer and self.child(reflection, answer.revised_instructions)):
            return
        repeated = child in self.proposed
        self.proposed.add(child)
        self.last_child, self.repeats = self.reflections, self.repeats + 1 if repeated else 0
        if repeated:
            self.rejected["repeated an earlier one"] += 1
            if not child.dropped:  # one that was dropped may yet fix these other rows
                return
        await search.score([child], rows)
        child.dropped = reflection.objective.gain(child, parent, rows) <= 0
        if child.dropped:
            self.remember(child, parent, "did no better on the runs that it was written for")
            return
        self.fixed_rows[child] = rows
        leads = await self.overtakes(child, parent, rows)
        for front in self.fronts:
            front.admit(child)
        if leads:
            child.facts["accepted"] = True
            self.leader, self.steps, self.repeats = child, self.steps + 1, 0
            self.failures.follow(child)
        else:
            self.remember(child, parent, "fixed some runs but did worse on others")

    def child(self, reflection: _Reflection, written: str) -> Trial | None:
        """The parent with the new instructions, and the leader's for the other predictors."""
        parent, path, leader = reflection.parent, reflection.path, self.leader
        part = instructed(parent.program)[path]
        unquoted = self.copy_detector.without_quotes(written, part.instructions)
        text = repaired(unquoted, part, REFLECT)
        if text is None:
            fault = "had stray placeholders or braces"
        elif not text or text.strip() == part.instructions.strip():
            cut = count_words(text) < count_words(written)
            fault = "only copied from the request" if cut else "unchanged" if text else "empty"
        elif count_words(text) > self.word_limit(path):
            fault = "too long"
        else:
            program = with_instructions(parent.program, path, text)
            parents, note = [parent], f"reflection on {path}" if path else "reflection"
            merging = self.settings.merge and reflection.objective is self.search.objective
            if merging and (changes := _changed_only_by(leader, parent, besides=path)):
                program, parents = program.update(changes), [parent, leader]
                note += f", merged with trial {leader.number}"
            return self.search.add(program, *parents, note=note)
        self.rejected[fault] += 1
        self.in_vain[path, part.instructions].append(f"Not kept, as it could not be used: {fault}")
        return None

    def remember(self, trial: Trial, base: Trial, why: str) -> None:
        """Have later reflections on the base's instructions told that the trial's did not help."""
        for path, before in _texts(base).items():
            if (text := _texts(trial)[path]) != before:
                self.in_vain[path, before].append(
                    f"Not kept, as it {why}: {what_is_new(text, before)}"
                )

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
        if gain < 0 or (gain == 0 and _length(child) >= _length(leader)):
            return False
        guard = self.failures.likely_passes(leader, _GUARD_ROWS, besides=rows)
        await search.score([child], guard)
        doubtful = [row for row in guard if objective.row_shortfall(child.outcomes[row])]
        await search.score([leader], doubtful)
        for row in guard:
            before = objective.row_shortfall(leader.outcomes[row]) if row in doubtful else 0.0
            if before < 1 / 2:
                self.guarded.append(max(0.0, objective.row_shortfall(child.outcomes[row]) - before))
        return 2 * objective.gain(leader, child, doubtful) <= gain

    async def challenge_incumbent(self) -> None:
        """Race the leader against the incumbent, and go on from whichever wins.

        Gains shrink as a search goes on, so the race grows longer.
        """
        search, incumbent = self.search, self.search.best
        steps, self.steps = self.steps, 0
        rows = search.val[: _FIRST_RACE + self.reflections]
        winner = (await race(search, [self.leader, incumbent], rows))[0]
        self.fronts[0].admit(self.leader)
        self.fronts[0].admit(incumbent)
        if winner is not incumbent:
            self.incumbents.append(winner)
            if search.objective.gain(winner, incumbent, winner.scored(incumbent.scored(rows))) > 0:
                self.last_gain = self.reflections
        else:
            self.leader.facts["accepted"] = steps > 1  # a longer line was built on all the same
            self.remember(self.leader, incumbent, "lost on the validation rows")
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
        winner, *others = await race(search, [*search.front[:1], *finalists], effort=1)
        rows = scored_by_all([winner, *others], search.val)
        equals = (t for t in others if all(o.gain(winner, t, rows) <= 0 for o in search.objectives))
        search.best = min([winner, *equals], key=_length) if rows else search.best

    async def find_trade_offs(self, trials: list[Trial]) -> None:
        search = self.search
        leading = (front.specialists(self.leader).most_common(_FINALISTS) for front in self.fronts)
        trials = list(dict.fromkeys([*trials, *(t for each in leading for t, _ in each)]))
        count = min(_FRONT_ROWS, search.affordable(self.leader) / len(trials))
        if rows := search.val[: math.floor(count)]:
            await search.score(trials, rows)
            search.front = trade_offs(search.objectives, trials, rows)

    def word_limit(self, path: str) -> int:
        return max(self.settings.max_words, 2 * count_words(_texts(self.start)[path]))


def _texts(trial: Trial) -> dict[str, str]:
    return {path: each.instructions for path, each in instructed(trial.program).items()}


def _length(trial: Trial) -> int:
    return sum(map(count_words, _texts(trial).values()))


def _changed_only_by(leader: Trial, parent: Trial, besides: str) -> dict[str, str]:
    """Updates for the predictors that only the leader's line has changed since the two parted.

    Each is taken whole: models rewrite most lines, so parts of two texts do not make one.
    """
    base = _texts(max(parent.lineage & leader.lineage, key=lambda trial: trial.number))
    return {
        join(path, "instructions"): text
        for path, text in _texts(leader).items()
        if path != besides and text != base[path] == _texts(parent)[path]
    }
