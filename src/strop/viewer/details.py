"""Samples in full, with their traces and conversations, as the pages take them."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from strop.log.reader import Log
from strop.log.records import Mark, TracedSample
from strop.models.wire.base import reasoning_in
from strop.runtime.calls.trace import Event
from strop.runtime.encoding import to_json, to_text
from strop.runtime.messages import Attachment, Message
from strop.scoring.judges.case import conversation_in
from strop.viewer.figures import score_text, usage_data

_MOST_IN_GROUP, _GROUP_BYTES = 20, 1_000_000


def group_size(log: Log) -> int:
    """How many neighbouring samples go together, sharing their prompts and attachments."""
    return max(1, min(_MOST_IN_GROUP, _GROUP_BYTES * len(log.offsets) // max(1, log.size)))


def group(log: Log, first: int, size: int) -> dict[str, Any]:
    details, positions = _Details(), range(first, first + min(size, _MOST_IN_GROUP))
    samples = {at: details.sample(each) for at, each in log.read_samples(TracedSample, positions)}
    return {"samples": samples, "prompts": details.prompts, "files": details.files}


def attachments(sample: TracedSample) -> dict[str, Any]:
    """A sample's attachments, by digest."""
    details = _Details()
    details.sample(sample)
    return details.files


class _Details:
    def __init__(self) -> None:
        self.prompts: dict[str, Any] = {}
        self.files: dict[str, Any] = {}

    def sample(self, sample: TracedSample) -> dict[str, Any]:
        return {
            "data": self._fields(sample.data),
            "outputs": self._fields(sample.outputs),
            "error": sample.error,
            "marks": [_mark(metric, mark) for metric, mark in sample.marks.items()],
            "usage": usage_data(sample.usage),
            "replayed": sample.replayed,
            "latency_ms": sample.latency_ms,
            "events": list(map(self._event, sample.events)),
            "judge_events": list(map(self._event, sample.judge_events)),
            "user_events": list(map(self._event, sample.user_events)),
        }

    def _fields(self, value: Any) -> list[tuple[Any, ...]]:
        """Like `fields`, but a conversation has its turns in place of its text."""
        parts = _parts(value)
        return [
            (name, self._turns(turns), False) if (turns := conversation_in(parts[name])) else field
            for name, field in zip(parts, fields(parts), strict=True)
        ]

    def _event(self, event: Event) -> dict[str, Any]:
        data, notes = asdict(event), dict(event.notes or {})
        data["metric"] = notes.pop("metric", None)
        notes.pop("tuned_on", None)
        data |= {"usage": event.usage and usage_data(event.usage), "notes": fields(notes)}
        if (prompt := event.prompt) is None:
            return data | {side: self._fields(data[side]) for side in ("inputs", "outputs")}
        if prompt.digest not in self.prompts:
            request = {"schema": prompt.schema, "tools": prompt.tools, "settings": prompt.settings}
            self.prompts[prompt.digest] = {
                "messages": self._turns(prompt.messages),
                "request": fields({name: part for name, part in request.items() if part}),
            }
        return data | {
            "prompt": prompt.digest,
            "inputs": self._turns(event.inputs),
            "outputs": self._turns([event.outputs] if event.outputs else []),
        }

    def _turns(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        return [
            {
                "role": message.role,
                "content": message.content,
                "reasoning": message.reasoning or reasoning_in(message.raw),
                "files": list(map(self._file, message.attachments)),
                "tool_calls": message.tool_calls,
                "answers": message.call and message.call.name,
                "is_error": message.is_error,
            }
            for message in messages
        ]

    def _file(self, file: Attachment) -> str:
        is_image = file.media_type in ("image/png", "image/jpeg", "image/gif", "image/webp")
        self.files[file.digest] = {
            "media_type": file.media_type,
            "bytes": len(file.data),
            "image": base64.b64encode(file.data).decode() if is_image else None,
        }
        return file.digest


def fields(value: Any) -> list[tuple[str, str, bool]]:
    """Each part of a value as its name, its text, and whether that text is JSON."""
    return [
        (name, msgspec.json.format(to_json(part)).decode(), True)
        if isinstance(part, dict | list | tuple)
        else (name, to_text(part), False)
        for name, part in _parts(value).items()
    ]


def _parts(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {} if value is None else {"": value}


def _mark(metric: str, mark: Mark) -> dict[str, Any]:
    parts = [(name, score_text(value)) for name, value in (mark.parts or {}).items()]
    return asdict(mark) | {"metric": metric, "parts": parts}
