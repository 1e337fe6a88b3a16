"""Demos for every predictor, from the traces of a teacher's passing runs."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from strop.data.strata import spread
from strop.log.records import TracedSample
from strop.models.defaults import as_model
from strop.models.protocol import Model
from strop.programs.frozen import tunable
from strop.programs.module import Module
from strop.programs.tree import join
from strop.runtime.errors import BudgetError, ConfigError, suggest
from strop.search.rows import Demo, SearchRow
from strop.search.search import Search
from strop.search.trial import Trial
from strop.signatures.field import answer_names
from strop.signatures.signature import as_prediction

Teacher = Module | Model | str | None
DemoSet = dict[str, list[Demo]]
"""Demos, by the path of their predictor."""

_FEWEST_ROWS, _ROWS_EACH = 8, 25  # in a batch; and tried for each demo wanted, before giving up


@dataclass(frozen=True)
class TeacherRun:
    """A run that ended without a failure, and each predictor's calls in it."""

    row: SearchRow
    row_utility: float
    calls: DemoSet


class DemoPool:
    """A teacher's runs on the training rows, from which any number of demo sets can be drawn.

    The teacher is shown up to `labeled` rows with their labels, but never the row it is solving.
    """

    def __init__(
        self, search: Search, start: Trial, teacher: Teacher, threshold: float | None, labeled: int
    ) -> None:
        self.search, self.start, self.threshold, self.labeled = search, start, threshold, labeled
        self.teacher = _as_program(teacher, start.program)
        self._solved: dict[SearchRow, TeacherRun] = {}

    @property
    def passing(self) -> list[TeacherRun]:
        """Best first. Among equals, every prefix covers the labels as evenly as it can."""
        search = self.search
        bar = search.objective.row_pass_mark(self.threshold)
        runs = [run for run in self._solved.values() if run.row_utility >= bar and run.calls]
        runs = spread(runs, label=lambda run: search.labels.stratum(run.row), seed=search.seed)
        return sorted(runs, key=lambda run: -run.row_utility)

    async def fill(self, count: int, rounds: int = 1) -> None:
        """Run the teacher until `count` rows have passed, or there are no more to try."""
        for epoch in range(1, rounds + 1):
            passed = {run.row for run in self.passing}
            left = rows_to_try(len(self.search.train), count)
            for shown, rows in self._folds(epoch):
                rows = [row for row in rows if row not in passed][:left]
                left -= len(rows)
                while rows and (missing := count - len(self.passing)) > 0:
                    size = max(_FEWEST_ROWS, missing * 3 // 2)
                    await self._solve(self._teaching(shown), rows[:size], epoch)
                    rows = rows[size:]
        if count and not self.passing:
            self.search.notes.append(
                "No run on the training rows scored well enough to become a demo. "
                "Try a stronger teacher=, or say what a pass is with metric_threshold=."
            )

    def draw(self, bootstrapped: int, rng: random.Random | None = None) -> DemoSet:
        """The best runs, or with `rng` any passing ones, topped up with labelled rows."""
        search, runs = self.search, self.passing
        seed = rng.getrandbits(32) if rng else search.seed
        if rng:
            runs = spread(runs, label=lambda run: search.labels.stratum(run.row), seed=seed)
        drawn, pick = {}, random.Random(seed).choice
        for path in tunable(self.start.program):
            chosen = [run for run in runs if path in run.calls][:bootstrapped]
            demos = [pick(run.calls[path]) for run in chosen]
            demos += self._top_up(path, [run.row for run in chosen], seed)
            if demos:
                drawn[path] = [demo for n, demo in enumerate(demos) if demo not in demos[:n]]
        return drawn

    def sets(self, count: int, bootstrapped: int) -> list[DemoSet]:
        """Up to `count` distinct sets: the best runs, labelled rows alone, then random mixes."""
        rng = self.search.rng
        drawn = [self.draw(bootstrapped), self.draw(0, rng)]
        drawn += (
            self.draw(rng.randint(min(1, bootstrapped), bootstrapped), rng)
            for _ in range(2 * count)
        )
        return [each for n, each in enumerate(drawn) if each and each not in drawn[:n]][:count]

    def _top_up(self, path: str, used: list[SearchRow], seed: int) -> list[Demo]:
        """Labelled rows to go with `used`, first of the labels that those leave out."""
        labels, wanted = self.search.labels, self.labeled - len(used)
        if wanted <= 0 or path not in labels.columns:
            return []
        taken, covered = {row.identity for row in used}, [labels.stratum(row) for row in used]
        first, last = [], []
        for row in spread(self.search.train, label=labels.stratum, seed=seed):
            if (label := labels.stratum(row)) in covered:
                covered.remove(label)  # a run stands in for this label's turn
                last.append(row)
            else:
                first.append(row)
        demos = (labels.demo(path, row) for row in first + last if row.identity not in taken)
        return list(itertools.islice(filter(None, demos), wanted))

    def _folds(self, epoch: int) -> Iterator[tuple[list[SearchRow], list[SearchRow]]]:
        """Rows to show the teacher, with the rows it then solves. Each round shows other ones."""
        search = self.search
        rows = spread(search.train, label=search.labels.stratum, seed=search.seed + epoch)
        size = min(self.labeled, len(rows) // 2) if search.labels.columns else 0
        for shown, solving in (rows[:size], rows[size:]), (rows[size:][:size], rows[:size]):
            alike = {row.identity for row in shown}
            yield shown, [row for row in solving if row.identity not in alike]

    def _teaching(self, shown: list[SearchRow]) -> Trial:
        search, students = self.search, tunable(self.start.program)
        demos = {
            path: search.labels.demos(path, shown, len(shown), search.seed)
            for path, predictor in self.teacher.predictors().items()
            if path in students and not predictor.demos
        }
        known = len(search.trials)
        trial = search.add(with_demos(self.teacher, demos), self.start, note="teacher")
        trial.dropped |= trial.number == known
        return trial

    async def _solve(self, teacher: Trial, rows: list[SearchRow], epoch: int) -> None:
        try:
            await self._keep(teacher, rows, epoch)
        except BudgetError:
            if epoch == 1:  # what was paid for is there to be read again
                paid = [row for row in teacher.scored(rows) if not teacher.outcomes[row].failed]
                await self._keep(teacher, paid, epoch)
            raise

    async def _keep(self, teacher: Trial, rows: list[SearchRow], epoch: int) -> None:
        samples = await self.search.run([(teacher, row, epoch) for row in rows], "teacher")
        for row, sample in zip(rows, samples, strict=True):
            utility, earlier = self.search.row_utility(sample), self._solved.get(row)
            if not sample.failure and not (earlier and earlier.row_utility >= utility):
                self._solved[row] = TeacherRun(row, utility, calls_in(sample, self.start.program))


def rows_to_try(rows: int, demos: int) -> int:
    """The most rows that `DemoPool.fill` runs in a round, for an optimizer's plan."""
    return min(rows, _ROWS_EACH * demos)


def calls_in(sample: TracedSample, program: Module) -> DemoSet:
    """As demos, the calls of the program's predictors on which the sample's answer rests."""
    predictors = tunable(program)
    calls: DemoSet = {}
    for event in sample.events:
        useful = not (event.error or (event.notes or {}).get("discarded"))
        if useful and event.kind == "module" and event.path in predictors:
            demo = {**event.inputs, **vars(as_prediction(event.outputs))}
            with contextlib.suppress(ConfigError):  # a teacher's types may be looser
                predictors[event.path].update({"demos": [demo]})
                calls.setdefault(event.path, []).append(demo)
    return calls


def with_demos(program: Module, demos: Mapping[str, Sequence[Mapping[str, Any]]]) -> Module:
    """A predictor for which there are no demos keeps its own."""
    return program.update({join(path, "demos"): each for path, each in demos.items() if each})


def check_teacher(teacher: Teacher, program: Module) -> None:
    """Raise unless the teacher's calls can fill the demos of the program's predictors."""
    if not isinstance(teacher, Module):
        return
    theirs = teacher.predictors()
    for path, student in tunable(program).items():
        where = f"at {path!r}" if path else "at its root"
        if path not in theirs:
            raise ConfigError(
                f"The teacher has no predictor {where} (found: {', '.join(map(repr, theirs))})."
                f"{suggest(path, theirs)} It must be built like the program."
            )
        ours, given = student.signature, theirs[path].signature
        needed = [*ours.inputs, *answer_names(ours.outputs)]
        if missing := [n for n in needed if n not in given.inputs and n not in given.outputs]:
            raise ConfigError(
                f"The teacher's predictor {where} ({given}) lacks {', '.join(missing)}, which "
                f"the program's ({ours}) needs in a demo."
            )


def _as_program(teacher: Teacher, student: Module) -> Module:
    if teacher is None or isinstance(teacher, Module):
        return teacher or student
    return student.update({join(path, "llm"): as_model(teacher) for path in tunable(student)})
