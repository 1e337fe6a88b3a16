"""Slow set-up that must not hold up the event loop, Ctrl-C or the end of the program."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from strop.runtime.concurrency.bridge import wake

T = TypeVar("T")


async def in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but nothing waits for the thread once the caller has left."""
    done: asyncio.Future[tuple[T, Exception | None]] = asyncio.get_running_loop().create_future()

    def run() -> None:
        try:
            wake(done, (work(), None))
        except Exception as error:
            wake(done, (None, error))

    threading.Thread(target=run, name="strop", daemon=True).start()
    result, error = await done
    if error:
        raise error
    return result


class Once(Generic[T]):
    """A value that is made on first use, by one task for all who ask. A failure is not kept."""

    def __init__(self) -> None:
        self.value: T | None = None
        self._making: dict[asyncio.AbstractEventLoop, asyncio.Task[T]] = {}

    async def get(self, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self.value is not None:
            return self.value
        loop = asyncio.get_running_loop()
        if loop not in self._making:
            self._making[loop] = loop.create_task(make(), context=contextvars.Context())
            self._making[loop].add_done_callback(self._keep)
        return await asyncio.shield(self._making[loop])

    def _keep(self, task: asyncio.Task[T]) -> None:
        del self._making[task.get_loop()]
        if not task.cancelled() and not task.exception() and self.value is None:
            self.value = task.result()
