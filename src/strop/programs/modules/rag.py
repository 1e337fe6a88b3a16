"""Retrieve passages, then answer from them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Unpack

from strop.programs.arguments import caller
from strop.programs.module import Module, Out, WithSignature
from strop.programs.predictor import (
    PredictorOptions,
    lists_predictor_options,
    module,
)
from strop.runtime.calls.tracing import span
from strop.runtime.checks import check_count
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError, SignatureError, StropError, suggest
from strop.runtime.messages import Attachment
from strop.signatures.field import Field
from strop.signatures.media import History
from strop.signatures.signature import Outputs, Signature, as_signature


class Rag(WithSignature[Out]):
    respond: Module[Out]
    retriever: Callable[..., Any]
    k: int
    query: str
    context: str

    def __post_init__(self) -> None:
        check_count("k", self.k)
        inputs = self.signature.inputs
        if self.query not in inputs:
            raise ConfigError(
                f"query= must name the input to search for ({', '.join(inputs) or 'there is none'})"
                f", not {self.query!r}.{suggest(self.query, inputs)}"
            )
        _ = self._retrieve

    __label__ = "rag_module"

    @cached_property
    def _retrieve(self) -> Callable[[Any, int], Awaitable[Any]]:
        return caller(self.retriever, "retriever=", "query", "k", "top_k")

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        query = inputs.get(self.query)
        with span("tool", "retrieve", {"query": query, "k": self.k}) as event:
            event.outputs = passages = _first(self.k, await self._retrieve(query, self.k))
        texts = [to_text(passage) for passage in passages]
        as_one = self.respond.interface.inputs[self.context].core is str
        return await self.respond.acall(
            **inputs, **{self.context: "\n\n".join(texts) if as_one else texts}
        )


@lists_predictor_options
def rag_module(
    signature: str | Signature[Outputs],
    /,
    retriever: Callable[..., Any],
    k: int = 5,
    *,
    query: str | None = None,
    context: str = "context",
    **options: Unpack[PredictorOptions],
) -> Module[Outputs]:
    """Answer from the first `k` passages that `retriever(query, k)` returns.

    `query` names the input to search for, by default the first. The passages become the input
    `context` of the predictor `respond`, which gets `options`, those of `module`.

    >>> rag_module("question -> answer", retriever=index.search, k=3)
    """
    declared = as_signature(signature)
    if context in declared.outputs:
        raise SignatureError(f"{context!r} is an output. Name the passages with context=.")
    passages = declared.inputs.get(context) or Field(
        context, list[str], "Passages that a search found. Some may be beside the point."
    )
    if passages.core not in (str, list[str]):
        raise SignatureError(f"{context!r} holds the passages, so it must be str or list[str].")
    asked = {name: field for name, field in declared.inputs.items() if name != context}
    # Not required, so that a labelled row can serve as a demo.
    informed = {**declared.inputs, context: replace(passages, required=False)}
    respond = module(replace(declared, inputs=informed, input_model=None), **options)
    if context in declared.inputs:
        declared = replace(declared, inputs=asked, input_model=None)
    query = query or next((name for name, field in asked.items() if is_data(field)), "")
    return Rag(declared, respond, retriever, k, query, context)


def is_data(field: Field) -> bool:
    """Whether an input is a plain value, rather than a file or a conversation."""
    return not (isinstance(field.core, type) and issubclass(field.core, Attachment | History))


def _first(k: int, found: Any) -> list[Any]:
    if isinstance(found, str):
        return [found]
    # A dict or a table would give its keys, and the model would answer without the passages.
    if not isinstance(found, Iterable) or isinstance(found, Mapping) or hasattr(found, "columns"):
        raise StropError(f"The retriever must return a list of passages, not {found!r:.80}.")
    return list(islice(found, k))
