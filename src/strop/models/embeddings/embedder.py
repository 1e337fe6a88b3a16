"""Texts as vectors, from a provider or from a model in this process."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from strop.models.base import ConfiguredModel
from strop.models.lazy import Once, in_thread
from strop.models.prices import given_price
from strop.models.protocol import ModelProfile
from strop.models.providers.chat import access_to, split_name
from strop.models.providers.cloud import CLOUDS
from strop.models.providers.endpoints import Access
from strop.models.providers.errors import Rejection, read_body
from strop.models.providers.loaded import loaded_model, may_be_swapped
from strop.models.providers.settings import check_setting_names
from strop.models.retry import Sender
from strop.models.wire import embeddings as wire
from strop.models.wire.base import BLANK
from strop.runtime.checks import check_settings
from strop.runtime.encoding import digest, to_json
from strop.runtime.errors import ConfigError
from strop.runtime.usage import Usage, total

Vectors = list[list[float]]

_BATCH = 64  # within every provider's limit on texts; Gemini's is 100
_TIMEOUT = 120.0
_MOST_TOKENS = 300_000  # in one request to OpenAI


def embedder(
    name: str,
    /,
    *,
    base_url: str | None = None,
    api_key: str | Callable[[], Any] | None = None,
    price: float | None = None,
    timeout: float | None = None,
    max_retries: int | None = None,
    headers: Mapping[str, str] | None = None,
    proxy: str | None = None,
    ca_bundle: str | os.PathLike[str] | None = None,
    api_version: str | None = None,
    **settings: Any,
) -> "Embedder":
    """An embedding model, named and reached like one from `chat`.

    `price` is in dollars per million tokens. `settings`, such as `dimensions`, go to the provider.

    >>> small = embedder("openai/text-embedding-3-small", dimensions=256)
    >>> vectors = await small.embed(["a text", "another"])
    """
    provider, _ = split_name(name)
    if provider == "anthropic":
        raise ConfigError("Anthropic has no embedding models. Use another provider, or local/.")
    if provider in CLOUDS:
        raise ConfigError(f"strop reaches only chat models on {provider}/. Use another provider.")
    if provider == "local" and settings:
        raise ConfigError(f"A local embedding model takes no settings, not {', '.join(settings)}.")
    check_setting_names(settings)
    check_settings(settings)
    access = access_to(provider, base_url, api_key, headers, proxy, ca_bundle, api_version)
    if price is not None and not (isinstance(price, int | float) and 0 <= price < math.inf):
        raise ConfigError(f"price must be one number of dollars per million tokens, not {price!r}.")
    rates = None if price is None else given_price((price, 0))
    return Embedder(name, settings, rates, timeout, max_retries, access)


@dataclass(frozen=True, repr=False)
class Embedder(ConfiguredModel["_Remote | _Local"]):
    """Calls made directly to it are retried, but neither cached nor traced."""

    access: Access | None
    maker = "embedder"

    async def embed(self, texts: Iterable[str]) -> Vectors:
        """One vector for each text, in order."""
        return (await self.embed_with_usage(texts))[0]

    async def embed_with_usage(self, texts: Iterable[str]) -> tuple[Vectors, Usage]:
        """The vectors, and what getting them used."""
        if isinstance(texts, str):
            raise ConfigError("embed takes a list of texts. Put a single one in brackets.")
        vectors: Vectors = []
        usages = []
        for batch in batches(list(texts)):
            attempt = partial(self.attempt, batch)
            (found, usage), _ = await Sender().send(self.name, await self.profile(), attempt)
            vectors += found
            usages.append(usage)
        return vectors, total(usages)

    async def profile(self) -> ModelProfile:
        backend = await self._ready()
        where, endpoint = backend.address, backend.endpoint
        choices = endpoint.choices if endpoint else []
        swappable = endpoint if endpoint and may_be_swapped(endpoint) else None
        return ModelProfile(
            identity=digest(["embeddings", where, self.name, self.settings, *choices]),
            loaded=partial(loaded_model, swappable, self.model_id, None) if swappable else None,
            queue=f"{where} {self.name}",
            timeout=self.timeout or (_TIMEOUT if self.access else math.inf),
            max_retries=self.max_retries,
        )

    async def attempt(self, texts: list[str]) -> tuple[Vectors, Usage]:
        """One request, with no retry."""
        backend = await self._ready()
        vectors, usage = await backend.embed([text if text.strip() else BLANK for text in texts])
        return vectors, replace(usage, cost=self.cost(usage))

    async def _ready(self) -> "_Remote | _Local":
        def make() -> _Remote | _Local:
            _ = self.known_price  # it is slow to load, so not on the event loop
            return _Remote(self, self.access) if self.access else _Local(self.model_id)

        return await self._prepared.get(lambda: in_thread(make))


def batches(texts: list[str]) -> list[list[str]]:
    """The texts, as many at a time as one request takes."""
    return [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]


class _Remote:
    def __init__(self, model: Embedder, access: Access) -> None:
        self.model, self.provider = model, access.provider
        self.endpoint = access.resolve()
        self.address = self.endpoint.url
        self.route = self.endpoint.route(wire.path(self.provider, model.model_id), model.model_id)

    async def embed(self, texts: list[str]) -> tuple[Vectors, Usage]:
        model, half = self.model, len(texts) // 2
        if half and sum(len(text.encode()) for text in texts) > _MOST_TOKENS:  # a byte or more each
            first, second = await self.embed(texts[:half]), await self.embed(texts[half:])
            return first[0] + second[0], first[1] + second[1]
        body = to_json(wire.body(self.provider, model.model_id, texts, model.given))
        try:
            answer = await self.route.fetch(body)
            return read_body(partial(wire.vectors, texts=len(texts)), answer, self.route.origin)
        except Rejection as rejection:
            raise rejection.error(model.name, model.given, self.endpoint.key_source) from None


class _Local:
    """The first request loads the weights, so a run that is all in the cache needs none."""

    address, endpoint = "local", None

    def __init__(self, name: str) -> None:
        from strop.models.local.sentence_encoder import SentenceEncoder

        self._load = partial(in_thread, partial(SentenceEncoder, name))
        self._encoder: Once[SentenceEncoder] = Once()

    async def embed(self, texts: list[str]) -> tuple[Vectors, Usage]:
        encoder = await self._encoder.get(self._load)
        return await in_thread(lambda: encoder.encode(texts))
