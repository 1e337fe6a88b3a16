"""Creating the files that hold users' prompts and data."""

import os
import re
import secrets
from pathlib import Path
from typing import NamedTuple

from strop.runtime.errors import StorageError


def create_private(path: Path) -> None:
    """Make an empty file that only its owner can read. Raises `FileExistsError` if it is there."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600, exist_ok=False)


class FileKind(NamedTuple):
    """A kind of file that strop writes, and a pattern that is found near the start of each."""

    description: str
    mark: bytes

    def check(self, path: str | os.PathLike[str]) -> None:
        """Refuse a path at which writing would destroy anything but a file of this kind."""
        path = Path(path).expanduser()
        try:
            if path.is_file():
                with path.open("rb") as file:
                    start = file.read(2**16)
                if not start or re.search(self.mark, start):
                    return
            elif not path.exists():
                return
        except OSError as error:
            raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
        raise StorageError(
            f"{path} exists and is not {self.description}, so strop will not overwrite it. "
            "Name another file, or remove that one."
        )


def write_whole(
    path: str | os.PathLike[str], data: bytes, kind: FileKind, mode: int = 0o666
) -> Path:
    """Write a file in one step, so that a crash or a full disk leaves the old one as it was."""
    kind.check(path)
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
