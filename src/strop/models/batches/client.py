"""A client that gathers the requests of all rows, round by round, and sends them as batches."""

import asyncio
import sys
import warnings
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeGuard

from msgspec.structs import replace

from strop.models.batches.batch import Batch, BatchQueue
from strop.models.batches.estimates import Estimator, at_batch_price
from strop.models.client import Client, Watcher
from strop.models.prices import BATCH_SHARE
from strop.models.protocol import Model, ModelProfile, Reply, Request
from strop.models.providers.errors import Rejection, read_body
from strop.models.providers.remote import RemoteModel
from strop.models.wire.encoded import EncodedPrompt
from strop.runtime.calls.trace import Recorder
from strop.runtime.concurrency.bridge import wake
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.encoding import digest, to_json
from strop.runtime.errors import ConfigError, ProviderError, StropError
from strop.runtime.usage import NO_USAGE, Usage

MAX_RETRIES = 2
PATIENCE = 60.0
"""Seconds without a new request or reply, after which busy rows are no longer waited for."""
_TICK = 0.05
_PROVIDERS = ("openai", "anthropic", "gemini")


def has_batches(model: Model) -> TypeGuard[RemoteModel]:
    hosted = isinstance(model, RemoteModel) and model.access.provider in _PROVIDERS
    return hosted and model.cost(Usage(1, 1, 1)) != 0


def check_batched(model: Model) -> None:
    """Refuse a model that would be billed at the full price."""
    local = model.name.startswith(("local/", "ollama/", "scripted"))
    cost = model.cost(Usage(1, 1, 1))
    if has_batches(model) and model.settings.get("service_tier") in ("flex", "priority"):
        raise ConfigError(f"A batch has its own price. Remove the service_tier of {model.name}.")
    if has_batches(model) or cost == 0 or (local and cost is None):
        return
    if hasattr(model, "embedder"):
        warnings.warn(f"{model.name} is not batched, and is billed in full.", stacklevel=1)
        return
    what = "a call that the app makes by itself" if hasattr(model, "sent_by_app") else model.name
    raise ConfigError(
        f"batch=True cannot halve the price of {what}: it takes models from chat() at "
        f"{', '.join(_PROVIDERS)}. Turn it off, or give a free model price=(0, 0)."
    )


@dataclass(eq=False, slots=True)
class _Call:
    queue: BatchQueue
    key: str
    request: Request
    prompt: EncodedPrompt
    estimator: Estimator
    made: int
    """How many calls its row has made, with this one."""
    done: asyncio.Future[Batch | StropError]
    size: int = 0
    held: Usage | None = None

    def line(self) -> bytes:
        return self.queue.api.line(self.key, self.prompt.body(self.request.turns))


class BatchClient(Client):
    """A row gives up its place in `rows` while it waits, so a round is whole when none is taken."""

    def __init__(self, *shared: Any, rows: Semaphore, calls_per_row: int) -> None:
        super().__init__(*shared)
        self._rows, self._calls_per_row = rows, calls_per_row
        self._queues: dict[str | None, BatchQueue] = {}
        self._estimators: dict[tuple[BatchQueue, bytes], Estimator] = {}
        self._pending: list[_Call] = []
        self._out: dict[Batch, list[_Call]] = {}
        self._waits: Counter[Recorder] = Counter()
        self._used: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._submitting = asyncio.Lock()
        self._ticks = 0
        """Since a request or a reply last came."""
        self._returning = 0
        self._told = False

    def start(self) -> None:
        self._tasks.add(asyncio.create_task(self._gather()))

    def close(self, finished: bool) -> None:
        """Until a run has `finished`, a rerun without the cache needs every round's batches."""
        for task in self._tasks:
            task.cancel()
        out_of_time = self.meter and (self.meter.seconds_left or 0) < 0
        unstored = self.cache and self.cache.locked_out
        finished = finished and not (self._out or out_of_time or unstored)
        for batch in (batch for queue in self._queues.values() for batch in queue.batches):
            if batch.results:
                batch.results.close()
            if finished and (batch.ended or batch.record.keys & self._used):
                batch.record.keys -= self._used
                batch.record.save(batch.path)

    def awaited(self) -> str:
        if not (out := list(self._out)):
            return ""
        which = f"batch {out[0].record.id or 'upload'}" if len(out) == 1 else f"{len(out)} batches"
        answered = sum(batch.status.answered for batch in out)
        return f"{answered:,}/{sum(batch.record.count for batch in out):,} answered in {which}"

    async def fetch(
        self, model: Model, request: Request, recorder: Recorder, watcher: Watcher | None = None
    ) -> tuple[Reply, bool]:
        await self.note_used(model, request)
        return await super().fetch(model, request, recorder, watcher)

    async def note_used(self, model: Model, request: Request) -> None:
        if has_batches(model):
            connection = await model.connection()
            if (identity := connection.profile.identity) not in self._queues:
                self._queues[identity] = BatchQueue(model.name, connection)
            self._used.add(digest([identity, request.draw]))

    def price_share(self, model: Model) -> float:
        return BATCH_SHARE if has_batches(model) else 1

    async def _ask(
        self,
        model: Model,
        profile: ModelProfile,
        request: Request,
        recorder: Recorder,
        watcher: Watcher | None,
    ) -> Reply:
        check_batched(model)
        if not has_batches(model):
            return await super()._ask(model, profile, request, recorder, watcher)
        queue, key = self._queues[profile.identity], digest([profile.identity, request.draw])
        made, billed = sum(event.kind == "model" for event in recorder.events), NO_USAGE
        retries = MAX_RETRIES if profile.max_retries is None else profile.max_retries
        async with self._waiting(recorder):
            while True:
                prompt = queue.connection.encode(request.prompt)
                estimator = self._estimators.setdefault(
                    (queue, to_json([request.schema, prompt.settings])),
                    Estimator(queue.connection.price, prompt.settings.get("max_tokens")),
                )
                done = asyncio.get_running_loop().create_future()
                call = _Call(queue, key, request, prompt, estimator, made, done)
                try:
                    reply = await self._round(call)
                    return replace(reply, usage=billed + reply.usage, batched=True)
                except Rejection as rejection:
                    if queue.connection.leave_out(rejection, request.prompt, prompt):
                        continue
                    error = queue.error(rejection, prompt.settings)
                except StropError as failure:
                    error = failure
                error.usage = billed = billed + error.usage
                if isinstance(batch := done.result(), Batch) and not batch.error:
                    batch.record.keys.discard(key)  # it may have been a reply with no answer
                if not (isinstance(error, ProviderError) and error.retryable):
                    raise error
                if batch.lines and not batch.overflowed and (retries := retries - 1) < 0:
                    raise error
                self.retries, self.last_fault = self.retries + 1, str(error)

    async def _round(self, call: _Call) -> Reply:
        """One attempt: into the next batch, or the one that has it already, and out again."""
        name, price, usage = call.queue.name, call.queue.connection.price, NO_USAGE
        call.size, self._ticks = len(call.line()), 0
        self._pending.append(call)
        try:
            batch = await call.done
            result = batch.result(call.key) if isinstance(batch, Batch) else batch
            if isinstance(result, Exception):
                raise result.with_traceback(None)
            reply = read_body(call.prompt.reply, to_json(result), name)
            usage = at_batch_price(replace(reply.usage, calls=1), price)
            return replace(reply, usage=usage)
        except (ProviderError, Rejection) as error:
            if error.usage.total_tokens is not None:
                error.usage = usage = at_batch_price(error.usage, price)
            raise
        except asyncio.CancelledError:
            self._tell_how_to_attach()
            if self.meter and call.held:
                self.meter.note_unanswered(name)
            raise
        finally:
            call.estimator.learn(call.size, usage)
            if self.meter and call.held:
                self.meter.settle(name, usage, call.held)

    @asynccontextmanager
    async def _waiting(self, recorder: Recorder) -> AsyncIterator[None]:
        if not self._waits[recorder]:
            self._rows.leave()
        self._waits[recorder] += 1
        with recorder.queueing():
            try:
                yield
            finally:
                self._waits[recorder] -= 1
                if not self._waits[recorder]:
                    del self._waits[recorder]
                    await self._return()

    async def _return(self) -> None:
        """Take a row's place again. One that is cancelled takes it at once, to leave it."""
        task, entered = asyncio.current_task(), False
        self._returning += 1
        try:
            if task and not task.cancelling():
                await self._rows.enter()
                entered = True
        finally:
            self._rows.active += not entered
            self._returning, self._ticks = self._returning - 1, 0

    async def _gather(self) -> None:
        due = False
        while True:
            await asyncio.sleep(_TICK)
            due, self._ticks = due or not self._ticks, self._ticks + 1
            stalled = self._ticks * _TICK > PATIENCE
            if due and self._ticks > 1 and (stalled or self._rows.active <= 0):
                due = False
                self._dispatch()
            if stalled and self._returning:  # they may hold a lock that the busy rows wait for
                self._rows.widen(2 * self._rows.limit)
                self._ticks = 0

    def _dispatch(self) -> None:
        """Put each waiting request in a batch, as far as the budget and the provider allow."""
        calls, self._pending = [call for call in self._pending if not call.done.done()], []
        # What is paid for comes first, and then the rows that are nearest their end.
        calls.sort(key=lambda c: (not c.queue.holding(c.key), self._ahead(c), -c.made))
        refusal = None
        for call in calls:
            queue, expected = call.queue, call.estimator.expect(call.size, self._ahead(call))
            if not (batch := queue.holding(call.key)):
                try:
                    if self.meter:  # as in any run, one request may go to show its size
                        alone = not (self._out or call.estimator.size)
                        self.meter.check_room(NO_USAGE if alone else expected)
                    batch = queue.add(call.key, call.line, call.size)
                except StropError as error:
                    refusal = error
                if not batch:
                    self._pending.append(call)
                    continue
            if self.meter:
                self.meter.hold(expected)
                call.held = expected
            if batch.ended:
                wake(call.done, batch)
                self._ticks = 0
                continue
            if batch not in self._out:
                self._tasks.add(asyncio.create_task(self._deliver(batch)))
            self._out.setdefault(batch, []).append(call)
        if refusal and not self._out and len(self._pending) == len(calls):
            for call in calls:
                wake(call.done, copy(refusal))

    def _ahead(self, call: _Call) -> int:
        """How many calls its row is likely to need yet. The budget keeps room for them all."""
        return 1 if "/judge/" in call.request.draw else max(1, self._calls_per_row + 1 - call.made)

    async def _deliver(self, batch: Batch) -> None:
        await batch.complete(self, self._submitting)
        self._ticks = 0
        for call in self._out.pop(batch):
            wake(call.done, batch)

    def _tell_how_to_attach(self) -> None:
        if self._out and not self._told:
            self._told, ids = True, ", ".join(b.record.id or "(being sent)" for b in self._out)
            said = f"Still running at the provider: {ids}. Run the same again to attach"
            print(f"\n{said}; nothing is paid for twice.", file=sys.stderr)
