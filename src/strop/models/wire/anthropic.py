"""Anthropic's Messages API."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterable
from typing import ClassVar

import msgspec

from strop.models.protocol import OnText, Reply
from strop.models.wire import schemas
from strop.models.wire.base import (
    BLANK,
    CONTEXT_WINDOW,
    THINKING_BUDGETS,
    ReportedError,
    Wire,
    arguments_of,
    arguments_text,
    assistant_turn,
    count,
    cut_off,
    from_json,
    listed,
    nest,
    no_answer,
    read_object,
    split_system,
)
from strop.models.wire.prefix import CACHE_CONTROL
from strop.models.wire.schemas import Json
from strop.runtime.messages import Attachment, Message, Prompt, ToolCall
from strop.runtime.usage import Usage

_BEFORE_ADAPTIVE = re.compile(r"claude-(3|4-|(opus|sonnet|haiku)-4(-[015]\b|-\d{8}|$))")
_ALWAYS_THINKS = re.compile(r"claude-(fable|mythos|opus-5-[56]|sonnet-5-6)")
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class Anthropic(Wire):
    path = "v1/messages"
    defaults: ClassVar = {"max_tokens": 16_384}
    dialect = schemas.ANTHROPIC

    def body(self, prompt: Prompt) -> Json:
        system, demos = split_system(prompt.messages)
        body: Json = {"model": self.model, **prompt.settings, "messages": self.turns(demos)}
        body.pop("top_logprobs", None)  # it has none to give
        if "stop" in body:
            body["stop_sequences"] = listed(body.pop("stop"))
        if isinstance(choice := body.get("tool_choice"), str):
            body["tool_choice"] = {"type": "any" if choice == "required" else choice}
        if effort := body.pop("reasoning_effort", None):
            self._think(body, effort)
        if prompt.schema:
            nest(body, "output_config", format={"type": "json_schema", "schema": prompt.schema})
        if prompt.tools:
            body["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters}
                for t in prompt.tools
            ]
        if system:
            body["system"] = [{"type": "text", "text": system}]
        # The prefix is tools, system, demos. Marking its last block caches all of it.
        last = body["messages"][-1]["content"] if demos else body.get("system") or body.get("tools")
        if last and self.marks_prefix:
            if prompt.tools:  # at the top, it caches an agent's growing conversation too
                body = CACHE_CONTROL | body
            # A mark must not expire before a later one, so it lasts as long as the user's own.
            last[-1] = last[-1] | {key: body.get(key, mark) for key, mark in CACHE_CONTROL.items()}
        return body

    def _think(self, body: Json, effort: str) -> None:
        if effort == "none" and not _ALWAYS_THINKS.match(self.model):
            off = "between_tools" if self.model.startswith("claude-sonnet-5-5") else "disabled"
            body.setdefault("thinking", {"type": off})
        elif _BEFORE_ADAPTIVE.match(self.model) and effort in THINKING_BUDGETS:
            # The budget is part of max_tokens, so it must leave room for the answer.
            budget = min(THINKING_BUDGETS[effort], body["max_tokens"] * 3 // 4)
            body.setdefault("thinking", {"type": "enabled", "budget_tokens": max(budget, 1024)})
        else:
            body.setdefault("thinking", {"type": "adaptive"})
            nest(body, "output_config", effort="low" if effort in ("none", "minimal") else effort)

    def turns(self, messages: Iterable[Message]) -> list[Json]:
        turns: list[Json] = []
        for message in messages:
            role = "assistant" if message.role == "assistant" else "user"
            if not turns or turns[-1]["role"] != role:  # results of parallel calls share a turn
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += _blocks(message)
        return turns

    def reply(self, body: bytes) -> Reply:
        answer = read_object(body)
        blocks, reason = answer["content"] or [], answer.get("stop_reason")
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = tuple(
            ToolCall(block["id"], block["name"], arguments_text(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        )
        if reason == "schema_enforcement_failed":
            text, calls = "", ()  # not to be trusted, so it is left to fail as invalid output
        message = assistant_turn(text, calls, blocks)
        usage = _usage(answer.get("usage") or {})

        if reason == "max_tokens":
            return Reply(message, usage, "truncated")
        if reason == "model_context_window_exceeded":
            return Reply(message, usage, "truncated", cut_off(CONTEXT_WINDOW))
        if reason == "refusal":
            why = (answer.get("stop_details") or {}).get("explanation") or ""
            return Reply(message, usage, "refused", why)
        if reason == "pause_turn" or not (blocks or reason):
            raise no_answer(f"it stopped with {reason!r}", usage)
        return Reply(message, usage)

    async def gather(self, events: AsyncIterator[bytes], on_text: OnText) -> Json | None:
        answer: Json = {"usage": {}}
        blocks: dict[int, Json] = {}
        pieces: dict[tuple[int, str], list[str]] = {}
        async for data in events:
            event = from_json(data)
            match event.get("type"):
                case "message_start":
                    answer["usage"] = event["message"].get("usage") or {}
                case "content_block_start":
                    blocks[event["index"]] = event["content_block"]
                case "content_block_delta":
                    delta = event["delta"]
                    key = _DELTAS.get(delta["type"], "partial_json")
                    pieces.setdefault((event["index"], key), []).append(delta.get(key, ""))
                    if key == "text":
                        on_text(delta["text"])
                case "message_delta":
                    answer |= event["delta"]
                    totals = event.get("usage") or {}
                    answer["usage"] |= {k: v for k, v in totals.items() if v is not None}
                case "message_stop":
                    break
                case "error":
                    raise ReportedError(event["error"], _usage(answer["usage"]))
        else:
            return None
        for (index, key), parts in pieces.items():
            if key != "partial_json":
                blocks[index][key] = "".join(parts)
            else:
                with contextlib.suppress(msgspec.DecodeError):  # no arguments, or cut off
                    blocks[index]["input"] = from_json("".join(parts))
        return answer | {"content": list(blocks.values())}


def _blocks(message: Message) -> list[Json]:
    if message.raw is not None:
        return list(message.raw)
    if message.call:
        result = {"tool_use_id": message.call.id, "content": message.content}
        return [{"type": "tool_result", **result, "is_error": message.is_error}]
    blocks = [_attachment(file) for file in message.attachments]
    if message.content.strip():
        blocks.append({"type": "text", "text": message.content})
    blocks += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)}
        for call in message.tool_calls
    ]
    return blocks or [{"type": "text", "text": BLANK}]


def _attachment(file: Attachment) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
    return {"type": "image" if file.is_image else "document", "source": source}


def _usage(used: Json) -> Usage:
    fresh = count(used, "input_tokens")
    read = count(used, "cache_read_input_tokens")
    stored = count(used, "cache_creation_input_tokens")
    return Usage(
        1,
        None if fresh is None else fresh + (read or 0) + (stored or 0),
        count(used, "output_tokens"),
        read,
        stored,
        count(used.get("output_tokens_details") or {}, "thinking_tokens"),
    )
