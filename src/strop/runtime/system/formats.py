"""Whether a stored file is of the kind that is wanted, and of a version that can be read."""

import codecs
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from strop.runtime.errors import StorageError
from strop.runtime.system.files import FileKind

T = TypeVar("T")


def check_version(path: object, found: int, newest: int, otherwise: str = "") -> None:
    """Refuse a file from a later release. `otherwise` is a remedy besides upgrading."""
    if found > newest:
        remedy = f"Upgrade strop to read it{otherwise and f', or {otherwise}'}."
        raise StorageError(f"{path} is from a newer strop (format version {found}). {remedy}")


class _FormatFields(msgspec.Struct):
    format: str
    version: int


@dataclass(frozen=True)
class JsonFormat:
    """A kind of file that is one JSON object, which states its `format` and `version`."""

    name: str
    version: int
    description: str
    """As in "this file is not a saved program"."""

    @property
    def kind(self) -> FileKind:
        name = re.escape(self.name).encode()
        return FileKind(self.description, rb'\A[^{]{0,8}\{[^{]*"format":\s*"%b"' % name)

    def read(self, path: str | os.PathLike[str], shape: type[T]) -> T:
        wrong_kind = f"{path} is not {self.description}"
        try:
            # An editor may have added the byte order mark.
            data = Path(path).expanduser().read_bytes().removeprefix(codecs.BOM_UTF8)
            # The header goes first, as a later version may have another shape.
            header = msgspec.json.decode(data, type=_FormatFields)
            if header.format != self.name:
                raise StorageError(f"{wrong_kind}: its format is {header.format!r:.40}.")
            check_version(path, header.version, self.version)
            return msgspec.json.decode(data, type=shape)
        except OSError as error:
            raise StorageError(f"Cannot read {path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise StorageError(f"{wrong_kind}: {error}.") from None
