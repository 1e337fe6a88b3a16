"""Creating the files that hold users' prompts and data."""

import os
import secrets
from pathlib import Path

from strop.runtime.errors import StorageError


def create_private(path: Path) -> None:
    """Make an empty file that only its owner can read. Raises `FileExistsError` if it is there."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600, exist_ok=False)


def write_whole(path: str | os.PathLike[str], data: bytes, mode: int = 0o666) -> Path:
    """Write a file in one step, so that a crash or a full disk leaves the old one as it was."""
    path = Path(path).expanduser()
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(mode, exist_ok=False)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
    return path
