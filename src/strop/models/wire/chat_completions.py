"""OpenAI's Chat Completions, which most other servers speak too."""

from collections.abc import AsyncIterator, Iterable
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from strop.models.logprobs import read_tokens
from strop.models.protocol import OnText, Reply
from strop.models.wire import prefix, schemas
from strop.models.wire.base import (
    CONTEXT_WINDOW,
    FILTERED,
    ReportedError,
    Wire,
    arguments_text,
    assistant_turn,
    cut_off,
    from_json,
    function,
    nest,
    no_answer,
)
from strop.models.wire.schemas import Json
from strop.runtime.encoding import to_text
from strop.runtime.messages import Attachment, Message, Prompt, ToolCall
from strop.runtime.usage import Usage

_ECHOED = ("role", "content", "tool_calls", "reasoning", "reasoning_content", "reasoning_details")


class _TokenDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _TokenCounts(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek's name
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None
    cost: Any = None
    is_byok: bool | None = None
    cost_details: Any = None


class _CompletionChoice(msgspec.Struct, gc=False):
    message: Json | None = None
    finish_reason: str | None = None
    logprobs: Any = None
    error: Any = None


class _Completion(msgspec.Struct, gc=False):
    choices: list[_CompletionChoice] | None = None
    usage: _TokenCounts | None = None
    error: Any = None
    object: Any = None
    model: Any = None


_decode = msgspec.json.Decoder(_Completion, strict=False).decode
_NO_DETAILS = _TokenDetails()


class ChatCompletions(Wire):
    path = "chat/completions"
    stream_fields: ClassVar = {"stream": True, "stream_options": {"include_usage": True}}

    def __init__(self, provider: str, model: str) -> None:
        super().__init__(provider, model)
        self.official = self.schema_with_tools = provider in ("openai", "azure")
        self.dialect = {
            "openai": schemas.OPENAI,
            "azure": schemas.AZURE,
            "openrouter": schemas.ANTHROPIC,  # the narrowest of those that it routes to
        }.get(provider, schemas.COMPATIBLE)

    def body(self, prompt: Prompt) -> Json:
        body = {"model": self.model, **prompt.settings, "messages": self.turns(prompt.messages)}
        if self.official and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if "top_logprobs" in body:
            body["logprobs"] = True
        if prompt.tools:
            body["tools"] = [{"type": "function", "function": function(t)} for t in prompt.tools]
        if schema := prompt.schema:
            described = {"name": "outputs", "schema": schema, "strict": schemas.is_closed(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        if self.provider == "openrouter":
            self._for_openrouter(body)
        self._add_breakpoint(body, prompt, "text")
        return body

    def _for_openrouter(self, body: Json) -> None:
        if "reasoning_effort" in body:
            nest(body, "reasoning", effort=body.pop("reasoning_effort"))
        if "response_format" in body:  # otherwise a route may ignore the schema
            body["provider"] = {"require_parameters": True, **body.get("provider", {})}
        claude = self.model.startswith("anthropic/")
        if self.marks_prefix and (claude or prefix.has_breakpoints(self.model)):
            roles = (*prefix.INPUT_ROLES, "assistant") if claude else prefix.INPUT_ROLES
            prefix.mark_last(body["messages"], roles, "text", prefix.CACHE_CONTROL)

    def turns(self, messages: Iterable[Message]) -> list[Json]:
        return [_turn(message) for message in messages]

    def reply(self, body: bytes) -> Reply:
        reply = self._reply(completion := _decode(body), body)
        if self.names_model and completion.model not in (None, self.model):
            return replace(reply, model=str(completion.model))
        return reply

    def _reply(self, completion: _Completion, body: bytes) -> Reply:
        usage = self._usage(completion.usage)
        if completion.error:
            raise ReportedError(completion.error, usage)
        if completion.object == "error":  # as vLLM and SGLang word one
            raise ReportedError(from_json(body))
        if not completion.choices:
            raise no_answer("its choices are empty", usage)
        choice = completion.choices[0]
        reason, said = choice.finish_reason, choice.message
        if choice.error or reason == "error":
            raise ReportedError(choice.error or "generation failed part of the way through", usage)
        message = _message(said or {})
        if isinstance(choice.logprobs, dict):  # a reply is worth reading without them
            message = replace(message, logprobs=read_tokens(choice.logprobs.get("content")))

        if reason == "content_filter":
            return Reply(message, usage, "refused", FILTERED)
        if said and said.get("refusal"):
            return Reply(message, usage, "refused", str(said["refusal"]))
        if reason in ("length", "max_tokens", "MAX_TOKENS"):  # a gateway may pass on the last two
            return Reply(message, usage, "truncated")
        if reason == "model_length":
            return Reply(message, usage, "truncated", cut_off(CONTEXT_WINDOW))
        if said is None:
            raise no_answer("its choice has no message", usage)
        if reason in ("abort", "insufficient_system_resource"):
            raise no_answer(f"the server gave up ({reason})", usage)
        return Reply(message, usage)

    def _usage(self, used: _TokenCounts | None) -> Usage:
        if used is None:
            return Usage(1)
        read = used.prompt_tokens_details or _TokenDetails(used.prompt_cache_hit_tokens)
        reasoning = (used.completion_tokens_details or _NO_DETAILS).reasoning_tokens
        given, written = used.prompt_tokens, used.completion_tokens
        total = used.total_tokens or 0
        if given and written is not None and (apart := total - given - written) > 0:
            # Some lookalikes count reasoning apart, and Gemini's only in the total.
            written, reasoning = written + apart, reasoning or apart
        cost = float(used.cost) if self.provider == "openrouter" and used.cost is not None else None
        if cost is not None and used.is_byok:  # then `cost` is only OpenRouter's fee
            cost += (used.cost_details or {}).get("upstream_inference_cost") or 0
        return Usage(
            1, given, written, read.cached_tokens, read.cache_write_tokens, reasoning, cost
        )

    async def gather(self, events: AsyncIterator[bytes], on_text: OnText) -> Json | None:
        texts: dict[str, list[str]] = {}
        calls: dict[Any, Json] = {}
        thoughts: list[Json] = []
        tokens: list[Json] = []
        reason = usage = model = None
        async for event in events:
            if event == b"[DONE]":
                break
            chunk = from_json(event)
            usage, model = chunk.get("usage") or usage, chunk.get("model") or model
            choice = (chunk.get("choices") or [{}])[0]
            if error := chunk.get("error") or choice.get("error"):
                return {"error": error, "usage": usage}
            reason = choice.get("finish_reason") or reason
            tokens += (choice.get("logprobs") or {}).get("content") or ()
            delta = choice.get("delta") or {}
            for key in ("content", "refusal", "reasoning", "reasoning_content"):
                if text := _text(delta.get(key)):
                    texts.setdefault(key, []).append(text)
                    if key == "content":
                        on_text(text)
            for piece in delta.get("tool_calls") or ():
                _extend_call(calls, piece)
            for piece in delta.get("reasoning_details") or ():
                _extend_thought(thoughts, piece)
        else:
            if not reason:  # with one it is whole: Hugging Face's router sends no [DONE]
                return None

        said: Json = {"role": "assistant", "content": None}
        said |= {key: "".join(parts) for key, parts in texts.items()}
        if calls:
            said["tool_calls"] = list(calls.values())
        if thoughts:
            said["reasoning_details"] = thoughts
        choice = {"message": said, "finish_reason": reason, "logprobs": {"content": tokens}}
        choices = [choice] if texts or calls or reason else []
        return {"choices": choices, "usage": usage, "model": model}


def _turn(message: Message) -> Json:
    if isinstance(message.raw, dict):  # a cached turn from Azure may be of the Responses API
        return dict(message.raw)
    turn: Json = {"role": message.role, "content": message.content}
    if message.attachments:
        text = {"type": "text", "text": message.content}
        turn["content"] = [*map(_attachment, message.attachments), text]
    elif message.tool_calls:
        turn["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    elif message.call:
        turn["tool_call_id"] = message.call.id
    return turn


def _attachment(file: Attachment) -> Json:
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": file.data_url}}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": file.data_url}}


def _message(said: Json) -> Message:
    text = _text(said.get("content"))
    if not said.get("tool_calls"):
        return assistant_turn(text, (), said)
    calls = []
    for number, call in enumerate(said["tool_calls"]):
        call.pop("index", None)
        call["id"] = call.get("id") or f"call_{number}"
        called = call["function"]
        calls.append(ToolCall(call["id"], called["name"], arguments_text(called.get("arguments"))))
    raw = {key: said[key] for key in _ECHOED if said.get(key)}
    raw = {"role": "assistant", "content": None, **raw}
    return Message("assistant", text, tool_calls=tuple(calls), raw=raw)


def _text(content: Any) -> str:
    """Content is text or null. Some lookalikes give a list of parts, and Cloudflare parsed JSON."""
    if isinstance(content, str):
        return content
    if content is None or isinstance(content, list):
        return "".join(part["text"] for part in content or () if part["type"] == "text")
    return to_text(content)


def _extend_call(calls: dict[Any, Json], piece: Json) -> None:
    empty = {"type": "function", "function": {"name": "", "arguments": ""}}
    call = calls.setdefault(piece.pop("index", piece.get("id")), empty)
    more = piece.pop("function", None) or {}
    call["function"]["name"] = more.get("name") or call["function"]["name"]
    call["function"]["arguments"] += more.get("arguments") or ""
    call |= {key: value for key, value in piece.items() if value}


def _extend_thought(thoughts: list[Json], piece: Json) -> None:
    """OpenRouter streams a reasoning item in pieces, and wants it back whole."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = thoughts[-1] if thoughts else {}
    if key and all(last.get(name) == piece.get(name) for name in ("type", "index")):
        text = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        thoughts.append(piece)
