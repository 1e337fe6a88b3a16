"""OpenAI's embeddings API, which the others copy, and Gemini's."""

from collections.abc import Mapping
from typing import Any

import msgspec

from strop.models.wire.base import ReportedError, count, no_answer
from strop.models.wire.gemini import camel, resource
from strop.models.wire.schemas import Json
from strop.runtime.usage import Usage


class _Item(msgspec.Struct):
    embedding: list[float] = []
    values: list[float] = []
    index: int = 0


class _Embeddings(msgspec.Struct):
    data: list[_Item] = []
    embeddings: list[_Item] = []
    usage: Json | None = None
    gemini_usage: Json | None = msgspec.field(default=None, name="usageMetadata")
    error: Any = None


def path(provider: str, model: str) -> str:
    if provider == "gemini":
        return f"{resource(model)}:batchEmbedContents"
    return "v1/embeddings" if provider == "ollama" else "embeddings"


def body(provider: str, model: str, texts: list[str], settings: Mapping[str, Any]) -> Json:
    if provider != "gemini":
        return {"model": model, "input": texts, "encoding_format": "float", **settings}
    shared = {camel(name): value for name, value in settings.items()} | {"model": resource(model)}
    if "dimensions" in shared:
        shared["outputDimensionality"] = shared.pop("dimensions")
    contents = [{"role": "user", "parts": [{"text": text}]} for text in texts]
    return {"requests": [{**shared, "content": content} for content in contents]}


def vectors(reply: bytes, texts: int) -> tuple[list[list[float]], Usage]:
    answer = msgspec.json.decode(reply, type=_Embeddings)
    if answer.error:
        raise ReportedError(answer.error)
    items = sorted(answer.data or answer.embeddings, key=lambda item: item.index)
    found = [vector for item in items if (vector := item.embedding or item.values)]
    read = count(answer.usage or {}, "prompt_tokens")
    usage = Usage(1, count(answer.gemini_usage or {}, "promptTokenCount") or read, 0)
    if len(found) != texts:
        raise no_answer(f"it has {len(found)} vectors for {texts} texts", usage)
    return found, usage
