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
from functools import partial
from threading import current_thread, main_thread
from typing import Any, TypeVar

from msgspec.structs import replace

from strop.runtime.calls.scope import LOOP_THREAD, SCOPE, SyncCall, Waiter, current
from strop.runtime.concurrency.threads import GRACE, Work, threads
from strop.runtime.errors import ConfigError

T = TypeVar("T")


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from sync code, also where a loop is already running, as in Jupyter.

    Ctrl-C cancels it. If it answers that with a result, the result is returned.
    """
    scope = current()
    sync_call = scope.sync_call or SyncCall(None)
    loop = sync_call.loop or threads.loop()
    running = asyncio._get_running_loop()
    if running is loop or (running and scope.recorder and not scope.sync_call):
        work.close()
        raise ConfigError(
            "A sync call inside an async function would block every other row. "
            "Use `await module.acall(...)`, or make the function sync."
        )

    waiter = Waiter()
    context = copy_context()
    context.run(SCOPE.set, replace(scope, waiter=waiter, sync_call=None))
    started: list[asyncio.Task[T]] = []
    # The relay would wait for ever for a thread that Ctrl-C has taken elsewhere.
    relayed = not sync_call.abandoned and current_thread() is not main_thread()
    post: Callable[[Work], object]
    post = partial(threads.post, loop) if relayed else loop.call_soon_threadsafe

    def start() -> None:
        task = loop.create_task(work, context=context)
        started.append(task)
        sync_call.tasks.add(task)
        task.add_done_callback(finish)
        if sync_call.abandoned:
            task.cancel()

    def finish(task: asyncio.Task[T]) -> None:
        sync_call.tasks.discard(task)
        is_waiting, waiter.free = waiter.free, False
        if relayed and is_waiting:
            threads.resume(resume)
        else:
            waiter.inbox.put(None)

    def resume() -> None:
        waiter.inbox.put(threads.arrive)
        waiter.inbox.put(None)

    post(start)
    try:
        while run := waiter.inbox.get():
            run()
    except BaseException:
        post(lambda: started[0].cancel())
        deadline = time.monotonic() + GRACE
        while not (started and started[0].done()) and time.monotonic() < deadline:
            time.sleep(0.005)
        if not (started and started[0].done()) or started[0].cancelled() or scope.sync_call:
            raise
    return started[0].result()


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    scope, loop = current(), asyncio.get_running_loop()
    inline = scope.waiter is LOOP_THREAD and loop is not threads.running
    sync_call = SyncCall(None if inline else loop)
    context = copy_context()
    context.run(SCOPE.set, replace(scope, waiter=None, sync_call=sync_call))
    if inline:
        result = context.run(function, *args, **kwargs)
        await asyncio.sleep(0)  # timers and Ctrl-C have had no turn meanwhile
    else:
        waiter = scope.waiter if scope.waiter is not LOOP_THREAD else None
        result = await _off_loop(
            lambda: function(*args, **kwargs), context, waiter, sync_call, loop
        )
    return await result if inspect.isawaitable(result) else result


async def _off_loop(
    call: Callable[[], Any],
    context: Context,
    waiter: Waiter | None,
    sync_call: SyncCall,
    loop: asyncio.AbstractEventLoop,
) -> Any:
    done = loop.create_future()
    waiter = waiter if waiter and waiter.free else None

    def run() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(call), None
        except BaseException as error:
            if waiter and isinstance(error, KeyboardInterrupt):
                raise  # Ctrl-C is for the waiting caller, who cancels the work
            outcome = None, error
        if waiter:
            waiter.free = True
        threads.post(loop, partial(_settle, done, outcome))

    if waiter:
        waiter.free = False
        waiter.inbox.put(run)
    else:
        threads.submit(run)
    try:
        result, error = await done
    except asyncio.CancelledError:
        # A thread cannot be stopped, but it can be kept from spending.
        sync_call.abandoned = True
        for task in sync_call.tasks:
            task.cancel()
        raise
    sync_call.loop = None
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
