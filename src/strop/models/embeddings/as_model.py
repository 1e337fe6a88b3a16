"""Embedding within a program: where it is paid for, it is traced, budgeted and cached."""

import msgspec

from strop.models.client import Client
from strop.models.embeddings.embedder import Embedder, Vectors, batches
from strop.models.protocol import ModelProfile, OnText, Reply, Request
from strop.runtime.calls.scope import current
from strop.runtime.calls.tracing import span
from strop.runtime.encoding import digest, to_json
from strop.runtime.messages import Message, Prompt
from strop.runtime.usage import Usage

_NO_PROMPT = Prompt((), None)


class EmbeddingModel:
    """An embedder as a `Model`: each turn is a text, and the reply is their vectors as JSON."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder, self.name, self.settings = embedder, embedder.name, embedder.settings

    @property
    def paid(self) -> bool:
        """Whether it runs anywhere but on the user's own machines, or has been given a price."""
        return bool(self.embedder.price) or not self.name.startswith(("local/", "ollama/"))

    async def embed(self, texts: list[str]) -> Vectors:
        if not self.paid:
            return await self.embedder.embed(texts)
        vectors: Vectors = []
        for batch in batches(texts):  # each is one call of a budget
            vectors += await self._call(batch)
        return vectors

    async def profile(self) -> ModelProfile:
        return await self.embedder.profile()

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        texts = [turn.content for turn in request.turns]
        vectors, usage = await self.embedder.attempt(texts)
        return Reply(Message("assistant", to_json(vectors).decode()), usage)

    def cost(self, usage: Usage) -> float | None:
        return self.embedder.cost(usage)

    async def _call(self, texts: list[str]) -> Vectors:
        scope, turns = current(), tuple(Message("user", text) for text in texts)
        client: Client = scope.client or Client(cache=scope.cache, plain=True)
        call = span("model", self.name, turns)
        with call as event:
            # A text's vector is no random draw, so all rows, epochs and candidates share it.
            request = Request(_NO_PROMPT, turns, digest(texts))
            reply, event.replayed = await client.fetch(self, request, call.recorder)
            event.outputs = Message("assistant", f"(vectors for {len(texts)} texts)")
            event.usage, event.duration_ms = reply.usage, reply.latency_ms or 0.0
        return msgspec.json.decode(reply.message.content, type=Vectors)
