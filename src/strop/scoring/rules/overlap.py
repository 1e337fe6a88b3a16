"""Metrics of how much of the target an answer has: all of it, some words, a phrase, its fields."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from strop.runtime.encoding import to_text
from strop.runtime.errors import MetricError
from strop.runtime.score import Score
from strop.scoring.columns import choose_output, need_column, need_output, no_column
from strop.scoring.metric import Metric
from strop.scoring.rules.detect import Includes
from strop.scoring.rules.rule import CORRECT, Rule, any_of, compile_pattern, show, wrong
from strop.scoring.text import canonical, compose, words
from strop.scoring.values import COLLECTIONS, decoded, is_empty, key, simple
from strop.signatures.field import TARGET, answer_names
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature, as_prediction


def metric_exact_match(
    field: str | None = None,
    ignore_case: bool = False,
    normalize: bool = True,
    *,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    """Whether the answer is the target, character for character.

    `normalize` evens out white space and the encoding of accents. `field` names a column and the
    output of the same name.

    >>> metric_exact_match(ignore_case=True)({"city": "Paris "}, {"city": "paris"}).value
    1.0
    """
    names = _names(field, output, target)
    return _Exact("metric_exact_match", *names, not ignore_case, normalize)


def metric_f1(
    field: str | None = None,
    normalize: bool = True,
    *,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    """The F1 score of the answer's words against the target's, or of a list's items.

    A repeated word counts each time. `normalize` leaves out case and punctuation.

    >>> metric_f1()({"answer": "Paris"}, {"target": "in Paris, France"}).value
    0.5
    """
    return _F1("metric_f1", *_names(field, output, target), not normalize)


def metric_contains(
    pattern: str | re.Pattern[str] | None = None,
    field: str | None = None,
    ignore_case: bool = False,
    fixed: bool = True,
    *,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    """Whether the answer contains `pattern`, or if there is none, the row's target.

    The pattern is plain text, or with `fixed=False` a regular expression.

    >>> metric_contains("[source]")({"answer": "Paris [source]"}, {}).value
    1.0
    """
    if pattern is None:
        return Includes("metric_contains", *_names(field, output, target), not ignore_case)
    if target is not None:
        raise MetricError("metric_contains looks for a pattern or for a target. Give only one.")
    wanted = re.escape(compose(pattern)) if fixed and isinstance(pattern, str) else pattern
    compiled = compile_pattern(wanted, not ignore_case)
    shown = pattern if isinstance(pattern, str) else compiled.pattern
    return _Contains("metric_contains", output or field, None, not ignore_case, compiled, shown)


def metric_field_match(
    fields: str | Iterable[str] | None = None,
    require_all: bool = True,
    *,
    ignore_case: bool = False,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    """Whether outputs equal the columns of the same names: all of them, or at least one.

    `fields` defaults to every answer field. `output` names a nested output to take the fields
    from, and `target` a column of objects to take the expected values from.

    >>> both = metric_field_match(["city", "country"])
    >>> both({"city": "Paris", "country": "France"}, {"city": "Paris", "country": "Peru"}).value
    0.0
    """
    names = None if fields is None else (fields,) if isinstance(fields, str) else tuple(fields)
    if names is not None and not (names and all(isinstance(name, str) for name in names)):
        raise MetricError(f"`fields` is one or more names of outputs, not {fields!r:.60}.")
    return _Fields("metric_field_match", output, target, not ignore_case, True, names, require_all)


def _names(
    field: str | None, output: str | None, target: str | None
) -> tuple[str | None, str | None]:
    """The output and the column. An output named like the column is found without being named."""
    return (output or field, target) if target else (output, field)


@dataclass(frozen=True, repr=False)
class _Exact(Rule):
    tidy: bool

    def normalize(self, text: str) -> str:
        text = text if self.case_sensitive else text.casefold()
        return " ".join(compose(text).split()) if self.tidy else text

    def grade_text(self, answer: str, targets: list[str]) -> Score:
        if self.normalize(answer) in map(self.normalize, targets):
            return CORRECT
        return wrong(f"exactly {any_of(targets)}", answer)


@dataclass(frozen=True, repr=False)
class _F1(Rule):
    def grade_text(self, answer: str, targets: list[str]) -> Score:
        got = self._words(answer)
        scores = (_f1(got, self._words(target), target) for target in targets)
        return max(scores, key=float)

    def grade_list(self, answer: Any, target: Any) -> Score:
        target = [] if is_empty(target) else decoded(target)
        wanted = target if type(target) in COLLECTIONS else [target]
        got, expected = (
            Counter(key(item, self.normalize) for item in items) for items in (answer or (), wanted)
        )
        return _f1(got, expected, target)

    def _words(self, text: str) -> Counter[str]:
        return Counter(text.split() if self.case_sensitive else words(canonical(text, False)))


def _f1(got: Counter[str], wanted: Counter[str], target: Any) -> Score:
    if got == wanted:
        return CORRECT
    feedback = f"Expected {show(target)}."
    for label, difference in (("Missing", wanted - got), ("Extra", got - wanted)):
        if difference:
            feedback += f" {label}: {show(', '.join(sorted(difference.elements())))}."
    return Score(2 * (got & wanted).total() / (got.total() + wanted.total()), feedback)


@dataclass(frozen=True, repr=False)
class _Contains(Rule):
    pattern: re.Pattern[str]
    shown: str

    def grade(self, prediction: Prediction, row: Row) -> Score:
        answer = prediction[choose_output(prediction, (), self.output, None)]
        return self.grade_text("" if answer is None else to_text(answer), [self.shown])

    def grade_text(self, answer: str, targets: list[str]) -> Score:
        if self.pattern.search(compose(answer)):
            return CORRECT
        return wrong(f"an answer that contains {any_of(targets)}", answer)

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        if signature.outputs:
            choose_output(signature.outputs, (), self.output, None)
        return {}


@dataclass(frozen=True, repr=False)
class _Fields(_Exact):
    fields: tuple[str, ...] | None
    require_all: bool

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
        scores = {
            name: self.compare(prediction, need_output(name, prediction), expected[name])
            for name in names
        }
        faults = [f"{name}: {score.feedback}" for name, score in scores.items() if not score]
        if not faults:
            return CORRECT
        passed = not self.require_all and len(faults) < len(scores)
        return Score(passed, " ".join(faults[:8]))

    def _expected(self, names: Collection[str], row: Row) -> dict[str, Any]:
        column = self._column(names, row)
        if column is None:
            return {name: row[name] for name in names}
        cell = simple(row[column])
        if isinstance(whole := decoded(cell), dict) and not whole.keys().isdisjoint(names):
            return {name: whole.get(name) for name in names}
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
        missing = [name for name in names if name not in columns]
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
                need_output(name, outputs)
        names = self.fields
        if names is None and self.output and self.output in outputs:
            names = tuple(getattr(outputs[self.output].core, "model_fields", ()))
        elif names is None:
            names = tuple(answer_names(outputs))
        if column := self._column(names, columns):
            return {column: None}
        return {name: None if self.output else name for name in names}
