"""An agent: a predictor that may call tools before it answers."""

from functools import cached_property, partial
from typing import Any, Unpack, cast

from strop.models.client import call_model
from strop.programs.module import Out
from strop.programs.predictor import (
    Predictor,
    PredictorOptions,
    lists_predictor_options,
    predictor_fields,
)
from strop.programs.rendering import demo_turns, repair_turn, system_turn
from strop.programs.tools.toolbox import Toolbox, Tools, answer, describe, toolbox
from strop.runtime.calls.tracing import gather, this_call
from strop.runtime.checks import check_count
from strop.runtime.errors import InvalidOutputError
from strop.runtime.messages import Message, Prompt, ToolSpec
from strop.signatures.reply import read_reply
from strop.signatures.signature import Outputs, Signature, as_signature

_METHOD = "Use the tools to find out what you need. Then give your final answer as follows."
_ON_DEMOS = "The worked examples leave out the tool calls that led to their answers."
_LAST_CALL = Message("user", "No more tools can be called. Give your best final answer now.")


class Agent(Predictor[Out]):
    tools: Tools = ()
    max_iterations: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_iterations", self.max_iterations)
        vars(self)["tools"] = toolbox(self.tools)
        _ = self._specs

    __label__ = "react"

    @cached_property
    def _specs(self) -> tuple[ToolSpec, ...]:
        return tuple(describe(*named) for named in cast(Toolbox, self.tools).items())

    @cached_property
    def prompt(self) -> Prompt:
        parts = [self.instructions.strip(), _ON_DEMOS if self.demos else "", _METHOD]
        system = system_turn(self.signature, "\n\n".join(filter(None, parts)))
        demos = demo_turns(self.signature, self.demos, self.template)
        return Prompt((system, *demos), self.signature.schema, self._specs, self.settings)

    @cached_property
    def _closing(self) -> Prompt:
        """The prompt that forbids tools. It still lists them, as the earlier turns call them."""
        settings = {**self.settings, "tool_choice": "none"}
        return Prompt(self.prompt.messages, self.prompt.schema, self._specs, settings)

    async def _respond(self, inputs: dict[str, Any]) -> Out:
        event, tools = this_call()[0], cast(Toolbox, self.tools)
        turns = self._turns(inputs)
        for iteration in range(1, self.max_iterations + 1):
            event.note(iterations=iteration)
            reply = await call_model(self.llm, self.prompt, turns)
            if not reply.tool_calls:
                return await self._conclude(turns, reply)
            results = await gather(partial(answer, call, tools) for call in reply.tool_calls)
            turns = (*turns, reply, *results)
        event.note(stopped="max_iterations")
        return await self._ask(self._closing, (*turns, _LAST_CALL))

    async def _conclude(self, turns: tuple[Message, ...], reply: Message) -> Out:
        """The outputs in a last reply. One in prose is asked for again, under the schema."""
        try:
            return read_reply(self.signature, reply.content, turns)
        except InvalidOutputError as error:
            said = reply if reply.content else Message("assistant", "(nothing)")
            turns = (*turns, said, repair_turn(str(error)))
        reply = await call_model(self.llm, self._closing, turns)
        return read_reply(self.signature, reply.content, turns)

    def __repr__(self) -> str:
        return f"<react {self.signature}, with {', '.join(cast(Toolbox, self.tools))}>"


@lists_predictor_options
def react(
    signature: str | Signature[Outputs],
    /,
    tools: Tools,
    max_iterations: int = 10,
    **options: Unpack[PredictorOptions],
) -> Predictor[Outputs]:
    """An agent that calls tools, through the provider's own tool calling, until it can answer.

    A tool is a typed function, sync or async, a module, or one of `mcp_tools`; a dict names
    them. After `max_iterations` turns the model must answer. `options` are those of `module`.

    >>> def stock(item: str) -> int:
    ...     "How many of an item are in the warehouse."
    >>> agent = react("question -> answer", tools=[stock])
    """
    declared = as_signature(signature)
    fields = predictor_fields(declared, options)
    return Agent(declared, tools=tools, max_iterations=max_iterations, **fields)
