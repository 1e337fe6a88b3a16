"""Which parts of a program optimizers may change."""

from functools import cached_property
from typing import Any, TypeVar

from strop.programs import tree
from strop.programs.arguments import check_module
from strop.programs.module import Module, Out
from strop.programs.predictor import Predictor
from strop.programs.prompts import AppPrompt
from strop.programs.rendering import Rendered
from strop.signatures.signature import Signature

T = TypeVar("T")
Instructed = Predictor[Any] | AppPrompt


class Frozen(Module[Out]):
    module: Module[Out]

    __label__ = "frozen"

    @cached_property
    def interface(self) -> Signature[Any]:
        return self.module.interface

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        return await self.module.acall(**inputs)

    def __render__(self, inputs: dict[str, Any]) -> Rendered:
        return self.module.__render__(inputs)


def frozen(module: Module[T]) -> Module[T]:
    """The module, as a part that no optimizer changes. `update`, `save` and `load` still reach it.

    >>> pipeline(frozen(redact), answer)
    """
    check_module(module, "The argument of frozen")
    return Frozen(module)


def unfrozen(program: Module) -> dict[str, Module]:
    """Every part of the program that is not frozen, by path."""
    parts = dict(tree.walk(program))
    closed = tuple(f"{path}." if path else "" for path in parts if isinstance(parts[path], Frozen))
    return {path: part for path, part in parts.items() if not f"{path}.".startswith(closed)}


def tunable(program: Module) -> dict[str, Predictor[Any]]:
    """The predictors that an optimizer may change, by path: all but the frozen ones.

    >>> for path, predictor in tunable(start.program).items(): ...
    """
    return {path: part for path, part in unfrozen(program).items() if isinstance(part, Predictor)}


def instructed(program: Module) -> dict[str, Instructed]:
    """The parts whose instructions an optimizer may write: `tunable`, and an app's prompts."""
    parts = unfrozen(program).items()
    return {path: part for path, part in parts if isinstance(part, Predictor | AppPrompt)}
