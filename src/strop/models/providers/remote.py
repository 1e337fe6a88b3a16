"""A model behind an HTTP API."""

import asyncio
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import msgspec

from strop.models.base import ConfiguredModel
from strop.models.lazy import Once, in_thread
from strop.models.prices import priced
from strop.models.protocol import ModelProfile, OnText, Reply, Request
from strop.models.providers.endpoints import PROVIDERS, Access, Endpoint, public
from strop.models.providers.errors import UNREADABLE, Rejection, read_body, unreadable
from strop.models.wire.base import Wire
from strop.models.wire.encoded import EncodedPrompt
from strop.runtime.encoding import digest, to_json
from strop.runtime.errors import AccessError, ProviderError, suggest
from strop.runtime.messages import Message, Prompt


@dataclass(frozen=True, eq=False, repr=False)
class RemoteModel(ConfiguredModel):
    access: Access
    api: str | None = None

    async def connection(self) -> "Connection":
        return await self._connection.get(self._connect)

    async def profile(self) -> ModelProfile:
        return (self._connection.value or await self.connection()).profile

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        connection = self._connection.value or await self.connection()
        prompt = connection.encode(request.prompt)
        try:
            try:
                reply = await connection.send(prompt, request.turns, on_text)
            except Rejection as rejection:
                if not (prompt.has_schema and rejection.blames_schema):
                    raise
                reply = await connection.send_without_schema(request, on_text)
        except Rejection as rejection:
            key = connection.endpoint.key_source
            raise rejection.error(self.name, prompt.settings, key) from None
        if connection.price and (self.price or reply.usage.cost is None):
            return priced(reply, connection.price)
        return reply

    @cached_property
    def _connection(self) -> "Once[Connection]":
        return Once()

    async def _connect(self) -> "Connection":
        connection = await in_thread(lambda: Connection(self))
        ollama = self.access.provider == "ollama"
        revision = await _ollama_digest(connection.endpoint, self.model_id) if ollama else None
        url, headers = public(str(connection.plain.url)), self.access.public_headers
        connection.profile = ModelProfile(
            identity=digest([url, headers, self.name, revision, connection.settings]),
            queue=f"{public(connection.endpoint.url)} {self.model_id}",
            first_limit=2 if ollama else 16,
            timeout=self.timeout,
            max_retries=self.max_retries,
        )
        return connection


class Connection:
    """A model that is ready for use, and what has been learned of its server."""

    profile: ModelProfile

    def __init__(self, model: RemoteModel) -> None:
        self.price = model.known_price
        self.endpoint = model.access.resolve()
        self.wire = wire = _wire(model)
        self.settings = wire.defaults | model.given
        self.plain = self.endpoint.route(wire.path(False), wire.model)
        self.streamed = self.endpoint.route(wire.path(True), wire.model)
        self._encoded: WeakKeyDictionary[Prompt, EncodedPrompt] = WeakKeyDictionary()
        self._rejected_schemas: set[bytes] = set()

    def encode(self, prompt: Prompt) -> EncodedPrompt:
        """The prompt as this server takes it, with the model's settings under its own."""
        if encoded := self._encoded.get(prompt):
            return encoded
        given = {k: v for k, v in (self.settings | prompt.settings).items() if v is not None}
        whole = Prompt(prompt.messages, prompt.schema, prompt.tools, self.wire.defaults | given)
        send_schema = self._schema_key(prompt) not in self._rejected_schemas
        self._encoded[prompt] = encoded = EncodedPrompt(self.wire, whole, send_schema)
        return encoded

    async def send(
        self, prompt: EncodedPrompt, turns: tuple[Message, ...], on_text: OnText | None
    ) -> Reply:
        if not on_text:
            answer = await self.plain.fetch(prompt.body(turns))
            return read_body(prompt.reply, answer, self.plain.origin)
        from strop.models.providers.streaming import stream_reply

        body = prompt.body(turns, stream=True)
        return await stream_reply(self.streamed, prompt, body, on_text, self.endpoint.key)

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


def _wire(model: RemoteModel) -> Wire:
    provider, name = model.access.provider, model.model_id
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
    except UNREADABLE as error:
        raise unreadable(route.origin, error) from None
    found: str | None = digests.get(model.lower()) or digests.get(f"{model.lower()}:latest")
    if found is None:
        raise AccessError(
            f"Ollama at {public(endpoint.url)} has no model {model!r}.{suggest(model, digests)} "
            f"To get it, run: ollama pull {model}"
        )
    return found
