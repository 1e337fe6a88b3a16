"""Spending for a search: running candidates on rows, and asking models for proposals."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from strop.engine.doomed import DoomedError
from strop.engine.engine import Engine
from strop.engine.job import Job
from strop.engine.plan import Plan, prepare
from strop.log.records import TracedSample
from strop.models.protocol import Model
from strop.programs.module import Module
from strop.programs.tree import UNKNOWN
from strop.runtime.budget import Meter
from strop.runtime.calls.scope import SCOPE
from strop.runtime.calls.trace import Branch, Recorder, usage_of
from strop.runtime.errors import BudgetError, CallError, Failure
from strop.runtime.usage import SOLVER, Spend
from strop.search.objective import Objective
from strop.search.rows import SearchRow
from strop.search.spending.budget import BudgetTracker, StepKind
from strop.search.trial import Outcome, Trial

_ATTEMPTS = 3  # at a row that the provider fails, each with the client's own retries
_OUTAGE = 20  # so many such steps in a row, and not all of one candidate, end the search
_TRACES = 5_000


class OutageError(BudgetError):
    """The provider has stopped answering, so further scores would say nothing."""


class Rollout(NamedTuple):
    trial: Trial
    row: SearchRow
    epoch: int = 1


class PendingCall:
    """A proposal under way. `await search.collect(pending)` gives its outputs."""

    def __init__(self, kind: StepKind, role: str) -> None:
        self.kind, self.role = kind, role
        self.recorder = Recorder()
        self.task: asyncio.Task[Any]


class Runner:
    """Results take effect a whole batch at a time and in order, never as they arrive."""

    def __init__(
        self,
        plan: Plan,
        engine: Engine,
        meter: Meter,
        tracker: BudgetTracker,
        traced: Iterable[SearchRow],
        ballots: bool,
    ) -> None:
        self.plan, self.engine, self.meter, self.tracker = plan, engine, meter, tracker
        self.objectives = [Objective(n, *named) for n, named in enumerate(plan.metrics.items())]
        self.after_batch: Callable[[], None] = lambda: None
        self.undeclared: set[str] = set()
        """The paths at which a model was called by a predictor that is no part of the tree."""
        self.failures: dict[str, list[Failure]] = {}
        """The proposals that came to nothing, by role."""
        self._unanswered: list[Failure] = []
        self._traced, self._ballots = set(traced), ballots
        self._samples: dict[Rollout, TracedSample] = {}
        self._kinds: dict[Trial, StepKind] = {}
        self._open: list[PendingCall] = []
        self._asked = 0
        self._failing: list[object] = []

    def kind(self, trial: Trial) -> StepKind:
        if trial not in self._kinds:
            self._kinds[trial] = trial, tuple(model.name for model in self._models(trial))
        return self._kinds[trial]

    async def score(self, runs: Iterable[Rollout], role: str | None = None) -> None:
        """Give each trial an outcome on its row, unless it has one."""
        runs = list(runs)
        for _ in range(2):  # the second pass retries the rows that the provider failed
            await self._perform([run for run in runs if _wanted(run)], role, None)

    async def samples(self, runs: Sequence[Rollout], role: str | None = None) -> list[TracedSample]:
        """The whole sample of each run."""
        found = {run: self._samples[run] for run in runs if run in self._samples}
        for _ in range(2):
            due = [run for run in runs if run not in found or (run.epoch == 1 and _wanted(run))]
            await self._perform(due, role, found)
        return [found[run] for run in runs]

    def submit(
        self, module: Module, inputs: Mapping[str, Any], role: str, draw: str
    ) -> PendingCall:
        """Start a call of `module`. It is charged when it is collected."""
        pending = PendingCall(((role, module.interface), role), role)
        self.tracker.batch([pending.kind])
        self.tracker.reserved[pending] = self.tracker.size(pending.kind) or 0.0
        self._asked += 1
        branch = Branch(f"{role}/{draw}/{self._asked}")

        async def call() -> Any:
            SCOPE.set(replace(self.engine.scope, recorder=pending.recorder, branch=branch))
            try:
                return await module.acall(**inputs)
            except CallError as error:
                return Failure.of(error)

        pending.task = asyncio.create_task(call())
        self._open.append(pending)
        return pending

    async def collect(self, pending: PendingCall) -> Any | None:
        await asyncio.wait([pending.task], timeout=self.meter.seconds_left)
        if not pending.task.done():
            raise self.meter.exhausted("max_seconds")
        self._charge(pending)
        outputs = pending.task.result()
        lost = isinstance(outputs, Failure) and outputs.provider_failed
        self._unanswered = [*self._unanswered, outputs] if lost else []
        if isinstance(outputs, Failure):
            self.failures.setdefault(pending.role, []).append(outputs)
            self._check_outage([(pending, lost)], outputs)
            return None
        return outputs

    def check_proposer(self) -> None:
        """Raise if the last proposals were lost to an outage. Rows may still be run."""
        if len(self._unanswered) >= _ATTEMPTS:
            raise BudgetError(f"the provider keeps failing to propose ({self._unanswered[-1]})")

    async def settle(self, wait: bool) -> None:
        """Charge the calls that were never collected, after waiting or cancelling."""
        tasks = [pending.task for pending in self._open]
        try:
            if tasks and wait:
                await asyncio.wait(tasks, timeout=self.meter.seconds_left)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for pending in list(self._open):
                self._charge(pending)

    def _charge(self, pending: PendingCall) -> None:
        if pending in self._open:
            self._open.remove(pending)
            del self.tracker.reserved[pending]
            spend = Spend(*usage_of(pending.recorder.events))
            self.tracker.charge(pending.kind, [(pending.role, spend)])

    def _models(self, trial: Trial) -> list[Model]:
        models = (each.llm or self.plan.ambient for each in trial.program.predictors().values())
        return [model for model in models if model]

    async def _perform(
        self, runs: list[Rollout], role: str | None, found: dict[Rollout, TracedSample] | None
    ) -> None:
        runs = list(dict.fromkeys(runs))
        for trial in dict.fromkeys(run.trial for run in runs if not run.trial.outcomes):
            await prepare(self._models(trial), self.meter)
        while runs:
            count = self.tracker.batch(self.kind(run.trial) for run in runs)
            await self._batch(runs[:count], role, found)
            runs = runs[count:]
            self.after_batch()

    async def _batch(
        self, runs: list[Rollout], role: str | None, found: dict[Rollout, TracedSample] | None
    ) -> None:
        jobs = [
            Job(t.program, row.dataset, row.example, n, t.answers.get(row)) for t, row, n in runs
        ]
        place = {id(job): run for job, run in zip(jobs, runs, strict=True)}
        done: dict[Rollout, TracedSample] = {}
        outcomes: dict[Rollout, Outcome] = {}

        def keeps(run: Rollout) -> bool:
            return found is not None or run.row in self._traced

        def emit(job: Job, sample: TracedSample) -> None:
            run = place[id(job)]
            self.undeclared.update(
                event.path
                for event in sample.events
                if event.kind == "model" and UNKNOWN in event.path.split(".")
            )
            outcomes[run] = Outcome.of(sample, run.trial.outcomes.get(run.row), self._ballots)
            sample.judge_events, sample.user_events = [], []
            done[run] = sample if keeps(run) else replace(sample, events=[], outputs=None)

        began, abandoned = time.monotonic(), self.engine.abandoned
        try:
            # One candidate's rows after another's, so that a server's prefix cache is of use.
            await self.engine.run(sorted(jobs, key=lambda job: place[id(job)].trial.number), emit)
        except DoomedError as error:
            if error.failure and error.failure.provider_failed:
                raise OutageError(f"the provider keeps failing ({error.failure})") from None
            raise
        finally:
            # What a batch that was cut short has used is charged. Its scores are not kept, since
            # which of its rows finished is a matter of timing.
            for run in filter(done.__contains__, runs):
                spends = [(role or own, spend) for own, spend in done[run].spend.items()]
                self.tracker.charge(self.kind(run.trial), spends)
            if (lost := self.engine.abandoned).calls > abandoned.calls:
                self.engine.abandoned = abandoned
                self.tracker.by_role[role or SOLVER] += Spend(lost, lost)
        if not any(sample.replayed for sample in done.values()):
            pace = (time.monotonic() - began) / len(runs)
            self.tracker.pace = min(self.tracker.pace or pace, pace)

        for run in runs:
            trial, sample, outcome = run.trial, done[run], outcomes[run]
            for objective in self.objectives:
                objective.observe(run.row, outcome)
            if run.epoch == 1:
                trial.spend = trial.spend if trial.outcomes else self.tracker.used
                trial.outcomes[run.row] = outcome
            if found is not None:
                found[run] = sample
            if keeps(run):
                self._samples[run] = sample
                if len(self._samples) > _TRACES:  # one that is wanted again comes from the cache
                    del self._samples[next(iter(self._samples))]
        steps = ((run.trial, done[run].provider_failed) for run in runs)
        self._check_outage(steps, done[runs[-1]].failure)

    def _check_outage(self, steps: Iterable[tuple[object, bool]], last: Failure | None) -> None:
        for source, provider_failed in steps:
            if provider_failed:
                self._failing.append(source)
            else:
                self._failing.clear()
        sources = set(self._failing)
        original = any(isinstance(source, Trial) and not source.number for source in sources)
        if len(self._failing) >= _OUTAGE and (len(sources) > 1 or original):
            self._failing.clear()
            raise OutageError(f"the provider keeps failing ({last})")


def _wanted(run: Rollout) -> bool:
    outcome = run.trial.outcomes.get(run.row)
    return outcome is None or 0 < outcome.provider_failures < _ATTEMPTS
