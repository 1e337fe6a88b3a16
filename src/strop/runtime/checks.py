"""Checks of options' names and values, so that a mistake shows before anything is spent."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NoReturn, TypeGuard, TypeVar, get_args

from strop.runtime.errors import ConfigError, suggest

F = TypeVar("F", bound=Callable[..., Any])


def check_count(name: str, given: object, least: int = 1) -> None:
    if type(given) is not int or given < least:
        _refuse(name, f"a whole number of {least} or more", given)


def check_number(name: str, given: object) -> None:
    if not (_is_number(given) and math.isfinite(given)):
        _refuse(name, "a number", given)


def check_seconds(name: str, given: object) -> None:
    """Infinity passes, and means no limit."""
    if not (_is_number(given) and given > 0):
        _refuse(name, "a number of seconds above 0", given)


def check_share(name: str, given: object) -> None:
    if not (_is_number(given) and 0 <= given <= 1):
        _refuse(name, "a share from 0 to 1", given)


def check_settings(settings: Mapping[str, Any]) -> None:
    """Refuse a model among a model's settings, which would go to its provider, key and all."""
    for name, value in settings.items():
        if not _is_data(value):
            raise ConfigError(
                f"The setting {name!r} holds a model or a function, and settings are sent to the "
                "provider. To use a second model when the first fails, see strop.fallback."
            )


def _is_data(value: Any) -> bool:
    if callable(value) or any(hasattr(value, verb) for verb in ("complete", "embed", "request")):
        return False
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    inner = value.values() if isinstance(value, Mapping) else value
    return not isinstance(value, Mapping | list | tuple | set) or all(map(_is_data, inner))


def check_names(
    given: Iterable[str], known: Collection[str], kind: str = "option", owner: str | None = None
) -> None:
    """Refuse a name that is not `known`, and offer the nearest one or else all of them.

    >>> check_names(["epoch"], ["epochs", "budget"], owner="evaluate")
    ConfigError: evaluate has no option 'epoch'. Did you mean 'epochs'?
    """
    for name in given:
        if name not in known:
            lacks = f"{owner} has no" if owner else "There is no"
            raise ConfigError(f"{lacks} {kind} {name!r:.60}.{offer(str(name), known, kind)}")


def offer(name: str, known: Collection[str], kind: str) -> str:
    """A sentence with the nearest known name, or else with all of them."""
    return suggest(name, known) or f" The {kind}s are: {', '.join(known)}."


def name_of(function: object, attribute: str = "__name__") -> str:
    """What a function, a partial of one or a callable object is called."""
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, attribute, None) or getattr(type(function), attribute))


def spell_out_options(function: F, defaults: Mapping[str, Any]) -> F:
    """List a function's `**options: Unpack[...]` for `help`. A default not given is `None`."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    (kind,) = get_args(rest.annotation)
    options = [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=defaults.get(name), annotation=hint)
        for name, hint in kind.__annotations__.items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *options])
    return function


def _is_number(given: object) -> TypeGuard[float]:
    return isinstance(given, int | float) and not isinstance(given, bool)


def _refuse(name: str, wanted: str, given: object) -> NoReturn:
    raise ConfigError(f"{name} must be {wanted}, not {given!r:.60}.")
