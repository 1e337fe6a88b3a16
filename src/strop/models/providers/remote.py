"""A model behind an HTTP API."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from strop.models import retry
from strop.models.base import ConfiguredModel
from strop.models.lazy import in_thread
from strop.models.prices import priced
from strop.models.protocol import ModelProfile, OnText, Reply, Request
from strop.models.providers.endpoints import PROVIDERS, Access, Endpoint, public
from strop.models.providers.errors import Rejection, read_body
from strop.models.providers.loaded import loaded_model, may_be_swapped, ollama_digest
from strop.models.wire.base import Wire
from strop.models.wire.encoded import EncodedPrompt
from strop.runtime.encoding import digest, to_json
from strop.runtime.messages import Message, Prompt

# By name, so that only the one in use is loaded.
_WIRES = {
    "anthropic": "anthropic:Anthropic",
    "gemini": "gemini:Gemini",
    "ollama": "ollama:Ollama",
    "responses": "responses:Responses",
    "chat": "chat_completions:ChatCompletions",
}
_CHAT_ONLY = {"stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"}
_STREAMING = re.compile(r"\bstream(ing|_options)?\b", re.I)
_PREFIX_MARKS = re.compile("prompt_cache|cache_control")

SLOW_SECONDS = 30.0


@dataclass(frozen=True, repr=False)
class RemoteModel(ConfiguredModel["Connection"]):
    access: Access
    api: str | None = None
    deadline: float | None = None

    async def profile(self) -> ModelProfile:
        return (self._prepared.value or await self._prepared.get(self._connect)).profile

    async def connection(self) -> "Connection":
        return await self._prepared.get(self._connect)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        connection = self._prepared.value or await self._prepared.get(self._connect)
        try:
            reply = await connection.answer(request, on_text)
        except Rejection as rejection:
            settings = connection.encode(request.prompt).settings
            raise rejection.error(self.name, settings, connection.endpoint.key_source) from None
        if connection.price and (self.price or reply.usage.cost is None):
            return priced(reply, connection.price)
        return reply

    async def _connect(self) -> "Connection":
        connection = await in_thread(lambda: Connection(self))
        endpoint, provider = connection.endpoint, self.access.provider
        revision, loaded = None, None
        if provider == "ollama":
            revision = await ollama_digest(endpoint, self.model_id)
            loaded = partial(self._pulled_since, endpoint, revision)
        elif may_be_swapped(endpoint):
            loaded = partial(loaded_model, endpoint, self.model_id, self._named_in_a_reply)
        route = connection.plain
        if provider == "azure" and self.access.version and not self.api:
            # Whichever API strop picks, the deployment is the same, and so are its cached replies.
            route = endpoint.route("chat/completions", self.model_id)
        url, choices = public(str(route.url)), endpoint.choices
        connection.profile = ModelProfile(
            identity=digest([url, choices, self.name, revision, connection.settings]),
            loaded=loaded,
            queue=f"{public(endpoint.url)} {self.model_id}",
            first_limit=2 if provider == "ollama" else 16,
            timeout=self.timeout or math.inf,  # then its routes time out on silence
            deadline=self.deadline,
            max_retries=self.max_retries,
            caches_prefix=PROVIDERS[provider].hosted,
            reports_cost=provider == "openrouter" and not self.price,
        )
        return connection

    async def _pulled_since(self, endpoint: Endpoint, revision: str, last: str) -> str:
        return "" if (now := await ollama_digest(endpoint, self.model_id)) == revision else now

    async def _named_in_a_reply(self, last: str) -> str:
        """Replies say which model gave them. If one has named another before, ask for a token."""
        (await self._prepared.get(self._connect)).wire.names_model = True
        request = Request(Prompt(settings={"max_tokens": 1}), (Message("user", "Hi"),))
        return (await self.complete(request)).model if last else ""


class Connection:
    """A model that is ready for use, and what has been learned of its server."""

    profile: ModelProfile

    def __init__(self, model: RemoteModel) -> None:
        self.price = model.known_price
        self.endpoint = model.access.resolve()
        self.wire = wire = _wire(model)
        self.settings = wire.defaults | model.given
        silence = retry.TIMEOUT if model.timeout is None else None
        routes = (self.endpoint.route(path, wire.model, silence) for path in wire.paths())
        self.plain, self.streamed = routes
        self._streams, self._slow, self._has_logprobs = True, False, True
        self._encoded: WeakKeyDictionary[Prompt, EncodedPrompt] = WeakKeyDictionary()
        self._rejected_schemas: set[bytes] = set()

    def encode(self, prompt: Prompt) -> EncodedPrompt:
        """The prompt as this server takes it, with the model's settings under its own."""
        if encoded := self._encoded.get(prompt):
            return encoded
        given = {k: v for k, v in (self.settings | prompt.settings).items() if v is not None}
        if not self._has_logprobs:
            given.pop("top_logprobs", None)
        whole = Prompt(prompt.messages, prompt.schema, prompt.tools, self.wire.defaults | given)
        send_schema = self._schema_key(prompt) not in self._rejected_schemas
        self._encoded[prompt] = encoded = EncodedPrompt(self.wire, whole, send_schema)
        return encoded

    async def answer(self, request: Request, on_text: OnText | None) -> Reply:
        """One attempt, made again without any extra of strop's that the server rejects."""
        prompt, marked = self.encode(request.prompt), self.wire.marks_prefix
        # Proxies close a connection that stays silent, so a call that may be long is streamed.
        long = not on_text and self._streams and (self._slow or _may_be_long(prompt.settings))
        began = perf_counter()
        try:
            return await self.send(prompt, request.turns, _ignore if long else on_text)
        except Rejection as rejection:
            if long and rejection.blames(_STREAMING):
                self._streams = False
            elif self._drop_extra(rejection, prompt, marked):
                self._encoded.clear()
            elif prompt.has_schema and rejection.blames_schema:
                return await self.send_without_schema(request, on_text)
            else:
                raise
        finally:
            self._slow |= perf_counter() - began > SLOW_SECONDS
        return await self.answer(request, on_text)

    def leave_out(self, rejection: Rejection, prompt: Prompt, sent: EncodedPrompt) -> bool:
        """Stop sending the extra that a batch rejected, and say whether a request now differs."""
        if not self._drop_extra(rejection, sent, True):
            if not (sent.has_schema and rejection.blames_schema):
                return False
            self._rejected_schemas.add(self._schema_key(prompt))
        if self._encoded.get(prompt) is sent:
            self._encoded.clear()
        return self.encode(prompt).body(()) != sent.body(())

    def _drop_extra(self, rejection: Rejection, sent: EncodedPrompt, marked: bool) -> bool:
        if marks := marked and rejection.blames(_PREFIX_MARKS):
            self.wire.marks_prefix = False
        if logprobs := "top_logprobs" in sent.settings and "logprob" in rejection.text.lower():
            self._has_logprobs = False
        return marks or logprobs

    async def send(
        self, prompt: EncodedPrompt, turns: tuple[Message, ...], on_text: OnText | None
    ) -> Reply:
        if not on_text:
            answer = await self.plain.fetch(prompt.body(turns))
            return read_body(prompt.reply, answer, self.plain.origin)
        from strop.models.providers.streaming import stream_reply

        body = prompt.body(turns, stream=True)
        return await stream_reply(self.streamed, prompt, body, on_text)

    async def send_without_schema(self, request: Request, on_text: OnText | None) -> Reply:
        """Ask for the schema in the prompt, from now on unless that is rejected as well."""
        key = self._schema_key(request.prompt)
        if key not in self._rejected_schemas:
            self._rejected_schemas.add(key)
            self._encoded.clear()
        try:
            return await self.send(self.encode(request.prompt), request.turns, on_text)
        except Rejection as rejection:
            if rejection.blames_schema or rejection.status in (400, 404, 422):
                self._rejected_schemas.discard(key)
                self._encoded.clear()
            raise

    def _schema_key(self, prompt: Prompt) -> bytes:
        """A hosted API that rejects one schema may take the next; another server takes none."""
        hosted = PROVIDERS[self.wire.provider].hosted
        return to_json([prompt.schema, bool(prompt.tools)]) if hosted else b""


def _may_be_long(settings: Mapping[str, Any]) -> bool:
    effort = settings.get("reasoning_effort")
    return effort in ("high", "xhigh", "max") or settings.get("max_tokens", 0) > 20_000


def _ignore(text: str) -> None:
    pass


def _wire(model: RemoteModel) -> Wire:
    provider, version = model.access.provider, model.access.version
    responses = provider in ("openai", "azure")
    if provider == "azure" and version:  # the Responses API came with 2025-03-01-preview
        responses = version >= "2025-03" and not _CHAT_ONLY & model.given.keys()
    name = _WIRES.get(provider) or _WIRES[model.api or ("responses" if responses else "chat")]
    wire: type[Wire] = resolve_name(f"strop.models.wire.{name}")
    return wire(provider, model.model_id)
