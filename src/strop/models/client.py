"""The way from a predictor to a model: trace, cache, budget, limit and retries, in that order."""

import asyncio
import contextlib
import math
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter

from msgspec.structs import replace

from strop.models.cache import Cache
from strop.models.defaults import NO_MODEL, ambient_model
from strop.models.fallback import Fallback
from strop.models.protocol import (
    Model,
    ModelProfile,
    Reply,
    Request,
    checked_profile,
    settings_digest,
)
from strop.models.retry import Sender
from strop.runtime.budget import Meter
from strop.runtime.calls.scope import current
from strop.runtime.calls.trace import Branch, Recorder
from strop.runtime.calls.tracing import span
from strop.runtime.concurrency.bridge import wake
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.encoding import digest, to_json
from strop.runtime.errors import (
    ConfigError,
    ProviderError,
    RefusedError,
    StropError,
    TimedOutError,
    TruncatedError,
)
from strop.runtime.messages import Message, Prompt
from strop.runtime.usage import Usage

Watcher = Callable[[str | None], None]
"""Gets a reply's text as it arrives, and `None` whenever an attempt begins."""

PREFIX_WAIT = 60.0
"""The most seconds that requests wait for the first reply to their prompt."""
_SHORTEST_CACHED = 3000  # bytes of a prompt; most models cache from 1,024 tokens on


async def call_model(
    own: Model | None, prompt: Prompt, turns: tuple[Message, ...], draw: str = ""
) -> Message:
    """Get the next turn from a predictor's own model, or else from the one in scope."""
    model = own or ambient_model()
    if model is None:
        raise ConfigError(NO_MODEL)
    scope = current()
    if isinstance(model, Fallback):  # one draw, so that a failure does not shift those after it
        draw = (scope.branch or Branch()).draw(digest((prompt.digest, model.turns_for(0, turns))))
        return await model.ask_in_turn(lambda one, its: call_model(one, prompt, its, draw), turns)
    client: Client = scope.client or Client(cache=scope.cache, plain=True)
    call = span("model", model.name, turns)
    with call as event:
        event.prompt, event.settings = prompt, settings_digest(model)
        event.branch = call.branch.label if call.branch.forked else ""
        request = Request(prompt, turns, draw or call.branch.draw(digest((prompt.digest, turns))))
        watcher = partial(scope.on_text, event) if scope.on_text else None
        try:
            reply, event.replayed = await client.fetch(model, request, call.recorder, watcher)
        except StropError as error:
            event.usage = error.usage if error.usage.calls else None
            if client.plain:  # someone has waited for it
                event.duration_ms = round((perf_counter() - call.began) * 1000, 3)
            passing = error.cause == ProviderError.cause and getattr(error, "retryable", False)
            if passing or isinstance(error, TimedOutError):
                call.recorder.outages[_asked(prompt, turns)] = error
            raise
        if call.recorder.outages:
            call.recorder.outages.pop(_asked(prompt, turns), None)
        event.outputs, event.usage = reply.message, reply.usage
        event.duration_ms = reply.latency_ms or 0.0
        if reply.model:
            event.note(answered_by=reply.model)
        if reply.batched:
            event.note(batched=True)
            call.recorder.timed = False
        if reply.finish == "truncated":
            raise TruncatedError(reply.detail or "The reply was cut off at the token limit.")
        if reply.finish == "refused":
            raise RefusedError(reply.detail or "The model refused.")
        return reply.message


def _asked(prompt: Prompt, turns: tuple[Message, ...]) -> tuple[str, ...]:
    """What a retry or a fallback repeats, whatever its model and settings."""
    return tuple(message.content for message in (*prompt.messages, *turns))


class Client(Sender):
    """What the requests of one run share: its model, cache and budget."""

    def __init__(
        self,
        llm: Model | None = None,
        cache: Cache | None = None,
        meter: Meter | None = None,
        semaphore: Semaphore | None = None,
        plain: bool = False,
    ) -> None:
        super().__init__(meter, semaphore)
        self.plain = plain
        self.llm = llm
        self.cache = cache
        self.ended = False
        self.untraced: list[Usage] = []
        """What threads spent after the rows that started them were over."""
        self._in_flight: dict[bytes, list[asyncio.Future[None]]] = {}
        self._prefix_gates: dict[tuple[str, str], Semaphore | None] = {}

    def awaited(self) -> str:
        """What its requests are waiting for, if it is more than the next reply."""
        return ""

    async def note_used(self, model: Model, request: Request) -> None:
        """Learn that the run has had its reply to this request, if only from its log."""

    def price_share(self, model: Model) -> float:
        """How much of the usual price it pays. A replay is priced so too, whoever paid for it."""
        return 1

    async def fetch(
        self, model: Model, request: Request, recorder: Recorder, watcher: Watcher | None = None
    ) -> tuple[Reply, bool]:
        """A reply, and whether it was replayed from the cache."""
        profile = checked_profile(model, await model.profile())
        if not (cache := profile.identity and self.cache):
            return await self._ask(model, profile, request, recorder, watcher), False
        while (key := await cache.key(model.name, profile, request.draw)) in self._in_flight:
            # Candidates that share a step make the same draw. Sent twice, it would get two
            # replies, of which a rerun would find only one.
            self._in_flight[key].append(finished := asyncio.get_running_loop().create_future())
            with recorder.queueing():
                await finished
        if reply := cache.get(key):
            reply = _accounted(model, reply, not profile.reports_cost, self.price_share(model))
            return await self._replay(model, reply, recorder), True
        self._in_flight[key] = []
        try:
            reply = await self._ask(model, profile, request, recorder, watcher)
            named = reply.model and await cache.key(model.name, profile, request.draw, reply.model)
            await cache.put(named or key, model.name, reply)
        finally:
            for finished in self._in_flight.pop(key, ()):
                wake(finished)
        return reply, False

    async def _ask(
        self,
        model: Model,
        profile: ModelProfile,
        request: Request,
        recorder: Recorder,
        watcher: Watcher | None,
    ) -> Reply:
        gate = self._prefix_gate(profile, request.prompt) if profile.caches_prefix else None
        first = gate and gate.try_enter()
        if gate and not first:
            with recorder.queueing(), contextlib.suppress(TimeoutError):
                await asyncio.wait_for(gate.enter(), PREFIX_WAIT)
        try:
            attempt = partial(_attempt, model, request, watcher)
            reply, seconds = await self.send(model.name, profile, attempt, recorder)
        finally:
            if gate and first:
                self._prefix_gates[profile.queue, request.prompt.digest] = None
                gate.limit = sys.maxsize
                gate.leave()
        if reply.latency_ms is None:
            return replace(reply, latency_ms=round(seconds * 1000, 3))
        return reply

    def _prefix_gate(self, profile: ModelProfile, prompt: Prompt) -> Semaphore | None:
        """What holds back a long prompt's requests until the first has had its prefix cached."""
        key = profile.queue, prompt.digest
        if key not in self._prefix_gates and not self.plain:
            pictured = any(message.attachments for message in prompt.messages)
            long = pictured or len(to_json(prompt)) >= _SHORTEST_CACHED
            self._prefix_gates[key] = Semaphore(1) if long else None
        return self._prefix_gates.get(key)

    async def _replay(self, model: Model, reply: Reply, recorder: Recorder) -> Reply:
        if self.meter and self.meter.count_replays:
            with recorder.queueing():
                await self.meter.reserve(model.name)
            self.meter.settle(model.name, reply.usage)
        await asyncio.sleep(0)  # as a request would: others get a turn, and so does Ctrl-C
        return reply


async def _attempt(model: Model, request: Request, watcher: Watcher | None) -> Reply:
    if watcher:
        watcher(None)
    try:
        reply = await model.complete(request, watcher)
    except StropError as error:
        if error.usage.total_tokens is not None:
            error.usage = _priced(model, error.usage)
        raise
    match reply:
        case Reply(message=Message(), usage=Usage()):
            return _accounted(model, reply)
    raise ConfigError(
        f"{model.name}: complete() must return strop.Reply(strop.Message('assistant', text), "
        f"strop.Usage(...)), not {reply!r:.80}."
    )


def _accounted(model: Model, reply: Reply, afresh: bool = False, share: float = 1) -> Reply:
    usage = _priced(model, reply.usage, afresh, share)
    return reply if usage is reply.usage else replace(reply, usage=usage)


def _priced(model: Model, usage: Usage, afresh: bool = False, share: float = 1) -> Usage:
    """The usage as a budget must see it: a call, with its cost if that can be known."""
    usage = usage if usage.calls else replace(usage, calls=1)
    cost = model.cost(usage) if afresh or usage.cost is None else None
    if cost is None or (usage.cost is not None and math.isclose(share * cost, usage.cost)):
        return usage  # also where a sum over attempts was only rounded otherwise
    return replace(usage, cost=share * cost)
