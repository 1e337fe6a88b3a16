"""A closed choice with a probability for each label, and a rule that decides by them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from strop.models.logprobs import choice_probabilities
from strop.programs.module import Module
from strop.programs.predictor import Predictor
from strop.runtime.calls.tracing import below, this_call
from strop.runtime.checks import check_names
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError
from strop.runtime.messages import Message, Prompt
from strop.signatures.field import PROBABILITIES, Field
from strop.signatures.record import Prediction, typed_prediction
from strop.signatures.signature import Signature, as_prediction, signature

_PROBABILITY = signature("answer -> probability: float[0, 1]").outputs
_QUESTION = """How sure are you of `{}`? Reply with a JSON object that has these fields:
- runner_up: the value that you would give if yours were wrong
- probability: the chance, from 0 to 1, that the value you gave is right"""


class Decisions(Module[Prediction]):
    module: Predictor[Any]
    output: str
    weights: Mapping[Any, float]
    abstain_below: float | None

    __saved__: ClassVar[tuple[str, ...]] = ("weights",)
    __label__ = "with_decisions"

    def __post_init__(self) -> None:
        given = {to_text(label): weight for label, weight in self.weights.items()}
        check_names(given, self.labels, "label", self.output)
        if not all(isinstance(w, int | float) and 0 < w < math.inf for w in given.values()):
            raise ConfigError(f"weights= must be numbers above 0, not {given!r:.80}.")
        if not (isinstance(cut := self.abstain_below or 0, int | float) and 0 <= cut <= 1):
            raise ConfigError(f"abstain_below= is a probability from 0 to 1, not {cut!r:.60}.")
        vars(self)["weights"] = dict.fromkeys(self.labels, 1.0) | given

    @cached_property
    def labels(self) -> dict[str, Any]:
        """The output's values, by the text that names them in `weights` and the probabilities."""
        field = self.module.signature.outputs[self.output]
        choices = [*(field.choices or ()), *[None] * field.nullable]
        return {to_text(choice): field.validate(choice) for choice in choices}

    @cached_property
    def interface(self) -> Signature[Any]:
        own, added = self.module.signature, Field(self.output + PROBABILITIES, dict[str, float])
        return replace(own, outputs={**own.outputs, added.name: added}, output_model=None)

    async def __run__(self, inputs: dict[str, Any]) -> Prediction:
        outputs = dict(vars(as_prediction(await self.module.acall(**inputs))))
        call = [event for event in below(*this_call()).values() if event.prompt][-1]
        values, answer = list(self.labels.values()), outputs[self.output]
        shares = choice_probabilities(call.outputs.logprobs, self.output, values, answer)
        this_call()[0].note(probabilities="logprobs" if shares else "stated")
        shares = shares or await self._stated(call, to_text(answer))
        (chosen,) = decide([shares], list(self.weights.values()), self.abstain_below or 0)
        outputs[self.output] = [*values, None][chosen]
        outputs[self.output + PROBABILITIES] = dict(zip(self.labels, shares, strict=True))
        return typed_prediction(outputs, self.interface.outputs)

    @cached_property
    def _stater(self) -> Predictor[Any]:
        second = Field("runner_up", self.module.signature.outputs[self.output].annotation)
        return Predictor(Signature({}, {second.name: second, **_PROBABILITY}), llm=self.module.llm)

    async def _stated(self, call: Any, answer: str) -> list[float]:
        """The probabilities as the model gives them, in one more turn of its conversation."""
        tools, settings = call.prompt.tools, {**self.module.settings, "top_logprobs": None}
        settings |= {"tool_choice": "none"} if tools else {}
        prompt = Prompt(call.prompt.messages, self._stater.signature.schema, tools, settings)
        turns = (*call.inputs, call.outputs, Message("user", _QUESTION.format(self.output)))
        said = await self._stater._ask(prompt, turns)
        sure, second = max(said.probability, 0.01), to_text(said.runner_up)
        parts = {label: 9 if label == second else 1 for label in self.labels} | {answer: 0}
        rest = (1 - sure) / (sum(parts.values()) or 1)
        # None is as high as the answer's, so that doubt alone does not change the answer.
        shares = {k: min(rest * part, 0.99 * sure) for k, part in parts.items()} | {answer: sure}
        return [share / sum(shares.values()) for share in shares.values()]


def decide(probabilities: Any, weights: Any, abstain_below: float) -> Any:
    """For each row, the index of its label, or the number of labels to abstain."""
    import numpy as np

    weighted = np.multiply(probabilities, weights)
    sure = weighted.max(axis=1) >= abstain_below * weighted.sum(axis=1)
    return np.where(sure, weighted.argmax(axis=1), len(weights))


def with_decisions(
    module: Module,
    output: str | None = None,
    *,
    threshold: float | None = None,
    weights: Mapping[Any, float] | None = None,
    abstain_below: float | None = None,
) -> Module[Prediction]:
    """Give a predictor's bool or enum `output` probabilities, as `<output>_probabilities`.

    The label with the highest probability times its weight wins, or for a bool, `True` from
    `threshold` up. If the winner's share is under `abstain_below`, the output is `None`.
    """
    if not isinstance(module, Predictor):
        raise ConfigError(f"with_decisions takes the predictor that decides, not {module!r:.60}.")
    closed = {name: field for name, field in module.signature.outputs.items() if field.choices}
    if (output := output or ", ".join(closed)) not in closed:
        raise ConfigError(f"output= must name one bool or enum output (found: {list(closed)}).")
    if threshold is not None:
        if weights or closed[output].core is not bool or not 0 < threshold < 1:
            raise ConfigError("threshold= is between 0 and 1, for a bool that has no weights=.")
        weights = {True: 1 - threshold, False: threshold}
    asking = module.update({"settings": {"top_logprobs": 20, **module.settings}})
    return Decisions(asking, output, weights or {}, abstain_below)
