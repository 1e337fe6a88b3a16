"""The driver: it hands rows to the workers, and replaces a worker that dies."""

import asyncio
import itertools
import os
import sys
import warnings
from collections.abc import Mapping
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import ray
from msgspec.structs import asdict
from ray.exceptions import RayError, RayTaskError

from strop.engine.concurrency import Concurrency
from strop.engine.job import Job, labelled
from strop.engine.ray.calls import RowCalls
from strop.engine.ray.pickling import Serializer
from strop.engine.ray.session import count_cores
from strop.engine.ray.worker import Worker
from strop.log.records import Mark, TracedSample
from strop.runtime.calls.scope import SCOPE, Scope, defaults, scoped
from strop.runtime.calls.trace import Event, Listener, Recorder
from strop.runtime.errors import ConfigError, Failure, StropError
from strop.scoring.metric import Metric

_ATTEMPTS = 4
_SHARED_ATTEMPTS = 2  # then a row has a worker to itself, so only one that kills workers fails
_STOP_SECONDS = 0.4  # that a stopped row gets to say how far it got

# Ray's default of 1,000 calls at once would let waiting rows shut out their own answers.
_Actor: Any = ray.remote(Worker).options(
    num_cpus=1, max_concurrency=100_000, enable_task_events=False
)

_Outcome = tuple[TracedSample, list[int], Exception | None]


@dataclass(eq=False)
class _WorkerState:
    actor: Any
    programs: set[int] = field(default_factory=set)
    rows: set[int] = field(default_factory=set)
    busy: set[int] = field(default_factory=set)
    """The rows that may be using its CPU. It gets no more while there is one."""
    reserved: bool = False


class Cluster:
    """The workers of one engine."""

    def __init__(self, metrics: Mapping[str, Metric], scope: Scope, limits: Concurrency) -> None:
        self._metrics, self._scope, self._limits = metrics, scope, limits
        self._serializer = Serializer(on_driver=True)
        settings = dict(metrics), scope.client.llm, scope.llm, limits.row_timeout
        self._settings = self._dumps(settings, "A metric")
        self._programs: dict[int, tuple[object, bytes]] = {}
        self._numbers = itertools.count()
        self._rows: dict[int, RowCalls] = {}
        self._workers: list[_WorkerState] = []
        self._supervisors: list[asyncio.Task[None]] = []
        self._turn, self._changed = asyncio.Lock(), asyncio.Event()

    @classmethod
    async def start(cls, metrics: Mapping[str, Metric], scope: Scope, limits: Concurrency) -> Self:
        """Return once the first worker is ready. The others join as Ray finds room for them."""
        cluster, cores = cls(metrics, scope, limits), await count_cores()
        for _ in range(min(cores, limits.max_active or cores)):
            cluster._supervisors.append(task := asyncio.create_task(cluster._supervise()))
            task.add_done_callback(lambda _: cluster._changed.set())
        waiting = "No Ray worker has started yet. The run waits for a free CPU in the cluster."
        notice = asyncio.get_running_loop().call_later(30, warnings.warn, waiting)
        try:
            await cluster._free_worker(alone=False)
        except BaseException:
            await cluster.close()
            raise
        finally:
            notice.cancel()
        return cluster

    @property
    def width(self) -> int:
        """How many rows keep the workers busy, or 0 while the models are what holds them up."""
        if any(calls.queued for calls in self._rows.values()):
            return 0
        return len(self._supervisors) + sum(len(worker.rows) for worker in self._workers)

    async def perform(self, job: Job, sample: TracedSample) -> None:
        """Fill in `sample` as `job.perform` does."""
        self._rows[row := next(self._numbers)] = calls = RowCalls(
            job, job.client(self._scope.client)
        )
        context = copy_context()
        context.run(SCOPE.set, self._scope)
        task = asyncio.create_task(self._run(row, job), context=context)
        try:
            outcome = await asyncio.shield(task)
        except asyncio.CancelledError:
            calls.cancel()
            for worker in [worker for worker in self._workers if row in worker.rows]:
                worker.actor.stop.remote(row)
                await asyncio.wait([task], timeout=_STOP_SECONDS)
            raise
        finally:
            del self._rows[row]
            if task.cancel() or task.cancelled() or task.exception():
                calls.settle(sample, [])
            else:
                self._record(job, sample, calls, task.result())
        if outcome and outcome[2]:
            raise outcome[2]

    async def close(self) -> None:
        """End the workers. Ray itself is left running, for the next run."""
        for supervisor in self._supervisors:
            supervisor.cancel()
        await asyncio.gather(*self._supervisors, return_exceptions=True)

    async def _supervise(self) -> None:
        """Keep one worker alive, and hear when its CPU is idle."""
        path, node = list(map(os.path.abspath, sys.path)), ray.get_runtime_context().get_node_id()
        false_starts = 0
        while True:
            worker = _WorkerState(_Actor.remote(path, node, os.getcwd()))  # noqa: PTH109
            try:
                await worker.actor.set_up.remote(self._settings)
                self._workers.append(worker)
                false_starts = -1
                while True:
                    self._changed.set()
                    idle = await worker.actor.idle_rows.remote()
                    worker.busy -= idle
            except RayTaskError as error:
                raise _cannot_load(error) from None
            except RayError as error:  # it crashed, ran out of memory or lost its node
                if (false_starts := false_starts + 1) == _ATTEMPTS:
                    raise ConfigError(f"A Ray worker cannot start. Ray says: {error}") from None
            finally:
                self._remove(worker)

    def _remove(self, worker: _WorkerState) -> None:
        self._workers = [other for other in self._workers if other is not worker]
        ray.kill(worker.actor)

    async def _free_worker(self, alone: bool) -> _WorkerState:
        async with self._turn:  # first come, first served
            while True:
                for supervisor in filter(asyncio.Task.done, self._supervisors):
                    supervisor.result()  # it ends only by an error
                free = [w for w in self._workers if not (w.rows if alone or w.reserved else w.busy)]
                if free:
                    return min(free, key=lambda worker: len(worker.rows))
                self._changed.clear()
                await self._changed.wait()

    async def _run(self, row: int, job: Job) -> _Outcome | None:
        """Run the row until a worker lives to finish it. `None` means that none did."""
        what = "The program, or a row of its data,"
        if (key := id(job.program)) not in self._programs:  # it is kept, so its `id` stays its own
            self._programs[key] = job.program, self._dumps(job.program, what)
        data = self._dumps(asdict(job) | {"program": None, "dataset": None}, what)
        for attempt in range(_ATTEMPTS):
            worker = await self._free_worker(alone := attempt >= _SHARED_ATTEMPTS)
            worker.reserved = alone
            worker.rows.add(row)
            worker.busy.add(row)
            try:
                if key not in worker.programs:
                    await worker.actor.load.remote(key, self._programs[key][1])
                    worker.programs.add(key)
                return await self._attempt(worker, row, key, data)
            except RayTaskError as error:
                raise _cannot_load(error) from None
            except RayError:
                self._remove(worker)  # now, or the next row would be lost to it too
            finally:
                worker.rows.remove(row)
                worker.busy.discard(row)
                self._changed.set()
        return None

    async def _attempt(self, worker: _WorkerState, row: int, key: int, job: bytes) -> _Outcome:
        (calls := self._rows[row]).begin_attempt()
        if self._limits.row_timeout:
            calls.on_queued = partial(worker.actor.note_queued.remote, row)
        queued = calls.queued if self._limits.row_timeout else 0
        stream = worker.actor.run.remote(row, key, job, queued)
        try:
            async for reference in stream:
                match self._loads(await reference):
                    case "call", call, method, arguments if not calls.stopped:
                        task = calls.start(call, method, arguments)
                        task.add_done_callback(partial(self._answer, worker, row, call))
                        worker.busy.discard(row)
                        self._changed.set()
                    case "cancel", call if call in calls.numbered:
                        calls.numbered[call].cancel()
                    case "done", sample, answered, error:
                        return sample, answered, error
        except asyncio.CancelledError:
            ray.cancel(stream)
            raise
        raise AssertionError("A row's stream ends with its sample, or with an error.")

    def _answer(self, worker: _WorkerState, row: int, call: int, task: asyncio.Task[Any]) -> None:
        if row not in worker.rows or task.cancelling():
            return
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        try:
            outcome = self._serializer.dumps((None if error else task.result(), error))
        except Exception as problem:
            error = RuntimeError(Failure.of(error or problem).message)
            outcome = self._serializer.dumps((None, error))
        worker.busy.add(row)
        worker.actor.answer.remote(row, call, outcome)

    def _record(
        self, job: Job, sample: TracedSample, calls: RowCalls, outcome: _Outcome | None
    ) -> None:
        solved = job.earlier and not job.redo
        if outcome:
            for name, value in (asdict(outcome[0]) | {"data": sample.data}).items():
                setattr(sample, name, value)
            if listeners := self._scope.listeners + defaults.listeners:
                with scoped(client=self._scope.client):
                    _tell(listeners, [] if solved else sample.events)
                    _tell(listeners, sample.judge_events)
        else:
            why = f"The Ray worker that ran this row died, in each of {_ATTEMPTS} attempts."
            failure = Failure(StropError.cause, why, "program")
            mark = Mark(error=failure.in_metric() if solved else None)
            sample.marks = {
                name: labelled(mark, metric, job, job.example.row)
                for name, metric in self._metrics.items()
            }
            sample.error = sample.error if solved else failure
        calls.settle(sample, outcome[1] if outcome else [])

    def _dumps(self, value: Any, what: str) -> bytes:
        try:
            return self._serializer.dumps(value)
        except Exception as error:
            raise ConfigError(
                f"{what} cannot be sent to Ray workers ({Failure.of(error).message}). Make any "
                "lock, connection or open file inside the function that uses it, or use the "
                "local backend."
            ) from error

    def _loads(self, data: bytes) -> Any:
        try:
            return self._serializer.loads(data)
        except Exception as error:
            raise ConfigError(
                f"What a Ray worker sent cannot be loaded here ({Failure.of(error).message}). "
                "Have the program return plain data, or use the local backend."
            ) from error


def _cannot_load(error: RayTaskError) -> ConfigError:
    return ConfigError(
        "A Ray worker cannot load the program, the metrics or a row "
        f"({Failure.of(error.cause).message}). Every node needs the same Python, strop and "
        "modules as this process."
    )


def _tell(listeners: tuple[Listener, ...], events: list[Event]) -> None:
    """Tell this process's listeners of a trace that was recorded on a worker."""
    recorder = Recorder()
    recorder.events = events

    def tell_children(parent: int | None) -> None:
        for index, event in enumerate(events):
            if event.parent == parent:
                for listener in listeners:
                    listener.opened(event, recorder)
                tell_children(index)
                for listener in listeners:
                    listener.closed(event, recorder)

    tell_children(None)
