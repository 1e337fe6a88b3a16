"""Environment variables for libraries that can be configured in no other way."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def environment(*also_restore: str, **values: str) -> Iterator[None]:
    """Within the block, set the variables. Then restore them, and any that the library sets."""
    before = {name: os.environ.get(name) for name in (*values, *also_restore)}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def environment_defaults(**values: str) -> AbstractContextManager[None]:
    """Within the block, set those of the variables that the user has not set."""
    return environment(**{name: os.environ.get(name, value) for name, value in values.items()})
