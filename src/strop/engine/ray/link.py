"""The driver's line to one worker."""

import asyncio
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError, RayTaskError

from strop.engine.ray.channel import Channel
from strop.engine.ray.errands import Ticket
from strop.engine.ray.messages import (
    Answer,
    Call,
    Done,
    Message,
    Perform,
    Queued,
    Withdraw,
)
from strop.engine.ray.stand_ins import stand_in_for
from strop.engine.ray.worker import HEARTBEAT, Worker
from strop.runtime.errors import ConfigError, Failure

if TYPE_CHECKING:
    from strop.engine.ray.driver import Cluster

_WORK_AHEAD = 0.1  # seconds of CPU that a worker is given at a time
_MOST_AHEAD = 256  # rows

_Actor: Any = ray.remote(num_cpus=1)(Worker)


def cannot_send(what: str, error: Exception) -> ConfigError:
    return ConfigError(
        f"{what} cannot be sent to Ray workers ({Failure.of(error).message}). Make any lock, "
        "connection or open file inside the function that uses it, or use the local backend."
    )


class Link:
    """`window` is how many rows the worker may hold, besides those that wait for the driver.

    It is many while rows are quick, so that they travel in batches, and one while they are slow,
    so that none waits behind another when some other worker is free.
    """

    def __init__(self, cluster: "Cluster") -> None:
        self.cluster = cluster
        self.channel = Channel(self._instead, stand_in_for)
        self.tickets: dict[int, Ticket] = {}
        self.joined = self.ready = False
        self.reserved = False
        """Whether its one row is to run alone."""
        self.window = 1
        self.working = 0
        self._cpu = self._rows = 0.0

    async def serve(self) -> str:
        """Start the worker and carry messages until it dies. Gives Ray's account of that."""
        node = ray.get_runtime_context().get_node_id()
        actor = _Actor.remote(list(map(os.path.abspath, sys.path)), node, Path.cwd())
        ways = [asyncio.create_task(way(actor)) for way in (self._send, self._receive)]
        try:
            await asyncio.gather(*ways)
        except RayTaskError:
            raise
        except RayError as error:  # it crashed, ran out of memory or lost its node
            return str(error)
        finally:
            self.ready = False
            for way in ways:
                way.cancel()
            ray.kill(actor)
        raise AssertionError("Neither way ends but by an error.")

    def assign(self, ticket: Ticket) -> None:
        job = ticket.job
        self.tickets[ticket.number] = ticket
        self.working += 1
        order = Perform(ticket.number, job.program, job.example, job.epoch, job.earlier, job.redo)
        self.channel.post(order)

    async def _send(self, actor: Any) -> None:
        self.channel.post(self.cluster.setup)
        while True:
            await self.channel.posted.wait()
            if problem := await actor.deliver.remote(self.channel.pack()):
                raise ConfigError(
                    f"A Ray worker cannot load the program, the metrics or a row ({problem}). "
                    "Every node needs the same Python, strop and modules as this process."
                )
            if not self.joined:
                self.joined = self.ready = True
                self.cluster.joined()

    async def _receive(self, actor: Any) -> None:
        while True:
            batch, cpu = await actor.collect.remote()
            try:
                messages = self.channel.unpack(batch)
            except Exception as error:
                raise ConfigError(
                    f"What a Ray worker sent cannot be loaded here ({Failure.of(error).message}). "
                    "Have the program return plain data, or use the local backend."
                ) from error
            full, held = self.working >= self.window, len(self.tickets)
            for message in messages:
                self._handle(message)
            self._resize(cpu, held - len(self.tickets), full, silent=not messages)
            self.cluster.dispatch()

    def _resize(self, cpu: float, finished: int, full: bool, silent: bool) -> None:
        self._cpu += cpu
        self._rows += finished
        if finished:
            fits = int(_WORK_AHEAD * self._rows / max(self._cpu, 1e-6))
            self.window = max(1, min(fits, self.window * (1 + full), _MOST_AHEAD))
            if self._cpu > 10 * _WORK_AHEAD:  # recent rows count for more
                self._cpu, self._rows = self._cpu / 2, self._rows / 2
        elif silent and full and cpu < HEARTBEAT / 10:  # its rows wait for something of their own
            self.window = min(2 * self.window, _MOST_AHEAD)

    def _handle(self, message: Message) -> None:
        match message:
            case Call(row) if (ticket := self.tickets.get(row)) and not ticket.stopping:
                self._start(ticket, message)
            case Done(row) if row in self.tickets:
                ticket = self._release(row)
                if not ticket.done.done():
                    ticket.done.set_result(message)
            case Withdraw(row, call) if row in self.tickets:
                if errand := self.tickets[row].errands.get(call):
                    errand.task.cancel()

    def _release(self, row: int) -> Ticket:
        ticket = self.tickets.pop(row)
        self.working -= not ticket.waiting
        self.reserved = False
        return ticket

    def _start(self, ticket: Ticket, call: Call) -> None:
        errand = ticket.errand(call, self.cluster.client)
        self.cluster.calls += 1
        self.working -= not ticket.waiting
        ticket.waiting += 1
        errand.on_queue = partial(self._queue, call.call)
        if errand.queued and self.cluster.setup.row_timeout:  # since an earlier attempt
            self.channel.post(Queued(call.call, errand.queued))
        errand.task.add_done_callback(partial(self._answer, call))

    def _queue(self, call: int, change: int) -> None:
        self.cluster.queued += change
        if self.cluster.setup.row_timeout:
            self.channel.post(Queued(call, change))

    def _answer(self, call: Call, task: "asyncio.Task[Any]") -> None:
        self.cluster.calls -= 1
        if ticket := self.tickets.get(call.row):
            ticket.waiting -= 1
            self.working += not ticket.waiting
            outcome = (None, asyncio.CancelledError()) if task.cancelled() else task.result()
            self.channel.post(Answer(call.call, *outcome))

    def _instead(self, message: Message, error: Exception) -> Message | None:
        if isinstance(message, Answer):
            cause = Failure.of(message.error or error).message
            return Answer(message.call, error=RuntimeError(cause))
        raise cannot_send("The program, or a row of its data,", error)
