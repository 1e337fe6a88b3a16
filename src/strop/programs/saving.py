"""A program's tunable state, as readable JSON."""

import copy
import dataclasses
import enum
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar, cast

import msgspec

from strop.programs import tree
from strop.programs.neighbours import Vectorizer
from strop.programs.rendering import without_jinja
from strop.runtime.encoding import to_loadable_json
from strop.runtime.errors import StorageError, StropError
from strop.runtime.secrets import MASK, holds_key, redact_keys, without_credentials
from strop.runtime.system.files import write_whole
from strop.runtime.system.formats import JsonFormat

M = TypeVar("M", bound="Saveable")
State = dict[str, dict[str, Any]]

FORMAT = JsonFormat("strop.program", 2, "a saved program")
_DESCRIPTIVE = ("type", "inputs", "outputs", "model")  # checked or shown, but never loaded
_NEEDS_MODELS = "__needs_models__"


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


class Saved(msgspec.Struct, omit_defaults=True):
    format: str
    version: int
    modules: State
    needs_models: bool = False


def needing_models(program: M) -> M:
    """Mark this very object as confirmed on its models, so that its file loads on no others."""
    vars(program)[_NEEDS_MODELS] = True
    return program


def state_of(program: Saveable) -> State:
    return msgspec.json.decode(redact_keys(_encoded(program)), type=State)


def save(program: Saveable, path: str | os.PathLike[str]) -> None:
    if holds_key(state := _encoded(program)):  # without it, what is loaded would be another program
        raise StorageError(
            f"{path} was not saved, since the program's instructions, demos or text hold an API "
            "key. Take the key out of them."
        )
    marked = _NEEDS_MODELS in vars(program)
    saved = Saved(FORMAT.name, FORMAT.version, msgspec.json.decode(state), marked)
    write_whole(path, msgspec.json.format(msgspec.json.encode(saved)) + b"\n", FORMAT.kind)


def _encoded(program: Saveable) -> bytes:
    return to_loadable_json({path: _state(part) for path, part in tree.walk(program)})


def read(path: str | os.PathLike[str]) -> Saved:
    saved = FORMAT.read(path, Saved)
    for part in saved.modules.values() if saved.version == 1 else ():
        if "outputs" in part and isinstance(part.get("template"), str):
            part["template"] = without_jinja(part["template"])  # it must send what it always did
    return saved


def adds_cascade(state: State, program: Saveable) -> bool:
    """Whether the state is that of a cascade with programs like this one as its parts."""
    strong = {path for path in state if path.partition(".")[0] == "strong"}
    own = {tree.join("strong", path) for path, _ in tree.walk(program)}
    return state.get("", {}).get("type") == "Cascade" and strong == own


def lacks_models(saved: Saved, program: Saveable) -> bool:
    """Whether the file is of a cascade, or needs other models, so that it takes `Cheaper.load`."""
    return adds_cascade(saved.modules, program) or (
        saved.needs_models
        and any(
            saved.modules.get(path, own).get("model") != own.get("model")
            for path, own in state_of(program).items()
        )
    )


def load(program: M, path: str | os.PathLike[str], vectorizer: "Vectorizer | None" = None) -> M:
    """The program with a saved state, or an error that lists every way in which they differ."""
    if lacks_models(saved := read(path), program):
        raise StorageError(
            f"{path} runs on models of its own. Give the program those with update, or use "
            "strop.Cheaper.load(program, path, llms)."
        )
    state, parts = saved.modules, dict(tree.walk(program))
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
    return needing_models(copy.copy(program)) if saved.needs_models else program


def _state(part: Saveable) -> dict[str, Any]:
    state = {"type": type(part).__name__, **part.__extra_state__()}
    for field in dataclasses.fields(cast(Any, part)):
        value = getattr(part, field.name)
        if field.name in part.__saved__ or _is_number(field, value):
            infinite = isinstance(value, float) and not math.isfinite(value)
            state[field.name] = {"float": str(value)} if infinite else value
        elif field.name in part.__updated__ and field.name not in state and _is_plain(value):
            # Text that was never tuned stays out: it is as likely an address or a password.
            state[field.name] = without_credentials(value, field.name)
    for name in state.keys() & {"settings", "model"}:
        state[name] = without_credentials(state[name])
    return state


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | enum.Enum | None)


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
        case dict():
            own = present if isinstance(present, Mapping) else {}
            kept = (key for key in saved if saved[key] != MASK or key in own)
            return {key: _loaded(saved[key], own.get(key)) for key in kept}
        case str() if saved == MASK:  # a credential, which the program has to have for itself
            return present
        case str() | int() if isinstance(present, enum.Enum):
            return next((member for member in type(present) if member.value == saved), saved)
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
