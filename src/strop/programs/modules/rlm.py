"""The model explores inputs too long for a prompt with code (Zhang, Kraska and Khattab, 2025)."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, Unpack

from strop.programs.module import Module, Out
from strop.programs.modules.program_of_thought import ProgramOfThought, ending
from strop.programs.modules.rag import is_data
from strop.programs.predictor import PredictorOptions, lists_predictor_options, module
from strop.programs.rendering import Rendered, fenced
from strop.programs.tools.toolbox import Toolbox, Tools, describe, toolbox
from strop.runtime.calls.tracing import below, gather, this_call
from strop.runtime.checks import check_count
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError, InputError, InvalidOutputError
from strop.signatures.field import Field
from strop.signatures.signature import Outputs, Signature, as_signature

_RULES = """The next step, in Python. The variables are shown only in part: explore them. What you \
set is kept unless the step raises, and you will see the start of what you print. You can import \
math, re and json, and call:
- ask(request, pieces): a model answers the request for each text in a list, giving a list
{tools}Once you have the answer: {outputs}"""
_PREVIEW = 1_000  # characters


class Rlm(ProgramOfThought[Out]):
    _: KW_ONLY
    read: Module
    tools: Toolbox
    max_calls: int
    max_piece: int

    __label__ = "rlm_module"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_calls", self.max_calls, least=0)
        check_count("max_piece", self.max_piece)
        names = ["ask", *self.tools, *(inputs := self.signature.inputs)]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ConfigError(
                f"Rename {twice.pop()!r}: inputs, tools and `ask` share one namespace."
            )
        if not all(map(is_data, inputs.values())):
            raise ConfigError(f"Each of {list(inputs)} must be plain data.")

    def __render__(self, inputs: dict[str, Any]) -> Rendered:
        return self.write.__render__(self._shown(inputs))

    def _shown(self, inputs: dict[str, Any]) -> dict[str, Any]:
        lines = (
            f"{name} ({field.type_text}, {len(text):,} characters) {field.description}\n"
            + fenced("start", text[:_PREVIEW])
            for name, field in self.signature.inputs.items()
            for text in [to_text(inputs.get(name))]
        )
        return {"variables": "\n".join(lines), "steps": f"You have {self.max_iterations} steps."}

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        shown, asked = self._shown(inputs), list[str]()

        async def ask(request: str, pieces: list[str]) -> list[str]:
            if any(len(request) + len(piece) > self.max_piece for piece in pieces):
                raise InputError(f"A request and a piece may have {self.max_piece:,} characters.")
            if len(pieces) > (left := self.max_calls - len(asked)):
                raise InputError(f"Only {left} more pieces can be read.")
            asked.extend(pieces)
            try:
                calls = (partial(self.read.acall, request=request, piece=p) for p in pieces)
                return [each.finding for each in await gather(calls)]
            finally:
                for event in below(*this_call()).values():
                    event.note(discarded=True)  # as a demo, a piece would be in every prompt

        session = self._session(inputs, toolbox({"ask": ask}) | self.tools)
        for step in range(1, self.max_iterations + 1):
            this_call()[0].note(iterations=step)
            code = (await self.write.acall(**shown)).code
            try:
                value = await session.execute(code)
                if isinstance(value, dict) and value and {*value} <= {*self.signature.outputs}:
                    return self._outputs(value)
                seen = session.printed + ("" if value is None else f"{value!r:.2000}")
            except InvalidOutputError as error:
                seen = f"{session.printed}The step failed. {error}"
            shown["steps"] += f"\nStep {step}:\n{fenced('code', code)}\n{fenced('result', seen)}"
        raise InvalidOutputError(f"It had no answer at max_iterations={self.max_iterations}.")


@lists_predictor_options
def rlm_module(
    signature: str | Signature[Outputs],
    /,
    tools: Tools = (),
    max_iterations: int = 12,
    *,
    max_calls: int = 100,
    max_piece: int = 20_000,
    **options: Unpack[PredictorOptions],
) -> Module[Outputs]:
    """Answer from inputs too long for a prompt, which the predictor `write` explores with code.

    The code can call `tools`, and have the predictor `read` look at `max_calls` pieces of up to
    `max_piece` characters. `options` go to `write`, and `llm` to both. Needs the extra `sandbox`.
    """
    declared = as_signature(signature)
    box = {name.replace("-", "_"): tool for name, tool in toolbox(tools).items()} if tools else {}
    specs = (describe(*named) for named in box.items())
    listed = "".join(f"- {s.name}: {s.description} Takes {to_text(s.parameters)}\n" for s in specs)
    code = Field("code", str, _RULES.format(tools=listed, outputs=ending(declared)))
    step = replace(as_signature("variables, steps -> code"), outputs={"code": code})
    write = module(replace(step, instructions=declared.instructions), **options)
    read = module("request, piece -> finding", llm=options.get("llm"))
    limits = {"max_calls": max_calls, "max_piece": max_piece}
    return Rlm(declared, write, max_iterations, read=read, tools=box, **limits)
