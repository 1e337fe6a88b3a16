"""The actor that runs rows, one for each core."""

import asyncio
import contextlib
import itertools
import os
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import ray
from msgspec.structs import replace

from strop.data.dataset import Example
from strop.engine.job import Job, perform
from strop.engine.ray.channel import Channel
from strop.engine.ray.messages import (
    Answer,
    Call,
    Done,
    Message,
    Perform,
    Queued,
    Setup,
    Stop,
    Withdraw,
)
from strop.log.writer import salvaged
from strop.models.client import Client, Watcher
from strop.models.protocol import Model, Reply, Request
from strop.runtime.errors import ConfigError, DataError, Failure
from strop.runtime.scope import Scope, current
from strop.runtime.score import Score
from strop.runtime.trace import Recorder, Trace
from strop.scoring.metric import Metric
from strop.signatures.field import Field
from strop.signatures.record import Prediction, Row

HEARTBEAT = 0.1
"""Seconds after which a worker that has rows reports, even with nothing to say."""


class Worker:
    """The driver keeps one `deliver` and one `collect` under way, so each way is in order."""

    def __init__(self, path: list[str], node: str, folder: Path) -> None:
        sys.path += [entry for entry in path if entry not in sys.path]
        if node == ray.get_runtime_context().get_node_id():
            os.chdir(folder)
        self.channel = Channel(self._instead)
        self.setup = Setup({}, None, None, None)
        self.calls: dict[int, _Pending] = {}
        self.call_numbers = itertools.count()
        self._rows: dict[int, asyncio.Task[None]] = {}
        self._cpu = 0.0

    async def deliver(self, batch: bytes) -> str | None:
        """Take in messages, or say why they cannot be read."""
        try:
            messages = self.channel.unpack(batch)
        except Exception as error:
            return Failure.of(error).message
        if not self._rows:
            self._cpu = time.process_time()  # loading a program is no row's work
        for message in messages:
            self._handle(message)
        return None

    async def collect(self) -> tuple[bytes, float]:
        """The next messages, and the seconds of CPU used since the last."""
        while not self.channel.posted.is_set():
            busy = bool(self._rows)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT):
                    await self.channel.posted.wait()
            if busy:
                break
        before, self._cpu = self._cpu, time.process_time()
        return self.channel.pack(), self._cpu - before

    def _handle(self, message: Message) -> None:
        match message:
            case Answer(call, value, error) if call in self.calls:
                if not (answered := self.calls[call].answered).done():
                    answered.set_result((value, error))
            case Perform(row):
                self._rows[row] = asyncio.create_task(self._perform(message))
            case Queued(call, change) if call in self.calls:
                self.calls[call].queue(change)
            case Stop(row) if row in self._rows:
                # Not at once: a task that is cancelled before its first step reports nothing.
                asyncio.get_running_loop().call_soon(self._rows[row].cancel)
            case Setup():
                self.setup = message

    async def _perform(self, order: Perform) -> None:
        setup, line = self.setup, _Line(self, order.row)
        dataset: Any = line
        job = Job(order.program, dataset, order.example, order.epoch, order.earlier, order.redo)
        metrics: Mapping[str, Metric] = setup.metrics
        if not order.program.interface.outputs:
            metrics = {name: cast(Metric, _Labelled(m, line)) for name, m in metrics.items()}
        sample, failed = job.blank(), None
        try:
            scope = Scope(llm=setup.ambient, client=line)
            await perform(job, sample, metrics, scope, setup.row_timeout)
        except Exception as error:
            failed = error
        finally:
            del self._rows[order.row]
            sample.data = {}  # the driver has it
            self.channel.post(Done(order.row, sample, line.heard, failed))

    def _instead(self, message: Message, error: Exception) -> Message | None:
        if isinstance(message, Done):  # as much as a log would have kept
            failed = message.error and ConfigError(Failure.of(message.error).message)
            return replace(message, sample=salvaged(message.sample), error=failed)
        assert isinstance(message, Call)
        problem = f"A Ray worker cannot send a request to the driver: {error}."
        fix = "Give the model to the program or the run, rather than making it on the worker."
        self._handle(Answer(message.call, error=ConfigError(f"{problem} {fix}")))
        return None


@dataclass(slots=True)
class _Pending:
    """A call that the driver has yet to answer."""

    answered: asyncio.Future[Any]
    recorder: Recorder | None
    queued: int = 0

    def queue(self, change: int) -> None:
        self.queued += change
        if self.recorder:
            self.recorder.queued += change


class _Line(Client):
    """One row's way to the driver. To `perform` it is both the client and the dataset."""

    def __init__(self, worker: Worker, row: int) -> None:
        super().__init__(worker.setup.llm)
        self.worker, self.row = worker, row
        self.heard: list[int] = []
        self._fields: Mapping[str, Field] = {}
        self._labelled: Row | None = None

    async def fetch(
        self, model: Model, request: Request, recorder: Recorder, watcher: Watcher | None = None
    ) -> tuple[Reply, bool]:
        fetched: tuple[Reply, bool] = await self.ask("fetch", model, request, recorder=recorder)
        if watcher:
            watcher(None)
            watcher(fetched[0].message.content)
        return fetched

    async def ask(self, what: Any, *arguments: Any, recorder: Recorder | None = None) -> Any:
        worker, answered = self.worker, asyncio.get_running_loop().create_future()
        call = next(worker.call_numbers)
        worker.calls[call] = pending = _Pending(answered, recorder)
        worker.channel.post(Call(self.row, call, what, arguments))
        try:
            value, error = await answered
        except asyncio.CancelledError:
            worker.channel.post(Withdraw(self.row, call))
            raise
        finally:
            del worker.calls[call]
            pending.queue(-pending.queued)
        if error:
            raise error
        self.heard.append(call)
        return value

    def expected(self, example: Example, fields: Mapping[str, Field]) -> Row:
        """Only the driver can convert labels, and this cannot wait for it, so `labelled` does."""
        self._fields = fields
        return example.row

    async def labelled(self, row: Row) -> Row:
        if self._fields:
            recorder = current().recorder or Recorder()
            try:
                with recorder.queueing():
                    self._labelled = await self.ask("expected", self._fields)
            except DataError as error:
                recorder.stop = error  # it is no fault of the metric's
                raise
            self._fields = {}
        return self._labelled or row


@dataclass(slots=True)
class _Labelled:
    """A metric that waits for its row's labels."""

    metric: Metric
    line: _Line

    @property
    def sees_trace(self) -> bool:
        return self.metric.sees_trace

    @property
    def runs_user_code(self) -> bool:
        return self.metric.runs_user_code

    async def score(self, prediction: Prediction | None, row: Row, trace: Trace | None) -> Score:
        return await self.metric.score(prediction, await self.line.labelled(row), trace)
