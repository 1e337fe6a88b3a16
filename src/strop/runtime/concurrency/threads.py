"""The background loop and the worker threads. All are daemons, so stuck code cannot block exit."""

import asyncio
import atexit
import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue

Work = Callable[[], object]

GRACE = 0.8
"""Seconds that interrupted work gets to put its results in order."""
_IDLE = 10.0  # seconds after which an unused worker ends


class _Threads:
    """Threads run as a relay: one is woken at a time, it wakes the next, and the last one wakes the
    loop. Woken together, they would spend more time on passing the GIL around than on their work.
    """

    def __init__(self) -> None:
        self.running: asyncio.AbstractEventLoop | None = None
        self._spare: asyncio.AbstractEventLoop | None = None
        self._queued: deque[Work] = deque()
        self._resuming: deque[Work] = deque()
        self._posted: deque[tuple[asyncio.AbstractEventLoop, Work]] = deque()
        self._idle: list[SimpleQueue[None]] = []
        self._one_is_coming = False
        self._lock = threading.Lock()

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            self.running = self.running or _started_loop()
            return self.running

    def spare_loop(self) -> asyncio.AbstractEventLoop:
        """A second loop, for a sync call that is made while the first is blocked."""
        with self._lock:
            self._spare = self._spare or _started_loop()
            return self._spare

    def submit(self, function: Work) -> None:
        """Run a function on a worker. However many are blocked, it never waits for one of them."""
        self._queued.append(function)
        self._relay()

    def resume(self, wake: Work) -> None:
        """Have `wake` called in its turn. The thread that it wakes must call `arrive` at once."""
        self._resuming.append(wake)
        self._relay()

    def post(self, loop: asyncio.AbstractEventLoop, callback: Work) -> None:
        """Have a loop call something, when no more threads are about to run."""
        self._posted.append((loop, callback))
        self._relay()

    def arrive(self) -> None:
        self._one_is_coming = False
        self._relay()

    def _relay(self) -> None:
        if self._one_is_coming:  # it will do this, before it runs anything that could block
            return
        with self._lock:
            if self._one_is_coming:
                return
            if self._resuming or self._queued:
                # Where the system allows no more threads, the work waits for a busy one.
                with contextlib.suppress(RuntimeError):
                    return self._wake_next()
            while self._posted:
                loop, callback = self._posted.popleft()
                with contextlib.suppress(RuntimeError):  # its loop has closed
                    loop.call_soon_threadsafe(callback)

    def _wake_next(self) -> None:
        try:
            self._one_is_coming = True
            if self._resuming:
                self._resuming.popleft()()
            elif self._idle:
                self._idle.pop().put(None)
            else:
                _start(self._work, SimpleQueue())
        except BaseException:  # Ctrl-C too
            self._one_is_coming = False
            raise

    def _work(self, signal: SimpleQueue[None]) -> None:
        while True:
            self._one_is_coming = False
            while self._run_next():
                pass
            with self._lock:
                self._idle.append(signal)
            try:
                signal.get(timeout=_IDLE)
            except Empty:
                with self._lock:
                    if signal in self._idle:
                        self._idle.remove(signal)
                        return
                signal.get()  # it was woken at that very moment

    def _run_next(self) -> bool:
        try:
            function = self._queued.popleft()
        except IndexError:
            return False
        finally:
            self._relay()
        function()
        return True

    def close(self) -> None:
        """Let what lives as long as the loop, such as its HTTP session, close itself."""
        if loop := self.running:
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(GRACE)


def _start(target: Callable[..., None], argument: object) -> None:
    threading.Thread(target=target, args=[argument], name="strop", daemon=True).start()


def _started_loop() -> asyncio.AbstractEventLoop:
    _start(_serve, loop := _new_loop())
    return loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # These two stop a loop as well as their task, whose caller is the one to get them.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


_inherited: list[object] = []


def _after_fork() -> None:
    # Collecting the parent's loops would close sockets that it uses.
    _inherited.append(vars(threads).copy())
    vars(threads).update(vars(_Threads()))


threads = _Threads()
atexit.register(threads.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
