"""Reading conversations as OpenAI, Anthropic, Gemini, ShareGPT and strop's own logs write them."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from strop.runtime.encoding import to_json, to_text
from strop.runtime.errors import InputError
from strop.runtime.messages import Attachment, Message, ToolCall

_ROLES: dict[str, Any] = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "model": "assistant", "function": "tool"}
_ROLES |= {"human": "user", "gpt": "assistant", "observation": "tool"}
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")  # only their own provider takes them


def read_messages(turns: Iterable[Any], *, strict: bool = True) -> tuple[Message, ...]:
    """The turns as messages, in which each tool's result holds the call that it answers.

    What could not be sent on to a model is an `InputError`. Without `strict` it is kept as far as
    it can be: a part such as audio becomes the text `[input_audio]`.
    """
    messages: list[Message] = []
    waiting: list[ToolCall] = []
    for number, turn in enumerate(turns, 1):
        try:
            found = [turn] if isinstance(turn, Message) else list(_messages(turn, strict))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            if strict:
                why = error if isinstance(error, InputError) else "It needs a role and content."
                raise InputError(f"Cannot read turn {number}, {turn!r:.80}. {why}") from None
            found = [Message("user", to_text(turn))]
        for message in found:
            if message.raw or message.response:  # they are for the call that they came from
                message = replace(message, raw=None, response=None)
            waiting[:0] = message.tool_calls  # the newest first, since transcripts reuse ids
            if message.role == "tool":
                if call := _take_call(waiting, message.call):
                    message = replace(message, call=call)
                elif strict and not isinstance(turn, Message):
                    raise InputError(f"Turn {number} is the result of a call that no turn made.")
            elif _is_item(turn) and messages and messages[-1].role == message.role == "assistant":
                last = messages.pop()
                message = replace(last, tool_calls=last.tool_calls + message.tool_calls)
            messages.append(message)
    return tuple(messages)


def read_request(body: Mapping[str, Any]) -> tuple[Message, ...]:
    """The conversation in the body of a request to any of the APIs, with its instructions."""
    names = ("system", "instructions", "systemInstruction", "system_instruction")
    given = [body[name] for name in names if body.get(name)]
    system = [
        {"role": "system", "content": each.get("parts") if isinstance(each, Mapping) else each}
        for each in given
    ]
    turns = body.get("messages") or body.get("input") or body.get("contents") or []
    if isinstance(turns, str):
        turns = [{"role": "user", "content": turns}]
    return read_messages([*system, *turns], strict=False)


def is_turn(value: Any) -> bool:
    """Whether it names a speaker and holds what was said."""
    match value:
        case (
            {"role": str(role), "content": _}
            | {"role": str(role), "parts": _}
            | {"from": str(role), "value": _}
        ):
            return role in _ROLES
    return False


def _is_item(turn: Any) -> bool:
    """Whether it is a call of the Responses API, which lists calls beside their turn."""
    return (turn.get("type") if isinstance(turn, Mapping) else None) == "function_call"


def _take_call(waiting: list[ToolCall], named: ToolCall | None) -> ToolCall | None:
    for index, call in enumerate(waiting):
        if not named or (call.id == named.id if named.id else named.name in ("", call.name)):
            return waiting.pop(index)
    return None


def _messages(turn: Any, strict: bool) -> Iterator[Message]:
    """One turn. Anthropic and Gemini put the results of several calls in a user's."""
    if hasattr(turn, "model_dump"):  # an SDK's own object
        turn = turn.model_dump(mode="json", by_alias=True, exclude_none=True)
    match turn:  # ShareGPT's
        case {"from": "function_call", "value": call}:
            turn = {"role": "assistant", "function_call": json.loads(to_text(call))}
        case {"from": speaker, "value": said}:
            turn = {**turn, "role": speaker, "content": said}
    if "role" in turn or "parts" in turn:
        if (role := _ROLES.get(turn.get("role") or "user")) is None:
            raise InputError("A role is system, user, assistant or tool.")
        content = turn.get("parts") or turn.get("content") or turn.get("refusal") or ""
        calls = turn.get("tool_calls") or filter(None, [turn.get("function_call")])
        if role == "tool" and "parts" not in turn:
            own = turn.get("call") or {}
            id = turn.get("tool_call_id") or own.get("id")
            name = turn.get("name") or turn.get("tool_name") or own.get("name")
            yield _result(id, name, turn["content"], strict, turn.get("is_error"))
            return
        parts = [*_parts(content, strict), *map(_call, calls)]
        parts += [_file(each, "attachment", strict) for each in turn.get("attachments") or ()]
        if not (parts[1:] or turn.keys() & {"content", "parts", "refusal"}):
            raise KeyError("content")
    else:
        role, parts = "assistant", _parts([{"type": turn["type"], **turn}], strict)
        if not parts:
            return
    results = [part for part in parts if isinstance(part, Message)]
    yield from results
    if len(parts) > len(results) or not results:
        yield _joined(role, parts)


def _joined(role: Any, parts: list[Any]) -> Message:
    return Message(
        role,
        "\n".join(part for part in parts if part and isinstance(part, str)),
        tuple(part for part in parts if isinstance(part, Attachment)),
        tuple(part for part in parts if isinstance(part, ToolCall)),
    )


def _parts(content: Any, strict: bool) -> list[str | Attachment | ToolCall | Message]:
    if not isinstance(content, list | tuple):
        return [to_text(content)]
    return [found for part in content if (found := _part(part, strict)) is not None]


def _part(part: Any, strict: bool) -> str | Attachment | ToolCall | Message | None:
    if hasattr(part, "model_dump"):
        part = part.model_dump(mode="json", by_alias=True, exclude_none=True)
    if not isinstance(part, Mapping):
        return to_text(part)
    if part.get("type") in _THOUGHTS or part.get("thought"):
        return None
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return text
        case {"type": "tool_use" | "function_call"}:
            return _call(part)
        case {"functionCall": call} | {"function_call": call} if call:
            return _call(call)
        case {"type": "tool_result", "tool_use_id": id}:
            return _result(id, "", part.get("content"), strict, part.get("is_error"))
        case {"type": "function_call_output", "call_id": id}:
            return _result(id, "", part.get("output"), strict)
        case {"functionResponse": result} | {"function_response": result} if result:
            said = result.get("response") or {}
            bare = said.get("output", said.get("error", said)) if len(said) == 1 else said
            return _result(result.get("id"), result["name"], to_text(bare), strict, "error" in said)
        case (
            {"source": {"type": "base64", "media_type": kind, "data": data}}
            | {"inlineData": {"mimeType": kind, "data": data}}
            | {"inline_data": {"mime_type": kind, "data": data}}
        ):
            return _file(f"data:{kind};base64,{data}", kind, strict)
        case (
            {"image_url": {"url": url}}
            | {"image_url": url}
            | {"file": {"file_data": url}}
            | {"file_data": url}
        ):
            return _file(url, part.get("type", "file"), strict)
    return _file(None, part.get("type") or ", ".join(part), strict)


def _file(source: Any, kind: str, strict: bool) -> Attachment | str:
    if isinstance(source, Attachment):
        return source
    if isinstance(source, str) and source.startswith(("data:image/", "data:application/pdf")):
        head, _, data = source.partition(";base64,")
        return Attachment(base64.urlsafe_b64decode(data), head.removeprefix("data:"))
    if strict:
        raise InputError(
            f"Its {kind} cannot be sent on. A turn may hold text, tool calls and results, "
            "and images or PDFs in base64."
        )
    return f"[{kind}]"


def _call(call: Mapping[str, Any]) -> ToolCall:
    called = call.get("function") or call
    arguments = called.get("arguments") or called.get("input") or called.get("args") or "{}"
    text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
    return ToolCall(str(call.get("call_id") or call.get("id") or ""), called["name"], text)


def _result(id: Any, name: Any, content: Any, strict: bool, failed: Any = False) -> Message:
    blocks = isinstance(content, list) and content and all(map(_is_block, content))
    parts = _parts(content, strict) if blocks else ["" if content is None else to_text(content)]
    said = _joined("tool", parts)
    return replace(said, call=ToolCall(str(id or ""), name or "", "{}"), is_error=bool(failed))


def _is_block(item: Any) -> bool:
    """Whether an item of a result is text or a file, and not the tool's own data."""
    kind = str(item.get("type")) if isinstance(item, Mapping) else ""
    return kind.removeprefix("input_") in ("text", "image", "image_url", "document", "file")
