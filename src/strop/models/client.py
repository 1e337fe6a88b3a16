"""The way from a predictor to a model: trace, cache, budget, limit and retries, in that order."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import perf_counter

from msgspec.structs import replace

from strop.models.cache import Cache, cache_key
from strop.models.choice import NO_MODEL, ambient_model
from strop.models.limiter import Limiter, limiter_for
from strop.models.protocol import Model, ModelProfile, Reply, Request
from strop.models.retry import Retries
from strop.runtime.budget import Meter
from strop.runtime.concurrency.bridge import wake
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.encoding import digest
from strop.runtime.errors import (
    ConfigError,
    ProviderError,
    RefusedError,
    TimedOutError,
    TruncatedError,
)
from strop.runtime.messages import Message, Prompt
from strop.runtime.scope import current
from strop.runtime.trace import Recorder
from strop.runtime.tracing import span
from strop.runtime.usage import NO_USAGE

Watcher = Callable[[str | None], None]
"""Gets a reply's text as it arrives, and `None` whenever an attempt begins."""


async def call_model(own: Model | None, prompt: Prompt, turns: tuple[Message, ...]) -> Message:
    """Get the next turn from a predictor's own model, or else from the one in scope."""
    model = own or ambient_model()
    if model is None:
        raise ConfigError(NO_MODEL)
    scope = current()
    client: Client = scope.client or Client(cache=scope.cache)
    call = span("model", model.name, turns)
    with call as event:
        event.prompt = prompt
        request = Request(prompt, turns, call.branch.draw(digest((prompt.digest, turns))))
        watcher = partial(scope.on_text, event) if scope.on_text else None
        reply, event.replayed = await client.fetch(model, request, call.recorder, watcher)
        event.outputs, event.usage = reply.message, reply.usage
        event.duration_ms = reply.latency_ms or 0.0
        if reply.finish == "truncated":
            raise TruncatedError(reply.detail or "The reply was cut off at the token limit.")
        if reply.finish == "refused":
            raise RefusedError(reply.detail or "The model refused.")
        return reply.message


class Client:
    """What the requests of one run share. With no `gate`, each model's own limiter decides."""

    def __init__(
        self,
        llm: Model | None = None,
        cache: Cache | None = None,
        meter: Meter | None = None,
        gate: Semaphore | None = None,
    ) -> None:
        self.llm = llm
        self.cache = cache
        self.meter = meter
        self.gate = gate
        self.limiters: set[Limiter] = set()
        self.retries = 0
        self.last_fault = ""
        self._flying: dict[bytes, list[asyncio.Future[None]]] = {}

    async def fetch(
        self, model: Model, request: Request, recorder: Recorder, watcher: Watcher | None = None
    ) -> tuple[Reply, bool]:
        """A reply, and whether it was replayed from the cache."""
        profile = await model.profile()
        cache = self.cache if profile.identity else None
        key = cache_key(profile.identity or "", request.draw) if cache else b""
        while key in self._flying:
            # Candidates that share a step make the same draw. Sent twice, it would get two
            # replies, of which a rerun would find only one.
            self._flying[key].append(landed := asyncio.get_running_loop().create_future())
            with recorder.queueing():
                await landed
        if cache and (reply := cache.get(key)):
            return await self._replay(model, reply, recorder), True
        if cache:
            self._flying[key] = []
        try:
            if self.meter:
                with recorder.queueing():
                    await self.meter.reserve(model.name)
            usage = NO_USAGE
            try:
                reply = await self._send(model, profile, request, recorder, watcher)
                usage = reply.usage
            finally:
                if self.meter:
                    self.meter.settle(model.name, usage)
            if cache:
                await cache.put(key, model.name, reply)
        finally:
            for landed in self._flying.pop(key, ()):
                wake(landed)
        return reply, False

    async def _replay(self, model: Model, reply: Reply, recorder: Recorder) -> Reply:
        if reply.usage.cost is None and (cost := model.cost(reply.usage)) is not None:
            reply = replace(reply, usage=replace(reply.usage, cost=cost))  # it has a price now
        if self.meter and self.meter.count_replays:
            with recorder.queueing():
                await self.meter.reserve(model.name)
            self.meter.settle(model.name, reply.usage)
        await asyncio.sleep(0)  # as a request would: others get a turn, and so does Ctrl-C
        return reply

    async def _send(
        self,
        model: Model,
        profile: ModelProfile,
        request: Request,
        recorder: Recorder,
        watcher: Watcher | None,
    ) -> Reply:
        limiter = limiter_for(profile)
        self.limiters.add(limiter)
        gate = limiter if profile.max_limit or not self.gate else self.gate
        retries = Retries(profile, limiter)
        while True:
            if not gate.try_enter():
                with recorder.queueing():
                    await gate.enter()
            round_sent, began = limiter.round if gate is limiter else None, perf_counter()
            try:
                reply = await _attempt(model, request, watcher, retries.timeout())
            except asyncio.CancelledError:
                if self.meter:
                    self.meter.note_unanswered(model.name)
                raise
            except (ProviderError, TimedOutError) as error:
                if self.meter and isinstance(error, TimedOutError):
                    self.meter.note_unanswered(model.name)
                if isinstance(error, TimedOutError) or error.status == 429:
                    limiter.rejected(round_sent)
                wait = retries.wait_after(error, perf_counter() - began)
                self.retries += 1
                self.last_fault = str(error)
            else:
                seconds = perf_counter() - began
                limiter.answered(round_sent, seconds)
                if reply.latency_ms is None:
                    reply = replace(reply, latency_ms=round(seconds * 1000, 3))
                return reply
            finally:
                gate.leave()
            await asyncio.sleep(wait)


async def _attempt(
    model: Model, request: Request, watcher: Watcher | None, seconds: float | None
) -> Reply:
    if watcher:
        watcher(None)
    try:
        async with asyncio.timeout(seconds) as limit:
            return await model.complete(request, watcher)
    except TimeoutError:
        if not limit.expired():
            raise
    raise TimedOutError(
        f"{model.name} gave no reply in {seconds:g} s. Set chat(timeout=) for more."
    )
