"""A program's tunable state, as readable JSON."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar, cast

import msgspec

from strop.programs import tree
from strop.programs.neighbours import Vectorizer
from strop.runtime.encoding import jsonable
from strop.runtime.errors import StorageError, StropError
from strop.runtime.secrets import redact
from strop.runtime.system.files import write_whole
from strop.runtime.system.formats import JsonFormat

M = TypeVar("M", bound="Saveable")
State = dict[str, dict[str, Any]]

FORMAT = JsonFormat("strop.program", 1, "a saved program")
_DESCRIPTIVE = ("type", "inputs", "outputs", "model")  # checked or shown, but never loaded


class Saveable(tree.Node):
    """How a part of a program is saved and loaded."""

    __saved__: ClassVar[tuple[str, ...]] = ()
    """The fields that are saved, besides numbers and bools."""

    def __extra_state__(self) -> dict[str, Any]:
        """What is saved that is not a field's own value."""
        return {}

    def __loaded__(self, values: dict[str, Any], vectorizer: "Vectorizer | None") -> dict[str, Any]:
        """The fields to set, given the saved values."""
        return values


class _Saved(msgspec.Struct):
    format: str
    version: int
    modules: State


def state_of(program: Saveable) -> State:
    states = {path: _state(part) for path, part in tree.walk(program)}
    # Demos keep their images, which elsewhere are written as digests.
    encoded = msgspec.json.encode(
        states, enc_hook=lambda value: getattr(value, "data_url", None) or jsonable(value)
    )
    return msgspec.json.decode(redact(encoded), type=State)


def save(program: Saveable, path: str | os.PathLike[str]) -> None:
    encoded = msgspec.json.encode(_Saved(FORMAT.name, FORMAT.version, state_of(program)))
    write_whole(path, msgspec.json.format(encoded) + b"\n")


def load(program: M, path: str | os.PathLike[str], vectorizer: "Vectorizer | None" = None) -> M:
    """The program with a saved state, or an error that lists every way in which they differ."""
    state = FORMAT.read(path, _Saved).modules
    parts = dict(tree.walk(program))
    problems = [
        f"{address!r} is saved, but not in the program" for address in state if address not in parts
    ]
    for address, part in parts.items():
        where = repr(address) if address else "the program"
        if address not in state:
            problems.append(f"{where} is in the program, but not saved")
        elif differences := list(_differences(part, state[address])):
            problems += [f"{where}: {difference}" for difference in differences]
        else:
            values = {
                name: _loaded(value, getattr(part, name))
                for name, value in state[address].items()
                # A field may be called `type`, but text by that name is the class's name.
                if name in tree.fields_of(part) and not (name == "type" and isinstance(value, str))
            }
            try:
                values = part.__loaded__(values, vectorizer)
                program = tree.update(program, {tree.join(address, n): values[n] for n in values})
            except (StropError, TypeError, msgspec.ValidationError) as error:
                problems.append(f"{where}: {error}")
    if problems:
        listed = "".join(f"\n- {problem}" for problem in problems)
        raise StorageError(f"{path} does not fit this program, so nothing was loaded:{listed}")
    return program


def _state(part: Saveable) -> dict[str, Any]:
    state = {"type": type(part).__name__, **part.__extra_state__()}
    # Other text stays out, since a user's module may well hold a key or a password.
    for field in dataclasses.fields(cast(Any, part)):
        value = getattr(part, field.name)
        if field.name in part.__saved__ or _is_number(field, value):
            infinite = isinstance(value, float) and not math.isfinite(value)
            state[field.name] = {"float": str(value)} if infinite else value
    return state


def _is_number(field: "dataclasses.Field[Any]", value: Any) -> bool:
    if value is None:
        return bool(re.search(r"\b(int|float|bool)\b", str(field.type)))
    return isinstance(value, int | float)


def _loaded(saved: Any, present: Any) -> Any:
    """A field's saved value, with what JSON cannot say put back."""
    match saved:
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case list() if type(present) in (tuple, set, frozenset):
            return type(present)(saved)
    return saved


def _differences(part: Saveable, saved: Mapping[str, Any]) -> Iterator[str]:
    own, fields = part.__extra_state__(), tree.fields_of(part)
    for side in ("input", "output"):
        key = f"{side}s"
        ours, theirs = own.get(key, {}), {} if key in fields else saved.get(key, {})
        for name in {**ours, **theirs}:
            if name not in theirs:
                yield f"the {side} {name!r} is in the program, but not saved"
            elif name not in ours:
                yield f"the {side} {name!r} is saved, but not in the program"
            elif sorted(ours[name].replace(",", "").split()) != sorted(
                str(theirs[name]).replace(",", "").split()  # choices may come in any order
            ):
                yield f"the {side} {name!r} is {ours[name]}, but was saved as {theirs[name]}"
    for name in saved:
        if name not in _DESCRIPTIVE and name not in fields:
            yield f"the field {name!r} is saved, but not in the program"
