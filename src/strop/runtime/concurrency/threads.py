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

Work = Callable[[], None]

GRACE = 0.8
"""Seconds that interrupted work gets to put its results in order."""
_IDLE = 10.0  # seconds after which an unused worker ends


class _Threads:
    def __init__(self) -> None:
        self.running: asyncio.AbstractEventLoop | None = None
        self._spare: asyncio.AbstractEventLoop | None = None
        self._queued: deque[Work] = deque()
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
        self._wake_worker()

    def _wake_worker(self) -> None:
        # One worker is woken at a time. If functions are quick it does them all, and each switch
        # of threads that it saves costs more than such a function does.
        with self._lock:
            if self._queued and not self._one_is_coming:
                if self._idle:
                    self._idle.pop().put(None)
                else:
                    _start(self._work, SimpleQueue())
                self._one_is_coming = True

    def _work(self, signal: SimpleQueue[None]) -> None:
        while True:
            with self._lock:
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
        self._wake_worker()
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
    _inherited.append(
        vars(threads).copy()
    )  # collecting its loops would close sockets that the parent uses
    vars(threads).update(vars(_Threads()))


threads = _Threads()
atexit.register(threads.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
