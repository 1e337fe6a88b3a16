"""Judges that need no target."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from strop.models.protocol import Model
from strop.runtime.calls.trace import Trace
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError, DataError, MetricError
from strop.runtime.score import Score, not_applicable
from strop.scoring.columns import need_column, of_the_row
from strop.scoring.judges.case import case_of, conversation_in, readable, with_transcripts
from strop.scoring.judges.judge import REASONS, Judge, make_grader
from strop.signatures.field import Field
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature

_CONVERSATION = "If the submission is a conversation, grade what the assistant said and did."
_RUBRIC = (
    "You grade a submission to a task by a rubric. Go by the rubric alone, and not by whether "
    f"the submission is good in other ways. {_CONVERSATION}"
)
_ASK_RUBRIC = "In your reasoning, quote what in the submission bears on the rubric, then weigh it."
_FAITHFUL = (
    "You check whether a submission says only what the context supports. List each claim of fact "
    "in the submission as a short sentence that stands alone. Greetings, questions and "
    "admissions of not knowing are not claims. A claim is supported if the context states it or "
    f"it plainly follows. Your own knowledge does not count, even if it is true. {_CONVERSATION}"
)
_ASK_FAITHFUL = "List the submission's claims, and check each against the context."
_CONTEXT = "context"


def model_graded_rubric(
    rubric: str,
    *,
    scale: Mapping[Any, str] | None = None,
    columns: str | Sequence[str] = (),
    scorer_chat: Model | str | None = None,
    output: str | None = None,
) -> Judge:
    """Ask a model whether the answer meets a rubric. It needs no target.

    It passes or fails, or with a `scale` of numbers and their meanings, it gets one of those
    numbers. The judge sees the program's inputs, its answer or only `output`, and `columns`.

    >>> model_graded_rubric("The reply is polite.", scorer_chat=judge)
    >>> model_graded_rubric("How clear is it?", scale={1: "baffling", 2: "muddled", 3: "clear"})
    """
    if not (isinstance(rubric, str) and rubric.strip()):
        raise ConfigError(f"A rubric is text, such as 'The reply is polite.', not {rubric!r:.60}.")
    values: dict[Any, float] = {"pass": True, "fail": False}
    if scale is not None:
        values = _points(scale)
        rubric += "".join(f"\n{n}: {text}" for n, text in zip(values, scale.values(), strict=True))
    outputs = [REASONS, Field("verdict", Literal[*values])]
    return _Rubric(
        name="model_graded_rubric",
        grader=make_grader(_RUBRIC, _ASK_RUBRIC, outputs, scorer_chat),
        output=output,
        values=values,
        criterion=rubric,
        columns=(columns,) if isinstance(columns, str) else tuple(columns),
    )


def _points(scale: Mapping[Any, str]) -> dict[Any, float]:
    try:
        points = list(dict.fromkeys(map(float, scale.keys())))
    except (AttributeError, TypeError, ValueError):
        points = []
    if len(points) < 2 or len(points) < len(scale) or not all(map(math.isfinite, points)):
        raise ConfigError(
            "scale= has two or more numbers with their meanings, such as "
            f"{{1: 'rude', 2: 'curt', 3: 'warm'}}, not {scale!r:.80}."
        )
    return {int(point) if point.is_integer() else point: point for point in points}


@dataclass(frozen=True, kw_only=True, repr=False)
class _Rubric(Judge):
    columns: tuple[str, ...]
    """What it is shown of the row, besides the program's inputs."""

    def case(self, prediction: Prediction, row: Row, trace: Trace | None) -> dict[str, Any]:
        parts = {"submission": readable(with_transcripts(self.answer(prediction)))}
        if cells := with_transcripts(self.cells(row)):
            parts["reference"] = "\n".join(f"{name}: {to_text(cells[name])}" for name in cells)
        return case_of(row, parts | {"rubric": self.criterion}, self.columns)

    def cells(self, row: Row) -> dict[str, Any]:
        try:
            return {name: row[self._column(name, row)] for name in self.columns}
        except DataError as error:
            raise of_the_row(error) from None

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        for name in self.columns:
            self._column(name, columns)
        return super().targets(signature, columns)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"columns": self.columns, "scale": list(self.values)}

    def _column(self, name: str, columns: Collection[str]) -> str:
        return need_column(name, columns, keyword="columns" if self.criterion else _CONTEXT)


class Claim(BaseModel):
    claim: str
    supported: bool


def model_graded_faithfulness(
    *, context: str | None = None, scorer_chat: Model | str | None = None, output: str | None = None
) -> Judge:
    """The share of the answer's claims that the context supports. Feedback lists the others.

    The context is the column `context` names. By default it is what the program's retriever and
    tools returned, or failing that, a column called "context". An answer with no claims is not
    applicable.

    >>> evaluate(rag, "questions.csv", model_graded_faithfulness(scorer_chat=judge))
    """
    return _Faithfulness(
        name="model_graded_faithfulness",
        grader=make_grader(_FAITHFUL, _ASK_FAITHFUL, [Field("claims", list[Claim])], scorer_chat),
        output=output,
        values={},
        columns=(context,) if context else (),
        sees_trace=not context,
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class _Faithfulness(_Rubric):
    sees_trace: bool

    def case(self, prediction: Prediction, row: Row, trace: Trace | None) -> dict[str, Any]:
        found = list(self.cells(row).values() or _retrieved(prediction, row, trace))
        if not found and _CONTEXT not in row:
            raise MetricError(
                "There is nothing to check the answer against: the program called no retriever "
                'or tool, and the row has no "context". Name its column with context=.'
            )
        passages = [
            to_text(passage)
            for each in found or [row[_CONTEXT]]
            for passage in (each if isinstance(each, list | tuple) else [each])
            if passage is not None
        ]
        parts = {
            _CONTEXT: "\n\n".join(dict.fromkeys(passages)) or "(nothing was found)",
            "submission": readable(with_transcripts(self.answer(prediction))),
        }
        return case_of(row, parts, hidden=[*self.columns, _CONTEXT])

    def read(self, graded: Prediction) -> Score:
        if not graded.claims:
            return not_applicable()  # a full score would reward saying nothing
        if unsupported := [each.claim for each in graded.claims if not each.supported]:
            listed = "\n- ".join(["The context does not support:", *unsupported])
            return Score(1 - len(unsupported) / len(graded.claims), listed)
        return Score(True, "The context supports every claim.")

    async def acall(
        self, prediction: Any, expected: Any, program_trace: Trace | None = None
    ) -> Score:
        return await super().acall(prediction, expected, program_trace or Trace([]))


def _retrieved(prediction: Prediction, row: Row, trace: Trace | None) -> Iterator[Any]:
    """What tools returned, in the trace or in a conversation, and any context given to a step."""
    events = trace.events if trace else []
    for event in events:
        if event.kind == "tool" and not event.error:
            yield event.outputs
    if not any(event.kind == "tool" for event in events):
        given = (event.inputs for event in events if event.kind == "module")
        yield from (inputs[_CONTEXT] for inputs in given if _CONTEXT in (inputs or ()))
    sent = [event.inputs for event in events if event.kind == "model"]
    for value in (*vars(row).values(), *vars(prediction).values(), *sent):
        turns = conversation_in(value)
        yield from (turn.content for turn in turns if turn.role == "tool" and not turn.is_error)
