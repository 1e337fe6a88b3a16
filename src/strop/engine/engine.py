"""The one engine: it takes jobs, runs as many at once as the limits allow, and emits samples."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from strop.engine.concurrency import Concurrency
from strop.engine.doomed import FailureWatch
from strop.engine.job import Job, perform
from strop.engine.options import RunOptions
from strop.engine.plan import Plan
from strop.engine.unseen import Unseen
from strop.log.records import TracedSample
from strop.models.cache import Cache
from strop.models.capture import hooks
from strop.models.client import Client
from strop.models.defaults import ambient_model
from strop.runtime.budget import Meter
from strop.runtime.calls.scope import LOOP_THREAD, Scope, current
from strop.runtime.calls.trace import usage_of
from strop.runtime.concurrency.collector import collecting_less_often
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.errors import BudgetError, ConfigError
from strop.runtime.usage import NO_USAGE, total

if TYPE_CHECKING:
    from strop.engine.ray import Cluster
    from strop.models.batches.client import BatchClient

Emit = Callable[[Job, TracedSample], None]

_ROWS_WITHOUT_MODEL = 16


class Engine:
    """Any number of calls of `run` may be under way, all under the same limits and budget.

    >>> async with Engine(plan, options, meter) as engine:
    ...     await engine.run(jobs, lambda job, sample: ...)
    """

    def __init__(
        self, plan: Plan, options: RunOptions, meter: Meter | None, *, searching: bool = False
    ) -> None:
        self.metrics = plan.metrics
        self.limits = Concurrency.of(options["concurrency"])
        self.finished = self.failed = 0
        self._watch = FailureWatch(plan.program, searching, on=self.limits.max_errors is None)
        self.abandoned = NO_USAGE
        """What was spent on rows that were stopped before they had an answer."""
        fixed, outer = self.limits.max_active, current()
        if outer.client:  # a run within a row spends from the outer run's budget
            meter = meter or outer.client.meter
        cache = Cache() if options["cache"] else None
        shared = plan.llm, cache, meter, Semaphore(fixed) if fixed else None
        self._rows = Semaphore(fixed or _ROWS_WITHOUT_MODEL)
        self._batches = self._batch_client(plan, *shared) if options.get("batch") else None
        self.client: Client = self._batches or Client(*shared)
        self._cluster: Cluster | None = None
        self._runs_user_code = any(metric.runs_user_code for metric in self.metrics.values())
        self.unseen = Unseen(plan.program, meter, on_ray=self.limits.backend == "ray")
        self.scope = Scope(
            llm=ambient_model(),
            client=self.client,
            listeners=outer.listeners,
            waiter=(outer.waiter or LOOP_THREAD) if fixed == 1 and not self._batches else None,
        )

    def _batch_client(self, plan: Plan, *shared: Any) -> "BatchClient":
        from strop.models.batches.client import BatchClient, check_batched

        if self.limits.backend == "ray":
            raise ConfigError("batch=True does not go with Ray: the provider does the work.")
        for model in (*plan.solvers, *plan.judges):
            check_batched(model)
        # Users' sync code keeps a thread while it waits for a model. A metric seldom calls one.
        in_metric = any(metric.runs_user_code for metric in plan.metrics.values())
        self._most_rows = (
            2000 if plan.program.__runs_user_code__ else 10_000 if in_metric else 50_000
        )
        calls = max(1, len(plan.program.predictors())) + len(plan.judges)
        return BatchClient(*shared, rows=self._rows, calls_per_row=calls)

    async def __aenter__(self) -> Self:
        if self.limits.backend == "ray":
            from strop.engine.ray import Cluster

            self._cluster = await Cluster.start(self.metrics, self.scope, self.limits)
            self.rows_at_once()
        if self._batches:
            self._batches.start()
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if self._batches:
            self._batches.close(finished=isinstance(error, BudgetError | None))
        self.client.ended = True
        self.abandoned += total(self.client.untraced)
        self.unseen.finish()
        if self._cluster:
            await self._cluster.close()
        if self.client.cache:
            self.client.cache.close()

    async def run(self, jobs: Iterable[Job], emit: Emit) -> None:
        """Emit one sample for each job, as it finishes.

        Raises whatever stops the run. After a `BudgetError` the rows under way may finish, since
        their requests are paid for; after any other error they are cancelled at once.
        """
        meter = self.client.meter
        try:
            async with asyncio.timeout(meter.seconds_left if meter else None) as limit:
                with collecting_less_often():
                    await _WorkerPool(self, self._watch.order(iter(jobs)), emit).finish()
        except TimeoutError:
            if not (meter and limit.expired()):
                raise
            raise meter.exhausted("max_seconds") from None

    def rows_at_once(self) -> int:
        """How many rows to run at once: enough to keep the models busy, if they can all finish."""
        if self._batches:  # most of them are only waiting, and the budget is kept at submission
            return self._most_rows
        if not (rows := self.limits.max_active):
            slots = sum([limiter.limit for limiter in self.client.limiters])
            # Some rows are busy elsewhere. With none to spare, no request has to queue.
            spare = 4 + slots // 2 if self._runs_user_code or self.client.retries else 0
            rows = slots + spare if slots else _ROWS_WITHOUT_MODEL
            rows = max(rows, self._cluster.width) if self._cluster else rows
        if meter := self.client.meter:  # a row that the budget cuts short is paid for in vain
            rows = max(1, meter.rows_that_fit(rows))
        self._rows.limit = rows
        return rows

    async def run_job(self, job: Job, emit: Emit) -> None:
        if not self._rows.try_enter():
            await self._rows.enter()
        sample, watch = job.blank(), self._watch
        number = watch.begin() if watch.on else 0
        self._runs_user_code |= job.program.__runs_user_code__
        if self._runs_user_code:
            hooks.install()
        try:
            if self._cluster:
                await self._cluster.perform(job, sample)
            else:
                scope = self.scope
                if job.replay:
                    scope = replace(scope, client=job.client(self.client))
                await perform(job, sample, self.metrics, scope, self.limits.row_timeout)
        except BaseException:
            if job.earlier is None or job.redo:
                if sample.outputs is not None or sample.error:
                    emit(job, sample)  # the answer is paid for, and can be scored later
                else:
                    self.abandoned += usage_of(sample.all_events)[1]
            raise
        finally:
            self._rows.leave()
        if self.client.meter:
            self.client.meter.note_row(usage_of(sample.all_events)[0])
        emit(job, sample)
        self.finished += 1
        if self._runs_user_code:
            self.unseen.note(sample, is_new=job.redo or not job.earlier)
        if job.replay and job.redo:  # its failure is an old one
            return
        if watch.on:
            watch.end(number, job, sample)
        if sample.failure:
            self.failed += 1
            if (most := self.limits.max_errors) is not None and self.failed > most:
                raise BudgetError(f"more than max_errors={most} samples failed")


class _WorkerPool:
    """The workers of one `run`. Each takes job after job, and starts another if there is room."""

    def __init__(self, engine: Engine, jobs: Iterator[Job], emit: Emit) -> None:
        self.engine, self.jobs, self.emit = engine, jobs, emit
        self.workers: set[asyncio.Task[None]] = set()
        self.size = 0
        self.error: BaseException | None = None

    async def finish(self) -> None:
        try:
            self.grow()
            while self.workers:
                await asyncio.wait(self.workers)
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.gather(*self.workers, return_exceptions=True)
            raise
        if self.error:
            raise self.error

    def grow(self) -> None:
        while self.size < self.engine.rows_at_once() and (job := next(self.jobs, None)):
            self.size += 1
            worker = asyncio.create_task(self.work(job))
            self.workers.add(worker)
            worker.add_done_callback(self.workers.discard)

    def cancel(self) -> None:
        self.jobs = iter(())
        for worker in self.workers - {asyncio.current_task()}:
            worker.cancel()

    async def work(self, job: Job | None) -> None:
        try:
            while job:
                await self.engine.run_job(job, self.emit)
                if not job.example.index % 64:  # a row may never have waited for anything
                    await asyncio.sleep(0)
                if (limit := self.engine.rows_at_once()) > self.size:
                    self.grow()
                job = next(self.jobs, None) if self.size <= limit else None
        except BudgetError as error:
            self.jobs = iter(())
            self.error = self.error or error
        except (Exception, KeyboardInterrupt) as error:
            self.cancel()
            self.error = error if isinstance(self.error, BudgetError | None) else self.error
        finally:
            self.size -= 1
