"""Recording calls as events, and collecting the traces of plain calls."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter
from types import TracebackType
from typing import Any, TypeVar

from msgspec.structs import replace

from strop.runtime.calls.scope import SCOPE, current, defaults, scoped
from strop.runtime.calls.trace import Branch, Event, EventKind, Recorder, Trace
from strop.runtime.errors import Failure
from strop.runtime.usage import USER

T = TypeVar("T")


class span:
    """Record the block as an event, and whatever it calls as that event's children."""

    __slots__ = ("began", "branch", "event", "index", "listeners", "recorder", "scope", "token")

    def __init__(
        self, kind: EventKind, name: str, inputs: Any, path: str | None = None, module: Any = None
    ) -> None:
        scope = current()
        self.recorder = scope.recorder or Recorder()
        self.branch = scope.branch or Branch()
        self.index = len(self.recorder.events)
        self.listeners = scope.listeners + defaults.listeners
        path = scope.path if path is None else path
        self.event = Event(kind, name, path, scope.parent, inputs, None, self.branch.clock)
        self.scope = replace(
            scope,
            recorder=self.recorder,
            branch=self.branch,
            parent=self.index,
            path=path,
            module=scope.module if module is None else module,
        )

    def __enter__(self) -> Event:
        self.recorder.events.append(self.event)
        self.recorder.parents.add(self.event.parent)
        for listener in self.listeners:
            listener.opened(self.event, self.recorder)
        self.token = SCOPE.set(self.scope)
        self.began = perf_counter()
        return self.event

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        event, branch = self.event, self.branch
        if kind is GeneratorExit:  # collected while suspended, in some other context
            return
        SCOPE.reset(self.token)
        if error is not None:
            event.error = Failure.of(error)
            self.recorder.notice(error)
        if event.kind != "model":  # a model call sets its own
            if self.index in self.recorder.parents:
                event.duration_ms = round(branch.clock - event.start_ms, 3)
            else:
                event.duration_ms = round((perf_counter() - self.began) * 1000, 3)
        branch.clock = max(branch.clock, round(event.start_ms + event.duration_ms, 3))
        for listener in self.listeners:
            listener.closed(event, self.recorder)


async def gather(calls: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
    """Make calls side by side, each on a branch of its own, and give their results in order.

    However they interleave, each has its own draws from the cache. If one raises, the rest still
    finish, so that what they paid for is kept, and then the first error in order is raised.
    """
    trunk = current().branch or Branch()
    fork = trunk.draw("fork")
    branches = [(call, Branch(f"{fork}.{n}", trunk.clock)) for n, call in enumerate(calls)]

    async def follow(call: Callable[[], Awaitable[T]], branch: Branch) -> T:
        with scoped(branch=branch):
            return await call()

    outcomes = await asyncio.gather(*(follow(*pair) for pair in branches), return_exceptions=True)
    trunk.clock = max([trunk.clock, *(branch.clock for _, branch in branches)])
    results = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


@contextmanager
def as_user() -> Iterator[None]:
    """Record the block's calls as a simulated user's: outside the trace, its clock and timeout."""
    trunk, own = current().branch or Branch(), this_call()[1]
    apart = Recorder()
    apart.events = own.user_events
    branch = Branch(trunk.draw(USER), trunk.clock)
    unseen: dict[str, Any] = {"parent": None, "listeners": (), "on_text": None, "feedback": ""}
    with own.queueing(), scoped(recorder=apart, branch=branch, **unseen):
        yield


@contextmanager
def tracing() -> Iterator[list[Trace]]:
    """Collect the trace of each call made in the block, as it returns or fails.

    The rows of an evaluation are left out, since their traces are in its log.

    >>> with tracing() as traces:
    ...     agent(question="Where is order 7?")
    >>> traces[-1].metadata.tool_calls
    """
    collector = _Collector()
    with scoped(listeners=(*current().listeners, collector)):
        yield collector.traces


class _Collector:
    def __init__(self) -> None:
        self.traces: list[Trace] = []
        self.scope = current()

    def opened(self, event: Event, recorder: Recorder) -> None:
        pass

    def closed(self, event: Event, recorder: Recorder) -> None:
        if event.parent == self.scope.parent and current().client is self.scope.client:
            self.traces.append(trace_of(event, recorder))


def trace_of(root: Event, recorder: Recorder) -> Trace:
    """One finished call as a trace of its own, though it may be part of a larger one."""
    events = below(root, recorder)
    place: dict[int | None, int] = {index: n for n, index in enumerate(events)}
    moved = [
        replace(e, parent=place.get(e.parent), start_ms=round(e.start_ms - root.start_ms, 3))
        for e in events.values()
    ]
    return Trace(moved, root.duration_ms, root.error)


def below(root: Event, recorder: Recorder) -> dict[int, Event]:
    """An event and all that it called, by their indexes."""
    found: dict[int, Event] = {}
    for index, event in enumerate(recorder.events):
        if event is root or event.parent in found:
            found[index] = event
    return found


def this_call() -> tuple[Event, Recorder]:
    """The event of the module or tool that is running, and the recorder that holds it."""
    scope = current()
    assert scope.recorder is not None and scope.parent is not None
    return scope.recorder.events[scope.parent], scope.recorder
