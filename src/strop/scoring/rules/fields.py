"""Comparing a structured answer with its labels, field by field."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from strop.runtime.errors import DataError, MetricError
from strop.runtime.score import Score
from strop.scoring.columns import need_column, need_output, no_column
from strop.scoring.metric import Metric
from strop.scoring.rules.overlap import Exact
from strop.scoring.rules.rule import CORRECT, alternatives, show, wrong
from strop.scoring.values import COLLECTIONS, Leeway, decoded, same, simple
from strop.signatures.field import TARGET, answer_names
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature, as_prediction

Tolerance = float | Mapping[str, float]


def metric_field_match(
    fields: str | Iterable[str] | None = None,
    require_all: bool = True,
    *,
    ignore_case: bool = False,
    any_order: bool = False,
    tolerance: Tolerance = 0,
    relative_tolerance: Tolerance = 0,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    """Whether outputs equal the columns of the same names. Each field also gets its own score.

    With `require_all=False`, one right field is enough to score 1: it is not partial credit.
    `fields` are names or paths such as `"address.city"`, by default every answer field. `output`
    names a nested output to take them from, and `target` a column of objects with the labels.
    `any_order` ignores the order of lists. A tolerance is one number, or one for each field.

    >>> both = metric_field_match(["city", "country"])
    >>> both({"city": "Paris", "country": "France"}, {"city": "Paris", "country": "Peru"}).value
    0.0
    """
    names = None if fields is None else (fields,) if isinstance(fields, str) else tuple(fields)
    if names is not None and not (names and all(isinstance(name, str) for name in names)):
        raise MetricError(f"`fields` is one or more names of outputs, not {fields!r:.60}.")
    for given in (tolerance, relative_tolerance):
        if isinstance(given, Mapping) and not set(given) <= set(names or ()):
            raise MetricError(f"Name each field of {dict(given)} in fields= too.")
        for amount in given.values() if isinstance(given, Mapping) else [given]:
            if not (isinstance(amount, int | float) and amount >= 0):
                raise MetricError(f"A tolerance is a number, 0 or more, not {amount!r:.40}.")
    rule = "metric_field_match", output, target, not ignore_case, True
    return FieldMatch(*rule, names, require_all, any_order, tolerance, relative_tolerance)


@dataclass(frozen=True, repr=False)
class FieldMatch(Exact):
    fields: tuple[str, ...] | None
    require_all: bool
    any_order: bool
    tolerance: Tolerance
    relative_tolerance: Tolerance

    def grade(self, prediction: Prediction, row: Row) -> Score:
        if self.output:
            nested = prediction[need_output(self.output, prediction)]
            if nested is None:
                return wrong("an object", None)
            prediction = as_prediction(nested)
        names = self.fields or answer_names(prediction)
        if not names:
            return wrong("some fields", prediction)
        expected = self._expected(names, row)
        scores = {name: self._field(prediction, name, expected[name]) for name in names}
        parts = scores if len(scores) > 1 else None
        faults = [f"{name}: {score.feedback}" for name, score in scores.items() if not score]
        passed = not faults or (not self.require_all and len(faults) < len(scores))
        return Score(passed, " ".join(faults[:8]) or CORRECT.feedback, parts=parts)

    def _field(self, prediction: Prediction, name: str, target: Any) -> Score:
        need_output(_head(name, prediction), prediction)
        if name not in prediction:
            prediction = Prediction({name: _at(vars(prediction), name)})
        score = self.compare(prediction, name, target)
        if score or not (self.any_order or self.tolerance or self.relative_tolerance):
            return score
        absolute, relative = (
            each.get(name, 0) if isinstance(each, Mapping) else each
            for each in (self.tolerance, self.relative_tolerance)
        )
        answer, leeway = simple(prediction[name]), Leeway(absolute, relative, self.any_order)
        targets = [target] if type(answer) in COLLECTIONS else alternatives(simple(target))
        near = any(same(answer, one, self.normalize, leeway) for one in targets)
        return CORRECT if near else score

    def check_labels(self, rows: Iterable[Row]) -> None:
        """A misspelt path is missing on both sides, and so would pass on every row."""
        paths, rows = [name for name in self.fields or () if "." in name], iter(rows)
        while paths and (row := next(rows, None)) is not None:
            labels = self._expected(self.fields or (), row, absent=...)
            paths = [path for path in paths if _is_absent(labels[path])]
        if paths:
            raise DataError(f"No row has a label at {paths[0]!r}. If it is empty, give it as null.")

    def identity(self) -> dict[str, Any]:
        leeway = ("any_order", "tolerance", "relative_tolerance")
        return {name: x for name, x in super().identity().items() if x or name not in leeway}

    def _expected(self, names: Collection[str], row: Row, absent: Any = None) -> dict[str, Any]:
        column = self._column(names, row)
        if column is None:
            return {name: _at(vars(row), name, absent) for name in names}
        cell = simple(row[column])
        if isinstance(whole := decoded(cell), dict) and any(
            _head(n, whole) in whole for n in names
        ):
            return {name: _at(whole, name, absent) for name in names}
        if len(names) > 1:
            raise MetricError(
                f"Column {column!r} should hold an object with {', '.join(names)}, "
                f"not {show(cell)}."
            )
        return dict.fromkeys(names, cell)

    def _column(self, names: Collection[str], columns: Collection[str]) -> str | None:
        """The one column that holds every expected value, or `None` if each has its own."""
        if self.field:
            return need_column(self.field, columns)
        missing = [name for name in names if _head(name, columns) not in columns]
        if not missing:
            return None
        for whole in (self.output, TARGET):
            if whole and whole in columns and len(missing) == len(names):
                return whole
        raise no_column(missing[0], columns, "Add it, or leave it out of fields=.")

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        outputs = signature.outputs
        if outputs:
            for name in [self.output] if self.output else self.fields or ():
                need_output(_head(name, outputs), outputs)
        names = self.fields
        if names is None and self.output and self.output in outputs:
            names = tuple(getattr(outputs[self.output].core, "model_fields", ()))
        elif names is None:
            names = tuple(answer_names(outputs))
        if column := self._column(names, columns):
            return {column: None}
        heads = (_head(name, columns) for name in names)
        return {
            head: head if not self.output and head in (outputs or names) else None for head in heads
        }


def _head(path: str, names: Collection[str]) -> str:
    """The output or column that a path starts from, which may itself have dots in its name."""
    return path if path in names else path.partition(".")[0]


def _is_absent(label: Any) -> bool:
    return label is ... or (isinstance(label, list) and bool(label) and all(map(_is_absent, label)))


def _at(value: Any, path: str, absent: Any = None) -> Any:
    """What is at a path, or `absent`. In a list, a number picks an item; a name maps over all."""
    step, _, rest = path.partition(".")
    if isinstance(value, BaseModel):  # its fields are known, so any other name is a mistake
        need_output(step, value := dict(value))
    if isinstance(value := decoded(simple(value)), dict):
        step, rest = (path, "") if path in value else (step, rest)
        found = value.get(step, absent)
    elif isinstance(value, list) and not step.isdecimal():
        return [_at(item, path, absent) for item in value]
    else:
        found = value[int(step)] if isinstance(value, list) and int(step) < len(value) else None
    return _at(found, rest, absent) if rest and found is not None and found is not absent else found
