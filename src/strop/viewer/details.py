"""Samples in full, with their traces and conversations, as the pages take them."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from strop.log.reader import Log
from strop.log.records import MetricInfo, TracedSample
from strop.runtime.calls.trace import Event
from strop.runtime.encoding import to_json, to_text
from strop.runtime.messages import Attachment, Message
from strop.viewer.table import grade

GROUP = 20
"""How many neighbouring samples go together, sharing their prompts and attachments."""


def group(log: Log, number: int) -> dict[str, Any]:
    details = _Details(log.start.metrics)
    positions = range(number * GROUP, (number + 1) * GROUP)
    samples = {at: details.sample(each) for at, each in log.read_samples(TracedSample, positions)}
    return {"samples": samples, "prompts": details.prompts, "files": details.files}


def attachments(sample: TracedSample) -> dict[str, Any]:
    """A sample's attachments, by digest."""
    details = _Details([])
    details.sample(sample)
    return details.files


class _Details:
    def __init__(self, metrics: list[MetricInfo]) -> None:
        self.metrics = metrics
        self.prompts: dict[str, Any] = {}
        self.files: dict[str, Any] = {}

    def sample(self, sample: TracedSample) -> dict[str, Any]:
        return {
            "data": fields(sample.data),
            "outputs": fields(sample.outputs),
            "error": sample.error,
            "marks": [
                {"metric": metric.name, "grade": grade(mark, metric), **asdict(mark)}
                for metric in self.metrics
                if (mark := sample.marks.get(metric.name))
            ],
            "usage": sample.usage.to_dict(),
            "replayed": sample.replayed,
            "latency_ms": sample.latency_ms,
            "events": list(map(self._event, sample.events)),
            "judge_events": list(map(self._event, sample.judge_events)),
        }

    def _event(self, event: Event) -> dict[str, Any]:
        data = asdict(event)
        data |= {"usage": event.usage and event.usage.to_dict(), "notes": fields(event.notes)}
        if (prompt := event.prompt) is None:
            return data | {"inputs": fields(event.inputs), "outputs": fields(event.outputs)}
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
    parts = value if isinstance(value, Mapping) else {} if value is None else {"": value}
    return [
        (name, msgspec.json.format(to_json(part)).decode(), True)
        if isinstance(part, dict | list | tuple)
        else (name, to_text(part), False)
        for name, part in parts.items()
    ]
