"""When two rows count as the same row."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from strop.runtime.encoding import digest, salvage
from strop.runtime.errors import InputError
from strop.signatures.signature import Signature


def row_identity(values: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
    """A digest shared by rows that agree in the fields `names`, or else in all their fields.

    It ignores case, spacing, empty fields and the file that a value came from: 4, 4.0 and "4"
    agree. It is for finding duplicates and leaks. A log's `key` is exact, as is a cache key.

    >>> row_identity({"question": "Why  so?"}) == row_identity({"question": "why so?", "hint": ""})
    True
    """
    chosen = values if names is None else (name for name in names if name in values)
    return digest(_normalized(salvage({name: values[name] for name in chosen})))


def inputs_identity(signature: Signature[Any], values: Mapping[str, Any]) -> str:
    """The identity of a row's or a demo's inputs, as the program would get them.

    So an image counts by its content and not its path, and an input that is left out by its
    default.
    """
    given = {name: values[name] for name in signature.inputs if name in values}
    with suppress(InputError):  # a demo of an inner step, which lacks the program's inputs
        given = signature.check_inputs(given)
    return row_identity(given)


def _normalized(value: Any, depth: int = 32) -> Any:
    if isinstance(value, dict) and depth:
        items = ((key, _normalized(item, depth - 1)) for key, item in value.items())
        return {key: item for key, item in items if item != ""}
    if isinstance(value, list) and depth:
        return [_normalized(item, depth - 1) for item in value]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else " ".join(str(value).casefold().split())
