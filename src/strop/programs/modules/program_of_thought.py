"""The model writes a program, and the program gives the answer (Chen et al., 2022)."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from strop.programs.module import Module, Out, WithSignature
from strop.programs.modules.attempts import attempt, discard
from strop.programs.modules.rag import is_data
from strop.programs.predictor import (
    PredictorOptions,
    lists_predictor_options,
    module,
)
from strop.programs.rendering import Rendered
from strop.programs.tools import sandbox
from strop.programs.tools.toolbox import Toolbox
from strop.runtime.calls.tracing import this_call
from strop.runtime.checks import check_count
from strop.runtime.encoding import plain
from strop.runtime.errors import ConfigError, InvalidOutputError
from strop.runtime.score import Score
from strop.signatures.field import Field
from strop.signatures.signature import Outputs, Signature, as_signature


class ProgramOfThought(WithSignature[Out]):
    write: Module
    max_iterations: int = 3
    max_seconds: float = 5.0
    max_megabytes: float = 256.0

    def __post_init__(self) -> None:
        check_count("max_iterations", self.max_iterations)
        for name in ("max_seconds", "max_megabytes"):
            if not (isinstance(limit := getattr(self, name), int | float) and 0 < limit < math.inf):
                raise ConfigError(f"{name}= must be a number above 0, not {limit!r:.60}.")
        sandbox.monty()

    __label__ = "program_of_thought"

    def __render__(self, inputs: dict[str, Any]) -> Rendered:
        """The first request for code."""
        return self.write.__render__(inputs)

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        advice = ""
        for iteration in range(1, self.max_iterations + 1):
            this_call()[0].note(iterations=iteration)
            written = await attempt(self.write, inputs, advice)
            if written.error:
                raise written.error
            (code,) = written.answer.values()
            try:
                return self._outputs(await self._session(inputs, {}).execute(code))
            except InvalidOutputError as error:
                written.reward = Score(0, str(error))
                advice = written.advice
                discard([written])
        raise InvalidOutputError(
            f"The code still failed at max_iterations={self.max_iterations}. "
            f"{written.reward.feedback}"
        )

    def _session(self, inputs: dict[str, Any], tools: Toolbox) -> sandbox.Session:
        variables = {name: plain(inputs.get(name)) for name in _variables(self.signature)}
        return sandbox.Session(variables, self.max_seconds, self.max_megabytes, tools)

    def _outputs(self, value: Any) -> Out:
        names = list(self.signature.outputs)
        if isinstance(value, Mapping) and (len(names) > 1 or list(value) == names):
            return self.signature.check_outputs({n: value[n] for n in names if n in value})
        if value is None or len(names) > 1:
            rule = f"Do not print. {ending(self.signature)}"
            raise InvalidOutputError(f"The last line gave {value!r:.80}. {rule}")
        return self.signature.check_outputs({names[0]: value})


@lists_predictor_options
def program_of_thought(
    signature: str | Signature[Outputs],
    /,
    max_iterations: int = 3,
    *,
    max_seconds: float = 5.0,
    max_megabytes: float = 256.0,
    **options: Unpack[PredictorOptions],
) -> Module[Outputs]:
    """The model writes Python, and what that gives in a sandbox is the answer.

    Code that fails is sent back with its error, up to `max_iterations` tries in all. The
    predictor is `write`, which gets `options`, those of `module`. Needs the extra `sandbox`.

    >>> program_of_thought("problem -> total: float")
    """
    declared = as_signature(signature)
    # The rules are in the field's description, where no optimizer will rewrite them.
    rules = (
        f"A Python program that works out the answer. It can read the variables "
        f"{', '.join(_variables(declared)) or '(none)'}. It has no files, network or packages, "
        f"but can import math, statistics, re, json and datetime. Do not print. {ending(declared)}"
    )
    code = Field("python_code" if "code" in declared.inputs else "code", str, rules)
    writing = replace(declared, outputs={code.name: code}, output_model=None)
    write = module(writing, **options)
    return ProgramOfThought(declared, write, max_iterations, max_seconds, max_megabytes)


def _variables(signature: Signature[Any]) -> list[str]:
    return [name for name, field in signature.inputs.items() if is_data(field)]


def ending(signature: Signature[Any]) -> str:
    described = "; ".join(
        ", ".join(filter(None, [f'"{field.name}": {field.type_text}', field.description]))
        for field in signature.outputs.values()
    )
    return f"The last line must be a dict expression with these keys: {described}."
