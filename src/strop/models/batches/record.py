"""What is kept on disk of a batch, so that another run can attach to it."""

import contextlib
import time
from pathlib import Path

import msgspec

from strop.runtime.encoding import to_json
from strop.runtime.system.files import write_whole
from strop.runtime.system.formats import JsonFormat

_FORMAT = JsonFormat("strop.batch", 1, "a record of a batch")
_KEPT_SECONDS = 29 * 86_400  # then the providers delete its results


class BatchRecord(msgspec.Struct, kw_only=True):
    format: str = _FORMAT.name
    version: int = _FORMAT.version
    count: int = 0
    label: str = ""
    id: str | None = None
    """`None` while it is not known whether the provider has the batch."""
    keys: set[str] = set()
    """Its requests, less those that failed and those that a finished run has used."""

    def save(self, path: Path) -> None:
        if self.keys:
            write_whole(path, to_json(self), _FORMAT.kind, 0o600)
        else:
            path.unlink(missing_ok=True)


def records_in(folder: Path) -> dict[Path, BatchRecord]:
    """The records of batches whose results can still be had, oldest first."""
    found = {}
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(FileNotFoundError):  # another run has finished with it
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                path.unlink()
            else:
                found[path] = _FORMAT.read(path, BatchRecord)
    return found
