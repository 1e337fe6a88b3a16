"""One typed input or output."""

import enum
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from strop.runtime.encoding import to_json

REASONING = "reasoning"
TARGET = "target"
PROBABILITIES = "_probabilities"  # after the name of the output that they are of

LENIENT = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


@dataclass(frozen=True)
class Field:
    """A name and a Python annotation. A field that is not `required` may be left out."""

    name: str
    annotation: Any = str
    description: str = ""
    required: bool = True

    @cached_property
    def core(self) -> Any:
        """The annotation without its bounds and its `| None`."""
        options = [option for option in _options(self.annotation) if option is not type(None)]
        return options[0] if len(options) == 1 else self.annotation

    @cached_property
    def nullable(self) -> bool:
        return type(None) in _options(self.annotation)

    @cached_property
    def choices(self) -> tuple[Any, ...] | None:
        """Every value that a closed choice can take; `None` for any other field."""
        if self.core is bool:
            return (True, False)
        if get_origin(self.core) is Literal:
            return get_args(self.core)
        if isinstance(self.core, type) and issubclass(self.core, enum.Enum):
            return tuple(member.value for member in self.core)
        return None

    @cached_property
    def is_list(self) -> bool:
        return (get_origin(self.core) or self.core) in (list, tuple, set, frozenset, Sequence)

    @property
    def type_text(self) -> str:
        """The type in words, for a prompt or a message."""
        return _in_words(self.annotation)

    def validate(self, value: Any, extra: Literal["ignore"] | None = None) -> Any:
        """`value` as this field's type. Raises `ValueError` with the reason."""
        try:
            return self._adapter.validate_python((value,), strict=False, by_name=True, extra=extra)[
                0
            ]
        except ValidationError as error:
            raise ValueError(explain(error, skip=1)) from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        # In a tuple, because a model or dataclass on its own may not be given a config.
        boxed: Any = types.GenericAlias(tuple, self.annotation)
        return TypeAdapter(boxed, config=LENIENT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, (self.name, self.annotation, self.description, self.required)


def answer_names(outputs: Iterable[str]) -> list[str]:
    """The outputs that are the answer, rather than the way to it."""
    names = list(outputs)
    aside = {REASONING, *(name + PROBABILITIES for name in names)}
    return [name for name in names if name not in aside] or names


def answer_of(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: outputs[name] for name in answer_names(outputs)}


def explain(error: ValidationError, skip: int = 0) -> str:
    """The first few problems that pydantic found, on one line."""
    problems = []
    for problem in error.errors(include_url=False)[:5]:
        where = ".".join(map(str, problem["loc"][skip:]))
        got = "" if problem["type"] == "missing" else f", got {problem['input']!r:.80}"
        problems.append(f"{where}{': ' if where else ''}{problem['msg']}{got}")
    return "; ".join(problems)


def _options(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _options(get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [option for part in get_args(annotation) for option in _options(part)]
    return [annotation]


def _in_words(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        rules = [rule for note in parts[1:] for rule in getattr(note, "metadata", [note])]
        bounds = [
            f"{words} {bound}"
            for rule in rules
            for key, words in _BOUNDS.items()
            if (bound := getattr(rule, key, None)) is not None
        ]
        return _in_words(parts[0]) + (f" ({' and '.join(bounds)})" if bounds else "")
    if origin in (typing.Union, types.UnionType):
        # Null goes first, so that it cannot be read as part of "list of ...".
        return " or ".join(map(_in_words, sorted(parts, key=lambda part: part is not type(None))))
    if origin is Literal or isinstance(annotation, enum.EnumType):
        return "one of " + ", ".join(to_json(choice).decode() for choice in parts or annotation)
    if origin in (dict, Mapping) and parts:
        return f"object from {_in_words(parts[0])} to {_in_words(parts[1])}"
    if origin in (list, set, frozenset, Sequence) and parts:
        inner = _in_words(parts[0])
        return f"list of ({inner})" if " " in inner else f"list of {inner}"
    if fields := getattr(annotation, "model_fields", None):
        return f"object with {', '.join(fields)}"
    return _WORDS.get(annotation) or str(getattr(annotation, "__name__", annotation)).lower()


_WORDS = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "true or false",
    dict: "object",
    type(None): "null",
}
