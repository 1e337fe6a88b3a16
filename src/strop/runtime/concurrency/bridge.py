"""Between sync and async code.

Logic is written once, async. `run_sync` takes a sync caller to it, and `call_user` takes it to a
user's sync function. The two nest to any depth, because threads are made on demand.
"""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from msgspec.structs import replace

from strop.runtime.concurrency.threads import GRACE, Work, threads
from strop.runtime.errors import ConfigError
from strop.runtime.scope import SCOPE, current

T = TypeVar("T")


class Host:
    """A thread that is waiting in `run_sync`, and can run users' sync code meanwhile."""

    __slots__ = ("free", "inbox")

    def __init__(self) -> None:
        self.inbox: SimpleQueue[Work | None] = SimpleQueue()
        self.free = True


LOOP_THREAD = Host()
"""Stands for the thread of an async caller that wants users' code run right there."""


class Visit:
    """A stay in a user's sync function: the loop to call back to, and the calls under way."""

    __slots__ = ("abandoned", "loop", "tasks")

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self.loop = loop
        self.tasks: set[asyncio.Task[Any]] = set()
        self.abandoned = False


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from sync code, also where a loop is already running, as in Jupyter.

    Ctrl-C cancels it. If it answers that with a result, the result is returned.
    """
    scope = current()
    visit = scope.visit or Visit(None)
    loop = visit.loop or threads.loop()
    running = asyncio._get_running_loop()
    if running is loop or (running and scope.recorder and not scope.visit):
        work.close()
        raise ConfigError(
            "A sync call inside an async function would block every other row. "
            "Use `await module.acall(...)`, or make the function sync."
        )

    host = Host()
    context = copy_context()
    context.run(SCOPE.set, replace(scope, host=host, visit=None))
    started: list[asyncio.Task[T]] = []

    def start() -> None:
        task = loop.create_task(work, context=context)
        started.append(task)
        visit.tasks.add(task)
        task.add_done_callback(finish)
        if visit.abandoned:
            task.cancel()

    def finish(task: asyncio.Task[T]) -> None:
        visit.tasks.discard(task)
        host.free = False
        host.inbox.put(None)

    loop.call_soon_threadsafe(start)
    try:
        while errand := host.inbox.get():
            errand()
    except BaseException:
        loop.call_soon_threadsafe(lambda: started[0].cancel())
        deadline = time.monotonic() + GRACE
        while not (started and started[0].done()) and time.monotonic() < deadline:
            time.sleep(0.005)
        if not (started and started[0].done()) or started[0].cancelled() or scope.visit:
            raise
    return started[0].result()


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    scope, loop = current(), asyncio.get_running_loop()
    inline = scope.host is LOOP_THREAD and loop is not threads.running
    visit = Visit(None if inline else loop)
    context = copy_context()
    context.run(SCOPE.set, replace(scope, host=None, visit=visit))
    if inline:
        result = context.run(function, *args, **kwargs)
        await asyncio.sleep(0)  # timers and Ctrl-C have had no turn meanwhile
    else:
        host = scope.host if scope.host is not LOOP_THREAD else None
        result = await _off_loop(lambda: function(*args, **kwargs), context, host, visit, loop)
    return await result if inspect.isawaitable(result) else result


async def _off_loop(
    call: Callable[[], Any],
    context: Context,
    host: Host | None,
    visit: Visit,
    loop: asyncio.AbstractEventLoop,
) -> Any:
    done = loop.create_future()
    host = host if host and host.free else None

    def errand() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(call), None
        except BaseException as error:
            if host and isinstance(error, KeyboardInterrupt):
                raise  # Ctrl-C is for the waiting caller, who cancels the work
            outcome = None, error
        if host:
            host.free = True
        wake(done, outcome)

    if host:
        host.free = False
        host.inbox.put(errand)
    else:
        threads.submit(errand)
    try:
        result, error = await done
    except asyncio.CancelledError:
        # A thread cannot be stopped, but it can be kept from spending.
        visit.abandoned = True
        for task in visit.tasks:
            task.cancel()
        raise
    visit.loop = None
    if error is not None:
        raise error
    return result


def wake(future: asyncio.Future[Any], result: Any = None) -> None:
    """Give a future its result from any thread, unless it is no longer awaited."""
    loop = future.get_loop()
    if loop is asyncio._get_running_loop():
        _settle(future, result)
    else:
        with contextlib.suppress(RuntimeError):  # its loop has closed
            loop.call_soon_threadsafe(_settle, future, result)


def _settle(future: asyncio.Future[Any], result: Any) -> None:
    if not future.done():
        future.set_result(result)
