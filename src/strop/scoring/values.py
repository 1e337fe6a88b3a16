"""Whether a typed answer equals a target, which may come as text or as another type."""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec

from strop.runtime.encoding import plain, to_text
from strop.scoring.text import number_in

Normalize = Callable[[str], str]

COLLECTIONS = (list, set, frozenset)

_TRUTH = {
    **dict.fromkeys(("true", "yes", "t", "y", "on"), True),
    **dict.fromkeys(("false", "no", "f", "n", "off"), False),
}
_SIMPLE = frozenset((str, int, float, bool, type(None), Decimal, dict, *COLLECTIONS))


class Leeway(NamedTuple):
    """How far numbers may be from their targets, and whether lists may be in any order."""

    absolute: float = 0
    relative: float = 0
    any_order: bool = False


def simple(value: Any) -> Any:
    """An enum as its value, a model as a dict, a tuple or an array as a list, and so on."""
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, enum.Enum):
        return simple(value.value)
    if isinstance(value, tuple):
        return list(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    return plain(value)


def is_empty(value: Any) -> bool:
    """Whether a simple value is missing: `None`, NaN or blank."""
    return not value.strip() if type(value) is str else value is None or value != value


def same(answer: Any, target: Any, normalize: Normalize, leeway: Leeway | None = None) -> bool:
    """Whether `target`, read as the type that `answer` has, is `answer`."""
    answer, target = simple(answer), simple(target)
    if is_empty(answer) or is_empty(target):
        if answer is None and type(target) is str:
            return target.strip().lower() in ("", "null")
        return is_empty(answer) and is_empty(target)
    if leeway and not isinstance(answer, (dict, *COLLECTIONS)) and _within(leeway, answer, target):
        return True
    if type(answer) is str:
        if type(target) is str:
            return normalize(answer) == normalize(target)
        answer, target = target, answer
    if type(answer) is bool and type(target) is str:
        target = _TRUTH.get(target.strip().lower(), target)
    if isinstance(answer, int | float | Decimal):
        return _same_number(answer, number_in(target) if type(target) is str else target)
    target = decoded(target)
    if isinstance(answer, dict):
        return isinstance(target, dict) and _same_fields(answer, target, normalize, leeway)
    if type(target) not in COLLECTIONS:
        return False
    if isinstance(answer, list) and isinstance(target, list):
        alike = partial(same, normalize=normalize, leeway=leeway)
        if len(answer) != len(target) or all(map(alike, answer, target)):
            return len(answer) == len(target)
        any_order = leeway is not None and leeway.any_order
        return any_order and len(pair_off(answer, target, alike)) == len(target)
    return {key(item, normalize) for item in answer} == {key(item, normalize) for item in target}


def pair_off(a: Sequence[Any], b: Sequence[Any], fit: Callable[[Any, Any], bool]) -> dict[int, int]:
    """As many pairs of items that fit as there can be, as positions. Each item is used once."""
    from scipy.optimize import linear_sum_assignment

    fits = [[fit(x, y) for y in b] for x in a] or [[]]
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return {int(i): int(j) for i, j in pairs if fits[i][j]}


def decoded(target: Any) -> Any:
    """A cell that holds JSON as its value, and any other as it is."""
    try:
        return msgspec.json.decode(target) if type(target) is str else target
    except (ValueError, RecursionError, msgspec.DecodeError):
        return target


def key(item: Any, normalize: Normalize) -> str:
    """Text that is the same for equal items, for counting them."""
    item = simple(item)
    if isinstance(item, dict):
        return repr(sorted((to_text(name), key(item[name], normalize)) for name in item))
    if isinstance(item, list):
        return repr([key(part, normalize) for part in item])
    return normalize(spellings(item)[0])


def spellings(value: Any) -> list[str]:
    """How a simple value may be written in a text answer."""
    if type(value) is bool:
        return ["true", "True", "yes", "Yes"] if value else ["false", "False", "no", "No"]
    if type(value) is float and math.isfinite(value):
        return [f"{Decimal(repr(value)):f}".removesuffix(".0")]
    return [to_text(value)]


def _same_number(answer: int | float | Decimal, target: Any) -> bool:
    if not isinstance(target, int | float | Decimal):
        return False
    if answer == target:
        return True
    if float not in (type(answer), type(target)):
        return False
    # Floats may differ by rounding, as 0.1 + 0.2 does from 0.3, and by nothing more.
    a, b = float(Decimal(answer)), float(Decimal(target))
    return math.isfinite(a) and abs(a - b) <= min(4 * math.ulp(a), 1e-6)


def _within(leeway: Leeway, answer: Any, target: Any) -> bool:
    if type(answer) is type(target) is str and "." not in answer + target:
        return False  # digits alone may be a code
    given, wanted = (number_in(x if type(x) is str else str(x)) for x in (answer, target))
    if given is None or wanted is None:
        return False
    # In decimals, so that 1.01 is within 0.01 of 1.
    allowed = max(Decimal(str(leeway.absolute)), Decimal(str(leeway.relative)) * abs(wanted))
    return abs(given - wanted) <= allowed


def _same_fields(
    answer: Mapping[Any, Any],
    target: Mapping[Any, Any],
    normalize: Normalize,
    leeway: Leeway | None,
) -> bool:
    # JSON keys are text, and a field that is left out is `None`.
    got, wanted = ({to_text(name): side[name] for name in side} for side in (answer, target))
    return all(same(got.get(n), wanted.get(n), normalize, leeway) for n in {*got, *wanted})
