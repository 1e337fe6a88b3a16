"""Inspect's models as ours, and ours as Inspect's."""

import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from strop.interop.inspect import format as as_json
from strop.models.client import call_model
from strop.models.limiter import MAX_LIMIT
from strop.models.protocol import Model, ModelProfile, OnText, Reply, Request
from strop.models.wire import schemas
from strop.models.wire.base import FILTERED, arguments_text, cut_off, function, listed, named_limit
from strop.runtime.encoding import digest
from strop.runtime.errors import ContextOverflowError, MetricError
from strop.runtime.messages import Message, Prompt, ToolCall
from strop.runtime.system.extras import needs_extra
from strop.runtime.usage import Usage

with needs_extra("inspect", "The bridge to Inspect"):
    from inspect_ai import model as theirs
    from inspect_ai.tool import ToolChoice, ToolInfo
    from inspect_ai.util._json import resolve_schema_references

_MESSAGES = TypeAdapter(list[theirs.ChatMessage])
_NONCE = re.compile(r"\[BEGIN [A-Z ]+ \(([0-9a-f]{8})\)\]")


def chat_messages(messages: list[schemas.Json]) -> list[theirs.ChatMessage]:
    return _MESSAGES.validate_python(messages)


class FromInspect:
    """Inspect makes the calls, so it also limits, retries, prices and logs them."""

    def __init__(self, model: theirs.Model) -> None:
        self.model = model
        self.name = str(model)
        self.settings: Mapping[str, Any] = {}

    async def profile(self) -> ModelProfile:
        queue = f"inspect {self.name}"
        return ModelProfile(
            identity=None, queue=queue, first_limit=MAX_LIMIT, timeout=math.inf, max_retries=0
        )

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        # Asked for in words, since only some of Inspect's providers can enforce a schema.
        prompt = schemas.instructed(request.prompt)
        settings = dict(prompt.settings)
        if "stop" in settings:
            settings["stop_seqs"] = listed(settings.pop("stop"))
        tools = [
            function(spec) | {"parameters": resolve_schema_references(spec.parameters)}
            for spec in prompt.tools
        ]
        output = await self.model.generate(
            chat_messages([as_json.message(turn) for turn in (*prompt.messages, *request.turns)]),
            tools=[ToolInfo.model_validate(tool) for tool in tools],
            config=theirs.GenerateConfig(**settings),
        )
        return _reply(output, settings)

    def cost(self, usage: Usage) -> float | None:
        return None


def _reply(output: theirs.ModelOutput, settings: Mapping[str, Any]) -> Reply:
    if output.stop_reason == "model_length":
        raise ContextOverflowError(f"The prompt is too long for {output.model}.")
    calls = tuple(
        ToolCall(call.id, call.function, arguments_text(call.arguments))
        for call in output.message.tool_calls or ()
    )
    usage = Usage(1)
    if used := output.usage:
        read, stored = used.input_tokens_cache_read, used.input_tokens_cache_write
        given = used.input_tokens + (read or 0) + (stored or 0)
        thought = used.reasoning_tokens
        usage = Usage(1, given, used.output_tokens, read, stored, thought, used.total_cost)
    message = Message("assistant", output.completion, tool_calls=calls)
    if output.stop_reason == "max_tokens":
        return Reply(message, usage, "truncated", cut_off(named_limit(settings)))
    if output.stop_reason == "content_filter":
        return Reply(message, usage, "refused", FILTERED)
    return Reply(message, usage)


class _Grader(theirs.ModelAPI):
    """We make the calls, so they are in the run's cache, budget and trace."""

    def __init__(self, llm: Model | None) -> None:
        super().__init__(llm.name if llm else "grader")
        self.llm = llm

    async def generate(
        self,
        input: list[theirs.ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: theirs.GenerateConfig,
    ) -> theirs.ModelOutput:
        if tools or any(part.type != "text" for turn in input for part in turn.content_list):
            raise MetricError(
                "An Inspect scorer can send only text to a strop model. "
                "Give the scorer an Inspect model of its own, with model=."
            )
        wanted = config.model_dump(include={"temperature", "top_p", "max_tokens", "seed"})
        settings = {name: value for name, value in wanted.items() if value is not None}
        turns = tuple(Message(turn.role, _repeatable(turn.text)) for turn in input)
        reply = await call_model(self.llm, Prompt(settings=settings), turns)
        return theirs.ModelOutput.from_content(self.model_name, reply.content)

    def max_connections(self) -> int:
        return MAX_LIMIT


_grader = theirs.modelapi("strop")(_Grader)


def to_inspect(llm: Model | None) -> theirs.Model:
    """This model, or else whichever is in scope, for an Inspect scorer to grade with."""
    config = theirs.GenerateConfig(max_connections=MAX_LIMIT)
    return theirs.Model(_grader(llm), config)  # type: ignore[arg-type]


def _repeatable(text: str) -> str:
    """Inspect marks off a submission with a random code, which would defeat the cache.

    A digest of the whole text takes its place: the submission cannot hold that either.
    """
    found = _NONCE.search(text)
    return text.replace(found[1], digest(text.replace(found[1], ""))[:16]) if found else text
