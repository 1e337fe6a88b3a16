"""For each call, the nearest training rows as demos (Liu et al., 2022)."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar, cast

from strop.models.embeddings.as_model import EmbeddingModel
from strop.models.embeddings.embedder import Embedder, embedder
from strop.models.protocol import Model
from strop.programs.frozen import tunable
from strop.programs.module import Module
from strop.programs.neighbours import Neighbours, Vectorizer
from strop.programs.predictor import Predictor
from strop.programs.saving import load
from strop.programs.tree import join
from strop.runtime.checks import check_count
from strop.runtime.errors import ConfigError
from strop.search.optimizer import Optimizer, SearchPlan
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial

M = TypeVar("M", bound=Module)


@dataclass(frozen=True)
class KNNFewShot(Optimizer):
    """At each call, show a predictor the `k` labelled rows whose inputs are most like its own.

    `vectorizer` is an `embedder`, its name, or a function from a list of texts to their vectors.

    >>> compile(triage, KNNFewShot(k=8, vectorizer="openai/text-embedding-3-small"), "train.csv")
    """

    k: int = 4
    _: KW_ONLY
    vectorizer: "Vectorizer | str | None" = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("k", self.k)
        if isinstance(self.vectorizer, str):
            vars(self)["vectorizer"] = embedder(self.vectorizer)
        if not (isinstance(self.vectorizer, Embedder) or callable(self.vectorizer)):
            raise ConfigError(
                "KNNFewShot needs vectorizer=: strop.embedder('provider/model'), or a function "
                f"from a list of texts to their vectors, not {self.vectorizer!r:.60}."
            )

    @property
    def needs(self) -> Needs:
        return Needs(metric=False, train=self.k, val=False)

    def models(self) -> list[Model | str | None]:
        model = EmbeddingModel(self.vectorizer) if isinstance(self.vectorizer, Embedder) else None
        return [model] if model and model.paid else []

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        splits.labels.check_fills(splits.train)
        steps = len(splits.labels.columns) if self.models() else 0
        return SearchPlan(f"embed {len(splits.train):,} rows, to show the nearest {self.k}", steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        pools = {}
        for path, predictor in tunable(start.program).items():
            distinct = {row.identity: search.labels.demo(path, row) for row in search.train}
            if demos := [demo for demo in distinct.values() if demo]:
                pool = predictor.neighbours_among(demos, self.k, cast(Vectorizer, self.vectorizer))
                await self._embed(search, pool)
                pools[join(path, "neighbours")] = pool
            else:
                search.notes.append(f"The rows do not fill {path!r}, so it has no neighbours.")
        note = f"the nearest {self.k} of {len(search.train):,} rows"
        return search.add(start.program.update(pools), start, note=note)

    def load(self, program: M, path: str | os.PathLike[str]) -> M:
        """`program.load(path)`, with the vectorizer that the file could not hold.

        That is a function, or an embedder with its own address, key or price.

        >>> KNNFewShot(vectorizer=encode).load(triage, "triage.json")
        """
        return load(program, path, cast(Vectorizer, self.vectorizer))

    async def _embed(self, search: Search, pool: Neighbours) -> None:
        """Embed the pool now, so that its cost falls on the search and not on some row."""
        if paid := self.models():
            embedding = cast(Predictor[Any], _Embedding(pool))
            await search.ask(embedding, [{}], paid[0], role="embedding")
        else:
            await pool.vectors()


class _Embedding(Module):
    pool: Neighbours
    llm: Model | None = None

    async def forward(self) -> dict[str, int]:
        return {"rows": len(await self.pool.vectors())}
