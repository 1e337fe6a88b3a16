"""The actor that runs rows, one for each core."""

import asyncio
import itertools
import os
import sys
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

import ray

from strop.engine.job import Job, perform
from strop.engine.ray.pickling import Serializer
from strop.log.writer import salvaged
from strop.models.capture import hooks
from strop.models.client import Client, Watcher
from strop.models.protocol import Model, Reply, Request
from strop.runtime.calls.scope import SCOPE, Scope, current
from strop.runtime.calls.trace import Recorder
from strop.runtime.errors import ConfigError, Failure
from strop.signatures.field import Field
from strop.signatures.record import Row

_IDLE_SECONDS = 0.02


class Worker:
    """Rows, calls and programs go by the numbers that they are given here or by the driver."""

    def __init__(self, path: list[str], node: str, folder: str) -> None:
        sys.path += [entry for entry in path if entry not in sys.path]
        if node == ray.get_runtime_context().get_node_id():
            os.chdir(folder)
        self._serializer = Serializer(on_driver=False)
        self._programs: dict[int, Any] = {}
        self._rows: dict[int, tuple[_DriverClient, asyncio.Task[None]]] = {}
        self._resumed: asyncio.Queue[int] = asyncio.Queue()

    async def set_up(self, settings: bytes) -> None:
        self._metrics, self._llm, self._ambient, self._timeout = self._serializer.loads(settings)
        hooks.install()

    async def load(self, key: int, program: bytes) -> None:
        self._programs[key] = self._serializer.loads(program)

    async def run(self, row: int, key: int, job: bytes, queued: int) -> AsyncIterator[bytes]:
        """Yield each ("call", ...) and ("cancel", ...) that the row needs, then ("done", ...)."""
        fields = self._serializer.loads(job) | {"program": self._programs[key]}
        client = _DriverClient(self._llm, self._serializer, queued)
        task = asyncio.create_task(self._perform(_WorkerJob(**fields), client))
        task.add_done_callback(lambda _: client.outbox.put_nowait(b""))
        self._rows[row] = client, task
        self._resumed.put_nowait(row)
        try:
            while item := await client.outbox.get():
                yield item
            await task
        finally:
            del self._rows[row]
            task.cancel()

    async def answer(self, row: int, call: int, outcome: bytes) -> None:
        self._resumed.put_nowait(row)
        answer = row in self._rows and self._rows[row][0].answers.get(call)
        if answer and not answer.done():
            answer.set_result(outcome)

    async def note_queued(self, row: int, change: int) -> None:
        if row in self._rows:
            self._rows[row][0].note_queued(change)

    async def stop(self, row: int) -> None:
        if row in self._rows:  # not at once: a task cancelled before its first step sends nothing
            asyncio.get_running_loop().call_soon(self._rows[row][1].cancel)

    async def idle_rows(self) -> set[int]:
        """Wait until rows that have started or resumed use no CPU, as when they wait on a tool."""
        rows = {await self._resumed.get()}
        while True:
            rows.update(self._resumed.get_nowait() for _ in range(self._resumed.qsize()))
            before = time.process_time()
            await asyncio.sleep(_IDLE_SECONDS)
            if time.process_time() - before < _IDLE_SECONDS / 10:
                return rows

    async def _perform(self, job: Job, client: "_DriverClient") -> None:
        sample, failed = job.blank(), None
        SCOPE.set(scope := Scope(llm=self._ambient, client=client))
        try:
            await perform(job, sample, self._metrics, scope, self._timeout)
        except asyncio.CancelledError:
            pass  # the driver stopped it, and keeps what is done so far
        except Exception as error:
            failed = error
        sample.data = {}  # the driver has it
        try:
            client.post("done", sample, client.answered, failed)
        except Exception:  # then as much as a log would have kept
            failed = failed and ConfigError(Failure.of(failed).message)
            client.post("done", salvaged(sample), client.answered, failed)


class _WorkerJob(Job, frozen=True):
    """It has no dataset, since that may be backed by a file of the driver's."""

    async def expected(self, fields: Mapping[str, Field]) -> Row:
        return await current().client.ask("expected", fields) if fields else self.example.row


class _DriverClient(Client):
    """The client of one row, which has the driver make its calls."""

    def __init__(self, llm: Model | None, serializer: Serializer, queued: int) -> None:
        super().__init__(llm)
        self.outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self.answers: dict[int, asyncio.Future[bytes]] = {}
        self.answered: list[int] = []
        self._serializer, self._numbers = serializer, itertools.count()
        self._queued, self._recorder = queued, Recorder()

    async def fetch(
        self, model: Model, request: Request, recorder: Recorder, watcher: Watcher | None = None
    ) -> tuple[Reply, bool]:
        if hasattr(model, "sent_by_app"):  # through its own HTTP client, which is here
            return await super().fetch(model, request, recorder, watcher)
        if recorder is not self._recorder:
            self._recorder.queued -= self._queued
            recorder.queued += self._queued
            self._recorder = recorder
        reply, replayed = await self.ask("fetch", model, request)
        if watcher:
            watcher(None)
            watcher(reply.message.content)
        return reply, replayed

    async def ask(self, method: str, *arguments: Any) -> Any:
        """Have the driver call a method of the row's `RowCalls`."""
        try:
            self.post("call", call := next(self._numbers), method, arguments)
        except Exception as problem:
            raise ConfigError(
                f"A Ray worker cannot send a request to the driver: {problem}. Give the model to "
                "the program or the run, rather than making it on the worker."
            ) from problem
        self.answers[call] = asyncio.get_running_loop().create_future()
        try:
            value, error = self._serializer.loads(await self.answers[call])
        except asyncio.CancelledError:
            self.post("cancel", call)
            raise
        finally:
            del self.answers[call]
        if error:
            raise error
        self.answered.append(call)
        return value

    def post(self, *item: Any) -> None:
        self.outbox.put_nowait(self._serializer.dumps(item))

    def note_queued(self, change: int) -> None:
        """`row_timeout` leaves out the time that the row's requests wait for a slot."""
        self._queued += change
        self._recorder.queued += change
