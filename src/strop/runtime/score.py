"""A score, and the one reading of what a metric, a reward or a check returned."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, SupportsFloat

from strop.runtime.errors import MetricError

Grade = Literal["I", "P", "C"]
GRADES: dict[str, float] = {"I": 0.0, "P": 0.5, "C": 1.0}
FORMS = "a bool, a finite number, 'C', 'P' or 'I', a Score, or {'score': ..., 'feedback': ...}"

_set = object.__setattr__


def grade_of(value: float) -> Grade:
    return "C" if value >= 1 else "I" if value <= 0 else "P"


@dataclass(frozen=True, slots=True, init=False, repr=False, eq=False)
class Score:
    """A number, and what a person or an optimizer should learn from it.

    It is made from a bool, a finite number or a grade. It compares like its number, and is true
    when that is above 0.

    >>> Score(0.5, feedback="The city is right but the country is missing.")
    """

    value: float
    feedback: str | None
    passed: bool
    """Whether it was given as `True` or `"C"`. The number 1 may be the worst of its scale."""
    parts: "Mapping[str, Score] | None"
    """More scores by name, which a run reports as `metric.name`."""
    hint: str | None
    """For the run's summary, which shows it if many of the wrong answers have it."""

    def __init__(
        self,
        value: SupportsFloat | Grade,
        feedback: str | None = None,
        *,
        passed: bool = False,
        parts: Mapping[str, Any] | None = None,
        hint: str | None = None,
    ) -> None:
        number, is_pass = _read(value)
        _set(self, "value", number)
        _set(self, "feedback", None if feedback is None else str(feedback))
        # `dataclasses.replace` hands on `passed`, which must not outlast a change of the value.
        _set(self, "passed", is_pass or (passed and number == 1))
        _set(self, "hint", hint)
        _set(self, "parts", parts and {str(name): Score.of(parts[name]) for name in parts})

    @classmethod
    def of(cls, result: Any) -> "Score":
        """Read what a metric, a reward or a check returned."""
        if isinstance(result, Score):
            return result
        if isinstance(result, Mapping) and "score" in result:
            return cls(result["score"], result.get("feedback"))
        if isinstance(result, Mapping) and result.keys() - {"feedback"}:
            parts = {name: cls.of(result[name]) for name in result if name != "feedback"}
            said = (f"{name}: {part.feedback}" for name, part in parts.items() if part.feedback)
            feedback = result.get("feedback", " ".join(said) or None)
            return cls(next(iter(parts.values())), feedback, parts=parts)
        return cls(result)

    @property
    def applicable(self) -> bool:
        return not math.isnan(self.value)

    @property
    def grade(self) -> Grade:
        return grade_of(self.value)

    def __float__(self) -> float:
        return self.value

    def __bool__(self) -> bool:
        return self.value > 0

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Score):
            return (self.value, self.feedback) == (other.value, other.feedback)
        return self.value == other

    def __hash__(self) -> int:
        return hash(self.value)

    # Not `total_ordering`: feedback counts for equality, but not for order.
    def __lt__(self, other: "float | Score") -> bool:
        return self.value < other

    def __le__(self, other: "float | Score") -> bool:
        return self.value <= other

    def __gt__(self, other: "float | Score") -> bool:
        return self.value > other

    def __ge__(self, other: "float | Score") -> bool:
        return self.value >= other

    def __repr__(self) -> str:
        return f"Score(value={self.value!r}, feedback={self.feedback!r})"


def _read(given: Any) -> tuple[float, bool]:
    """The number that a value stands for, and whether it is a pass."""
    if type(given) in (float, bool, int) and math.isfinite(given):
        return float(given), given is True
    if isinstance(given, Score):
        return given.value, given.passed
    if isinstance(given, str) and given in GRADES:
        return GRADES[given], given == "C"
    if getattr(given, "ndim", None) == 0:  # NumPy's scalars
        given = given.item()
    if isinstance(given, numbers.Real | Decimal) and math.isfinite(given):
        return float(given), given is True
    raise MetricError(f"A metric returns {FORMS}, not {given!r:.80}.")


def not_applicable(reason: str | None = None) -> Score:
    """What a metric returns for a row that it has nothing to say of. Its score leaves the row out.

    >>> def cited(prediction, expected):
    ...     return expected.source in prediction.answer if expected.source else not_applicable()
    """
    score = Score(0.0, reason)
    _set(score, "value", math.nan)  # which no metric can return by accident
    return score
