"""Keeping the garbage collector from walking the rows in flight over and over."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 100_000  # more objects than the rows in flight hold; Python's own is 700 or 2,000

_lock = threading.Lock()
_users = 0
_before = 0


@contextmanager
def collecting_less_often() -> Iterator[None]:
    """Raise the youngest generation's threshold until the last such block ends."""
    global _users, _before
    with _lock:
        if not _users:
            _before = gc.get_threshold()[0]
            gc.set_threshold(_before and max(_before, _THRESHOLD))  # 0 means that it is off
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                gc.set_threshold(_before)
