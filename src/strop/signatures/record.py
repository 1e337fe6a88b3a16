"""Named values that read as attributes or as items."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from strop.runtime.encoding import SCALARS
from strop.runtime.errors import suggest

if TYPE_CHECKING:
    from strop.signatures.field import Field

InputColumns = Mapping[str, "Field | None"]
"""The columns that a program is given, each with its field if the cell stands for files."""

_set = object.__setattr__


class Record(Mapping[str, Any]):
    """A read-only mapping whose values are also attributes.

    The values are the instance's `__dict__`, so a field called `items` or `keys` wins over the
    method of that name. `vars(record)` is the plain dict.
    """

    __slots__ = ("__dict__",)

    def __init__(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        given = vars(values) if isinstance(values, Record) else values or {}
        _set(self, "__dict__", {**given, **more})

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = ", ".join(map(str, self))
        raise AttributeError(f"No field {name!r} (found: {found}).{suggest(name, map(str, self))}")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} is read-only.")

    def __eq__(self, other: object) -> bool:
        return self.__dict__ == (vars(other) if isinstance(other, Record) else other)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__dict__,)

    def __json__(self) -> dict[str, Any]:
        return self.__dict__

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__dict__.items())
        return f"{type(self).__name__}({fields})"


class Prediction(Record):
    """A program's outputs.

    >>> Prediction(answer="Lisbon").answer
    'Lisbon'
    """

    __slots__ = ("_fields", "_model")
    _fields: "Mapping[str, Field]"
    _model: Any

    def __getattr__(self, name: str) -> Any:
        # A metric can use the methods and properties of a pydantic output.
        if not name.startswith("_") and hasattr(model := model_of(self), name):
            return getattr(model, name)
        return super().__getattr__(name)

    def __eq__(self, other: object) -> bool:
        # These could never be equal, so a metric that asks would give every row 0.
        is_value = isinstance(other, str | int | float) and other != ""
        if is_value or (isinstance(other, Row) and set(other) != set(self)):
            raise TypeError(
                f"A whole prediction cannot equal a {type(other).__name__}. "
                f"Compare one of its fields: {', '.join(map(str, self))}."
            )
        return super().__eq__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return typed_prediction, (self.__dict__, fields_of(self), model_of(self))


class Row(Record):
    """A row of data, as a metric gets it."""

    __slots__ = ("_inputs",)
    _inputs: InputColumns | None

    def __reduce__(self) -> tuple[Any, ...]:
        return row_with_inputs, (self.__dict__, input_columns(self))


def typed_prediction(
    values: dict[str, Any], fields: "Mapping[str, Field]", model: Any = None
) -> Prediction:
    """A prediction that takes over `values`, and remembers how they were declared."""
    prediction = Prediction.__new__(Prediction)
    _set(prediction, "__dict__", values)
    _set(prediction, "_fields", fields)
    _set(prediction, "_model", model)
    return prediction


def unshared(values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that users' code may change without changing the data, a log or another epoch."""
    return {k: v if type(v) in SCALARS else _copy(v) for k, v in values.items()}


def _copy(value: Any, depth: int = 16) -> Any:
    if type(value) is list and depth:
        return [_copy(item, depth // 2) for item in value]
    if type(value) is dict and depth:
        return {key: _copy(item, depth // 2) for key, item in value.items()}
    kind = type(value)
    # What compares by identity, such as a connection or a sandbox, is meant to be shared.
    if kind.__hash__ is None or kind is tuple or hasattr(kind, "__array__"):
        with contextlib.suppress(Exception):  # it may hold a lock, or be nested too deeply
            return copy.deepcopy(value)
    return value.model_copy(deep=True) if hasattr(kind, "model_copy") else value


def fields_of(prediction: object) -> "Mapping[str, Field]":
    """The declared fields behind a prediction's values, as far as they are known."""
    return getattr(prediction, "_fields", {})


def model_of(prediction: object) -> Any:
    """The pydantic object that a prediction was made from, if any."""
    return getattr(prediction, "_model", None)


def row_with_inputs(values: dict[str, Any], inputs: InputColumns | None) -> Row:
    """A row that takes over `values`, and remembers which of them the program was given."""
    row = Row.__new__(Row)
    _set(row, "__dict__", values)
    _set(row, "_inputs", inputs)
    return row


def input_columns(row: object) -> InputColumns | None:
    """The columns that the program was given, or `None` for a row that is not from a run."""
    return getattr(row, "_inputs", None)
