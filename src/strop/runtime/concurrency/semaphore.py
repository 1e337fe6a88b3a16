"""A limit on how many things happen at once."""

import asyncio
import threading
from collections import deque

from strop.runtime.concurrency.bridge import wake


class Semaphore:
    """A first-come, first-served semaphore whose limit can move, shared by any number of loops."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.active = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._admitted: set[asyncio.Future[None]] = set()
        self._lock = threading.RLock()

    def try_enter(self) -> bool:
        """Take a place if one is free."""
        with self._lock:
            if free := self.active < self.limit and not self._waiting:
                self.active += 1
            return free

    async def enter(self) -> None:
        """Wait for a place."""
        turn = asyncio.get_running_loop().create_future()
        with self._lock:
            self._waiting.append(turn)
            self._admit()
        try:
            await turn
        except BaseException:
            with self._lock:
                turn.cancel()
                if turn in self._admitted:
                    self.leave()
            raise
        finally:
            self._admitted.discard(turn)

    def leave(self) -> None:
        with self._lock:
            self.active -= 1
            if self._waiting:
                self._admit()

    def widen(self, limit: int) -> None:
        with self._lock:
            self.limit = limit
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self.active < self.limit:
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self.active += 1
                self._admitted.add(turn)
                wake(turn)
