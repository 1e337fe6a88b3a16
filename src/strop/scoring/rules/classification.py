"""Metrics of a classifier that are not a mean over rows: recall, precision, macro-F1 and others."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from strop.runtime.encoding import to_text
from strop.runtime.errors import MetricError
from strop.runtime.score import Score
from strop.scoring.columns import choose_output
from strop.scoring.metric import Metric
from strop.scoring.rules.rule import CORRECT, Rule, alternatives, show, wrong
from strop.scoring.values import COLLECTIONS, is_empty, key, simple
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature
from strop.stats.statistic import Formula, Labels

_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def metric_recall(label: Any, *, output: str | None = None, target: str | None = None) -> Metric:
    """The share of the rows with this target that got it as their answer.

    >>> evaluate(triage, "payments.csv", metric_recall("fraud")).mean_score
    """
    return _for_label("recall", "tp / (tp + fn)", label, output, target)


def metric_precision(label: Any, *, output: str | None = None, target: str | None = None) -> Metric:
    """The share of the rows with this answer that have it as their target.

    There is no score if no row got this answer.
    """
    return _for_label("precision", "tp / (tp + fp)", label, output, target)


def metric_macro_f1(*, output: str | None = None, target: str | None = None) -> Metric:
    """The mean of the F1 scores of the labels among the targets, however rare some are."""
    f1 = "2 * tp / (2 * tp + fp + fn)"
    return metric_confusion(f1, name="macro_f1", output=output, target=target)


def metric_confusion(
    formula: str,
    label: Any = None,
    *,
    name: str | None = None,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    """A figure of your own, as a formula in a label's `tp`, `fp`, `fn`, `tn` and their sum `n`.

    Without a `label` it is averaged over the labels among the targets. Its direction is read from
    the formula.

    >>> metric_confusion("(50 * fn + fp) / n", "fraud", name="cost")
    """
    from strop.stats.formula import Arithmetic

    higher = Arithmetic(formula).higher_is_better
    return _Classes(name or formula, output, target, False, formula, label, higher)


def _for_label(
    name: str, formula: str, label: Any, output: str | None, target: str | None
) -> Metric:
    if label is None:
        raise MetricError(f"metric_{name} needs a label, as in metric_{name}('fraud').")
    name = f"{name}_{to_text(label)}"
    return metric_confusion(formula, label, name=name, output=output, target=target)


@dataclass(frozen=True, repr=False)
class _Classes(Rule):
    """A row scores whether it is right, or where lower is better, whether it is wrong."""

    formula: str
    label: Any
    higher_is_better: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        label = None if self.label is None else self._class(self.label)
        vars(self)["__formula__"] = Formula(self.formula, label)

    def __labels__(
        self, signature: Signature[Any], row: Row, prediction: Prediction | None
    ) -> Labels:
        (column,) = super().targets(signature, vars(row))
        if prediction is None:
            return self._labels(row[column], None)
        name = choose_output(vars(prediction), vars(row), self.output, self.field)
        return self._labels(row[column], self._class(prediction[name]))

    def compare(self, prediction: Prediction, name: str, target: Any) -> Score:
        if type(answer := simple(prediction[name])) in COLLECTIONS:
            raise MetricError(f"{self.name} needs one label for a row, not {show(answer)}.")
        wanted, got = self._labels(target, self._class(answer))
        score = CORRECT if got == wanted else wrong(show(target), answer)
        return score if self.higher_is_better else Score(1 - score.value, score.feedback)

    def grade_text(self, answer: str, targets: list[str]) -> Score:
        return self.compare(Prediction({"answer": answer}), "answer", targets)

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        if not (found := super().targets(signature, columns)):
            raise MetricError(f"Say which column has the labels for {self.name}, with target=.")
        field = signature.outputs.get(next(iter(found.values())) or "")
        if field and field.is_list:
            raise MetricError(f"{self.name} needs one label for a row, but {field.name} is a list.")
        if field and field.choices:
            classes = set(map(self._class, field.choices))
            if len(classes) < len(field.choices):
                raise MetricError(f"{self.name} cannot tell the labels {field.type_text} apart.")
            if self.label is not None and self._class(self.label) not in classes:
                raise MetricError(f"{field.name} is {field.type_text}, never {show(self.label)}.")
        return found

    def _labels(self, target: Any, answer: str | None) -> Labels:
        """Of several accepted targets, the one that was given counts, or else the first."""
        accepted = list(map(self._class, alternatives(simple(target)) or [None]))
        return answer if answer is not None and answer in accepted else accepted[0], answer

    def _class(self, label: Any) -> str:
        """One spelling for a label, as a stored answer and its target may differ in type."""
        text = "" if is_empty(simple(label)) else key(label, self.normalize)
        return _TRUTHS.get(text, text)
