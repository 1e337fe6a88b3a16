"""The one context variable: which model to use, and where calls are recorded."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec
from msgspec.structs import replace

from strop.runtime.calls.trace import Branch, Event, Listener, Recorder


class Waiter:
    """A thread that is waiting in `run_sync`, and can run users' sync code meanwhile."""

    __slots__ = ("free", "inbox")

    def __init__(self) -> None:
        self.inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.free = True


LOOP_THREAD = Waiter()
"""Stands for the thread of an async caller that wants users' code run right there."""


class SyncCall:
    """A call of a user's sync function: the loop to call back to, and the calls under way."""

    __slots__ = ("abandoned", "loop", "tasks")

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self.loop = loop
        self.tasks: set[asyncio.Task[Any]] = set()
        self.abandoned = False


class Scope(msgspec.Struct, frozen=True):
    """What the code now running should know. Fields typed `Any` belong to higher layers."""

    llm: Any = None
    """The model from `using`."""
    cache: Any = None
    """The cache that `using` opened for plain calls."""
    client: Any = None
    """The run's way to its models, which holds its model, cache, budget and limit."""

    recorder: Recorder | None = None
    branch: Branch | None = None
    parent: int | None = None
    listeners: tuple[Listener, ...] = ()
    on_text: Callable[[Event, str | None], None] | None = None
    """Gets each model call's text as it arrives, and `None` whenever an attempt begins."""

    module: Any = None
    """The module being run, at `path` in its program."""
    path: str = ""
    feedback: str = ""
    """Advice from a failed attempt, which each predictor below adds to its request."""
    prompts: tuple[Any, ...] = ()
    """The prompts to look for, and to swap, in the requests that users' code makes by itself."""

    waiter: Waiter | None = None
    sync_call: SyncCall | None = None
    blocking: bool = False
    """Whether the caller may be holding up the run's loop, and so cannot wait for other rows."""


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
    listeners: tuple[Listener, ...] = ()


defaults = Defaults()


def cache_dir() -> Path:
    if chosen := defaults.cache_dir or os.environ.get("STROP_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("strop")


def log_dir(chosen: str | os.PathLike[str] | None = None) -> Path:
    return Path(chosen or os.environ.get("STROP_LOG_DIR") or "logs").expanduser()
