"""What a worker has in place of the driver's models, whose keys and weights never travel."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from strop.engine.ray.channel import Reduced
from strop.models.embeddings.embedder import Embedder, Vectors
from strop.runtime.errors import ConfigError
from strop.runtime.scope import current
from strop.runtime.usage import Usage


def stand_in_for(value: Any) -> Reduced | None:
    kind = type(value)
    if hasattr(kind, "complete") and hasattr(kind, "profile"):  # `isinstance` would take far longer
        return ModelStandIn, (value.name, dict(value.settings))
    if isinstance(value, Embedder):
        return EmbedderStandIn, (value.name, value.given, value.price, None, None, None)
    return None


class ModelStandIn:
    """In a request to the driver, it turns back into the model."""

    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self.name, self.settings = name, settings

    def _refuse(self, *_: object) -> NoReturn:
        raise _outside_the_row(self.name)

    profile = complete = cost = _refuse


class EmbedderStandIn(Embedder):
    async def embed_with_usage(self, texts: Iterable[str]) -> tuple[Vectors, Usage]:
        if not (ask := getattr(current().client, "ask", None)):
            raise _outside_the_row(self.name)
        texts = texts if isinstance(texts, str) else list(texts)
        embedded: tuple[Vectors, Usage] = await ask("embed", self, texts)
        return embedded


def _outside_the_row(name: str) -> ConfigError:
    return ConfigError(
        f"On a Ray worker, {name} can be reached only by the modules that a row calls, not by a "
        "run or a thread that it starts. Use strop.parallel, or the local backend."
    )
