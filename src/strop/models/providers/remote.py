"""A model behind an HTTP API."""

import asyncio
from dataclasses import dataclass
from pkgutil import resolve_name
from weakref import WeakKeyDictionary

import msgspec

from strop.models.base import ConfiguredModel
from strop.models.lazy import in_thread
from strop.models.prices import priced
from strop.models.protocol import ModelProfile, OnText, Reply, Request
from strop.models.providers.endpoints import PROVIDERS, Access, Endpoint, public
from strop.models.providers.errors import UNREADABLE, Rejection, read_body, unreadable
from strop.models.wire.base import Wire
from strop.models.wire.encoded import EncodedPrompt
from strop.runtime.encoding import digest, to_json
from strop.runtime.errors import AccessError, ProviderError, suggest
from strop.runtime.messages import Message, Prompt

# By name, so that only the one in use is loaded.
_WIRES = {
    "anthropic": "anthropic:Anthropic",
    "gemini": "gemini:Gemini",
    "ollama": "ollama:Ollama",
    "responses": "responses:Responses",
    "chat": "chat_completions:ChatCompletions",
}


@dataclass(frozen=True, repr=False)
class RemoteModel(ConfiguredModel["Connection"]):
    access: Access
    api: str | None = None

    async def profile(self) -> ModelProfile:
        return (self._prepared.value or await self._prepared.get(self._connect)).profile

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        connection = self._prepared.value or await self._prepared.get(self._connect)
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
        self.plain, self.streamed = (self.endpoint.route(p, wire.model) for p in wire.paths())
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


def _wire(model: RemoteModel) -> Wire:
    provider = model.access.provider
    # Azure's dated versions may be older than the Responses API.
    responses = provider == "openai" or (provider == "azure" and not model.access.version)
    name = _WIRES.get(provider) or _WIRES[model.api or ("responses" if responses else "chat")]
    wire: type[Wire] = resolve_name(f"strop.models.wire.{name}")
    return wire(provider, model.model_id)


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
