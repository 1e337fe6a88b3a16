"""A model that says what a test tells it to."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from strop.models.protocol import ModelProfile, OnText, Reply, Request
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.encoding import to_json, to_text
from strop.runtime.errors import ConfigError
from strop.runtime.messages import Message, ToolCall
from strop.runtime.usage import Usage

_numbers = itertools.count(1)


def scripted(
    script: Callable[[Request], Any] | Iterable[Any] | str | Mapping[str, Any],
    *,
    price: tuple[float, float] | None = None,
) -> "Scripted":
    """A model for tests, which is never cached.

    `script` is a function of the request, a list of replies to give in order, or one reply to
    give every time. A reply is a dict of outputs, a bare value for a single output, raw JSON
    text, one or more `ToolCall`s, a whole `Reply`, or an exception to raise. It counts words as
    tokens, at `price` dollars per million in and out, and keeps what it was asked in `.requests`.

    >>> llm = scripted([{"priority": "high"}, "low"])
    >>> llm = scripted(lambda request: "high" if "down" in request.text else "low")
    """
    return Scripted(script, price)


class Scripted:
    name = "scripted"

    def __init__(self, script: Any, price: tuple[float, float] | None) -> None:
        self.settings: Mapping[str, Any] = {}
        self.requests: list[Request] = []
        self._price = price
        several = isinstance(script, Iterable) and not isinstance(script, str | Mapping)
        self._function = script if callable(script) else None
        self._replies = iter(script) if several else itertools.repeat(script)
        self._profile = ModelProfile(
            identity=None, queue=f"scripted {next(_numbers)}", max_retries=0
        )

    async def profile(self) -> ModelProfile:
        return self._profile

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        self.requests.append(request)
        said = await call_user(self._function, request) if self._function else self._next()
        if isinstance(said, Exception):
            raise said
        reply = said if isinstance(said, Reply) else self._reply(request, _turn(said, request))
        if on_text:
            text = reply.message.content
            for start in range(0, len(text), 8):
                on_text(text[start : start + 8])
        return reply

    def cost(self, usage: Usage) -> float | None:
        if self._price is None or usage.input_tokens is None or usage.output_tokens is None:
            return None
        per_input, per_output = self._price
        return (usage.input_tokens * per_input + usage.output_tokens * per_output) / 1e6

    def _next(self) -> Any:
        for said in self._replies:
            return said
        raise ConfigError(f"The scripted model has no reply left for request {len(self.requests)}.")

    def _reply(self, request: Request, turn: Message) -> Reply:
        read = sum(len(message.content.split()) for message in request.messages)
        written = len(turn.content.split()) + len(turn.tool_calls)
        return Reply(turn, Usage(1, read, written, cost=self.cost(Usage(1, read, written))))

    def __repr__(self) -> str:
        return "<scripted model>"


def _turn(said: Any, request: Request) -> Message:
    calls = said if isinstance(said, list | tuple) else [said]
    if calls and all(isinstance(call, ToolCall) for call in calls):
        return Message("assistant", "", tool_calls=tuple(calls))
    outputs = list((request.schema or {}).get("properties", ()))
    is_whole = isinstance(said, Mapping) or hasattr(said, "model_dump")
    if len(outputs) == 1 and not is_whole and not (isinstance(said, str) and "{" in said):
        return Message("assistant", to_json({outputs[0]: said}).decode())
    return Message("assistant", to_text(said))
