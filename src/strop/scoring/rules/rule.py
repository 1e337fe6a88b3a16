"""What the metrics that call nothing share: finding the answer and its targets, and feedback."""

import dataclasses
import enum
import re
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from strop.runtime.calls.trace import Trace
from strop.runtime.encoding import plain, to_text
from strop.runtime.errors import DataError, MetricError
from strop.runtime.score import Score
from strop.scoring.columns import choose_column, choose_output, label_column, of_the_row
from strop.scoring.metric import Metric, arguments_for
from strop.scoring.text import fold
from strop.scoring.values import COLLECTIONS, is_empty, same, simple, spellings
from strop.signatures.field import TARGET
from strop.signatures.media import History
from strop.signatures.record import Prediction, Row, fields_of
from strop.signatures.signature import Signature

CORRECT = Score(True, "Correct.")
_SHOWN = 160


@dataclass(frozen=True, repr=False)
class Rule(Metric):
    """A metric that is a quick function of the answer and the row, and so runs inline."""

    name: str
    output: str | None
    field: str | None = dataclasses.field()  # without the default that Metric gives it
    case_sensitive: bool

    runs_user_code = False

    def __post_init__(self) -> None:
        for keyword, given in (("output", self.output), ("target", self.field)):
            if given is not None and not isinstance(given, str):
                raise MetricError(f"`{keyword}` of {self.name} is a name, not {given!r:.40}.")
        if not isinstance(self.case_sensitive, bool):
            raise MetricError(
                f"`case_sensitive` of {self.name} is True or False, "
                f"not {self.case_sensitive!r:.40}. Name a column with target=."
            )

    async def score(self, prediction: Prediction | None, row: Row, trace: Trace | None) -> Score:
        return self._score(prediction, row)

    def __call__(self, prediction: Any, expected: Any, program_trace: Trace | None = None) -> Score:
        return self._score(*arguments_for(self, prediction, expected, None)[:2])

    def _score(self, prediction: Prediction | None, row: Row) -> Score:
        assert prediction is not None
        try:
            return self.grade(prediction, row)
        except DataError as error:
            raise of_the_row(error) from None

    def grade(self, prediction: Prediction, row: Row) -> Score:
        outputs, cells = prediction.__dict__, row.__dict__
        if len(outputs) == 1 and self.output is None:
            (name,) = outputs
        else:
            name = choose_output(outputs, cells, self.output, self.field)
        column = self.field or TARGET
        if column not in cells:
            column = choose_column(name, cells, self.field)
        if type(outputs[name]) is History and type(cells[column]) is not History:
            prediction = Prediction({name: last_reply(outputs[name])})
        return self.compare(prediction, name, cells[column])

    def compare(self, prediction: Prediction, name: str, target: Any) -> Score:
        """Score one output against a target, or against the best of several."""
        given, target = prediction.__dict__[name], simple(target)
        answer = simple(given)
        declared = fields_of(prediction).get(name)
        if type(answer) in COLLECTIONS or (declared and declared.is_list):
            return self.grade_list(answer, target)
        targets = alternatives(target)
        if not targets:
            return CORRECT if is_empty(answer) else wrong("no answer", answer)

        choices = (declared and declared.choices) or ()
        member = given.name if isinstance(given, enum.Enum) else None
        if isinstance(given, str) and not choices and member is None:
            return self.grade_text(answer, self._texts(answer, targets))
        if answer in targets:
            return CORRECT
        # Where the choices are "a" and "A", a target that is one of them is not the other.
        for one in targets:
            if one not in choices and (one == member or same(answer, one, self.normalize)):
                return CORRECT
        return wrong(any_of(targets), answer)

    def _texts(self, answer: str, targets: list[Any]) -> list[str]:
        """The ways to write the targets. The answer is one if it reads as a target's value."""
        texts = []
        for one in targets:
            if type(one) is str:
                texts.append(one)
            else:
                texts += [answer] if same(answer, one, self.normalize) else spellings(one)
        return texts

    @abstractmethod
    def grade_text(self, answer: str, targets: list[str]) -> Score:
        """Score free text against one or more targets, none of them blank."""

    def grade_list(self, answer: Any, target: Any) -> Score:
        if same(answer, target, self.normalize) or (not answer and is_empty(target)):
            return CORRECT
        return wrong(show(target), answer)

    def normalize(self, text: str) -> str:
        """Text in the form in which it is compared whole, as a choice or an item of a list."""
        return " ".join(fold(text, self.case_sensitive).split())

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        output = self.output
        if signature.outputs:
            output = choose_output(signature.outputs, columns, output, self.field)
        column = label_column(signature, output, columns, self.field)
        return {column: output} if column else {}

    def identity(self) -> dict[str, Any]:
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            name: [value.pattern, value.flags] if isinstance(value, re.Pattern) else plain(value)
            for name, value in settings.items()
        }


def last_reply(answer: Any) -> Any:
    """A conversation's answer is what the assistant said last."""
    if type(answer) is not History:
        return answer
    return next((t.content for t in reversed(answer) if t.role == "assistant" and t.content), "")


def alternatives(target: Any) -> list[Any]:
    """The values that a simple target accepts for a single answer. Empty ones are left out."""
    if type(target) in COLLECTIONS:
        return [one for one in map(simple, target) if not is_empty(one)]
    return [] if is_empty(target) else [target]


def compile_pattern(pattern: str | re.Pattern[str], case_sensitive: bool) -> re.Pattern[str]:
    text, flags = (
        (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
    )
    if not isinstance(text, str) or not text:
        raise MetricError(f"A pattern is text that is not empty, not {pattern!r:.40}.")
    try:
        return re.compile(text, flags if case_sensitive else flags | re.IGNORECASE)
    except re.error as error:
        raise MetricError(f"The pattern {text!r:.80} cannot be read: {error}.") from None


def wrong(expected: str, answer: Any) -> Score:
    return Score(0.0, f"Expected {expected}, got {show(answer)}.")


def any_of(targets: list[Any]) -> str:
    return " or ".join(map(show, targets[:5])) + (" or ..." if len(targets) > 5 else "")


def show(value: Any) -> str:
    """A value for feedback: on one line, and without its middle if it is long."""
    text = to_text(value)
    if len(text) > _SHOWN:
        text = f"{text[: _SHOWN // 2]} ... {text[-_SHOWN // 2 :]}"
    return repr(text) if type(value) is str else text
