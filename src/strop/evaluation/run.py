"""One evaluation, from its checks to its finished log."""

import asyncio
import os
import sys
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from strop.data.dataset import Dataset
from strop.display.progress import showing
from strop.engine.engine import Engine
from strop.engine.job import Job
from strop.engine.options import RunOptions, check_options
from strop.engine.plan import Metrics, Plan, prepare
from strop.engine.progress import RowCounter
from strop.evaluation.estimate import Estimate, estimate
from strop.evaluation.result import Evaluation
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


class EvaluateOptions(RunOptions, total=False):
    """What `evaluate`, `run_dataset` and `Task` all take."""

    epochs: int
    """How many times to run each row."""
    resume: bool | str | os.PathLike[str] | Evaluation | None
    """A log to continue, or true for the newest of this name if there is one."""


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
        resume = options["resume"]
        if isinstance(resume, Evaluation) and not (resume := resume.log_path):
            raise ConfigError("That evaluation has no log to resume. Use its .save(path) first.")
        path = log_to_resume(resume, log_dir(options["dir"]), self.name)
        if path is None:
            return await self._record(start, self._jobs(dataset, start.epochs))
        with open_to_append(path) as file:
            log = Log.read(path)
            check_same_run(log, start)
            start = replace(start, metrics=start.metrics or log.start.metrics)
            jobs = self._jobs_to_resume(dataset, log)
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
            data=replace(log.start.data, fingerprint=dataset.fingerprint),
        )
        return await self._record(start, jobs())

    async def estimate(self) -> Estimate:
        """Make every check that a run would, and say what it is likely to use."""
        dataset = await self._load()
        return estimate(self.plan, self.name, dataset, self.options["epochs"])

    async def _load(self) -> Dataset:
        dataset: Dataset = await call_user(self.plan.load, self.data, self.options["columns"])
        return dataset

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

    def _jobs_to_resume(self, dataset: Dataset, log: Log) -> Iterator[Job]:
        """First what is missing, so that a small budget makes progress; then grading afresh."""
        graded = bytearray()
        for job in self._jobs(dataset, log.start.epochs, log):
            earlier = job.earlier
            redo = bool(earlier and earlier.error and earlier.provider_failed)
            graded.append(bool(earlier and earlier.marks and not earlier.provider_failed))
            if redo or not earlier or (self.plan.metrics and not graded[-1]):
                yield replace(job, redo=redo)
        if self.plan.metrics:
            yield from compress(self._jobs(dataset, log.start.epochs, log), graded)

    async def _record(
        self, start: Start, jobs: Iterator[Job], writer: LogWriter | None = None
    ) -> Evaluation:
        options = self.options
        engine = Engine(self.plan, options, self.meter)
        counter = RowCounter(start, engine.client)
        writer = writer or self._new_log(start)

        def emit(job: Job, sample: TracedSample) -> None:
            writer.append(sample)
            counter.add(sample)
            outputs, types = sample.outputs, sample.types
            if (
                outputs
                and types
                and not restore(salvage(outputs), types, job.program.__signatures__)
            ):
                self.live[sample.row, sample.epoch] = outputs

        stopped, raised = None, None
        try:
            async with engine:
                with showing(counter.line, options["progress"]):
                    await engine.run(jobs, emit)
        except BudgetError as error:
            stopped = str(error)
        except BaseException as error:
            stopped, raised = _reason(error), error
            raise
        finally:
            writer.close(stopped, engine.abandoned)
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


def _reason(error: BaseException) -> str:
    interrupted = isinstance(error, asyncio.CancelledError)
    return "it was interrupted" if interrupted else Failure.of(error).message


def _default_name(data: Any, program: Module) -> str:
    return Path(data).stem if isinstance(data, str | os.PathLike) else program.__label__
