"""Google's Gemini API."""

import re
from collections.abc import AsyncIterator, Iterable
from typing import ClassVar

from strop.models.logprobs import read_tokens
from strop.models.protocol import OnText, Reply
from strop.models.wire import schemas
from strop.models.wire.base import (
    BLANK,
    THINKING_BUDGETS,
    Wire,
    arguments_of,
    arguments_text,
    assistant_turn,
    count,
    listed,
    nest,
    no_answer,
    read_object,
    split_system,
)
from strop.models.wire.schemas import Json
from strop.runtime.errors import BadSampleError
from strop.runtime.messages import Message, Prompt, Tokens, ToolCall
from strop.runtime.usage import Usage

_TOP_LEVEL = ("safetySettings", "cachedContent", "serviceTier", "toolConfig")
_MODES = {"none": "NONE", "auto": "AUTO", "required": "ANY"}
_FILTERS = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE|ESCALATION|ARMOR|PUP_")
_HAS_MINIMAL = re.compile(r"gemini-3(\.[1-6])?-flash|gemma-4")
_OWN_ID = "strop_"  # starts the id of a call that came with none
# Gemini refuses a turn whose first call it has not signed, unless the signature is this one.
_UNSIGNED = {"thoughtSignature": "skip_thought_signature_validator"}


class Gemini(Wire):
    turns_key = "contents"
    stream_fields: ClassVar = {}
    dialect = schemas.GEMINI

    def paths(self) -> tuple[str, str]:
        model = resource(self.model)
        return f"{model}:generateContent", f"{model}:streamGenerateContent?alt=sse"

    def body(self, prompt: Prompt) -> Json:
        system, demos = split_system(prompt.messages)
        config = {camel(name): value for name, value in prompt.settings.items()}
        body: Json = {key: config.pop(key) for key in _TOP_LEVEL if key in config}
        if "maxTokens" in config:
            config["maxOutputTokens"] = config.pop("maxTokens")
        if "stop" in config:
            config["stopSequences"] = listed(config.pop("stop"))
        if "topLogprobs" in config:
            config |= {"responseLogprobs": True, "logprobs": config.pop("topLogprobs")}
        if effort := config.pop("reasoningEffort", None):
            nest(config, "thinkingConfig", **self._thinking(effort))
        if choice := config.pop("toolChoice", None):
            nest(body, "toolConfig", functionCallingConfig={"mode": _MODES.get(choice, choice)})
        if prompt.schema:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": prompt.schema}
        if prompt.tools:
            declared = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "parametersJsonSchema": schemas.translate(tool.parameters, self.dialect),
                }
                for tool in prompt.tools
            ]
            body["tools"] = [{"functionDeclarations": declared}]
        if system:
            body["systemInstruction"] = {"role": "user", "parts": [{"text": system}]}
        return body | {"generationConfig": config, "contents": self.turns(demos)}

    def _thinking(self, effort: str) -> Json:
        """A budget for Gemini 2, and else a level. What cannot stop thinking thinks its least."""
        if "gemini-2" in self.model and effort in ("none", *THINKING_BUDGETS):
            least = 128 if self.model.endswith("2.5-flash") or "pro" in self.model else 0
            return {"thinkingBudget": THINKING_BUDGETS.get(effort, least)}
        if effort in ("none", "minimal"):
            effort = "minimal" if _HAS_MINIMAL.search(self.model) else "low"
        return {"thinkingLevel": effort.upper()}

    def turns(self, messages: Iterable[Message]) -> list[Json]:
        turns: list[Json] = []
        previous = None
        for message in messages:
            if not message.role == previous == "tool":  # results of parallel calls share a turn
                turns.append(
                    {"role": "model" if message.role == "assistant" else "user", "parts": []}
                )
            turns[-1]["parts"] += _parts(message)
            previous = message.role
        return turns

    def reply(self, body: bytes) -> Reply:
        answer = read_object(body)
        usage = _usage(answer.get("usageMetadata") or {})
        if blocked := (answer.get("promptFeedback") or {}).get("blockReason"):
            detail = f"A content filter stopped the prompt ({blocked})."
            return Reply(Message("assistant", ""), usage, "refused", detail)
        if not answer.get("candidates"):
            raise no_answer("it has no candidates", usage)
        candidate = answer["candidates"][0]
        parts, reason = _parts_of(candidate), candidate.get("finishReason") or "STOP"
        called = [part["functionCall"] for part in parts if "functionCall" in part]
        calls = tuple(
            ToolCall(c.get("id") or f"{_OWN_ID}{n}", c["name"], arguments_text(c.get("args")))
            for n, c in enumerate(called)
        )
        tokens = _tokens(candidate.get("logprobsResult") or {})
        message = assistant_turn("".join(map(_spoken, parts)), calls, parts, tokens)

        if reason in ("MAX_TOKENS", "CONTINUATION"):
            return Reply(message, usage, "truncated")
        if _FILTERS.search(reason):
            detail = f"A content filter stopped the reply ({reason})."
            return Reply(message, usage, "refused", detail)
        if reason.startswith(("MALFORMED", "UNEXPECTED")):
            raise no_answer(f"it stopped with {reason}", usage, BadSampleError)
        if not parts or reason.startswith(("MISSING", "OTHER")):
            raise no_answer(f"it stopped with {reason}", usage)
        return Reply(message, usage)

    async def gather(self, events: AsyncIterator[bytes], on_text: OnText) -> Json | None:
        answer: Json = {}
        parts: list[Json] = []
        tokens: Json = {"chosenCandidates": [], "topCandidates": []}
        reason = None
        async for data in events:
            answer |= (chunk := read_object(data))
            candidate = (chunk.get("candidates") or [{}])[0]
            reason = candidate.get("finishReason") or reason
            for key, so_far in tokens.items():
                so_far += (candidate.get("logprobsResult") or {}).get(key) or ()
            for part in _parts_of(candidate):
                if text := _spoken(part):
                    on_text(text)
                if parts and parts[-1].keys() == part.keys() == {"text"}:
                    parts[-1]["text"] += part["text"]
                elif part != {"text": ""}:
                    parts.append(part)
        # There is no final marker, but only the end of a reply has a reason.
        if not (reason or (answer.get("promptFeedback") or {}).get("blockReason")):
            return None
        candidate = {"content": {"parts": parts}, "finishReason": reason, "logprobsResult": tokens}
        return answer | {"candidates": [candidate]}


def resource(model: str) -> str:
    return model if "/" in model else f"models/{model}"


def camel(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def _parts(message: Message) -> list[Json]:
    if message.raw is not None:
        return list(message.raw)
    if message.call:
        response = {"error" if message.is_error else "output": message.content}
        return [{"functionResponse": {**_named(message.call), "response": response}}]
    parts: list[Json] = [
        {"inlineData": {"mimeType": file.media_type, "data": file.base64}}
        for file in message.attachments
    ]
    if message.content:
        parts.append({"text": message.content})
    for number, call in enumerate(message.tool_calls):
        called = {"functionCall": {**_named(call), "args": arguments_of(call)}}
        parts.append(called if number else called | _UNSIGNED)
    return parts or [{"text": BLANK}]


def _named(call: ToolCall) -> Json:
    return {"name": call.name} | ({} if call.id.startswith(_OWN_ID) else {"id": call.id})


def _parts_of(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def _spoken(part: Json) -> str:
    return "" if part.get("thought") else part.get("text") or ""


def _tokens(result: Json) -> Tokens:
    pairs = zip(result.get("chosenCandidates", ()), result.get("topCandidates", ()), strict=False)
    steps = (chosen | {"top_logprobs": top.get("candidates")} for chosen, top in pairs)
    return read_tokens(steps, "logProbability")


def _usage(used: Json) -> Usage:
    given, thought = count(used, "promptTokenCount"), count(used, "thoughtsTokenCount")
    if given is None:
        return Usage(1)
    # Counts of zero are left out, and thoughts are counted apart from the answer.
    return Usage(
        1,
        given + (count(used, "toolUsePromptTokenCount") or 0),
        (count(used, "candidatesTokenCount") or 0) + (thought or 0),
        count(used, "cachedContentTokenCount"),
        reasoning_tokens=thought,
    )
