"""Ollama's own chat API. Its OpenAI-style ones silently drop the start of a long prompt."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, ClassVar

from strop.models.logprobs import read_tokens
from strop.models.protocol import Finish, OnText, Reply
from strop.models.wire import schemas
from strop.models.wire.base import (
    Wire,
    arguments_of,
    arguments_text,
    assistant_turn,
    count,
    function,
    listed,
    no_answer,
    read_object,
)
from strop.models.wire.schemas import Json
from strop.runtime.errors import AccessError
from strop.runtime.messages import Message, Prompt, ToolCall
from strop.runtime.usage import Usage


class Ollama(Wire):
    path = "api/chat"
    plain_fields: ClassVar = {"stream": False}
    server_sent_events = False
    dialect = schemas.GRAMMAR
    schema_with_tools = False

    def body(self, prompt: Prompt) -> Json:
        options = dict(prompt.settings)
        options |= options.pop("options", {})
        body: Json = {
            "model": self.model,
            "messages": self.turns(prompt.messages),
            "truncate": False,  # refuse a prompt that does not fit
            "shift": False,  # and stop a reply that fills the context, not forget the instructions
        }
        body |= {key: options.pop(key) for key in ("keep_alive", "think") if key in options}
        if "top_logprobs" in options:
            body |= {"logprobs": True, "top_logprobs": options.pop("top_logprobs")}
        if effort := options.pop("reasoning_effort", None):
            body["think"] = effort != "none" and effort
        if "max_tokens" in options:
            options["num_predict"] = options.pop("max_tokens")
        if "stop" in options:
            options["stop"] = listed(options["stop"])
        if options.pop("tool_choice", None) != "none" and prompt.tools:
            body["tools"] = [{"type": "function", "function": function(t)} for t in prompt.tools]
        if prompt.schema:
            body["format"] = prompt.schema
        return body | {"options": options} if options else body

    def turns(self, messages: Iterable[Message]) -> list[Json]:
        return [_turn(message) for message in messages]

    def reply(self, body: bytes) -> Reply:
        answer = read_object(body)
        if not answer.get("done"):
            raise no_answer("Ollama stopped generating before the end")
        said = answer["message"]
        calls = tuple(
            ToolCall(
                call.get("id") or f"call_{number}",
                call["function"]["name"],
                arguments_text(call["function"].get("arguments")),
            )
            for number, call in enumerate(said.get("tool_calls") or ())
        )
        tokens = read_tokens(answer.get("logprobs"))
        message = assistant_turn(said["content"] or "", calls, said, tokens)
        usage = Usage(1, count(answer, "prompt_eval_count"), count(answer, "eval_count"))
        finish: Finish = "truncated" if answer.get("done_reason") == "length" else "stop"
        return Reply(message, usage, finish)

    async def gather(self, events: AsyncIterator[bytes], on_text: OnText) -> Json | None:
        text, thinking = [], []
        calls: list[Json] = []
        tokens: list[Json] = []
        async for event in events:
            chunk = read_object(event)
            delta = chunk.get("message") or {}
            if delta.get("content"):
                text.append(delta["content"])
                on_text(delta["content"])
            thinking.append(delta.get("thinking") or "")
            calls += delta.get("tool_calls") or ()
            tokens += chunk.get("logprobs") or ()
            if chunk.get("done"):
                said = {"role": "assistant", "content": "".join(text), "tool_calls": calls}
                if any(thinking):
                    said["thinking"] = "".join(thinking)
                return chunk | {"message": said, "logprobs": tokens}
        return None

    def limit(self, settings: Mapping[str, Any], usage: Usage) -> str:
        cap = settings.get("max_tokens") or settings.get("num_predict")
        if cap and (usage.output_tokens or cap) >= cap:
            return f"max_tokens={cap}"
        return "Ollama's context window (num_ctx) or the model's own num_predict"


def _turn(message: Message) -> Json:
    if message.raw is not None:
        return dict(message.raw)
    turn: Json = {"role": message.role, "content": message.content}
    if message.attachments:
        if not all(file.is_image for file in message.attachments):
            raise AccessError("Ollama takes images but no PDFs. Pass the document's text instead.")
        turn["images"] = [image.base64 for image in message.attachments]
    elif message.tool_calls:
        turn["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": arguments_of(call)}}
            for call in message.tool_calls
        ]
    elif message.call:
        turn |= {"tool_name": message.call.name, "tool_call_id": message.call.id}
    return turn
