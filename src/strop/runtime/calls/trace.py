"""What happened during one call of a program.

Times are on the trace's own clock, which only calls move: a model call by its original latency,
a tool or function that calls nothing by its wall time. So waiting for a slot is left out, and a
rerun from the cache has the times of the first run.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Protocol

import msgspec

from strop.runtime.encoding import to_loadable_json
from strop.runtime.errors import ConfigError, Failure, StropError
from strop.runtime.messages import Message, Prompt
from strop.runtime.usage import NO_USAGE, Usage

EventKind = Literal["module", "model", "tool"]


class Event(msgspec.Struct, omit_defaults=True):
    """One call of a module, model or tool.

    `path` addresses the module that was called, or that made the call; it has a `?` where a
    module is not part of the program's tree. `parent` indexes the enclosing event. A module's or
    tool's data is in `inputs` and `outputs`. A model's `inputs` are the turns that followed its
    `prompt`, its `outputs` is its own turn, and only it has `usage`.
    """

    kind: EventKind
    name: str
    path: str = ""
    parent: int | None = None
    inputs: Any = None
    outputs: Any = None
    start_ms: float = 0.0
    duration_ms: float = 0.0
    usage: Usage | None = None
    error: Failure | None = None
    prompt: Prompt | None = None
    replayed: bool = False
    notes: dict[str, Any] | None = None
    settings: str | None = None
    """A digest of the model's own settings, if they are known."""
    branch: str = ""
    """Which of several lines of calls, run side by side, made a model call."""
    last_turns: dict[str, int] | None = None
    """Only in a log's line: for each conversation among the inputs, its place in the `turns`."""

    @property
    def messages(self) -> list[Message]:
        """A model call's whole conversation, ending with the reply if there was one."""
        if self.prompt is None:
            return []
        return [*self.prompt.messages, *self.inputs, *([self.outputs] if self.outputs else [])]

    def note(self, **facts: Any) -> None:
        self.notes = {**(self.notes or {}), **facts}


class Metadata(msgspec.Struct, frozen=True):
    """A trace's totals. Unknown is `None`, never 0."""

    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    reasoning_tokens: int | None
    total_tokens: int | None
    cost: float | None
    latency_ms: float | None
    iterations: int | None
    tool_calls: int | None

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


class Trace(msgspec.Struct, frozen=True):
    """The calls a program made for one row, in the order they began.

    A judge's calls are kept apart in `judge_events`, which is empty while a metric runs, and a
    simulated user's in `user_events`.
    """

    events: list[Event]
    latency_ms: float | None = None
    error: Failure | None = None
    row: Any = None
    epoch: int = 1
    judge_events: list[Event] = []
    user_events: list[Event] = []

    @property
    def status(self) -> Literal["ok", "error", "untraced"]:
        return "error" if self.error else "ok" if self.events else "untraced"

    @property
    def usage(self) -> Usage:
        return usage_of(self.events)[0]

    @property
    def metadata(self) -> Metadata:
        usage = self.usage
        turns = [e.notes["iterations"] for e in self.events if e.notes and "iterations" in e.notes]
        traced = self.events and "untraced" not in (self.events[0].notes or ())
        return Metadata(
            usage.input_tokens,
            usage.output_tokens,
            usage.cached_input_tokens,
            usage.reasoning_tokens,
            usage.total_tokens,
            usage.cost,
            self.latency_ms,
            iterations=sum(turns) if turns else None,
            tool_calls=sum(event.kind == "tool" for event in self.events) if traced else None,
        )

    @property
    def messages(self) -> list[Message]:
        """Each of the solver's conversations in turn."""
        return [message for event in self.events for message in event.messages]

    @property
    def judge_messages(self) -> list[Message]:
        return [message for event in self.judge_events for message in event.messages]

    def to_row(self) -> dict[str, Any]:
        """The call's inputs, outputs and usage as JSON data, for `evaluate` or `score`.

        >>> file.write(json.dumps(traces[-1].to_row()) + "\\n")
        """
        if not self.events:
            raise ConfigError("The trace is empty, so it has no inputs to make a row of.")
        call, totals = self.events[0], self.metadata
        inputs, outputs = msgspec.json.decode(to_loadable_json([call.inputs, call.outputs]))
        if not isinstance(outputs, dict):
            outputs = {} if outputs is None else {"result": outputs}
        facts = {n: totals[n] for n in ("input_tokens", "output_tokens", "cost", "latency_ms")}
        fields = inputs | outputs
        facts["error"] = self.error and str(self.error)
        return {**fields, **{name: facts[name] for name in facts if name not in fields}}


def usage_of(events: Iterable[Event]) -> tuple[Usage, Usage]:
    """What the calls used, and the part of that which was not replayed from the cache."""
    used = spent = NO_USAGE
    for event in events:
        if event.usage is not None:
            used += event.usage
            if not event.replayed:
                spent += event.usage
    return used, spent


class Recorder:
    """Collects the events of one row, or of one plain call."""

    __slots__ = (
        "closed",
        "events",
        "given_up",
        "outages",
        "parents",
        "queued",
        "stop",
        "timed",
        "user_events",
    )

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.user_events: list[Event] = []
        self.parents: set[int | None] = set()
        """The events that have children."""
        self.queued = 0
        """How many of the row's requests are waiting for a slot."""
        self.stop: StropError | None = None
        """An error that ends the run, kept here because users' code may swallow it."""
        self.given_up: dict[str, Any] = {}
        """How each of an app's own requests ended, if it failed."""
        self.outages: dict[tuple[str, ...], StropError] = {}
        """Why calls were given up on, by their messages, until some model answers the same."""
        self.timed = True
        """False once a reply has come from a batch, which says nothing of latency."""
        self.closed = False
        """Whether the row is over, so that a later call is in no log."""

    def notice(self, error: BaseException) -> None:
        if isinstance(error, StropError) and error.stops_run:
            self.stop = error

    @contextmanager
    def queueing(self) -> Iterator[None]:
        self.queued += 1
        try:
            yield
        finally:
            self.queued -= 1


class Branch:
    """One line of calls that follow each other. It tells their draws apart and keeps the clock."""

    __slots__ = ("clock", "label", "seen")

    def __init__(self, label: str = "", clock: float = 0.0) -> None:
        self.label = label
        self.clock = clock
        self.seen: dict[str, int] = {}

    @property
    def forked(self) -> bool:
        return "/fork#" in self.label

    def draw(self, what: str) -> str:
        """A name for this occurrence of `what`, which is the same on a rerun."""
        count = self.seen[what] = self.seen.get(what, 0) + 1
        return f"{self.label}/{what}#{count}"


class Listener(Protocol):
    """Hears of events as they happen. It is called on the event loop, and must be quick."""

    def opened(self, event: Event, recorder: Recorder) -> None: ...

    def closed(self, event: Event, recorder: Recorder) -> None: ...
