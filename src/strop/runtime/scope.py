"""The one context variable: which model to use, and where calls are recorded."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

if TYPE_CHECKING:
    from strop.runtime.concurrency.bridge import Host, Visit
    from strop.runtime.trace import Branch, Event, Listener, Recorder


class Scope(msgspec.Struct, frozen=True):
    """What the code now running should know. Fields typed `Any` belong to higher layers."""

    llm: Any = None
    """The model from `using`."""
    cache: Any = None
    """The cache that `using` opened for plain calls."""
    client: Any = None
    """The run's way to its models, which holds its model, cache, budget and limit."""

    recorder: "Recorder | None" = None
    branch: "Branch | None" = None
    parent: int | None = None
    listeners: "tuple[Listener, ...]" = ()
    on_text: "Callable[[Event, str | None], None] | None" = None
    """Gets each model call's text as it arrives, and `None` whenever an attempt begins."""

    module: Any = None
    """The module being run, at `path` in its program."""
    path: str = ""
    feedback: str = ""
    """Advice from a failed attempt, which each predictor below adds to its request."""

    host: "Host | None" = None
    visit: "Visit | None" = None


SCOPE: ContextVar[Scope] = ContextVar("strop", default=Scope())  # noqa: B039 (it is frozen)
current = SCOPE.get


@contextmanager
def scoped(**changes: Any) -> Iterator[None]:
    """Run a block with some of the scope changed."""
    token = SCOPE.set(replace(current(), **changes))
    try:
        yield
    finally:
        SCOPE.reset(token)


@dataclass
class Defaults:
    """What holds for the whole process."""

    llm: Any = None
    cache_dir: Path | None = None
    listeners: "tuple[Listener, ...]" = ()


defaults = Defaults()


def cache_dir() -> Path:
    if chosen := defaults.cache_dir or os.environ.get("STROP_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("strop")


def log_dir(chosen: str | os.PathLike[str] | None = None) -> Path:
    return Path(chosen or os.environ.get("STROP_LOG_DIR") or "logs").expanduser()
