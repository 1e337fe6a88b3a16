"""Programs are values: frozen dataclasses whose module-holding fields form a tree."""

import dataclasses
import functools
import inspect
import os
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextvars import copy_context
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self, cast, dataclass_transform

from typing_extensions import TypeVar

from strop.programs import saving, streaming, tree
from strop.programs.call_types import typed_acall, typed_call
from strop.programs.rendering import Rendered
from strop.runtime.calls.scope import current
from strop.runtime.calls.tracing import span
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.errors import ConfigError
from strop.signatures.record import Prediction
from strop.signatures.signature import Signature, parameters_of, signature_returned_by

if TYPE_CHECKING:
    from strop.programs.predictor import Predictor

Out = TypeVar("Out", covariant=True, default=Any)

_FOR_CALLERS = ("stream", "astream", "render", "save", "load")
"""Methods that strop itself never calls, so that a subclass may put their names to its own use."""


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Module(saving.Saveable, Generic[Out]):
    """A program. A subclass declares its parts as fields, and writes `forward`, sync or async.

    >>> class Answer(Module):
    ...     rewrite: Module = module("question -> query")
    ...     respond: Module = chain_of_thought("question, context: list[str] -> answer")
    ...
    ...     def forward(self, question: str):
    ...         query = self.rewrite(question=question).query
    ...         return self.respond(question=question, context=search(query))
    """

    # The hooks between strop and its module types are dunders, which leaves ordinary names free.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _make_dataclass(cls)

    @typed_call
    def __call__(self, /, *positional: object, **inputs: Any) -> Out:
        return run_sync(self.acall(*positional, **inputs))

    @typed_acall
    async def acall(self, /, *positional: object, **inputs: Any) -> Out:
        """Call the program from async code."""
        if positional:
            keywords = ", ".join(f"{name}=..." for name in self.interface.inputs)
            raise ConfigError(f"A program takes its inputs as keywords: ({keywords}).")
        inputs = self.interface.check_inputs(inputs)
        scope = current()
        path = tree.path_from(scope.module, scope.path, self)
        with span("module", self.__label__, inputs, path, self) as event:
            event.outputs = result = await self.__run__(inputs)
        return result

    def stream(self, /, **inputs: Any) -> Generator[streaming.Update, None, None]:
        """Call the program, and hear of its steps, tools and partial outputs as they happen.

        The last update is the `final` one, unless the call fails: then the loop raises.

        >>> for update in program.stream(question="Why is the sky blue?"):
        ...     if update.kind in ("partial", "final"):
        ...         show(update.outputs.answer)
        """
        return streaming.stream(functools.partial(self.acall, **inputs), copy_context())

    def astream(self, /, **inputs: Any) -> AsyncGenerator[streaming.Update, None]:
        """`stream`, for `async for`."""
        return streaming.astream(functools.partial(self.acall, **inputs), copy_context())

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        """Produce the outputs from checked inputs. The built-in module types override this."""
        result = await call_user(cast(Any, self).forward, **inputs)
        return cast(Out, Prediction(result) if type(result) is dict else result)

    @cached_property
    def interface(self) -> Signature[Any]:
        """The program's inputs, and its outputs if they are declared."""
        if not (forward := getattr(self, "forward", None)):
            raise ConfigError(f"{self.__label__} needs a method `forward(self, <inputs>)`.")
        if not (inputs := parameters_of(forward)) and inspect.getfullargspec(forward).varkw:
            raise ConfigError(
                f"{self.__label__}.forward must name its inputs, as in `forward(self, question)`: "
                "they say which columns of the data it is given."
            )
        return Signature(inputs, {})

    @cached_property
    def __signatures__(self) -> list[Signature[Any]]:
        """Every signature in the program, outermost first: where an output's type may be found."""
        parts = [part for _, part in tree.walk(self)]
        returned = [
            signature_returned_by(each.forward) for each in parts if hasattr(each, "forward")
        ]
        return [self.interface, *returned, *(part.interface for part in parts[1:])]

    @property
    def __label__(self) -> str:
        """What it is called in traces."""
        return type(self).__name__

    @cached_property
    def __runs_user_code__(self) -> bool:
        """Whether it may wait on other things than models, or call modules outside its tree."""
        return any(
            hasattr(part, "forward")
            or any(callable(item) and not isinstance(item, Module) for item in _held_by(part))
            for _, part in tree.walk(self)
        )

    def predictors(self) -> "dict[str, Predictor[Any]]":
        """Every part that prompts a model, by path. The program itself has the path `""`."""
        from strop.programs.predictor import Predictor

        return {path: part for path, part in tree.walk(self) if isinstance(part, Predictor)}

    def walk(self) -> "Iterator[tuple[str, Module]]":
        """This module and all below it, with their paths."""
        return tree.walk(self)

    def update(self, changes: Mapping[str, Any]) -> Self:
        """A new program, with the fields at these paths changed.

        >>> program.update({"respond.instructions": "Answer in one word."})
        """
        return tree.update(self, changes)

    def render(self, /, **inputs: Any) -> Rendered:
        """The exact messages and schema that a call would send, without sending them."""
        return self.__render__(inputs)

    def __render__(self, inputs: dict[str, Any]) -> Rendered:
        parts = ", ".join(map(repr, self.predictors())) or "none"
        raise ConfigError(
            f"What {self.__label__} sends depends on how it runs. Render one of its predictors "
            f"({parts}) with program.predictors()[path].render(...), or read a trace."
        )

    def state(self) -> dict[str, dict[str, Any]]:
        """What `save` writes: each part's tunable fields as JSON, by path."""
        return saving.state_of(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the instructions, demos and settings to a JSON file."""
        saving.save(self, path)

    def load(self, path: str | os.PathLike[str]) -> Self:
        """A new program like this one, with what `save` wrote to `path`."""
        return saving.load(self, path)

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(
            f"A module cannot be changed. Declare `{name}` as a field of {type(self).__name__}, "
            f"and get a changed copy with .update({{{name!r}: ...}})."
        )

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone, so that a copy works out for itself what is cached on this one."""
        return tree.fields_of(self) | {"__updated__": self.__updated__}


def _held_by(module: Module) -> Iterator[Any]:
    """The values of a module's fields, and for a tuple or a dict, the values in it."""
    for value in tree.fields_of(module).values():
        if type(value) is dict:
            yield from value.values()
        else:
            yield from value if type(value) is tuple else [value]


def _make_dataclass(cls: type[Module]) -> None:
    annotated = inspect.get_annotations(cls)
    for name, value in vars(cls).items():
        if isinstance(value, Module) and name not in annotated:
            raise ConfigError(
                f"{cls.__name__}.{name} needs an annotation to be part of the program: "
                f"`{name}: strop.Module = ...`."
            )
    dataclasses.dataclass(frozen=True)(cls)
    _refuse_shadowing(cls)
    del cls.__setattr__, cls.__delattr__  # ours says more, and allows a second @dataclass
    initialize = cls.__init__

    @functools.wraps(initialize)
    def __init__(self: Module, /, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        tree.separate_twins(self)

    cls.__init__ = __init__  # type: ignore[assignment, method-assign]


def _refuse_shadowing(cls: type[Module]) -> None:
    """Refuse a field or a method that would take the place of one that strop relies on."""
    fields = {field.name for field in dataclasses.fields(cast(Any, cls))}
    ours = [base for base in cls.__mro__ if base.__module__.startswith("strop.")]
    for name in (name for base in ours for name in vars(base) if not name.startswith("__")):
        if name in fields:
            kind, shadows = "field", any(_is_method(vars(base).get(name)) for base in ours)
        else:
            owner = next(base for base in cls.__mro__ if name in vars(base))
            kind, shadows = "method or attribute", owner not in ours and name not in _FOR_CALLERS
        if shadows:
            raise ConfigError(
                f"{cls.__name__} cannot have a {kind} {name!r}, since strop gives it a "
                f"`.{name}` of its own. Give yours another name."
            )


def _is_method(value: object) -> bool:
    return inspect.isfunction(value) or isinstance(value, property | cached_property)


class WithSignature(Module[Out]):
    """A module that is given its signature, and so needs no `forward` to tell it."""

    signature: Signature[Out]

    @cached_property
    def interface(self) -> Signature[Any]:
        return self.signature
