"""Where a big file's rows wait."""

import itertools
import mmap
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Any, Generic, TypeVar

T = TypeVar("T")

_BATCH_BYTES = 2**18
_MEMORY_BYTES = 2**22


class Spool(Generic[T]):
    """A fixed sequence of plain values that takes a few megabytes of memory however long it is.

    The rest waits in a file that has no name, so no other program can read or change it.
    """

    def __init__(self, items: Iterable[T]) -> None:
        self._batches: list[bytes | slice] = []
        self._file: IO[bytes] | None = None
        items = iter(items)
        count, size = 1, 0
        while batch := list(itertools.islice(items, count)):
            packed = pickle.dumps(batch)
            size += len(packed)
            self._batches.append(packed if size <= _MEMORY_BYTES else self._write(packed))
            count = min(count * 2, count * _BATCH_BYTES // len(packed) + 1, 512)

    def _write(self, packed: bytes) -> slice:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.tell()
        self._file.write(packed)
        self._file.flush()
        return slice(start, start + len(packed))

    def _read(self, batch: bytes | slice) -> list[T]:
        if isinstance(batch, slice):
            assert self._file
            # A map has no shared position, so threads and forks can read at the same time.
            with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as view:
                batch = view[batch]
        items: list[T] = pickle.loads(batch)
        return items

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(map(self._read, self._batches))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (list(self),)
