"""A streamed call: steps, tools, and each predictor's outputs as they arrive."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextvars import Context
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Literal

from msgspec.structs import replace
from pydantic_core import from_json

from strop.runtime.calls.scope import SCOPE, current
from strop.runtime.calls.trace import Event, Recorder, Trace
from strop.runtime.calls.tracing import trace_of
from strop.runtime.concurrency.bridge import run_sync
from strop.signatures.record import Prediction
from strop.signatures.signature import Signature

UpdateKind = Literal["step_start", "step_end", "tool_start", "tool_end", "partial", "final"]
Call = Callable[[], Coroutine[Any, Any, Any]]

_THOUGHTS = re.compile(r"\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_NUMERIC = "0123456789+-.eE"


@dataclass(frozen=True)
class Update:
    """Something that happened during a streamed call.

    `event` is the module, tool or model call that it is about. The `outputs` of a `partial` are
    all that has arrived of one reply, with `None` for the rest, and replace those of the one
    before. The `final` update has the call's result as its `outputs`, and its `trace`.
    """

    kind: UpdateKind
    event: Event
    outputs: Any = None
    trace: Trace | None = None

    @property
    def path(self) -> str:
        return self.event.path

    @property
    def name(self) -> str:
        return self.event.name


def stream(begin: Call, context: Context) -> Generator[Update, None, None]:
    updates: SimpleQueue[Update | None] = SimpleQueue()

    async def start() -> asyncio.Task[Any]:
        return _start(begin, context, updates.put)

    call = run_sync(start())
    try:
        yield from iter(updates.get, None)
        call.result()
    finally:
        if not call.done():
            call.get_loop().call_soon_threadsafe(call.cancel)


async def astream(begin: Call, context: Context) -> AsyncGenerator[Update, None]:
    updates: asyncio.Queue[Update | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    # A model may write from a thread, and a sync `forward` may call on another loop.
    call = _start(begin, context, lambda each: loop.call_soon_threadsafe(updates.put_nowait, each))
    try:
        while update := await updates.get():
            yield update
        call.result()
    finally:
        call.cancel()
        await asyncio.wait([call])


def _start(
    begin: Call,
    context: Context,
    send: Callable[[Update | None], object],
) -> asyncio.Task[Any]:
    """Begin the call in the context that asked for it. `send` gets `None` at the end."""
    scope = context.run(current)
    reporter = _Reporter(send, scope.on_text)
    listeners = (*scope.listeners, reporter)
    # No waiter: the caller's thread is busy reading the stream.
    streaming = replace(
        scope, listeners=listeners, on_text=reporter.on_text, waiter=None, sync_call=None
    )
    context.run(SCOPE.set, streaming)
    call = asyncio.get_running_loop().create_task(begin(), context=context)
    if scope.sync_call:  # so that it is cancelled with the row
        scope.sync_call.tasks.add(call)

    def finish(call: asyncio.Task[Any]) -> None:
        if not call.cancelled():
            call.exception()  # a reader that has left needs no warning of it
        send(None)

    call.add_done_callback(finish)
    return call


class _Reporter:
    """Turns one call's events and text into updates."""

    def __init__(
        self, send: Callable[[Update], object], outer: Callable[[Event, str | None], None] | None
    ) -> None:
        self.send = send
        self.outer = outer
        self.root: Event | None = None
        self.partials: dict[int, _Partial] = {}

    def opened(self, event: Event, recorder: Recorder) -> None:
        if self.root is None:
            self.root = event
        elif event.kind != "model":
            self.send(Update("tool_start" if event.kind == "tool" else "step_start", event))
        elif module := current().module:
            self.partials[id(event)] = _Partial(module.interface)

    def closed(self, event: Event, recorder: Recorder) -> None:
        if event is self.root:
            if not event.error:
                self.send(Update("final", event, event.outputs, trace_of(event, recorder)))
        elif event.kind != "model":
            kind: UpdateKind = "tool_end" if event.kind == "tool" else "step_end"
            self.send(Update(kind, event, event.outputs))
        elif (partial := self.partials.pop(id(event), None)) and event.replayed:
            self._show(event, partial, event.outputs.content)

    def on_text(self, event: Event, text: str | None) -> None:
        if self.outer:  # this call is a step of another stream
            self.outer(event, text)
        if partial := self.partials.get(id(event)):
            self._show(event, partial, "" if text is None else partial.text + text)

    def _show(self, event: Event, partial: "_Partial", text: str) -> None:
        if partial.read(text):
            self.send(Update("partial", event, Prediction(partial.values)))


class _Partial:
    """The typed outputs in the beginning of a reply.

    Free text grows letter by letter. A number or a choice shows only once it is whole, since
    `1` is no part of `12`.
    """

    def __init__(self, signature: Signature[Any]) -> None:
        self.fields = signature.outputs
        self.text = ""
        self.values: dict[str, Any] = dict.fromkeys(self.fields)

    def read(self, text: str) -> bool:
        """Take the reply so far, and say whether that changed the outputs."""
        self.text, before = text, self.values
        self.values = dict(before) if text else dict.fromkeys(self.fields)
        reply = text[thoughts.end() :] if (thoughts := _THOUGHTS.match(text)) else text
        reply = "".join(reply.partition("{")[1:])
        growing, whole = _parse(reply, "trailing-strings"), _parse(reply.rstrip(_NUMERIC), "on")
        for name, field in self.fields.items():
            if name in (found := growing if field.core is str else whole):
                with contextlib.suppress(Exception):  # users' validators expect whole values
                    self.values[name] = field.validate(found[name])
        return self.values != before


def _parse(beginning: str, mode: Literal["on", "trailing-strings"]) -> dict[str, Any]:
    try:
        found: dict[str, Any] = from_json(beginning, allow_partial=mode)
    except ValueError:
        return {}
    return found
