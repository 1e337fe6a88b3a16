"""What every wire format provides, and the little that they share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, ClassVar

import msgspec

from strop.models.protocol import OnText, Reply
from strop.models.wire import prefix
from strop.models.wire.schemas import Json, SchemaDialect
from strop.runtime.errors import ProviderError
from strop.runtime.messages import Message, Prompt, Tokens, ToolCall, ToolSpec
from strop.runtime.usage import NO_USAGE, Usage

from_json = msgspec.json.decode

_THOUGHTS = ("thinking", "reasoning", "reasoning_content")
_REASONING = frozenset([*_THOUGHTS, "thought", "summary", "type"])


def assistant_turn(
    text: str, calls: tuple[ToolCall, ...], raw: Any, tokens: Tokens = ()
) -> Message:
    """A reply's message. Only one that calls tools must go back to the provider as it came."""
    if calls:
        return Message("assistant", text, tool_calls=calls, raw=raw, logprobs=tokens)
    return Message("assistant", text, logprobs=tokens, reasoning=reasoning_in(raw))


def reasoning_in(raw: Any) -> str:
    """The readable reasoning in a turn as its provider gave it, in any wire format."""
    found: list[Any] = []
    for item in raw if type(raw) is list else [raw]:
        if type(item) is dict and not _REASONING.isdisjoint(item):
            is_thought = item.get("thought") or item.get("type") == "summary_text"
            found += map(item.get, ["text"] if is_thought else _THOUGHTS)
            found.append(reasoning_in(item.get("summary")))
    return "\n\n".join(dict.fromkeys(text for text in found if text and type(text) is str))


class Wire(ABC):
    """One API's way of writing a request and a reply."""

    path: ClassVar[str]
    turns_key: ClassVar[str] = "messages"
    """Where in the body the conversation goes."""
    stream_fields: ClassVar[Json] = {"stream": True}
    plain_fields: ClassVar[Json] = {}
    defaults: ClassVar[Json] = {}
    """Settings that the API cannot do without."""
    server_sent_events: ClassVar[bool] = True
    """Otherwise a stream is JSON Lines."""

    dialect: SchemaDialect
    schema_with_tools = True
    """False where a schema becomes a grammar, under which the model could call no tool."""
    marks_prefix = True
    """False once a server, such as a gateway, has rejected the fields for prefix caching."""
    names_model = False
    """Whether a reply is to say which model the server named, if not the one asked for."""

    def __init__(self, provider: str, model: str) -> None:
        self.provider = provider
        self.model = model

    def paths(self) -> tuple[str, str]:
        """Where a plain request goes, and where a streamed one."""
        return self.path, self.path

    @abstractmethod
    def body(self, prompt: Prompt) -> Json:
        """The body for a prompt with no turns after it. Its schema is in this wire's dialect."""

    @abstractmethod
    def turns(self, messages: Iterable[Message]) -> list[Json]: ...

    @abstractmethod
    def reply(self, body: bytes) -> Reply: ...

    @abstractmethod
    async def gather(self, events: AsyncIterator[bytes], on_text: OnText) -> Json | None:
        """The body that a plain call would have given, or `None` if the stream ends early."""

    def limit(self, settings: Mapping[str, Any], usage: Usage) -> str:
        """Which limit cut a reply off, where the reply does not say."""
        return named_limit(settings)

    def first_turn_fields(self, prompt: Prompt) -> Json:
        """More of the body, for a request that is a row alone and no longer conversation."""
        left_alone = prompt.tools or "prompt_cache_options" in prompt.settings
        return prefix.ONLY_BREAKPOINTS if self._has_breakpoints and not left_alone else {}

    @property
    def _has_breakpoints(self) -> bool:
        official = self.provider in ("openai", "azure")
        return self.marks_prefix and official and prefix.has_breakpoints(self.model)

    def _add_breakpoint(self, body: Json, prompt: Prompt, text_type: str) -> None:
        if self._has_breakpoints:
            prefix.mark_last(body[self.turns_key], prefix.INPUT_ROLES, text_type, prefix.BREAKPOINT)
            body.setdefault("prompt_cache_key", prompt.digest)


BLANK = "(empty)"
"""Stands for empty text, which some APIs reject."""
FILTERED = "A content filter stopped the reply."
CONTEXT_WINDOW = "the model's context window"
THINKING_BUDGETS = {"minimal": 512, "low": 2048, "medium": 8192} | dict.fromkeys(
    ("high", "xhigh", "max"), 24_576
)
"""Tokens for each `reasoning_effort`, on the models that take a number. Gemini's is the range."""


class ReportedError(Exception):
    """An error that came with HTTP 200. It may have been billed all the same."""

    def __init__(self, error: Any, usage: Usage = NO_USAGE) -> None:
        super().__init__(error)
        self.error, self.usage = error, usage


def read_object(body: bytes) -> Json:
    """A body or an event, unless it reports an error."""
    found: Json = from_json(body)
    if found.get("error"):
        raise ReportedError(found["error"])
    return found


def no_answer(
    why: str, usage: Usage = NO_USAGE, kind: type[ProviderError] = ProviderError
) -> ProviderError:
    return kind(f"The reply holds no answer: {why}.", status=200, retryable=True, usage=usage)


def named_limit(settings: Mapping[str, Any]) -> str:
    if cap := settings.get("max_tokens"):
        return f"max_tokens={cap}"
    return "the server's own limit on tokens (max_tokens was not set)"


def count(usage: Json, name: str) -> int | None:
    tokens = usage.get(name)
    return None if tokens is None else int(tokens)


def cut_off(limit: str) -> str:
    return f"The reply was cut off by {limit}."


def function(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def arguments_of(call: ToolCall) -> Json:
    """A call's arguments for an API that takes only an object."""
    try:
        return from_json(call.arguments, type=dict)
    except msgspec.DecodeError:
        return {}


def arguments_text(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments or "{}"
    return msgspec.json.encode(arguments or {}).decode()


def split_system(messages: tuple[Message, ...]) -> tuple[str, list[Message]]:
    """The instructions and the other turns, for an API that takes them apart."""
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    return system, [message for message in messages if message.role != "system"]


def nest(body: Json, key: str, **fields: Any) -> None:
    """Add to an object in the body, of which the user's settings may have given a part."""
    body[key] = {**body.get(key, {}), **fields}


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value
