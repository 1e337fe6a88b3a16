"""One evaluation, from its checks to its finished log."""

import asyncio
import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from strop.data.dataset import Dataset
from strop.display.progress import showing
from strop.engine.engine import Engine
from strop.engine.estimate import Estimate, estimate
from strop.engine.job import Job
from strop.engine.options import RunOptions, check_options
from strop.engine.plan import Metrics, Plan, describe_models, prepare
from strop.engine.progress import RowCounter
from strop.engine.replay import ChangedError, check_replayed, check_same_weights
from strop.evaluation.result import Evaluation, find_run
from strop.evaluation.rows import check_column
from strop.evaluation.stopping import Stopper
from strop.log.reader import Log
from strop.log.records import Start, TracedSample
from strop.log.resume import check_same_rows, check_same_run, log_to_resume
from strop.log.writer import LogWriter, new_path, now, open_to_append
from strop.programs.module import Module
from strop.runtime.budget import Meter
from strop.runtime.calls.scope import log_dir
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.encoding import salvage
from strop.runtime.errors import BudgetError, ConfigError, Failure, StropError
from strop.runtime.usage import NO_USAGE
from strop.signatures.restoring import restore
from strop.stats.margins import Margin


class EvaluateOptions(RunOptions, total=False):
    """What `evaluate`, `run_dataset` and `Task` all take."""

    epochs: int
    """How many times to run each row."""
    resume: bool | str | os.PathLike[str] | Evaluation | None
    """A log to continue, or true for the newest of this name if there is one."""
    replay: bool
    """Whether resuming first runs the program on the logged replies, to see that it is the same."""
    batch: bool | None
    """Whether to use the providers' batch APIs: half the price, and up to a day for each round.
    By default, only if the run being resumed did."""
    against: str | os.PathLike[str] | Evaluation | None
    """A baseline. Rows run in a random order, until the comparison with it is settled."""
    margin: Margin
    """With `against`, the loss that is accepted: one for all metrics, or for each by name."""


class Run:
    """`evaluation` holds what has finished, however the run ended."""

    def __init__(
        self,
        program: Module,
        data: Any,
        metrics: Metrics | None,
        options: EvaluateOptions,
        *,
        whole: bool = True,
    ) -> None:
        """`whole` is false for one step of a task, whose `llm` may be for the other step."""
        options = check_options(options, EvaluateOptions)
        self.plan = Plan.of(program, metrics, options["llm"], llm_needed=whole)
        self.data = data
        self.options = options
        self.name = options["name"] or _default_name(data, program)
        self.meter = Meter(budget) if (budget := options["budget"]) else None
        self.evaluation: Evaluation | None = None
        self.live: dict[tuple[int, int], dict[str, Any]] = {}
        """By row and epoch, the outputs that could not be rebuilt from the log."""

    async def solve(self) -> Evaluation:
        """Run and score every row, or those that the log being resumed lacks."""
        plan, options = self.plan, self.options
        dataset = await self._load()
        await prepare([*plan.solvers, *plan.judges], self.meter)
        start = await plan.describe(self.name, dataset, options["epochs"])
        check_column("cluster", options["cluster"], dataset.columns)
        start = replace(start, cluster=options["cluster"], batch=bool(options["batch"]))
        resume = options["resume"]
        if isinstance(resume, Evaluation) and not (resume := resume.log_path):
            raise ConfigError("That evaluation has no log to resume. Use its .save(path) first.")
        path = log_to_resume(resume, log_dir(options["dir"]), self.name)
        if path is None:
            jobs = self._jobs(dataset, start.epochs)
            return await self._record(
                start, jobs, stopper=await call_user(self._stopper, start, jobs)
            )
        with open_to_append(path) as file:
            log = Log.read(path)
            check_same_run(log, start)
            await check_same_weights(log, plan.solvers)
            if options["batch"] is None:  # what it left at the provider is paid for
                options["batch"] = log.start.batch
            start = replace(start, models=log.start.models, batch=options["batch"])
            if options["replay"]:
                await self._replay(dataset, log)
            jobs = self._jobs_to_resume(dataset, log, same_judges=start.judges == log.start.judges)
            start = replace(start, cluster=start.cluster or log.start.cluster)
            if start.metrics:
                start = replace(start, regrades=True)
            else:
                start = replace(start, metrics=log.start.metrics, judges=log.start.judges)
            return await self._record(start, jobs, LogWriter(log, file, start))

    async def rescore(self, solved: "Run") -> Evaluation:
        """Score the answers of another run, in a new log."""
        assert solved.evaluation
        plan, log = self.plan, solved.evaluation.log
        dataset = await self._load()
        check_same_rows(log, dataset)
        await prepare(plan.judges, self.meter)

        def jobs() -> Iterator[Job]:
            for job in self._jobs(dataset, log.start.epochs, log):
                if earlier := job.earlier:
                    earlier.marks, earlier.judge_spent = {}, NO_USAGE
                    earlier.outputs = solved.live.get((earlier.row, job.epoch), earlier.outputs)
                    yield job

        start = replace(
            log.start,
            name=self.name,
            created=now(),
            metrics=plan.describe_metrics(dataset.columns),
            judges=await describe_models(plan.judges),
            regrades=False,
            data=replace(log.start.data, fingerprint=dataset.fingerprint),
        )
        return await self._record(start, jobs())

    async def estimate(self) -> Estimate:
        """Make every check that a run would, and say what it is likely to use."""
        dataset = await self._load()
        return estimate(
            self.plan, self.name, dataset, self.options["epochs"], bool(self.options["batch"])
        )

    async def _load(self) -> Dataset:
        dataset: Dataset = await call_user(self.plan.load, self.data, self.options["columns"])
        return dataset

    def _stopper(self, start: Start, jobs: Iterator[Job]) -> Stopper | None:
        baseline, margin = self.options["against"], self.options["margin"]
        if baseline is None and margin is not None:
            raise ConfigError("margin= is for a comparison. Pass a baseline with against=.")
        if baseline is None or not start.metrics:
            return None
        if isinstance(baseline, str | os.PathLike):
            baseline = find_run(baseline, self.options["dir"], whole=True)
        if not isinstance(baseline, Evaluation):
            found = type(baseline).__name__
            raise ConfigError(f"against= takes an evaluation, its log or its name, not {found}.")
        # Each round of a stopping test would be another wait of up to a day.
        return Stopper(baseline, start, jobs, margin, early=not self.options["batch"])

    def _jobs(self, dataset: Dataset, epochs: int, log: Log | None = None) -> Iterator[Job]:
        """A job for each row and epoch, with the sample that `log` has for it."""
        program = self.plan.program
        stored = log.read_samples(TracedSample) if log else iter(())
        position, sample = next(stored, (None, None))
        for example in dataset:
            for epoch in range(1, epochs + 1):
                if sample and position == example.index * epochs + epoch - 1:
                    yield Job(program, dataset, example, epoch, sample)
                    position, sample = next(stored, (None, None))
                else:
                    yield Job(program, dataset, example, epoch)

    async def _replay(self, dataset: Dataset, log: Log) -> None:
        """Refuse a program that, given the log's replies, does not do what the log says it did."""
        jobs = (
            replace(job, redo=True, replay=True)
            for job in self._jobs(dataset, log.start.epochs, log)
            if job.earlier and not _to_redo(job.earlier)
        )

        def check(job: Job, sample: TracedSample) -> None:
            assert job.earlier
            # An object's JSON may be no more than its address, so today's is taken as it comes.
            check_replayed(job.earlier, sample, by_value=not self._keep_live(job, sample))

        engine = Engine(dataclasses.replace(self.plan, metrics={}), self.options, self.meter)

        def line() -> str:
            return f"{self.name:.24}: {engine.finished:,} logged rows replayed"

        try:
            async with engine:
                with showing(line, self.options["progress"], lambda: engine.finished):
                    await engine.run(jobs, check)
        except ChangedError as error:
            raise ConfigError(
                f"Cannot resume {log.path}, because the program changed: {error}. Run without "
                "resume= to start a new log. If it has not changed, but it or its tools vary from "
                "run to run, pass replay=False to keep the logged answers."
            ) from None

    def _jobs_to_resume(self, dataset: Dataset, log: Log, same_judges: bool) -> Iterator[Job]:
        """First grading what is there, which the judges' logged replies make free."""
        for job in self._jobs(dataset, log.start.epochs, log):
            if (earlier := job.earlier) and not _to_redo(earlier):
                live = self.live.get((earlier.row, job.epoch))
                earlier.outputs = live or earlier.outputs
                if self.plan.metrics or live:
                    yield replace(job, replay=same_judges)
        for job in self._jobs(dataset, log.start.epochs, log):
            if not job.earlier or _to_redo(job.earlier):
                yield replace(job, redo=True)

    def _keep_live(self, job: Job, sample: TracedSample) -> bool:
        """Keep outputs that the log could not give back, and say whether these are such."""
        outputs, types = sample.outputs, sample.types
        known = job.program.__signatures__
        if outputs and (sample.redacted or (types and not restore(salvage(outputs), types, known))):
            self.live[sample.row, sample.epoch] = outputs
            return True
        return False

    async def _record(
        self,
        start: Start,
        jobs: Iterator[Job],
        writer: LogWriter | None = None,
        stopper: Stopper | None = None,
    ) -> Evaluation:
        options = self.options
        engine = Engine(self.plan, options, self.meter)
        counter = RowCounter(start, engine.client)
        writer = writer or self._new_log(start)

        def emit(job: Job, sample: TracedSample) -> None:
            writer.append(sample)
            counter.add(sample)
            self._keep_live(job, sample)
            if stopper:
                stopper.add(sample)

        stopped, raised = None, None
        try:
            async with engine:
                with showing(counter.line, options["progress"], lambda: engine.finished):
                    for some in stopper.rounds() if stopper else [jobs]:
                        await engine.run(some, emit)
        except BudgetError as error:
            stopped = str(error)
        except BaseException as error:
            stopped, raised = _reason(error), error
            raise
        finally:
            writer.close(
                stopped,
                engine.abandoned,
                resent=engine.client.retries,
                stopping=stopper.stopping if stopper else None,
                **engine.unseen.findings(),
            )
            self.evaluation = Evaluation(writer.log)
            if isinstance(raised, StropError):
                raised.evaluation = self.evaluation
            elif isinstance(raised, asyncio.CancelledError) and writer.log.path:
                print(f"Stopped. Continue with resume={str(writer.log.path)!r}.", file=sys.stderr)
        await call_user(self.evaluation.loaded)
        return self.evaluation

    def _new_log(self, start: Start) -> LogWriter:
        if not self.options["log"]:
            return LogWriter(Log(None, start), None, start)
        path = new_path(log_dir(self.options["dir"]), start.name)
        return LogWriter(Log(path, start), open_to_append(path), start)


def _to_redo(logged: TracedSample) -> bool:
    return logged.redacted or bool(logged.error and logged.provider_failed)


def _reason(error: BaseException) -> str:
    interrupted = isinstance(error, asyncio.CancelledError)
    return "it was interrupted" if interrupted else Failure.of(error).message


def _default_name(data: Any, program: Module) -> str:
    return Path(data).stem if isinstance(data, str | os.PathLike) else program.__label__
