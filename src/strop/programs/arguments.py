"""Checks on what a module is built from, so that a mistake shows before anything is spent."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from strop.programs.module import Module
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.errors import ConfigError


def check_module(given: object, what: str) -> None:
    if not isinstance(given, Module):
        raise ConfigError(
            f"{what} must be a module, not {given!r:.60}. Make one with strop.module(signature), "
            "or strop.module_fn(signature, function)."
        )


def caller(
    function: Any, what: str, first: str, *second: str
) -> Callable[[Any, Any], Awaitable[Any]]:
    """A way to call a user's function of one argument or of two, with two.

    A second parameter that has a default is left alone, unless it has one of the `second` names.
    A function whose first parameter has one of those names gets the two the other way round.
    """
    problem = ConfigError(
        f"{what} must be a function of ({first}) or ({first}, {second[0]}), not {function!r:.80}."
    )
    if isinstance(function, Module) or not callable(function):
        raise problem
    try:
        signature = inspect.signature(function)
    except ValueError:  # written in C
        return lambda one, two: call_user(function, one)

    def takes(*args: None, **kwargs: None) -> bool:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            return False
        return True

    if next(iter(signature.parameters), None) in second and takes(None, None):
        return lambda one, two: call_user(function, two, one)
    for name in second:
        if name in signature.parameters and takes(None, **{name: None}):
            return lambda one, two: call_user(function, one, **{name: two})
    if takes(None):
        return lambda one, two: call_user(function, one)
    if takes(None, None):
        return lambda one, two: call_user(function, one, two)
    raise problem
