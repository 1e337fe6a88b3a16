"""Hands rows to the workers, and replaces a worker that dies."""

import asyncio
import itertools
import warnings
from collections import deque
from collections.abc import Mapping
from contextvars import copy_context
from typing import Self

from strop.engine.concurrency import Concurrency
from strop.engine.job import Job
from strop.engine.ray.channel import Channel
from strop.engine.ray.errands import Ticket
from strop.engine.ray.link import Link, cannot_send
from strop.engine.ray.messages import Done, Message, Setup, Stop
from strop.engine.ray.session import count_cores
from strop.engine.ray.stand_ins import stand_in_for
from strop.log.records import Mark, TracedSample
from strop.models.client import Client
from strop.runtime.errors import ConfigError, Failure, MetricError, StropError
from strop.runtime.scope import SCOPE, Scope, defaults, scoped
from strop.runtime.trace import Event, Listener, Recorder
from strop.scoring.metric import Metric

ATTEMPTS = 4
_IN_COMPANY = 2  # after these a row has a worker to itself, so only one that kills workers fails

_GRACE = 0.4  # seconds that a stopped row gets to say how far it got
_PATIENCE = 30.0  # seconds without a worker before saying so


class Cluster:
    """The workers of one engine."""

    def __init__(self, metrics: Mapping[str, Metric], scope: Scope, limits: Concurrency) -> None:
        self.client: Client = scope.client
        self.setup = Setup(dict(metrics), self.client.llm, scope.llm, limits.row_timeout)
        self.calls = self.queued = 0
        """How many calls are being made for workers, and how many of those wait for a slot."""
        self._windows = 0
        self._scope = scope
        self._links: list[Link] = []
        self._keepers: list[asyncio.Task[None]] = []
        self._numbers = itertools.count()
        self._open: set[Ticket] = set()
        self._queue: deque[Ticket] = deque()
        self._suspects: deque[Ticket] = deque()
        self._dispatching = False
        self._started = asyncio.Event()
        self._error: Exception | None = None

    @classmethod
    async def start(cls, metrics: Mapping[str, Metric], scope: Scope, limits: Concurrency) -> Self:
        """Return once the first worker is ready. The others join as Ray finds room for them."""
        cluster = cls(metrics, scope, limits)
        _check_sendable(cluster.setup)
        cores = await count_cores()
        context = copy_context()
        context.run(SCOPE.set, scope)
        for _ in range(min(cores, limits.max_active or cores)):
            cluster._keepers.append(asyncio.create_task(cluster._keep(), context=context.copy()))
        waiting = "No Ray worker has started yet. The run waits for a free CPU in the cluster."
        notice = asyncio.get_running_loop().call_later(_PATIENCE, warnings.warn, waiting)
        try:
            await cluster._started.wait()
            if cluster._error:
                raise cluster._error
        except BaseException:
            await cluster.close()
            raise
        finally:
            notice.cancel()
        return cluster

    @property
    def width(self) -> int:
        """How many rows keep the workers busy, or 0 while the models are what holds them up."""
        return 0 if self.queued else self.calls + max(self._windows, len(self._keepers))

    async def perform(self, job: Job, sample: TracedSample) -> None:
        """Fill in `sample` as `job.perform` does."""
        if self._error:
            raise self._error
        ticket = Ticket(next(self._numbers), job)
        self._open.add(ticket)
        self._queue.append(ticket)
        if not self._dispatching:  # once for all the rows of this turn of the loop
            self._dispatching = True
            asyncio.get_running_loop().call_soon(self.dispatch)
        try:
            await asyncio.shield(ticket.done)
        except asyncio.CancelledError:
            await self._stop(ticket)
            raise
        finally:
            self._open.remove(ticket)
            done = ticket.done.result() if ticket.done.done() else None
            self._record(ticket, done, sample)
        if error := done.error if done else self._error:
            raise error

    async def close(self) -> None:
        """End the workers. Ray itself is left running, for the next run."""
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    def joined(self) -> None:
        self._started.set()
        self.dispatch()

    def dispatch(self) -> None:
        """Give waiting rows to the workers that have room, in turn."""
        self._dispatching = False
        self._windows = sum([link.window for link in self._links])
        links = [link for link in self._links if link.ready and not link.reserved]
        for link in links:
            if self._suspects and not link.tickets:
                link.assign(self._suspects.popleft())
                link.reserved = True
        links = sorted((link for link in links if not link.reserved), key=lambda x: len(x.tickets))
        while self._queue and (links := [link for link in links if link.working < link.window]):
            for link in links[: len(self._queue)]:
                link.assign(self._queue.popleft())

    async def _keep(self) -> None:
        """Keep one worker alive."""
        false_starts = 0
        try:
            while True:
                self._links.append(link := Link(self))
                account = await link.serve()
                self._links.remove(link)
                false_starts = 0 if link.joined else false_starts + 1
                if false_starts == ATTEMPTS:
                    raise ConfigError(f"A Ray worker cannot start. Ray says: {account}")
                self._take_back(link)
        except Exception as error:
            self._error = self._error or error
            self._started.set()
            self._queue.clear()
            for ticket in self._open:
                ticket.cancel()
                _end(ticket)

    def _take_back(self, link: Link) -> None:
        lost, link.tickets = link.tickets, {}
        for ticket in reversed(lost.values()):
            ticket.lose()
            if ticket.stopping or ticket.losses == ATTEMPTS:
                _end(ticket)
            elif ticket.losses >= _IN_COMPANY:
                self._suspects.appendleft(ticket)
            else:
                self._queue.appendleft(ticket)
        self.dispatch()

    async def _stop(self, ticket: Ticket) -> None:
        ticket.cancel()
        for queue in (self._queue, self._suspects):
            if ticket in queue:
                queue.remove(ticket)
        for link in self._links:
            if ticket.number in link.tickets and not ticket.done.done():
                link.channel.post(Stop(ticket.number))
                await asyncio.wait([ticket.done], timeout=_GRACE)
                return

    def _record(self, ticket: Ticket, done: Done | None, sample: TracedSample) -> None:
        job = ticket.job
        solved = job.earlier and not job.redo
        if done:
            done.sample.data = sample.data
            for name in sample.__struct_fields__:
                setattr(sample, name, getattr(done.sample, name))
            if listeners := self._scope.listeners + defaults.listeners:
                with scoped(client=self.client):
                    _retell([] if solved else sample.events, listeners)
                    _retell(sample.judge_events, listeners)
        elif ticket.losses == ATTEMPTS:
            why = f"The Ray worker that ran this row died, in each of {ATTEMPTS} attempts."
            mark = Mark(error=Failure(MetricError.cause, why) if solved else None)
            sample.marks = dict.fromkeys(self.setup.metrics, mark)
            sample.error = sample.error if solved else Failure(StropError.cause, why)
        ticket.settle(sample, done.heard if done else [])


def _end(ticket: Ticket) -> None:
    if not ticket.done.done():
        ticket.done.set_result(None)


def _check_sendable(setup: Setup) -> None:
    """Find out before Ray is started, which takes seconds."""

    def refuse(message: Message, error: Exception) -> None:
        raise cannot_send("A metric", error)

    channel = Channel(refuse, stand_in_for)
    channel.post(setup)
    channel.pack()


def _retell(events: list[Event], listeners: tuple[Listener, ...]) -> None:
    """Tell this process's listeners of a trace that was recorded on a worker."""
    recorder = Recorder()
    recorder.events = events

    def tell(parent: int | None) -> None:
        for index, event in enumerate(events):
            if event.parent == parent:
                for listener in listeners:
                    listener.opened(event, recorder)
                tell(index)
                for listener in listeners:
                    listener.closed(event, recorder)

    tell(None)
