"""The way from a predictor to a model: trace, cache, budget, limit and retries, in that order."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from strop.models.cache import Cache, cache_key
from strop.models.defaults import NO_MODEL, ambient_model
from strop.models.protocol import Model, ModelProfile, Reply, Request, settings_digest
from strop.models.retry import Sender
from strop.runtime.budget import Meter
from strop.runtime.calls.scope import current
from strop.runtime.calls.trace import Recorder
from strop.runtime.calls.tracing import span
from strop.runtime.concurrency.bridge import wake
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.encoding import digest
from strop.runtime.errors import ConfigError, RefusedError, TruncatedError
from strop.runtime.messages import Message, Prompt
from strop.runtime.usage import NO_USAGE, Usage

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
        event.prompt, event.settings = prompt, settings_digest(model)
        event.branch = call.branch.label if call.branch.forked else ""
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


class Client(Sender):
    """What the requests of one run share: its model, cache and budget."""

    def __init__(
        self,
        llm: Model | None = None,
        cache: Cache | None = None,
        meter: Meter | None = None,
        semaphore: Semaphore | None = None,
    ) -> None:
        super().__init__(meter, semaphore)
        self.llm = llm
        self.cache = cache
        self.ended = False
        self.untraced: list[Usage] = []
        """What threads spent after the rows that started them were over."""
        self._in_flight: dict[bytes, list[asyncio.Future[None]]] = {}

    async def fetch(
        self, model: Model, request: Request, recorder: Recorder, watcher: Watcher | None = None
    ) -> tuple[Reply, bool]:
        """A reply, and whether it was replayed from the cache."""
        profile = checked_profile(model, await model.profile())
        cache = self.cache if profile.identity else None
        key = cache_key(_identity(model, profile), request.draw) if cache else b""
        while key in self._in_flight:
            # Candidates that share a step make the same draw. Sent twice, it would get two
            # replies, of which a rerun would find only one.
            self._in_flight[key].append(finished := asyncio.get_running_loop().create_future())
            with recorder.queueing():
                await finished
        if cache and (reply := cache.get(key)):
            return await self._replay(model, reply, recorder), True
        if cache:
            self._in_flight[key] = []
        try:
            if self.meter:
                with recorder.queueing():
                    await self.meter.reserve(model.name)
            usage, attempt = NO_USAGE, partial(_attempt, model, request, watcher)
            try:
                reply, seconds = await self.send(model.name, profile, attempt, recorder)
                reply = _accounted(model, _checked_reply(model, reply))
                if reply.latency_ms is None:
                    reply = replace(reply, latency_ms=round(seconds * 1000, 3))
                usage = reply.usage
            finally:
                if self.meter:
                    self.meter.settle(model.name, usage)
            if cache:
                await cache.put(key, model.name, reply)
        finally:
            for finished in self._in_flight.pop(key, ()):
                wake(finished)
        return reply, False

    async def _replay(self, model: Model, reply: Reply, recorder: Recorder) -> Reply:
        reply = _accounted(model, reply)  # it may have a price now
        if self.meter and self.meter.count_replays:
            with recorder.queueing():
                await self.meter.reserve(model.name)
            self.meter.settle(model.name, reply.usage)
        await asyncio.sleep(0)  # as a request would: others get a turn, and so does Ctrl-C
        return reply


def checked_profile(model: Model, profile: object) -> ModelProfile:
    if isinstance(profile, ModelProfile):
        return profile
    raise ConfigError(
        f"{model.name}: profile() must return a strop.ModelProfile, not {type(profile).__name__}."
    )


def _checked_reply(model: Model, reply: object) -> Reply:
    match reply:
        case Reply(message=Message(), usage=Usage()):
            return reply
    raise ConfigError(
        f"{model.name}: complete() must return strop.Reply(strop.Message('assistant', text), "
        f"strop.Usage(...)), not {reply!r:.80}."
    )


def _identity(model: Model, profile: ModelProfile) -> str:
    """All of a model that goes into the cache's key."""
    if getattr(type(model), "identity_covers_settings", False):
        return profile.identity or ""
    return digest([profile.identity, model.name, model.settings])


def _accounted(model: Model, reply: Reply) -> Reply:
    """The reply as a budget must see it: a call, with its cost if that can be known."""
    usage = reply.usage if reply.usage.calls else replace(reply.usage, calls=1)
    if usage.cost is None and (cost := model.cost(usage)) is not None:
        usage = replace(usage, cost=cost)
    return reply if usage is reply.usage else replace(reply, usage=usage)


def _attempt(model: Model, request: Request, watcher: Watcher | None) -> Awaitable[Reply]:
    if watcher:
        watcher(None)
    return model.complete(request, watcher)
