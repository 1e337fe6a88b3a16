"""Ray's cloudpickle, except that models, with their keys and weights, never leave the driver.

A worker gets a proxy for each. A proxy or a class that it sends back arrives as the original.
"""

import io
import pickle
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from ray import cloudpickle

from strop.models.embeddings.embedder import Embedder, Vectors
from strop.models.fallback import Fallback
from strop.runtime.calls.scope import current
from strop.runtime.errors import ConfigError
from strop.runtime.messages import Prompt
from strop.runtime.usage import Usage

_CloudPickler: Any = cloudpickle.CloudPickler  # it has no annotations
_prompts: WeakValueDictionary[str, Prompt] = WeakValueDictionary()


class Serializer:
    """One for each process of a run."""

    def __init__(self, *, on_driver: bool) -> None:
        self.on_driver = on_driver
        self.sent: dict[int, Any] = {}
        """The driver's models and classes, by their `id`."""
        self.received: dict[int, tuple[int, Any]] = {}
        """By the `id` of a worker's proxy or class: its key in `sent`, and the object itself."""

    def dumps(self, value: Any) -> bytes:
        pickler = _Pickler(file := io.BytesIO(), self)
        pickler.dump((value, pickler.sent))  # which is filled while `value` is pickled
        self.sent |= pickler.sent
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        value, sent = _Unpickler(io.BytesIO(data), self).load()
        self.received |= {id(copy): (key, copy) for key, copy in sent.items()}
        return value


class _Pickler(_CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, serializer: Serializer) -> None:
        super().__init__(file)
        self.on_driver, self.received = serializer.on_driver, serializer.received
        self.sent: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> int | None:
        return self.received[id(value)][0] if id(value) in self.received else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return _error, (type(value), value.args), vars(value)
        if isinstance(value, Prompt):
            return _prompt, (value.digest, vars(value))
        if self.on_driver and ((proxy := _proxy_for(value)) or isinstance(value, type)):
            self.sent[id(value)] = value
            return proxy or super().reducer_override(value)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, serializer: Serializer) -> None:
        super().__init__(file)
        self.sent = serializer.sent

    def persistent_load(self, key: int) -> Any:
        return self.sent[key]


def _error(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    """Pickle would call `__init__` with `args`, which many errors do not take."""
    error = kind.__new__(kind, *args)
    error.args = args
    return error


def _prompt(digest: str, state: dict[str, Any]) -> Prompt:
    """Rows share one prompt, so that what is derived from it is worked out once."""
    vars(prompt := Prompt()).update(state)
    return _prompts.setdefault(digest, prompt)


def _proxy_for(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, Fallback):  # the worker calls its models in turn, each by its proxy
        return None
    if hasattr(type(value), "complete") and hasattr(type(value), "profile"):
        return _ModelProxy, (value.name, dict(value.settings))
    if isinstance(value, Embedder):
        return _EmbedderProxy, (value.name, value.given, value.price, None, None, None)
    return None


class _ModelProxy:
    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self.name, self.settings = name, settings

    def refuse(self, *_: object) -> NoReturn:
        raise ConfigError(
            f"On a Ray worker, {self.name} can be reached only through a module, while its row "
            "lasts, and not directly or by a run that the row starts. Use the local backend."
        )

    async def complete(self, *_: object) -> NoReturn:
        self.refuse()

    profile, cost = complete, refuse


class _EmbedderProxy(Embedder):
    async def embed_with_usage(self, texts: Iterable[str]) -> tuple[Vectors, Usage]:
        ask = getattr(current().client, "ask", _ModelProxy(self.name, {}).refuse)
        texts = texts if isinstance(texts, str) else list(texts)
        embedded: tuple[Vectors, Usage] = await ask("embed", self, texts)
        return embedded
