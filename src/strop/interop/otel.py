"""Events as OpenTelemetry spans, under its conventions for generative AI."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from strop.models.defaults import ambient_model
from strop.programs.modules.rag import Rag
from strop.runtime.calls.scope import current, defaults
from strop.runtime.calls.trace import Event, Recorder
from strop.runtime.encoding import salvage, to_json
from strop.runtime.messages import Message
from strop.runtime.secrets import redact_keys
from strop.runtime.system.extras import needs_extra

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

Attributes = dict[str, Any]

_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}
_SETTINGS = (
    *("temperature", "top_p", "top_k", "max_tokens", "seed"),
    *("frequency_penalty", "presence_penalty"),
)
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_input_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost": "strop.cost",
}
_FINISHES = {"truncated": "length", "refused": "content_filter"}


def send_to_opentelemetry(
    tracer_provider: "TracerProvider | None" = None, *, content: bool = False
) -> "Exporter":
    """Make a span of every module, model and tool call in the process. Needs the extra `otel`.

    Spans go to `tracer_provider`, or else the global one. Prompts, replies, tools' data and
    error messages are left out unless `content=True`. It goes on until `.stop()`, the end of a
    `with` block, or the next call of this function.

    >>> send_to_opentelemetry()
    """
    exporter = Exporter(tracer_provider, content)
    others = [each for each in defaults.listeners if not isinstance(each, Exporter)]
    defaults.listeners = (*others, exporter)
    return exporter


class Exporter(AbstractContextManager["Exporter"]):
    """Each span is the current one while its call runs, so the spans of users' code nest in it."""

    def __init__(self, provider: "TracerProvider | None", content: bool) -> None:
        with needs_extra("otel", "send_to_opentelemetry"):
            from opentelemetry import context, trace
        self._context, self._trace = context, trace
        self._tracer = trace.get_tracer("strop", tracer_provider=provider)
        self._content = content
        self._open: dict[int, tuple[Span, Any]] = {}

    def stop(self) -> None:
        defaults.listeners = tuple(each for each in defaults.listeners if each is not self)

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def opened(self, event: Event, recorder: Recorder) -> None:
        name, attributes = _opening(event)
        kinds = self._trace.SpanKind
        kind = kinds.CLIENT if event.kind == "model" else kinds.INTERNAL
        span = self._tracer.start_span(name, kind=kind, attributes=_known(attributes))
        self._open[id(event)] = span, self._context.attach(self._trace.set_span_in_context(span))

    def closed(self, event: Event, recorder: Recorder) -> None:
        span, token = self._open.pop(id(event))
        self._context.detach(token)
        if span.is_recording():
            span.set_attributes(_known(_closing(event)))
            if self._content:
                span.set_attributes({k: _json(v) for k, v in _known(_content(event)).items()})
            if event.error:  # its message may quote a reply
                message = event.error.message if self._content else None
                span.set_status(self._trace.StatusCode.ERROR, message)
        span.end()


def _opening(event: Event) -> tuple[str, Attributes]:
    """A span's name, and what is known as its call begins. The scope is still the caller's."""
    caller = current().module
    attributes: Attributes = {"strop.path": event.path}
    subject = event.name
    if event.kind == "model":
        provider, _, model = event.name.partition("/")
        operation, subject = "chat", model or provider
        settings = getattr(getattr(caller, "llm", None) or ambient_model(), "settings", {})
        attributes |= _request(settings) | {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": subject,
        }
    elif event.kind == "tool" and isinstance(caller, Rag):
        operation, subject = "retrieval", ""
        attributes["gen_ai.retrieval.top_k"] = caller.k
    elif event.kind == "tool":
        operation = "execute_tool"
        attributes |= {"gen_ai.tool.name": event.name, "gen_ai.tool.type": "function"}
    elif event.name == "react" or event.parent is None:
        operation = "invoke_agent" if event.name == "react" else "invoke_workflow"
        attributes["gen_ai.agent.name"] = subject = event.path or event.name
    else:
        return f"{event.name} {event.path}", attributes
    return f"{operation} {subject}".strip(), attributes | {"gen_ai.operation.name": operation}


def _closing(event: Event) -> Attributes:
    notes = event.notes or {}
    attributes: Attributes = {
        "error.type": event.error and event.error.cause,
        "gen_ai.tool.call.id": notes.get("call_id"),
        **{f"strop.{name}": notes.get(name) for name in ("iterations", "stopped", "attempts")},
    }
    if event.prompt:
        attributes |= _request(event.prompt.settings) | {
            "gen_ai.output.type": "json" if event.prompt.schema else "text",
            "gen_ai.response.finish_reasons": [_finish(event)] if event.outputs else None,
            "strop.replayed": event.replayed,
        }
    if event.usage and not event.replayed:  # a dashboard adds these up as what was spent
        attributes |= {key: getattr(event.usage, name) for name, key in _USAGE.items()}
    return attributes


def _content(event: Event) -> Attributes:
    if event.prompt:
        sent = [*event.prompt.messages, *event.inputs]
        said = event.outputs and [_message(event.outputs) | {"finish_reason": _finish(event)}]
        return {"gen_ai.input.messages": [*map(_message, sent)], "gen_ai.output.messages": said}
    if event.kind != "tool":
        return {"strop.inputs": event.inputs, "strop.outputs": event.outputs}
    if isinstance(current().module, Rag):
        query = event.inputs["query"]
        return {"gen_ai.retrieval.query.text": query, "strop.passages": event.outputs}
    return {"gen_ai.tool.call.arguments": event.inputs, "gen_ai.tool.call.result": event.outputs}


def _message(message: Message) -> Attributes:
    if message.call:
        part = {"type": "tool_call_response", "id": message.call.id, "response": message.content}
        return {"role": "tool", "parts": [part]}
    text = [{"type": "text", "content": message.content}] if message.content else []
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    return {"role": message.role, "parts": text + calls}


def _finish(event: Event) -> str:
    if event.error:
        return _FINISHES.get(event.error.cause, "error")
    return "tool_call" if event.outputs.tool_calls else "stop"


def _request(settings: Any) -> Attributes:
    return {f"gen_ai.request.{name}": settings.get(name) for name in _SETTINGS}


def _known(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


def _json(value: Any) -> str:
    kept = salvage(value)
    return redact_keys(kept.encode() if isinstance(kept, str) else to_json(kept)).decode()
