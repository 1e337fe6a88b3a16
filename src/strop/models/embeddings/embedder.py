"""Texts as vectors, from a provider or from a model in this process."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from strop.models.limiter import limiter_for
from strop.models.local.background import Once, in_thread
from strop.models.prices import given_price, list_price
from strop.models.protocol import ModelProfile
from strop.models.providers.chat import access_to, split_name
from strop.models.providers.endpoints import Access
from strop.models.providers.faults import Rejection
from strop.models.providers.remote import read_with
from strop.models.retry import Retries
from strop.models.value import ModelValue
from strop.models.wire import embeddings as wire
from strop.models.wire.base import BLANK
from strop.runtime.errors import ConfigError, ProviderError, TimedOutError
from strop.runtime.usage import Usage, total

Vectors = list[list[float]]

_BATCH = 64  # within every provider's limit on texts; Gemini's is 100
_TIMEOUT = 120.0


def embedder(
    name: str,
    /,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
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
    if provider == "local" and settings:
        raise ConfigError(f"A local embedding model takes no settings, not {', '.join(settings)}.")
    access = access_to(provider, base_url, api_key, headers, proxy, ca_bundle, api_version)
    rates = None if price is None else given_price((price, 0))
    return Embedder(name, settings, rates, timeout, max_retries, access)


@dataclass(frozen=True, eq=False, repr=False)
class Embedder(ModelValue):
    """It batches and retries for itself. Its calls are neither cached nor traced."""

    access: Access | None
    maker = "embedder"

    async def embed(self, texts: Iterable[str]) -> Vectors:
        """One vector for each text, in order."""
        return (await self.embed_with_usage(texts))[0]

    async def embed_with_usage(self, texts: Iterable[str]) -> tuple[Vectors, Usage]:
        """The vectors, and what getting them used."""
        if isinstance(texts, str):
            raise ConfigError("embed takes a list of texts. Put a single one in brackets.")
        texts = [text if text.strip() else BLANK for text in texts]
        vectors: Vectors = []
        usages = []
        for start in range(0, len(texts), _BATCH):
            send = await self._sender.get(lambda: in_thread(self._prepare))
            batch, usage = await send(texts[start : start + _BATCH])
            vectors += batch
            usages.append(usage)
        return vectors, total(usages)

    @cached_property
    def _sender(self) -> Once[Callable[[list[str]], Any]]:
        return Once()

    def _prepare(self) -> Callable[[list[str]], Any]:
        if self.access:
            return _Remote(self, self.access).send
        from strop.models.local.sentence_encoder import SentenceEncoder

        encoder = SentenceEncoder(self.name.removeprefix("local/"))
        return lambda texts: in_thread(lambda: encoder.encode(texts))


class _Remote:
    def __init__(self, model: Embedder, access: Access) -> None:
        self.model = model
        self.provider, _, self.name = model.name.partition("/")
        self.endpoint = access.resolve()
        self.route = self.endpoint.route(wire.path(self.provider, self.name), self.name)
        self.price = model.price or list_price(self.provider, self.name)
        self.profile = ModelProfile(
            identity=None,
            queue=f"{self.route.url.origin()} {self.name}",
            timeout=model.timeout or _TIMEOUT,
            max_retries=model.max_retries,
        )

    async def send(self, texts: list[str]) -> tuple[Vectors, Usage]:
        body = msgspec.json.encode(wire.body(self.provider, self.name, texts, self.model.given))
        retries, clock = (
            Retries(self.profile, limiter_for(self.profile)),
            asyncio.get_running_loop(),
        )
        while True:
            began = clock.time()
            try:
                vectors, usage = await self._attempt(body, len(texts), retries.timeout())
                return vectors, replace(usage, cost=self.price.of(usage)) if self.price else usage
            except (ProviderError, TimedOutError) as error:
                await asyncio.sleep(retries.wait_after(error, clock.time() - began))

    async def _attempt(
        self, body: bytes, texts: int, seconds: float | None
    ) -> tuple[Vectors, Usage]:
        try:
            async with asyncio.timeout(seconds):
                answer = await self.route.fetch(body)
            return read_with(self.route, lambda data: wire.vectors(data, texts), answer)
        except TimeoutError:
            raise TimedOutError(f"{self.model.name} gave no reply in {seconds:g} s.") from None
        except Rejection as rejection:
            name, settings = self.model.name, self.model.given
            raise rejection.error(name, settings, self.endpoint.key_source) from None
