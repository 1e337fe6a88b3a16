"""Conversations in a form that belongs to no provider."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import msgspec

from strop.runtime.encoding import digest, to_json

Tokens = tuple[tuple[str, dict[str, float]], ...]
"""Each token of a reply, with the log probabilities of it and of the likeliest others."""


class Attachment:
    """An image or a PDF that goes with a message."""

    def __init__(self, data: bytes, media_type: str) -> None:
        self.data = data
        self.media_type = media_type

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:32]

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def base64(self) -> str:
        return b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    def __json__(self) -> dict[str, str]:
        return {"media_type": self.media_type, "digest": self.digest}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attachment) and self.data == other.data

    def __hash__(self) -> int:
        return hash(self.data)

    def __repr__(self) -> str:
        return f"<{self.media_type}, {len(self.data):,} bytes>"


class ToolSpec(msgspec.Struct, frozen=True):
    """A tool that the model may call. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(msgspec.Struct, frozen=True):
    """A model's request to run a tool. `arguments` is JSON text, and may be malformed."""

    id: str
    name: str
    arguments: str


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    """One turn of a conversation.

    An assistant's turn may hold `tool_calls`, and `raw`: the turn as its provider gave it, with
    any reasoning items, to be sent back unchanged. A tool's turn names the `call` it answers.
    The reply to an app's own request has `response`: its content type and body, compressed, for
    the app to get again in a replay. The setting `top_logprobs` asks for `logprobs`. Any other turn
    keeps what can be read of its `reasoning`, which is never sent back.
    """

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    attachments: tuple[Attachment, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    call: ToolCall | None = None
    is_error: bool = False
    raw: Any = None
    response: bytes | None = None
    logprobs: Tokens = ()
    reasoning: str = ""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


class Prompt:
    """The part of a request that is the same for every row.

    It is built once and compared by identity, so whatever is derived from it (its digest, a
    provider's encoding of it, its line in a log) is worked out once too. `messages` holds the
    system turn and the demos. `settings` go on top of the model's own.
    """

    def __init__(
        self,
        messages: tuple[Message, ...] = (),
        schema: dict[str, Any] | None = None,
        tools: tuple[ToolSpec, ...] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.messages = messages
        self.schema = schema
        self.tools = tools
        self.settings = dict(settings or {})

    @cached_property
    def digest(self) -> str:
        # The order of a schema's properties is the order the model answers in, so it counts.
        return digest([self.messages, to_json(self.schema), to_json(self.tools), self.settings])

    def __json__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("messages", "schema", "tools", "settings")}

    def __repr__(self) -> str:
        return f"<Prompt of {len(self.messages)} messages>"
