"""A model behind an HTTP API."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from strop.models.local.background import Once, in_thread
from strop.models.prices import Price, list_price
from strop.models.protocol import ModelProfile, OnText, Reply, Request
from strop.models.providers.endpoints import PROVIDERS, Access, Endpoint, public
from strop.models.providers.faults import Rejection
from strop.models.value import ModelValue
from strop.models.wire import schemas
from strop.models.wire.base import ReportedError, Wire, cut_off
from strop.runtime.encoding import digest, to_json
from strop.runtime.errors import AccessError, ProviderError, suggest
from strop.runtime.messages import Prompt
from strop.runtime.secrets import redact
from strop.runtime.usage import Usage

if TYPE_CHECKING:
    from strop.models.providers.transport import Route

T = TypeVar("T")

_UNREADABLE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    msgspec.DecodeError,
)
"""What reading a reply of the wrong shape raises."""


@dataclass(frozen=True, eq=False, repr=False)
class RemoteModel(ModelValue):
    access: Access
    api: str | None = None

    async def profile(self) -> ModelProfile:
        return (self._link.value or await self._link.get(self._connect)).profile

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        link = self._link.value or await self._link.get(self._connect)
        plan = link.plans.get(request.prompt) or link.plan(request.prompt)
        try:
            try:
                reply = await link.exchange(plan, request, on_text)
            except Rejection as rejection:
                if plan.schema_key is None or not rejection.blames_schema:
                    raise
                reply = await link.without_schema(plan.schema_key, request, on_text)
        except Rejection as rejection:
            raise rejection.error(self.name, plan.settings, link.endpoint.key_source) from None

        if reply.finish == "truncated" and not reply.detail:
            reply = replace(reply, detail=cut_off(link.wire.limit(plan.settings, reply.usage)))
        if plan.price and (self.price or reply.usage.cost is None):
            reply = replace(reply, usage=replace(reply.usage, cost=plan.price.of(reply.usage)))
        return reply

    def cost(self, usage: Usage) -> float | None:
        return self._price.of(usage) if self._price else None

    @cached_property
    def _price(self) -> Price | None:
        provider, _, model = self.name.partition("/")
        return self.price or list_price(provider, model, self.given.get("service_tier"))

    @cached_property
    def _link(self) -> "Once[_Link]":
        return Once()

    async def _connect(self) -> "_Link":
        link = await in_thread(lambda: _Link(self, self._price))
        address, model = public(link.endpoint.url), link.wire.model
        ollama = self.access.provider == "ollama"
        revision = await _ollama_digest(link.endpoint, model) if ollama else None
        headers = self.access.public_headers
        link.profile = ModelProfile(
            identity=digest(
                [public(str(link.plain.url)), headers, self.name, revision, link.settings]
            ),
            queue=f"{address} {model}",
            first_limit=2 if ollama else 16,
            timeout=self.timeout,
            max_retries=self.max_retries,
        )
        return link


class _Plan(msgspec.Struct, frozen=True):
    """A prompt, encoded up to the place where a row's turns go."""

    head: bytes
    settings: dict[str, Any]
    pairs: schemas.Pairs | None
    schema_key: bytes | None
    """What to remember if the server rejects the schema; `None` if none is sent."""
    price: Price | None


class _Link:
    """A model that is ready for use, and what has been learned of its server."""

    profile: ModelProfile

    def __init__(self, model: RemoteModel, price: Price | None) -> None:
        self.price = price
        self.hosted = PROVIDERS[model.access.provider].hosted
        self.endpoint = model.access.resolve()
        self.wire = wire = _wire(model)
        self.settings = wire.defaults | model.given
        self.plain = self.endpoint.route(wire.path(False), wire.model)
        self.streamed = self.endpoint.route(wire.path(True), wire.model)
        self.plain_tail = _tail(wire.plain_fields)
        self.stream_tail = _tail(wire.stream_fields)
        self.plans: WeakKeyDictionary[Prompt, _Plan] = WeakKeyDictionary()
        self.rejected: set[bytes] = set()

    def plan(self, original: Prompt) -> _Plan:
        wire = self.wire
        settings = {k: v for k, v in (self.settings | original.settings).items() if v is not None}
        prompt = Prompt(
            original.messages, original.schema, original.tools, wire.defaults | settings
        )
        # A hosted API that rejects one schema may take the next; another server takes none.
        key = to_json([prompt.schema, bool(prompt.tools)]) if self.hosted else b""
        if key in self.rejected or (schemas.needs_tools(prompt) and not wire.schema_with_tools):
            prompt, pairs = schemas.instructed(prompt), None
        else:
            prompt, pairs = schemas.constrained(prompt, wire.dialect)
        body = wire.body(prompt)
        body[wire.turns_key] = body.pop(wire.turns_key)  # last, so that more can be appended
        head = to_json(body).removesuffix(b"]}")
        plan = _Plan(head, prompt.settings, pairs, key if prompt.schema else None, self.price)
        self.plans[original] = plan
        return plan

    async def without_schema(self, key: bytes, request: Request, on_text: OnText | None) -> Reply:
        """Ask for the schema in the prompt, from now on unless that is rejected as well."""
        if key not in self.rejected:
            self.rejected.add(key)
            self.plans.clear()
        try:
            return await self.exchange(self.plan(request.prompt), request, on_text)
        except Rejection as rejection:
            if rejection.blames_schema or rejection.status in (400, 404, 422):
                self.rejected.discard(key)
                self.plans.clear()
            raise

    async def exchange(self, plan: _Plan, request: Request, on_text: OnText | None) -> Reply:
        head, pairs = plan.head, plan.pairs
        turns = self.wire.turns(
            schemas.with_pairs(request.turns, pairs) if pairs else request.turns
        )
        comma = b"," if turns and not head.endswith(b"[") else b""
        tail = self.stream_tail if on_text else self.plain_tail
        body = b"".join((head, comma, to_json(turns)[1:], tail))
        if on_text:
            # Pairs are not the caller's shape, so such a reply is passed on when it is whole.
            relay = _Relay(on_text, self.endpoint.key, held=pairs is not None)
            reply = read_with(self.streamed, self.wire.reply, await self._stream(body, relay))
        else:
            reply = read_with(self.plain, self.wire.reply, await self.plain.fetch(body))
        if pairs:
            content = pairs.decode(reply.message.content)
            reply = replace(reply, message=replace(reply.message, content=content))
        if on_text:
            relay.finish(reply.message.content)
        return reply

    async def _stream(self, body: bytes, relay: "_Relay") -> bytes:
        from strop.models.providers import transport

        wire = self.wire
        try:
            async with await self.streamed.send(body) as response:
                if wire.server_sent_events and response.content_type == "application/json":
                    return await transport.read(response)  # an error, or it cannot stream
                async with aclosing(transport.events(response, wire.server_sent_events)) as events:
                    whole = await wire.gather(events, relay.add)
        except ReportedError as error:
            raise Rejection(200, error.args[0]) from None
        except Exception as error:
            if error is relay.error:
                raise
            if isinstance(error, transport.NETWORK_ERRORS):
                raise self.streamed.failure(error) from None
            if isinstance(error, _UNREADABLE):
                raise _unreadable(self.streamed, error) from None
            raise
        if whole is None:
            raise ProviderError("The stream ended before the reply did.", retryable=True)
        return redact(to_json(whole))


class _Relay:
    """Passes text on as it arrives, but for an ending that may be the start of the key."""

    def __init__(self, on_text: OnText, key: str, held: bool) -> None:
        self.on_text, self.key, self.held = on_text, key, held
        self.waiting = ""
        self.sent = 0
        self.error: Exception | None = None

    def add(self, text: str) -> None:
        if self.held:
            return
        text, key = redact(self.waiting + text), self.key
        starts = range(max(len(text) - len(key) + 1, 0), len(text))
        cut = next((at for at in starts if key.startswith(text[at:])), len(text))
        self.waiting = text[cut:]
        self.sent += cut
        try:
            if cut:
                self.on_text(text[:cut])
        except Exception as error:
            self.error = error  # the caller's own, and no fault of the reply
            raise

    def finish(self, whole: str) -> None:
        if rest := whole[self.sent :]:
            self.on_text(rest)


def read_with(route: "Route", read: Callable[[bytes], T], body: bytes) -> T:
    """Read a body that came with HTTP 200, which may yet be an error or nonsense."""
    try:
        try:
            return read(body)
        except msgspec.DecodeError:
            return read(_strict_json(body))
    except ReportedError as error:
        raise Rejection(200, error.args[0]) from None
    except _UNREADABLE as error:
        raise _unreadable(route, error, body) from None


def _strict_json(body: bytes) -> bytes:
    """A paid reply is worth reading despite a NaN, or a character that the token limit cut."""
    value = json.loads(body.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
    return redact(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _unreadable(route: "Route", error: Exception, body: bytes = b"") -> ProviderError:
    if isinstance(error, RecursionError):
        return ProviderError("The reply is nested too deeply to read.", status=200)
    start = f" It starts: {body[:120].decode(errors='replace')!r}" if body else ""
    why = redact(f"{type(error).__name__}: {error}")
    message = f"Cannot read the reply from {route.url.origin()} ({why:.200}).{start}"
    return ProviderError(message, status=200, retryable=True)


def _tail(more: Mapping[str, Any]) -> bytes:
    return b"," + to_json(more)[1:] if more else b"}"


def _wire(model: RemoteModel) -> Wire:
    provider, _, name = model.name.partition("/")
    responses = model.api == "responses" or (not model.api and model.access.prefers_responses)
    if provider == "anthropic":
        from strop.models.wire.anthropic import Anthropic

        return Anthropic(provider, name)
    if provider == "gemini":
        from strop.models.wire.gemini import Gemini

        return Gemini(provider, name)
    if provider == "ollama":
        from strop.models.wire.ollama import Ollama

        return Ollama(provider, name)
    if responses:
        from strop.models.wire.responses import Responses

        return Responses(provider, name)
    from strop.models.wire.chat_completions import ChatCompletions

    return ChatCompletions(provider, name)


async def _ollama_digest(endpoint: Endpoint, model: str) -> str:
    """Which weights and template the name stands for now, since a pull can change them."""
    route = endpoint.route("api/tags", model)
    try:
        async with asyncio.timeout(30):
            body = await route.fetch(None)
        digests = {m["name"].lower(): m["digest"] for m in msgspec.json.decode(body)["models"]}
    except Rejection as rejection:
        raise rejection.error(f"Ollama at {public(endpoint.url)}") from None
    except TimeoutError:
        raise ProviderError("Ollama did not list its models in 30 s.", retryable=True) from None
    except _UNREADABLE as error:
        raise _unreadable(route, error) from None
    found: str | None = digests.get(model.lower()) or digests.get(f"{model.lower()}:latest")
    if found is None:
        raise AccessError(
            f"Ollama at {public(endpoint.url)} has no model {model!r}.{suggest(model, digests)} "
            f"To get it, run: ollama pull {model}"
        )
    return found
