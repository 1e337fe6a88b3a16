"""OpenAI's Responses API."""

import re
from collections.abc import AsyncIterator, Iterable

from strop.models.logprobs import read_tokens
from strop.models.protocol import OnText, Reply
from strop.models.wire import schemas
from strop.models.wire.base import (
    FILTERED,
    ReportedError,
    Wire,
    arguments_text,
    assistant_turn,
    count,
    cut_off,
    from_json,
    function,
    nest,
    no_answer,
)
from strop.models.wire.schemas import Json
from strop.runtime.messages import Attachment, Message, Prompt, ToolCall
from strop.runtime.usage import Usage

_REASONS = re.compile(r"(o\d|gpt-[5-9])(?!.*-chat)")


class Responses(Wire):
    path = "responses"
    turns_key = "input"

    def __init__(self, provider: str, model: str) -> None:
        super().__init__(provider, model)
        self.dialect = schemas.OPENAI if provider == "openai" else schemas.AZURE
        self.schema_with_tools = provider in ("openai", "azure")

    def body(self, prompt: Prompt) -> Json:
        body: Json = {"model": self.model, "store": False, **prompt.settings}
        if "max_tokens" in body:
            body["max_output_tokens"] = body.pop("max_tokens")
        if "reasoning_effort" in body:
            nest(body, "reasoning", effort=body.pop("reasoning_effort"))
        if "verbosity" in body:
            nest(body, "text", verbosity=body.pop("verbosity"))
        if prompt.tools:
            # Strict tools would make every optional argument a required one.
            body["tools"] = [
                {"type": "function", **function(tool), "strict": False} for tool in prompt.tools
            ]
        if prompt.schema:
            described = {"name": "outputs", "schema": prompt.schema, "strict": True}
            nest(body, "text", format={"type": "json_schema", **described})
        reasons = "reasoning" in body or _REASONS.match(self.model)
        if reasons and not body["store"] and self.provider in ("openai", "azure"):
            # Nothing is stored, so reasoning can go back with a tool's result only in this form.
            body.setdefault("include", ["reasoning.encrypted_content"])
        if "top_logprobs" in body:
            body["include"] = [*body.get("include", ()), "message.output_text.logprobs"]
        body["input"] = self.turns(prompt.messages)
        self._add_breakpoint(body, prompt, "input_text")
        return body

    def turns(self, messages: Iterable[Message]) -> list[Json]:
        return [item for message in messages for item in _items(message)]

    def reply(self, body: bytes) -> Reply:
        response = from_json(body)
        status, output = response.get("status"), response.get("output") or []
        usage = _usage(response.get("usage") or {})
        if response.get("error") or status == "failed":
            raise ReportedError(response.get("error") or "the response failed", usage)
        spoken = [item for item in output if item["type"] == "message"]
        answers = [item for item in spoken if item.get("phase") != "commentary"]
        parts = [part for item in answers for part in item["content"]]
        text = "".join(part["text"] for part in parts if part["type"] == "output_text")
        refusal = " ".join(part["refusal"] for part in parts if part["type"] == "refusal")
        calls = tuple(
            ToolCall(item["call_id"], item["name"], arguments_text(item["arguments"]))
            for item in output
            if item["type"] == "function_call"
        )
        tokens = read_tokens(token for part in parts for token in part.get("logprobs") or ())
        message = assistant_turn(text, calls, output, tokens)

        reason = (response.get("incomplete_details") or {}).get("reason")
        if refusal or reason == "content_filter":
            return Reply(message, usage, "refused", refusal or FILTERED)
        if status == "incomplete":
            detail = "" if reason in (None, "max_output_tokens") else cut_off(reason)
            return Reply(message, usage, "truncated", detail)
        if status not in (None, "completed"):
            raise no_answer(f"its status is {status!r}", usage)
        if not (spoken or calls):
            raise no_answer("its output has no message", usage)
        return Reply(message, usage)

    async def gather(self, events: AsyncIterator[bytes], on_text: OnText) -> Json | None:
        items: list[Json] = []
        commentary = False
        async for data in events:
            event = from_json(data)
            match event.get("type"):
                case "response.output_item.added":
                    commentary = event["item"].get("phase") == "commentary"
                case "response.output_text.delta" if not commentary:
                    on_text(event["delta"])
                case "response.output_item.done":
                    items.append(event["item"])
                case "response.completed" | "response.incomplete" | "response.failed":
                    response: Json = event["response"]
                    return response | {"output": items or response.get("output")}
                case "error" | None:
                    raise ReportedError(event)
        return None


def _items(message: Message) -> list[Json]:
    if isinstance(message.raw, list):  # a cached turn from Azure may be of Chat Completions
        return list(message.raw)
    if call := message.call:
        return [{"type": "function_call_output", "call_id": call.id, "output": message.content}]
    if message.attachments:
        text = {"type": "input_text", "text": message.content}
        return [{"role": message.role, "content": [*map(_attachment, message.attachments), text]}]
    said = [{"role": message.role, "content": message.content}]
    if not message.tool_calls:
        return said
    return (said if message.content else []) + [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
        for call in message.tool_calls
    ]


def _attachment(file: Attachment) -> Json:
    if file.is_image:
        return {"type": "input_image", "image_url": file.data_url, "detail": "auto"}
    return {"type": "input_file", "filename": "document.pdf", "file_data": file.data_url}


def _usage(used: Json) -> Usage:
    read = used.get("input_tokens_details") or {}
    return Usage(
        1,
        count(used, "input_tokens"),
        count(used, "output_tokens"),
        count(read, "cached_tokens"),
        count(read, "cache_write_tokens"),
        count(used.get("output_tokens_details") or {}, "reasoning_tokens"),
    )
