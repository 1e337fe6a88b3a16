"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from strop.runtime.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs the extra {extra!r} ({error}). "
            f'In a clone of strop, run: pip install ".[{extra}]"'
        ) from error
