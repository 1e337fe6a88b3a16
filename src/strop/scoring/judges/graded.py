"""Judges that grade an answer against its target."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from strop.models.protocol import Model
from strop.runtime.calls.trace import Trace
from strop.runtime.encoding import to_text
from strop.runtime.errors import DataError, MetricError
from strop.scoring.columns import choose_column, label_column, need_output, of_the_row
from strop.scoring.judges.case import case_of, readable
from strop.scoring.judges.judge import REASONS, Judge, make_grader
from strop.scoring.rules.rule import alternatives
from strop.scoring.values import COLLECTIONS, simple
from strop.signatures.field import TARGET, Field, answer_names
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature

_QA = (
    "You grade a submission to a task against a criterion. The criterion is the right answer, or "
    "says what a right answer must do. Trust it over your own knowledge. The submission is "
    "correct if it meets the criterion, in any wording. It is incorrect if it gives a different "
    "answer, no answer, or several that conflict."
)
_FACT = (
    "You check whether a submission to a task states the fact in the criterion. Trust the "
    "criterion over your own knowledge. The submission is correct if it states that fact, in any "
    "wording and with any further detail. It is incorrect if it leaves the fact out or "
    "contradicts it."
)
_PARTIAL = "It is partial if it meets some of the criterion, and contradicts none of it."
# Small models skip the comparison, and agree with any submission, unless they are led through it.
_ASK = (
    "Begin your reasoning with: The criterion expects '...' and the submission says '...'. "
    "End it with whether they match."
)
_VALUES = {"correct": True, "partial": 0.5, "incorrect": 0.0}


def model_graded_qa(
    *,
    scorer_chat: Model | str | None = None,
    partial_credit: bool = False,
    instructions: str | None = None,
    output: str | None = None,
    target: str | None = None,
) -> Judge:
    """Ask a model whether the answer meets the criterion in the `target` column.

    The judge is `scorer_chat`, else the solver's model in a fresh conversation. It sees the
    program's inputs and every output, or only `output`. `instructions` replace the standard of
    grading. With `partial_credit`, it may also give 0.5.

    >>> model_graded_qa(scorer_chat=chat("openai/gpt-6-luna"), partial_credit=True)
    """
    standard = instructions or _QA
    return _judge("model_graded_qa", standard, partial_credit, scorer_chat, output, target)


def model_graded_fact(
    *,
    scorer_chat: Model | str | None = None,
    partial_credit: bool = False,
    instructions: str | None = None,
    output: str | None = None,
    target: str | None = None,
) -> Judge:
    """Like `model_graded_qa`, but ask whether the answer states the fact in the `target` column.

    >>> model_graded_fact(target="fact")
    """
    standard = instructions or _FACT
    return _judge("model_graded_fact", standard, partial_credit, scorer_chat, output, target)


def _judge(
    name: str,
    standard: str,
    partial_credit: bool,
    llm: Model | str | None,
    output: str | None,
    target: str | None,
) -> Judge:
    values = {word: x for word, x in _VALUES.items() if partial_credit or word != "partial"}
    outputs = [REASONS, Field("verdict", Literal[*values])]
    grader = make_grader(standard + f" {_PARTIAL}" * partial_credit, _ASK, outputs, llm)
    return _AgainstTarget(name=name, grader=grader, values=values, output=output, field=target)


@dataclass(frozen=True, kw_only=True, repr=False)
class _AgainstTarget(Judge):
    def case(self, prediction: Prediction, row: Row, trace: Trace | None) -> dict[str, Any]:
        shown = [need_output(self.output, prediction)] if self.output else list(prediction)
        answers = answer_names(shown)
        try:
            labels = self._labels(answers, row)
        except DataError as error:
            raise of_the_row(error) from None
        is_list = len(answers) == 1 and type(simple(prediction[answers[0]])) in COLLECTIONS
        parts = {
            "submission": readable({name: prediction[name] for name in shown}),
            "criterion": _criterion({name: row[name] for name in labels}, is_list),
        }
        return case_of(row, parts, hidden=labels)

    def _labels(self, answers: list[str], columns: Collection[str]) -> list[str]:
        """The criterion's column, or for want of one, the columns named like the answers."""
        named = [name for name in answers if name in columns]
        if named and self.field is None and TARGET not in columns:
            return named
        return [choose_column(None, columns, self.field)]

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        super().targets(signature, columns)
        answers = [self.output] if self.output else answer_names(signature.outputs)
        if any(name in columns for name in answers):
            return dict.fromkeys(self._labels(answers, columns))
        # A criterion is prose, whatever the type of the output.
        column = label_column(signature, self.output, columns, self.field)
        return {column: None} if column else {}


def _criterion(cells: Mapping[str, Any], is_list: bool) -> str:
    if len(cells) > 1:
        return readable(cells)
    ((column, cell),) = cells.items()
    cell = simple(cell)
    options = [cell] if is_list and isinstance(cell, list) else alternatives(cell)
    if not options:
        raise MetricError(f"The judge has no criterion: this row's {column!r} is empty.")
    texts = list(dict.fromkeys(map(to_text, options)))
    return texts[0] if len(texts) == 1 else "\n- ".join(["Any one of these:", *texts])
