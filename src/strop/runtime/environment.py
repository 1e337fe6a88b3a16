"""Environment variables for libraries that can be configured in no other way."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def environment_defaults(**values: str) -> Iterator[None]:
    """Within the block, set those of the variables that the user has not set."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
