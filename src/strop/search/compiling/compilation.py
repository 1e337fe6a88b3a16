"""One compile under way: the search, then the confirmation of its winner on held-out rows."""

import asyncio
import contextlib
import dataclasses
import math
import sys
import warnings
from typing import Any

from strop.display.progress import bar, showing
from strop.display.text import inert, number
from strop.engine.engine import Engine
from strop.engine.options import RunOptions
from strop.engine.plan import Plan
from strop.engine.progress import retries
from strop.log.writer import new_path
from strop.runtime.budget import Budget, Meter
from strop.runtime.calls.scope import log_dir
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.errors import BudgetError, Failure
from strop.search.compiling.confirm import held_out
from strop.search.compiling.preflight import check_prompts_are_sent
from strop.search.compiling.recording import RecordKeeper
from strop.search.margin import saving_of
from strop.search.optimizer import Optimizer, run_optimizer
from strop.search.record import SUFFIX, SearchStatus, running, write_search
from strop.search.result import OptimizationResult
from strop.search.search import Search
from strop.search.spending.budget import BudgetTracker
from strop.search.spending.runner import OutageError, Rollout, Runner
from strop.search.splits import Splits

_FOR_OWN_ROWS, _FOR_TESTSET = 0.15, 0.25  # the most of a budget that is kept for the confirmation
_FOR_MARGIN = 0.75  # ruling out a small loss takes more rows than choosing does


class CompileOptions(RunOptions, total=False):
    """What `compile` takes besides a program, an optimizer, training rows and a metric."""

    valset: Any
    """Rows that choose between candidates. By default they are split from `trainset`."""
    testset: Any
    """Rows that confirm the gain. By default a share is set aside, if there are enough."""


class Compilation:
    """Making one spends nothing."""

    def __init__(
        self, plan: Plan, optimizer: Optimizer, splits: Splits, options: CompileOptions
    ) -> None:
        self.optimizer, self.splits, self.options = optimizer, splits, options
        self.search_plan = optimizer.plan(plan.program, splits)
        self.budget = options.get("budget") or Budget()
        self.meter = Meter(self.budget, count_replays=True)
        self.tracker = BudgetTracker(self.budget, self.search_plan.steps + 2 * len(splits.test))
        engine = Engine(plan, options, self.meter, searching=True)
        ballots = splits.margin is not None
        self.runner = Runner(plan, engine, self.meter, self.tracker, splits.train, ballots)
        self.search = Search(self.runner, splits, optimizer.seed)
        kind = type(optimizer).__name__
        name, text = options.get("name") or kind, f"{kind} will {self._plan_text()}"
        self.keeper = RecordKeeper(self.search, self.runner, splits, name, kind, text)
        self.confirming = False

    async def run(self, *, answer_interrupt: bool) -> OptimizationResult:
        """Search and confirm. With `answer_interrupt`, cancelling gives the best so far."""
        keeper, spends = self.keeper, self.search_plan.steps or self.splits.test
        progress = self.options.get("progress") if spends else False
        for note in self.splits.notes:
            warnings.warn(note, stacklevel=2)
        held = contextlib.ExitStack()
        if self.options["log"]:
            keeper.path = new_path(log_dir(self.options.get("dir")), keeper.name, SUFFIX)
            held.enter_context(running(keeper.path))
            write_search(keeper.path, keeper.record())
        if progress is not False:
            print(inert(keeper.plan), file=sys.stderr)
        self.runner.after_batch = keeper.refresh
        try:
            async with self.runner.engine:
                with showing(self._progress_line, progress, lambda: self.runner.engine.finished):
                    try:
                        keeper.status = await self._search_and_confirm()
                    finally:
                        await self.runner.settle(wait=False)
        except asyncio.CancelledError:
            keeper.status, self.search.stopped = "interrupted", "it was interrupted"
            if not answer_interrupt:
                raise
        except BaseException as error:
            keeper.status, self.search.stopped = "failed", Failure.of(error).message
            raise
        finally:
            with held:
                keeper.write(record := keeper.record())
        if self.runner.undeclared:
            warnings.warn(keeper.undeclared_note, stacklevel=2)
        programs = [trial.program for trial in self.search.trials]
        return OptimizationResult(record, programs, keeper.path)

    async def _search_and_confirm(self) -> SearchStatus:
        search, budget, test = self.search, self.budget, self.splits.test
        self.tracker.set_aside = self._confirmation_share
        if budget.max_seconds is not None and test:
            seconds = budget.max_seconds * (1 - _FOR_OWN_ROWS / 2)
            self.meter.budget = dataclasses.replace(budget, max_seconds=seconds)
        status: SearchStatus = "complete"
        try:
            if self.optimizer.needs.metric:
                await check_prompts_are_sent(search)
            await run_optimizer(search, self.optimizer, search.original)
            self.runner.check_proposer()
            if search.ran_out and not any(trial.outcomes for trial in search.trials[1:]):
                status = "partial"  # ending with the budget is the plan, but not this soon
        except BudgetError as error:
            status, search.stopped = "partial", str(error)
            if self.meter.budget is not budget and "max_seconds" in search.stopped:
                search.stopped = str(Meter(budget).exhausted("max_seconds"))
            if isinstance(error, OutageError):
                return status
        await self.runner.settle(wait=True)

        self.tracker.set_aside, self.meter.budget = lambda: 0.0, budget
        if search.best is not search.original and test:
            self.confirming = True
            pair = search.original, search.best
            with contextlib.suppress(BudgetError):  # fewer rows only widen the interval
                runs = (Rollout(trial, row) for row in test for trial in pair)
                await self.runner.score(runs, role="confirmation")
            self.keeper.held_out = await call_user(held_out, search, test)
            if (margin := self.splits.margin) is not None:
                spent = self.tracker.used.cost
                self.keeper.saving = await call_user(saving_of, search, test, margin, spent)
        return status

    def _confirmation_share(self) -> float:
        count = len(self.splits.test)
        if "max_steps" in self.tracker.caps or not count:
            return 2 * count / (self.tracker.caps.get("max_steps") or 1)
        most = _FOR_TESTSET if self.splits.test_given else _FOR_OWN_ROWS
        most = most if self.splits.margin is None else _FOR_MARGIN
        pair = self.search.original, self.search.best
        sizes = [self.tracker.size(self.runner.kind(trial)) for trial in pair]
        return min(most, count * sum(math.inf if size is None else size for size in sizes))

    def _plan_text(self) -> str:
        sizes, caps = self.splits.sizes, self.tracker.caps
        uses = {"train": "to learn from", "val": "to choose by", "test": "held out to confirm"}
        rows = ", ".join(f"{sizes[name]:,} {use}" for name, use in uses.items() if sizes[name])
        text = f"{self.search_plan.text}. Rows: {rows}."
        if self.search_plan.steps and not sizes["test"]:
            text += " None is held out, so a gain cannot be confirmed."
        if "max_steps" not in caps:
            return f"{text} Budget: {', '.join(f'{n}={cap:,.10g}' for n, cap in caps.items())}."
        if caps["max_steps"]:
            return f"{text} Budget: at most {caps['max_steps']:,} runs of a row and proposals."
        return text

    def _progress_line(self) -> str:
        search = self.search
        stage = "confirming" if self.confirming else f"{len(search.trials):,} trials"
        parts = [f"{self.keeper.name:.24} {bar(self.tracker.taken)} {stage}"]
        if rows := search.best.scored(search.val):
            score = search.objective.score(search.best, rows)
            parts.append(f"best {number(score)} on {len(rows):,} rows")
        parts.append(str(self.meter.spent))
        return " · ".join(parts + retries(self.runner.engine.client))
