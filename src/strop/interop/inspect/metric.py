"""An Inspect scorer under our metric contract."""

import asyncio
import contextlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from strop.interop.inspect import format as as_json
from strop.interop.inspect.models import chat_messages, to_inspect
from strop.models.protocol import Model, describe_model
from strop.runtime.calls.trace import Trace
from strop.runtime.errors import DataError, MetricError
from strop.runtime.score import Score
from strop.runtime.system.extras import needs_extra
from strop.scoring.columns import choose_column, label_column, need_output, of_the_row
from strop.scoring.metric import Metric
from strop.signatures.field import TARGET, answer_names
from strop.signatures.record import Prediction, Row, input_columns
from strop.signatures.signature import Signature

with needs_extra("inspect", "The bridge to Inspect"):
    from inspect_ai import scorer as theirs
    from inspect_ai.model import ModelName, ModelOutput
    from inspect_ai.model._model import active_model_context_var
    from inspect_ai.solver import TaskState

_WORDS = {"n": 0.0, "no": 0.0, "false": 0.0, "yes": 1.0, "true": 1.0}


@dataclass(frozen=True, kw_only=True, repr=False)
class InspectScorer(Metric):
    """`grades` says whether it is known to ask the task's model, and `llm` which that is."""

    scorer: theirs.Scorer
    name: str
    digest: str
    grades: bool
    llm: Model | None
    output: str | None
    field: str | None
    key: str | None
    higher_is_better: bool

    async def score(self, prediction: Prediction | None, row: Row, trace: Trace | None) -> Score:
        assert prediction is not None
        # A task of its own, since Inspect keeps a growing transcript in the context.
        given = await asyncio.create_task(self._ask(self._state(prediction, row)))
        if given is None:
            raise MetricError(f"{self.name} gave no score.")
        return Score(self._number(given), given.explanation)

    async def _ask(self, state: TaskState) -> theirs.Score | None:
        active_model_context_var.set(to_inspect(self.llm))
        return await self.scorer(state, state.target)

    def _state(self, prediction: Prediction, row: Row) -> TaskState:
        names = [need_output(self.output, prediction)] if self.output else answer_names(prediction)
        answer = as_json.completion({name: prediction[name] for name in names})
        try:
            column = choose_column(names[0] if len(names) == 1 else None, row, self.field)
        except DataError as error:
            raise of_the_row(error) from None
        inputs = input_columns(row)
        if inputs is None:
            inputs = {name: None for name in row if name not in (column, TARGET, "id")}
        question = as_json.question({name: row[name] for name in inputs})
        output = ModelOutput.from_content("strop/program", answer)
        choices = vars(row).get("choices")
        state = TaskState(
            ModelName(output.model),
            sample_id=vars(row).get("id", 1),
            epoch=1,
            input=question,
            messages=[*chat_messages([{"role": "user", "content": question}]), output.message],
            target=theirs.Target(as_json.target(row[column], prediction[names[0]])),
            choices=list(map(str, choices)) if isinstance(choices, list) else None,
            output=output,
            metadata=dict(vars(row)),
        )
        _mark_choices(state, answer)
        return state

    def _number(self, given: theirs.Score) -> float:
        """Inspect reads an unknown value as 0. Here it is an error, and is counted as one."""
        value: Any = given.value
        if isinstance(value, Mapping):
            if self.key not in value:
                raise MetricError(
                    f"{self.name} gives several values ({', '.join(value)}). Choose one with key=."
                )
            value = value[self.key]
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = _WORDS[value.lower()] if value.lower() in _WORDS else float(value)
        try:
            return Score.of(value).value
        except MetricError:
            why = f" {given.explanation:.300}" if given.explanation else ""
            raise MetricError(f"{self.name} gave {value!r:.60}, not a score.{why}") from None

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        if self.output and signature.outputs:
            need_output(self.output, signature.outputs)
        names = [self.output] if self.output else answer_names(signature.outputs)
        output = names[0] if len(names) == 1 else None
        column = label_column(signature, output, columns, self.field)
        return {column: None if self.grades else output} if column else {}

    def judges(self) -> list[Model | None]:
        return [self.llm] if self.grades else []

    def with_judge(self, model: Model) -> Metric:
        return replace(self, llm=model) if self.grades and not self.llm else self

    def identity(self) -> dict[str, Any]:
        return {
            "inspect": self.name,
            "code": self.digest,
            "judge": self.llm and describe_model(self.llm),
            "output": self.output,
            "field": self.field,
            "higher_is_better": self.higher_is_better,
        }


def _mark_choices(state: TaskState, answer: str) -> None:
    """Inspect's `choice` looks for the marks that its `multiple_choice` solver would have left."""
    only_letters = re.fullmatch(r"\W*[A-Z](?:\W+[A-Z])*\W*", answer)
    for index, choice in enumerate(state.choices):
        chosen = chr(ord("A") + index) in answer if only_letters else choice.value == answer
        state.choices.mark_choice(index, chosen)
