"""Answers, messages, tools and usage in the form that Inspect reads, without importing it."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

from strop.models.wire.base import arguments_of
from strop.models.wire.schemas import Json
from strop.runtime.encoding import to_text
from strop.runtime.messages import Attachment, Message
from strop.runtime.usage import Usage
from strop.signatures.field import answer_names

NO_MODEL = "none/none"


def question(inputs: Mapping[str, Any]) -> str:
    """A row's inputs as the one text that Inspect has room for."""
    if len(inputs) == 1:
        return to_text(*inputs.values())
    return "\n".join(f"{name}: {to_text(value)}" for name, value in inputs.items())


def completion(outputs: Mapping[str, Any]) -> str:
    """The answer without its reasoning: the bare value of one, or several as JSON."""
    answers = {name: outputs[name] for name in answer_names(outputs)}
    return to_text(*answers.values()) if len(answers) == 1 else to_text(answers)


def target(label: Any, answer: Any) -> str | list[str]:
    """A list means any of its items, to Inspect always, and to us unless the answer is a list."""
    if isinstance(label, list | tuple) and not isinstance(answer, list | tuple):
        return [to_text(one) for one in label]
    return "" if label is None else to_text(label)


def message(turn: Message) -> Json:
    made: Json = {"role": turn.role, "content": turn.content}
    if turn.attachments:
        made["content"] = [*map(_file, turn.attachments), {"type": "text", "text": turn.content}]
    if turn.tool_calls:
        made["tool_calls"] = [
            {"id": call.id, "function": call.name, "arguments": arguments_of(call)}
            for call in turn.tool_calls
        ]
    if call := turn.call:
        made |= {"tool_call_id": call.id, "function": call.name}
        if turn.is_error:
            made["error"] = {"type": "unknown", "message": turn.content}
    return made


def _file(attachment: Attachment) -> Json:
    kind = "image" if attachment.is_image else "document"
    return {"type": kind, kind: attachment.data_url}


def usage(used: Usage | None) -> Json | None:
    """`None` where the tokens are unknown, since Inspect would read a missing count as 0."""
    if used is None or used.input_tokens is None or used.output_tokens is None:
        return None
    cached = (used.cached_input_tokens or 0) + (used.cache_write_tokens or 0)
    return {
        "input_tokens": used.input_tokens - cached,  # ours includes them, and Inspect's does not
        "output_tokens": used.output_tokens,
        "total_tokens": used.total_tokens,
        "input_tokens_cache_read": used.cached_input_tokens,
        "input_tokens_cache_write": used.cache_write_tokens,
        "reasoning_tokens": used.reasoning_tokens,
        "total_cost": used.cost,
    }


def stderr(rows: list[float]) -> float:
    """The standard error that Inspect shows beside a mean. NaN if it cannot be told."""
    if len(rows) < 2 or any(map(math.isnan, rows)):
        return math.nan
    return statistics.stdev(rows) / math.sqrt(len(rows))
