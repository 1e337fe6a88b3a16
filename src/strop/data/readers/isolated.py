"""Runs a reader of binary files in a process of its own.

Native readers abort when they cannot allocate, and their libraries never give memory back. In
another process the first is an error like any other, and the second ends with the reading.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator

from strop.data.readers.rows import SourceRow
from strop.runtime.errors import DataError, StropError


def read(
    reader: Callable[[], Iterable[SourceRow]], too_big: str, memory: int | None = None
) -> Iterator[SourceRow]:
    """The rows of `reader`, which may use `memory` bytes. `too_big` says that it ran out."""
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env
    ) as child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((reader, memory), child.stdin)
            child.stdin.close()
            while (sent := pickle.load(child.stdout)) is not None:
                if isinstance(sent, StropError):
                    raise sent
                yield sent
        except (EOFError, pickle.UnpicklingError):
            raise DataError(too_big) from None
        finally:
            child.kill()


def _serve() -> None:
    reader, memory = pickle.load(sys.stdin.buffer)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if memory:
            with contextlib.suppress(ValueError):  # a tighter limit is in force
                resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    with open(sys.stdout.fileno(), "wb", closefd=False) as out:  # buffered, also under -u
        try:
            for source_row in reader():
                pickle.dump(source_row, out)
        except StropError as error:
            pickle.dump(error, out)
        else:
            pickle.dump(None, out)


if __name__ == "__main__":
    _serve()
