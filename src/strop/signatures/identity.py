"""When two rows count as the same row."""

from collections.abc import Iterable, Mapping
from typing import Any

from strop.runtime.encoding import digest, salvage


def row_identity(values: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
    """A digest shared by rows that agree in the fields `names`, or else in all their fields.

    It ignores case, spacing, empty fields and the file that a value came from: 4, 4.0 and "4"
    agree. It is for finding duplicates and leaks. A log's `key` is exact, as is a cache key.

    >>> row_identity({"question": "Why  so?"}) == row_identity({"question": "why so?", "hint": ""})
    True
    """
    chosen = values if names is None else (name for name in names if name in values)
    return digest(_normalized(salvage({name: values[name] for name in chosen})))


def _normalized(value: Any, depth: int = 32) -> Any:
    if isinstance(value, dict) and depth:
        items = ((key, _normalized(item, depth - 1)) for key, item in value.items())
        return {key: item for key, item in items if item != ""}
    if isinstance(value, list) and depth:
        return [_normalized(item, depth - 1) for item in value]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else " ".join(str(value).casefold().split())
