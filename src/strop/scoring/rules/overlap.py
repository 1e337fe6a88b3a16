"""Metrics of how much of the target an answer has: all of it, some words, or a phrase."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from strop.runtime.encoding import to_text
from strop.runtime.errors import MetricError
from strop.runtime.score import Score
from strop.scoring.columns import choose_output
from strop.scoring.metric import Metric
from strop.scoring.rules.detect import Includes
from strop.scoring.rules.rule import CORRECT, Rule, any_of, compile_pattern, last_reply, show, wrong
from strop.scoring.text import canonical, compose, words
from strop.scoring.values import COLLECTIONS, decoded, is_empty, key
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature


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
    return Exact("metric_exact_match", *names, not ignore_case, normalize)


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


def _names(
    field: str | None, output: str | None, target: str | None
) -> tuple[str | None, str | None]:
    """The output and the column. An output named like the column is found without being named."""
    return (output or field, target) if target else (output, field)


@dataclass(frozen=True, repr=False)
class Exact(Rule):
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
        answer = last_reply(prediction[choose_output(prediction, (), self.output, None)])
        return self.grade_text("" if answer is None else to_text(answer), [self.shown])

    def grade_text(self, answer: str, targets: list[str]) -> Score:
        if self.pattern.search(compose(answer)):
            return CORRECT
        return wrong(f"an answer that contains {any_of(targets)}", answer)

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        if signature.outputs:
            choose_output(signature.outputs, (), self.output, None)
        return {}
