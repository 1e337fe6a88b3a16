"""Any Python value as JSON, and short digests of values."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

SCALARS = frozenset([str, int, float, bool, type(None)])


def jsonable(value: Any) -> Any:
    """A stand-in that JSON can hold, for one value that it cannot."""
    if hasattr(value, "__json__"):
        return value.__json__()
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=False)
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    if hasattr(value, "isoformat"):  # pandas' timestamps
        return value.isoformat()
    if isinstance(value, Mapping):
        return {key: value[key] for key in value}
    for base in (int, float):
        if isinstance(value, base):
            return base(value)
    return "".join(str(value))  # a plain str, also from a subclass


to_json = msgspec.json.Encoder(enc_hook=jsonable, decimal_format="number").encode
_canonical = msgspec.json.Encoder(enc_hook=jsonable, order="deterministic").encode


def to_text(value: Any) -> str:
    """A value as a person or a model reads it: text as it is, anything else as JSON."""
    if isinstance(value, str):
        return value
    encoded = to_json(value)
    if encoded.startswith(b'"'):  # dates, enums and the like
        return msgspec.json.decode(encoded, type=str)
    return msgspec.json.format(encoded, indent=0).decode()


def plain(value: Any) -> Any:
    """`value` as it comes back from JSON."""
    return msgspec.json.decode(to_json(value))


def to_loadable_json(value: Any) -> bytes:
    """JSON from which typed values can be made again."""
    return msgspec.json.encode(value, enc_hook=_loadable)


def _loadable(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # without its computed fields
        return value.model_dump(by_alias=False, round_trip=True)
    return getattr(value, "data_url", None) or jsonable(value)  # an image, and not its digest


def salvage(value: Any, depth: int = 32) -> Any:
    """What can be kept of a value that `to_json` refuses: cycles, odd keys, broken Unicode."""
    try:
        return plain(value)
    except Exception:
        if not depth:
            return "..."
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {_clean(str(key)): salvage(value[key], depth // 2) for key in value}
    if isinstance(value, list | tuple | set):
        return [salvage(item, depth // 2) for item in value]
    return _clean(value if isinstance(value, str) else object.__repr__(value))


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode()


def digest(value: Any) -> str:
    """128 bits that stand for `value`, whatever the order of its dicts and sets."""
    try:
        encoded = _canonical(value)
    except TypeError:  # it cannot sort integer keys, such as those of logit_bias
        encoded = _canonical(_with_text_keys(value))
    return hashlib.sha256(encoded).hexdigest()[:32]


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(k) if type(k) is int else k: _with_text_keys(v) for k, v in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, list | tuple) else value
