"""Demos that are chosen for each call: the labelled rows whose inputs are most like its own."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias
from weakref import WeakKeyDictionary

import msgspec

from strop.runtime.calls.scope import current
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.encoding import plain, to_text
from strop.runtime.errors import ConfigError
from strop.signatures.identity import row_identity
from strop.signatures.record import Record

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from strop.models.embeddings.embedder import Embedder

Vectorizer: TypeAlias = "Embedder | Callable[[list[str]], Any]"
"""An embedder, or a function, sync or async, from a list of texts to a vector for each."""


class SavedNeighbours(msgspec.Struct, frozen=True):
    """The vectors are not saved. They are made again, once, at the first call after a load."""

    k: Annotated[int, msgspec.Meta(ge=1)]
    embedder: str | None
    """Its name, or `None` for a function."""
    settings: dict[str, Any]
    by_name: bool
    """Whether the name and settings are all that it takes to make the embedder again."""
    demos: Annotated[list[Any], msgspec.Meta(min_length=1)]

    def vectorizer_from(self, given: "Vectorizer | None") -> Vectorizer:
        """The vectorizer to load with, which must be the kind that the neighbours were saved by."""
        from strop.models.embeddings.embedder import embedder

        if given is None and self.embedder and self.by_name:
            return embedder(self.embedder, **self.settings)
        if given is not None and _described(given) == (self.embedder, self.settings):
            return given
        settings = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        wanted = f"embedder({self.embedder!r}{settings}, ...)" if self.embedder else "a function"
        why = f"not by {given!r:.60}" if given else "which a file cannot hold"
        raise ConfigError(
            f"its demos are chosen by {wanted}, {why}. "
            "Load it with strop.KNNFewShot(vectorizer=...).load(program, path)"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours:
    """A pool of demos. Every copy of a program shares it, and so shares its vectors."""

    demos: tuple[Record, ...]
    inputs: tuple[str, ...]
    k: int
    vectorizer: Vectorizer

    async def nearest(self, inputs: Mapping[str, Any]) -> list[Record]:
        """The `k` most like these inputs by cosine, with the nearest last."""
        pool = await self.vectors()
        [query] = await self._embed([self._text(inputs)])
        if len(query) != pool.shape[1]:
            raise ConfigError(
                f"The vectorizer gave {len(query)} numbers for an input, but {pool.shape[1]} for "
                "each training row. A text's vector must not depend on the other texts."
            )
        found = []
        scope = current()
        row = scope.recorder.events[0].inputs if scope.client and scope.recorder else None
        for at in (-(pool @ query).round(6)).argsort(kind="stable"):
            demo = self.demos[at]
            # In a run, a row that was shown its own label would score too well.
            if row is None or not (self._is(demo, row) or self._is(demo, inputs)):
                found.append(demo)
                if len(found) == self.k:
                    break
        return found[::-1]

    async def vectors(self) -> "NDArray[Any]":
        """The pool's, at unit length. The first call to ask pays for them."""
        if "_vectors" not in vars(self):
            async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                if "_vectors" not in vars(self):
                    texts = [self._text(demo) for demo in self.demos]
                    vars(self)["_vectors"] = await self._embed(texts)
        vectors: NDArray[Any] = vars(self)["_vectors"]
        return vectors

    def saved(self) -> SavedNeighbours:
        from strop.models.embeddings.embedder import embedder

        name, settings = _described(self.vectorizer)
        # One with an address of its own must never be made again as the provider's.
        try:
            by_name = name is not None and self.vectorizer == embedder(name, **settings)
        except ConfigError:
            by_name = False
        return SavedNeighbours(self.k, name, settings, by_name, list(self.demos))

    @cached_property
    def _locks(self) -> WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock]:
        return WeakKeyDictionary()

    @cached_property
    def _compared(self) -> list[str]:
        """The inputs that the rows have: not the passages that a retriever adds, for example."""
        return sorted(name for name in self.inputs if any(name in demo for demo in self.demos))

    @cached_property
    def _model(self) -> Any:
        from strop.models.embeddings.as_model import EmbeddingModel

        return None if callable(self.vectorizer) else EmbeddingModel(self.vectorizer)

    def _text(self, values: Mapping[str, Any]) -> str:
        texts = {n: to_text(values[n]) for n in self._compared if n in values}
        if len(self._compared) == 1:
            return "".join(texts.values())
        return "\n".join(f"{name}: {text}" for name, text in texts.items())

    def _is(self, demo: Record, inputs: Mapping[str, Any]) -> bool:
        """Whether the two agree, but for case and spacing, on all the inputs of either."""
        own = {name for name in self._compared if name in demo and demo[name] is not None}
        theirs = {name for name in inputs if inputs[name] is not None}
        shared = own & theirs
        whole = bool(shared) and shared in (own, theirs)
        return whole and row_identity(demo, shared) == row_identity(inputs, shared)

    async def _embed(self, texts: list[str]) -> "NDArray[Any]":
        import numpy as np

        if callable(self.vectorizer):
            given = await call_user(self.vectorizer, texts)
        else:
            given = await self._model.embed(texts)
        try:
            vectors = np.asarray(given, dtype=float)
        except (TypeError, ValueError):
            vectors = np.empty(0)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ConfigError(
                f"The vectorizer was given a list of {len(texts)} texts, and must return as many "
                f"vectors of finite numbers, all of one length, not {given!r:.80}."
            )
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        unit: NDArray[Any] = vectors / np.where(lengths, lengths, 1)
        return unit

    def __getstate__(self) -> dict[str, Any]:
        kept = [*(field.name for field in fields(self)), "_vectors"]
        return {name: value for name, value in vars(self).items() if name in kept}

    def __repr__(self) -> str:
        return f"<the nearest {self.k} of {len(self.demos):,} rows>"


def _described(vectorizer: Vectorizer) -> tuple[str | None, dict[str, Any]]:
    return (None, {}) if callable(vectorizer) else (vectorizer.name, plain(vectorizer.settings))
