"""One sample's trace as Inspect's messages and events."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from strop.interop.inspect import format as as_json
from strop.models.wire.base import function
from strop.models.wire.schemas import Json
from strop.runtime.calls.trace import Event
from strop.runtime.encoding import to_text
from strop.runtime.messages import Message

GRADER = "grader"
"""Inspect's name for the role of a judge."""

_STOP_REASONS = {
    "truncated": "max_tokens",
    "refused": "content_filter",
    "context overflow": "model_length",
}


def conversation(events: list[Event]) -> list[Json]:
    """Each conversation in turn. A call that carries on the last one adds only its new turns."""
    turns: list[Message] = []
    last: list[Message] = []
    for event in events:
        if messages := event.messages:
            turns += messages[len(last) :] if messages[: len(last)] == last else messages
            last = messages
    return [as_json.message(turn) for turn in turns]


def output(model: str, turn: Message | None, cause: str | None) -> Json:
    """A reply, and why it ended if it failed."""
    if turn is None:
        return {"model": model}
    reason = _STOP_REASONS.get(cause or "", "tool_calls" if turn.tool_calls else "stop")
    return {"model": model, "choices": [{"message": as_json.message(turn), "stop_reason": reason}]}


class Transcript:
    """Inspect's events are a flat list, in which spans begin and end around what they hold."""

    def __init__(self, began: datetime) -> None:
        self.events: list[Json] = []
        self._began = began
        self._last_ms = -1.0
        self._open: list[str] = []

    def add(self, kind: str, at_ms: float, **fields: Any) -> None:
        span = self._open[-1] if self._open else None
        # The viewer sorts events by the millisecond, and shuffles those that share one.
        self._last_ms = at_ms = max(at_ms, self._last_ms + 1)
        times = {"timestamp": self._time(at_ms), "working_start": at_ms / 1000}
        if "working_time" in fields:
            times["completed"] = self._time(at_ms + fields["working_time"] * 1000)
        number = f"e{len(self.events)}"
        self.events.append({"event": kind, "uuid": number, "span_id": span, **times, **fields})

    def begin(self, name: str, kind: str, at_ms: float) -> None:
        span, parent = f"s{len(self.events)}", self._open[-1] if self._open else None
        self._open.append(span)
        self.add("span_begin", at_ms, id=span, parent_id=parent, type=kind, name=name)

    def end(self, at_ms: float) -> None:
        self.add("span_end", at_ms, id=self._open[-1])
        self._open.pop()

    def add_calls(self, events: list[Event], from_ms: float, role: str | None = None) -> None:
        """Add a trace, with each call inside the span of the one that made it."""
        children: defaultdict[int | None, list[int]] = defaultdict(list)
        for index, event in enumerate(events):
            children[event.parent].append(index)

        def visit(index: int) -> None:
            event = events[index]
            start = from_ms + event.start_ms
            end = start + event.duration_ms
            took = event.duration_ms / 1000
            if event.kind == "model":
                self.add("model", start, role=role, working_time=took, **self._model(event))
                return
            name = f"{event.path} ({event.name})" if event.path else event.name
            self.begin(event.name if event.kind == "tool" else name, event.kind, start)
            if event.kind == "tool":
                self.add("tool", start, working_time=took, **self._tool(event))
            for child in children[index]:
                visit(child)
            if event.kind == "module":
                result = {"error": str(event.error)} if event.error else {"outputs": event.outputs}
                self.add("info", end, source=event.name, data={"inputs": event.inputs, **result})
            self.end(end)

        for root in children[None]:
            visit(root)

    def _time(self, at_ms: float) -> datetime:
        return self._began + timedelta(milliseconds=at_ms)

    def _model(self, event: Event) -> Json:
        reply: Message | None = event.outputs
        asked = event.messages[:-1] if reply else event.messages
        tools = event.prompt.tools if event.prompt else ()
        said = output(event.name, reply, event.error.cause if event.error else None)
        return {
            "model": event.name,
            "input": [as_json.message(turn) for turn in asked],
            "tools": [function(spec) for spec in tools],
            "tool_choice": "auto" if tools else "none",
            "config": {},
            "output": said | {"usage": as_json.usage(event.usage)},
            "error": event.error and str(event.error),
            "cache": "read" if event.replayed else None,
        }

    def _tool(self, event: Event) -> Json:
        return {
            "id": (event.notes or {}).get("call_id") or f"call{len(self.events)}",
            "function": event.name,
            "arguments": event.inputs if isinstance(event.inputs, dict) else {"": event.inputs},
            "result": "" if event.outputs is None else to_text(event.outputs),
            "error": event.error and {"type": "unknown", "message": event.error.message},
        }
