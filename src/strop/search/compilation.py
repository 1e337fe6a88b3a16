"""One compile, from its checks to its confirmed result."""

import asyncio
import contextlib
import dataclasses
import math
import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from strop.display.progress import bar, retries, showing
from strop.display.text import inert, number
from strop.engine.concurrency import Concurrency
from strop.engine.engine import Engine
from strop.engine.plan import Metrics, Plan, named_metrics, prepare
from strop.evaluation.run import check_options
from strop.log.writer import new_path, now
from strop.models.protocol import Model
from strop.programs.module import Module
from strop.programs.saving import State
from strop.runtime.budget import Budget, Meter
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.encoding import salvage
from strop.runtime.errors import (
    BudgetError,
    ConfigError,
    Failure,
    MetricError,
    StorageError,
)
from strop.runtime.scope import log_dir
from strop.search.budget import Ledger
from strop.search.confirm import held_out
from strop.search.pareto import trade_offs
from strop.search.record import (
    SUFFIX,
    HeldOut,
    SearchRecord,
    Status,
    TrialRecord,
    Verdict,
    changes_from,
    write_search,
)
from strop.search.result import OptimizationResult
from strop.search.runner import OutageError, Rollout, Runner
from strop.search.search import Optimizer, Search
from strop.search.splits import FEWEST_TO_SPLIT, Sets
from strop.search.trial import Trial

_FOR_OWN_ROWS, _FOR_TESTSET = 0.15, 0.25  # the most of a budget that is kept for the confirmation
_REFRESH = 1.0  # seconds between rewrites of the record


class CompileOptions(TypedDict, total=False):
    """What `compile` takes besides a program, an optimizer, training rows and a metric."""

    valset: Any
    """Rows that choose between candidates. By default they are split from `trainset`."""
    testset: Any
    """Rows that confirm the gain. By default a share is set aside, if there are enough."""
    llm: Model | str | None
    budget: Budget | None
    cache: bool
    concurrency: int | Concurrency | None
    progress: bool | None
    columns: Mapping[str, str] | None
    name: str | None
    dir: str | os.PathLike[str] | None
    log: bool
    """False writes no record. Default true."""


class Compilation:
    """Make one with `prepare`, which spends nothing."""

    def __init__(
        self, plan: Plan, optimizer: Optimizer, sets: Sets, options: CompileOptions
    ) -> None:
        self.optimizer, self.sets, self.options = optimizer, sets, options
        self.outline = optimizer.outline(plan.program, sets)
        self.name = options.get("name") or type(optimizer).__name__
        self.budget = options.get("budget") or Budget()
        self.meter = Meter(self.budget, count_replays=True)
        self.ledger = Ledger(self.budget, self.outline.steps + 2 * len(sets.test))
        engine = Engine(
            plan.metrics,
            llm=plan.llm,
            cache=options.get("cache", True),
            concurrency=options.get("concurrency"),
            meter=self.meter,
        )
        self.runner = Runner(plan, engine, self.ledger, traced=sets.train)
        self.search = Search(self.runner, sets, optimizer.seed)
        self.status: Status = "running"
        self.confirming = False
        self.comparison: HeldOut | None = None
        self.path: Path | None = None
        self._created, self._written = now(), 0.0
        self._original = plan.program.state()
        self._changes: dict[Trial, State] = {}

    @classmethod
    async def prepare(
        cls,
        program: Module,
        optimizer: Optimizer,
        trainset: Any,
        metric: Metrics | None,
        options: CompileOptions,
    ) -> "Compilation":
        _check(optimizer, metric, options)
        spends = optimizer.needs.metric or not isinstance(program, Module)
        plan = _plan(program, metric, options.get("llm"), optimizer) if spends else None
        reading = plan or _plan_without_models(program, metric)
        sources = trainset, options.get("valset"), options.get("testset")
        sets: Sets = await call_user(
            Sets.of, reading, optimizer.needs, sources, options.get("columns"), optimizer.seed
        )
        if sets.test and not plan:
            plan = _plan(program, metric, options.get("llm"), optimizer)
        self = cls(plan or reading, optimizer, sets, options)
        if plan:
            own = [self.search.model(model) for model in optimizer.models()]
            await prepare([*plan.solvers, *plan.judges, *own], self.meter)
        return self

    @property
    def plan_text(self) -> str:
        sizes, caps = self.sets.sizes, self.ledger.caps
        uses = {"train": "to learn from", "val": "to choose by", "test": "held out to confirm"}
        rows = ", ".join(f"{sizes[name]:,} {use}" for name, use in uses.items() if sizes[name])
        text = f"{type(self.optimizer).__name__} will {self.outline.text}. Rows: {rows}."
        if "max_steps" not in caps:
            return f"{text} Budget: {', '.join(f'{n}={cap:,.10g}' for n, cap in caps.items())}."
        if caps["max_steps"]:
            return f"{text} Budget: at most {caps['max_steps']:,} runs of a row and proposals."
        return text

    async def run(self, *, answer_interrupt: bool) -> OptimizationResult:
        """Search and confirm. With `answer_interrupt`, cancelling gives the best so far."""
        progress = self.options.get("progress")
        for note in self.sets.notes:
            warnings.warn(note, stacklevel=2)
        if self.options.get("log", True):
            self.path = new_path(log_dir(self.options.get("dir")), self.name, SUFFIX)
            write_search(self.path, self.record())
        if not (self.outline.steps or self.sets.test):
            progress = False
        if progress is not False:
            print(inert(self.plan_text), file=sys.stderr)
        self.runner.after_batch = self._refresh
        try:
            async with self.runner.engine:
                with showing(self._line, progress):
                    try:
                        await self._search_and_confirm()
                    finally:
                        await self.runner.settle(wait=False)
        except asyncio.CancelledError:
            self.status, self.search.stopped = "interrupted", "it was interrupted"
            if not answer_interrupt:
                raise
        except BaseException as error:
            self.status, self.search.stopped = "failed", Failure.of(error).message
            raise
        finally:
            record = self.record()
            self._write(record)
        if self.runner.unaddressed:
            warnings.warn(self._unaddressed(), stacklevel=2)
        programs = [trial.program for trial in self.search.trials]
        return OptimizationResult(record, programs, self.path)

    async def _search_and_confirm(self) -> None:
        search, runner, budget = self.search, self.runner, self.budget
        self.ledger.held_back = self._confirmation_share
        if budget.max_seconds is not None and self.sets.test:
            seconds = budget.max_seconds * (1 - _FOR_OWN_ROWS / 2)
            self.meter.budget = dataclasses.replace(budget, max_seconds=seconds)
        status: Status = "complete"
        try:
            search.best = await self.optimizer.optimize(search, search.original)
            if search.ran_out and not any(trial.outcomes for trial in search.trials[1:]):
                status = "partial"  # ending with the budget is the plan, but not this soon
        except BudgetError as error:
            status, search.stopped = "partial", str(error)
            if self.meter.budget is not budget and "max_seconds" in search.stopped:
                search.stopped = str(Meter(budget).exhausted("max_seconds"))
            if isinstance(error, OutageError):
                self.status = status
                return
        await runner.settle(wait=True)

        self.ledger.held_back, self.meter.budget = lambda: 0.0, budget
        if search.best is not search.original and self.sets.test:
            self.confirming = True
            pair = search.original, search.best
            with contextlib.suppress(BudgetError):  # fewer rows only widen the interval
                runs = (Rollout(trial, case) for case in self.sets.test for trial in pair)
                await runner.score(runs, role="confirmation")
            self.comparison = await call_user(held_out, search.scales[0], *pair, self.sets.test)
        self.status = status

    def _confirmation_share(self) -> float:
        rows = len(self.sets.test)
        if "max_steps" in self.ledger.caps or not rows:
            return 2 * rows / (self.ledger.caps.get("max_steps") or 1)
        most = _FOR_OWN_ROWS if self.options.get("testset") is None else _FOR_TESTSET
        pair = self.search.original, self.search.best
        sizes = [self.ledger.size(self.runner.kind(trial)) for trial in pair]
        return min(most, rows * sum(math.inf if size is None else size for size in sizes))

    def record(self) -> SearchRecord:
        search, comparison = self.search, self.comparison
        worse = comparison is not None and comparison.verdict == "worse"
        chosen = search.original if worse else search.best
        verdict: Verdict = "unchanged" if search.best is search.original else "unconfirmed"
        scale = next(iter(search.scales), None)
        shared = [c for c in self.sets.val if all(c in trial.outcomes for trial in search.front)]
        front = trade_offs(search.scales, search.front, shared) if shared else []
        return SearchRecord(
            name=self.name,
            optimizer=type(self.optimizer).__name__,
            created=self._created,
            updated=now(),
            status=self.status,
            stopped=None if self.status == "running" else search.stopped,
            plan=self.plan_text,
            budget=self.ledger.caps,
            metric=scale.name if scale else None,
            higher_is_better=scale.higher_is_better if scale else True,
            rows=self.sets.sizes,
            original=self._original,
            trials=[self._describe(trial, chosen) for trial in search.trials],
            best=search.best.number,
            chosen=chosen.number,
            front=[trial.number for trial in front],
            front_scores=[
                {each.name: each.sign * each.merit(trial, shared) for each in search.scales}
                for trial in front
            ],
            spend=dict(self.ledger.by_role),
            verdict=comparison.verdict if comparison else verdict,
            held_out=comparison,
            notes=self._notes(),
        )

    def _describe(self, trial: Trial, chosen: Trial) -> TrialRecord:
        if trial not in self._changes:
            self._changes[trial] = changes_from(self._original, trial.program.state())
        val = trial.met(self.sets.val)
        cases = val or trial.met(self.sets.train)
        scores = {
            scale.name: scale.sign * scale.merit(trial, cases) if cases and scale.extremes else None
            for scale in self.search.scales
        }
        return TrialRecord(
            number=trial.number,
            parents=[parent.number for parent in trial.parents],
            note=trial.note,
            status="chosen" if trial is chosen else "dropped" if trial.dropped else "kept",
            score=next(iter(scores.values()), None),
            scores=scores,
            rows=len(cases),
            scored_on="val" if val else "train" if cases else None,
            failures=sum(trial.outcomes[case].failed for case in cases),
            spend=trial.spend,
            changes=self._changes[trial],
            facts=salvage(trial.facts),
        )

    def _notes(self) -> list[str]:
        search, test = self.search, self.sets.test
        notes = [*self.sets.notes, *search.notes]
        if self.runner.unaddressed:
            notes.append(self._unaddressed())
        for role, failures in self.runner.failures.items():
            causes = Counter(failure.cause for failure in failures)
            listed = ", ".join(f"{count:,} {cause}" for cause, count in causes.items())
            notes.append(f"Some {role} calls gave nothing to use ({listed}): {failures[0].message}")
        outcomes = [outcome for trial in search.trials for outcome in trial.outcomes.values()]
        if lost := sum(bool(outcome.outages) for outcome in outcomes):
            notes.append(f"The provider failed {lost:,} runs. The same call again retries those.")
        if outcomes and all(outcome.failed for outcome in outcomes):
            notes.append("Every run failed. Evaluate the program to see why.")
        if self.status == "running" or search.best is search.original or not search.scales:
            return notes
        if not test and self.options.get("testset") is None:
            notes.append(
                f"No rows were held out. Pass testset=, or {FEWEST_TO_SPLIT} rows or more."
            )
        elif (rows := self.comparison.rows if self.comparison else 0) < len(test):
            notes.append(f"The confirmation covers {rows:,} of the {len(test):,} held-out rows.")
        return notes

    def _unaddressed(self) -> str:
        return (
            f"A predictor ran at {', '.join(map(repr, sorted(self.runner.unaddressed)))}, but no "
            "field of the program holds it, so it was not optimized. Declare it as a field."
        )

    def _refresh(self) -> None:
        if self.path and (began := time.monotonic()) >= self._written + _REFRESH:
            self._write(self.record())
            # A large record is written less often, to stay a small part of the time.
            self._written = began + 20 * (time.monotonic() - began)

    def _write(self, record: SearchRecord) -> None:
        try:
            if self.path:
                write_search(self.path, record)
        except StorageError as error:  # what was paid for matters more than its record
            warnings.warn(f"{error} The search goes on without its record.", stacklevel=2)
            self.path = None

    def _line(self) -> str:
        search = self.search
        stage = "confirming" if self.confirming else f"{len(search.trials):,} trials"
        parts = [f"{self.name:.24} {bar(self.ledger.taken)} {stage}"]
        if search.scales and (cases := search.best.met(self.sets.val)):
            score = search.scales[0].sign * search.merit(search.best, cases)
            parts.append(f"best {number(score)} on {len(cases):,} rows")
        parts.append(str(self.meter.spent))
        return " · ".join(parts + retries(self.runner.engine.client))


def _check(optimizer: Optimizer, metric: Metrics | None, options: CompileOptions) -> None:
    if not isinstance(optimizer, Optimizer):
        found = f"{optimizer.__name__}" if isinstance(optimizer, type) else f"{optimizer!r:.40}"
        raise ConfigError(f"The optimizer must be one such as strop.GEPA(), not {found}.")
    if isinstance(optimizer.seed, bool) or not isinstance(optimizer.seed, int):
        raise ConfigError(f"seed must be a whole number, not {optimizer.seed!r:.40}.")
    check_options(options, CompileOptions, "compile has no option")
    if metric is None or metric == {}:
        if optimizer.needs.metric:
            raise MetricError(f"{type(optimizer).__name__} needs a metric. Pass metric=.")
        if options.get("testset") is not None:
            raise MetricError("testset= needs a metric to confirm the gain by. Pass metric=.")


def _plan(
    program: Module, metric: Metrics | None, llm: Model | str | None, optimizer: Optimizer
) -> Plan:
    return Plan.of(program, metric, llm, llm_needed=None not in optimizer.models())


def _plan_without_models(program: Module, metric: Metrics | None) -> Plan:
    """Enough to read the rows by, for a compile that may never call a model."""
    return Plan(program, named_metrics(metric), None, None, [])
