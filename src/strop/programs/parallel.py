"""Several calls at once, from sync code."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from strop.programs.module import Module
from strop.runtime.calls.tracing import gather
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.errors import ConfigError

T = TypeVar("T")


def parallel(*calls: tuple[Module[T], Mapping[str, Any]] | Callable[[], T]) -> list[T]:
    """Make calls side by side, and give their results in order. The trace holds them all.

    A call is a module with its inputs, or a function of no arguments. If one fails the others
    still finish, and then its error is raised.

    >>> summaries = parallel(*[(self.summarize, {"text": page}) for page in pages])
    """
    return run_sync(gather([_ready(call) for call in calls]))


def _ready(call: object) -> Callable[[], Awaitable[Any]]:
    match call:
        case (Module() as module, Mapping() as inputs):
            return partial(module.acall, **{name: inputs[name] for name in inputs})
    if callable(call) and not isinstance(call, Module):
        return partial(call_user, call)
    raise ConfigError(
        "Each argument of parallel is a pair (module, {inputs}) or a function of no arguments, "
        f"not {call!r:.80}."
    )
