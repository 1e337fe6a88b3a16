"""A plain function as a program."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from strop.programs.module import Module, Out, WithSignature
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.errors import ConfigError, InvalidOutputError
from strop.signatures.signature import Outputs, Signature, as_signature, parameters_of


class Function(WithSignature[Out]):
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind(**dict.fromkeys(self.signature.inputs))
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"{self.__label__} must take the inputs ({', '.join(self.signature.inputs)}) "
                f"as keywords: {error}."
            ) from None

    @property
    def __label__(self) -> str:
        return getattr(self.function, "__name__", "module_fn")

    @cached_property
    def _blanks(self) -> dict[str, None]:
        """What the function gets for an optional input that is left out and has no default."""
        return {
            name: None for name, field in parameters_of(self.function).items() if field.required
        }

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        result = await call_user(self.function, **self._blanks | inputs)
        return self.signature.check_outputs(self._by_name(result))

    def _by_name(self, result: Any) -> dict[str, Any]:
        names = list(self.signature.outputs)
        named = dict(iter(result)) if isinstance(result, BaseModel) else result
        if isinstance(named, Mapping) and (len(names) > 1 or names[0] in named):
            return {name: named[name] for name in names if name in named}
        if len(names) == 1:
            return {names[0]: result}
        if isinstance(result, tuple) and len(result) == len(names):
            return dict(zip(names, result, strict=True))
        raise InvalidOutputError(
            f"{self.__label__} must return a dict with {', '.join(names)}, not {result!r:.80}."
        )


def module_fn(signature: str | Signature[Outputs], function: Callable[..., Any]) -> Module[Outputs]:
    """A sync or async function as a program. It returns a dict, or a bare value for one output.

    >>> shout = module_fn("text -> answer", lambda text: text.upper())
    """
    return Function(as_signature(signature), function)
