"""A program's tunable state, as readable JSON."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from strop.programs.module import Module
from strop.programs.neighbours import SavedNeighbours, Vectorizer
from strop.programs.predictor import Predictor
from strop.programs.tree import fields_of, join
from strop.runtime.encoding import jsonable
from strop.runtime.errors import StorageError, StropError
from strop.runtime.files import write_whole
from strop.runtime.secrets import redact

M = TypeVar("M", bound=Module)
State = dict[str, dict[str, Any]]

FORMAT, VERSION = "strop.program", 1
_DESCRIPTIVE = ("type", "inputs", "outputs", "model")  # checked or shown, but never loaded


class _Saved(msgspec.Struct):
    format: str
    version: int
    modules: State


def state_of(program: Module) -> State:
    states = {path: _state(part) for path, part in program.walk()}
    # Demos keep their images, which elsewhere are written as digests.
    encoded = msgspec.json.encode(
        states, enc_hook=lambda value: getattr(value, "data_url", None) or jsonable(value)
    )
    return msgspec.json.decode(redact(encoded), type=State)


def save(program: Module, path: str | os.PathLike[str]) -> None:
    encoded = msgspec.json.encode(_Saved(FORMAT, VERSION, state_of(program)))
    write_whole(path, msgspec.json.format(encoded) + b"\n")


def load(program: M, path: str | os.PathLike[str], vectorizer: "Vectorizer | None" = None) -> M:
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
        saved = msgspec.json.decode(text, type=_Saved)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StorageError(f"{path} is not a saved program: {error}.") from None
    if saved.format != FORMAT:
        raise StorageError(f"{path} is not a saved program: its format is {saved.format!r:.40}.")
    if saved.version > VERSION:
        raise StorageError(f"{path} was saved by a newer strop. Upgrade strop to load it.")
    return with_state(program, saved.modules, str(path), vectorizer)


def with_state(program: M, state: State, source: str, vectorizer: "Vectorizer | None" = None) -> M:
    """The program with a saved state, or an error that lists every way in which they differ."""
    parts = dict(program.walk())
    problems = [f"{path!r} is saved, but not in the program" for path in state if path not in parts]
    for path, part in parts.items():
        where = repr(path) if path else "the program"
        if path not in state:
            problems.append(f"{where} is in the program, but not saved")
        elif differences := list(_differences(part, state[path])):
            problems += [f"{where}: {difference}" for difference in differences]
        else:
            values = {
                name: _loaded(value, getattr(part, name))
                for name, value in state[path].items()
                if name not in _DESCRIPTIVE
            }
            try:
                if isinstance(part, Predictor):
                    values["neighbours"] = _neighbours(part, values.get("neighbours"), vectorizer)
                program = program.update({join(path, name): values[name] for name in values})
            except (StropError, TypeError, msgspec.ValidationError) as error:
                problems.append(f"{where}: {error}")
    if problems:
        listed = "".join(f"\n- {problem}" for problem in problems)
        raise StorageError(f"{source} does not fit this program, so nothing was loaded:{listed}")
    return program


def _neighbours(part: Predictor[Any], saved: Any, vectorizer: "Vectorizer | None") -> Any:
    if saved is None:
        return None
    found = msgspec.convert(saved, SavedNeighbours)
    own = part.neighbours.vectorizer if part.neighbours else None
    return part.neighbours_among(found.demos, found.k, found.vectorizer_from(vectorizer or own))


def _state(part: Module) -> dict[str, Any]:
    state: dict[str, Any] = {"type": type(part).__name__}
    if isinstance(part, Predictor):
        for side in ("inputs", "outputs"):
            fields = getattr(part.signature, side)
            state[side] = {name: field.type_text for name, field in fields.items()}
        if part.llm:
            state["model"] = {"name": part.llm.name, "settings": part.llm.settings}
        if part.neighbours:
            state["neighbours"] = part.neighbours.saved()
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


def _differences(part: Module, saved: Mapping[str, Any]) -> Iterator[str]:
    own = _state(part)
    for side in ("input", "output"):
        ours, theirs = own.get(f"{side}s", {}), saved.get(f"{side}s", {})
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
        if name not in _DESCRIPTIVE and name not in fields_of(part):
            yield f"the field {name!r} is saved, but not in the program"
