"""Arithmetic on a label's confusion counts. It is text, so that a log can hold it as data."""

import ast
from typing import Any

import numpy as np

from strop.runtime.errors import MetricError

_LONGEST = 300
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_FORM = "tp, fp, fn, tn, n, numbers, brackets, + - * / ** and sqrt()"


class Arithmetic:
    """A formula as a function of arrays. Division by zero gives NaN.

    >>> Arithmetic("tp / (tp + fn)")(tp=8, fp=1, fn=2, tn=89)
    0.8
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text) > _LONGEST:
            raise MetricError(f"A formula is up to {_LONGEST} characters of {_FORM}.")
        try:
            self._tree = ast.parse(text.strip(), mode="eval").body
            good, false_alarms, misses = self(*np.array(_TRIED, dtype=float).T)
        except (SyntaxError, ValueError, OverflowError) as error:
            raise MetricError(
                f"The formula {text!r} cannot be read ({error}). Use {_FORM}."
            ) from None
        changes = np.round([false_alarms - good, misses - good], 12)
        if not (changes.any() and changes.prod() >= 0):
            raise MetricError(f"Errors must move the formula {text!r}, and all in one direction.")
        self.higher_is_better = bool(changes.sum() < 0)
        self.minds_false_alarms, self.minds_misses = map(bool, changes)

    def __call__(self, tp: Any, fp: Any, fn: Any, tn: Any) -> Any:
        counts = {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "n": tp + fp + fn + tn}
        with np.errstate(all="ignore"):
            values = _value(self._tree, counts) + 0 * tp
        return np.where(np.isfinite(values), values, np.nan)


_TRIED = [(30, 7, 10, 53), (30, 12, 10, 48), (25, 7, 15, 53)]  # then more fp, then more fn


def _value(node: ast.expr, counts: dict[str, Any]) -> Any:
    match node:
        case ast.Name(name) if name in counts:
            return counts[name]
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_value(left, counts), _value(right, counts))
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, counts)
        case ast.Call(ast.Name("sqrt"), [operand], []):
            return np.sqrt(_value(operand, counts))
    raise ValueError(f"it has {ast.unparse(node)}")
