"""Which model a call uses: a predictor's own, else the run's, else `using`, else `configure`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from inspect import iscoroutinefunction, unwrap
from pathlib import Path
from types import EllipsisType

from strop.models.cache import Cache
from strop.models.protocol import Model
from strop.runtime.calls.scope import current, defaults, scoped
from strop.runtime.errors import ConfigError

NO_MODEL = (
    "No model is set. Pass llm=strop.chat('provider/model'), "
    "or set one with strop.using(llm) or strop.configure(llm=llm)."
)


@contextmanager
def using(llm: Model | str, *, cache: bool = False) -> Iterator[Model]:
    """Use a model within a block. With `cache=True`, plain calls there are cached too.

    >>> with using(chat("ollama/smollm2:1.7b")):
    ...     triage(ticket="Checkout fails for everyone")
    """
    model = as_model(llm)
    with ExitStack() as stack:
        opened = stack.enter_context(closing(Cache())) if cache else None
        with scoped(llm=model, cache=opened):
            yield model


def configure(
    *,
    llm: Model | str | EllipsisType | None = ...,
    cache_dir: str | os.PathLike[str] | EllipsisType | None = ...,
) -> None:
    """Set the default model or the cache's folder for the whole process. `None` unsets one."""
    if llm is not ...:
        defaults.llm = None if llm is None else as_model(llm)
    if cache_dir is not ...:
        defaults.cache_dir = None if cache_dir is None else Path(cache_dir)


def as_model(llm: Model | str) -> Model:
    """The model that an `llm=` argument means."""
    if isinstance(llm, str):
        from strop.models.providers.chat import chat

        return chat(llm)
    kind = type(llm).__name__
    if not hasattr(llm, "complete"):
        raise ConfigError(f"llm= takes a model from strop.chat(...), not a {kind}.")
    members = {
        "name, a str": isinstance(getattr(llm, "name", None), str),
        "settings, a dict": isinstance(getattr(llm, "settings", None), Mapping),
        "async def profile(self)": _has_async(llm, "profile"),
        "async def complete(self, request, on_text=None)": _has_async(llm, "complete"),
        "def cost(self, usage)": hasattr(llm, "cost") and not _has_async(llm, "cost"),
    }
    if lacking := [member for member, found in members.items() if not found]:
        raise ConfigError(f"To be a model, {kind} needs: {'; '.join(lacking)}.")
    return llm


def _has_async(llm: Model, name: str) -> bool:
    """Whether it has such a method, other than the empty one that `Model` hands down."""
    method = getattr(llm, name, None)
    if method is None or getattr(method, "__func__", None) is getattr(Model, name):
        return False
    return iscoroutinefunction(unwrap(method, stop=iscoroutinefunction))


def ambient_model() -> Model | None:
    """The model for a predictor that has none of its own."""
    scope = current()
    model: Model | None = (scope.client and scope.client.llm) or scope.llm or defaults.llm
    return model
