"""Opens a text file, which may be gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from strop.data.readers.rows import MAX_UNPACKED_BYTES
from strop.runtime.errors import DataError

_EXAMINED_BYTES = 2**22
# chardet's confidence is low for any short table. Below this, wrong guesses are common.
_MIN_CONFIDENCE = 0.02


@contextmanager
def opened(name: str, path: Path, encoding: str | None) -> Iterator[TextIO]:
    fix = f"Save it as UTF-8, or name its encoding: strop.read_data({name!r}, encoding=...)."
    try:
        with path.open("rb") as stored:  # a download may be packed or unpacked, whatever its name
            gzipped = stored.read(2) == b"\x1f\x8b"
        with gzip.GzipFile(path) if gzipped else path.open("rb") as raw:
            if gzipped and raw.seek(MAX_UNPACKED_BYTES + 1) > MAX_UNPACKED_BYTES:
                raise DataError(
                    f"{name} unpacks to over {MAX_UNPACKED_BYTES:,} bytes, the limit. Unpack it."
                )
            raw.seek(0)
            encoding = encoding or _encoding(raw.read(_EXAMINED_BYTES))
            if not encoding:
                raise DataError(f"{name} is in an encoding that is unclear, or in several. {fix}")
            raw.seek(0)
            try:
                file = io.TextIOWrapper(raw, encoding)
            except LookupError:
                raise DataError(f"There is no encoding called {encoding!r}.") from None
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except UnicodeError as error:
        raise DataError(f"{name} is not all {encoding} ({error}). {fix}") from None
    except (EOFError, zlib.error) as error:
        raise DataError(f"{name} is damaged or cut short: {error}.") from None


def _encoding(start: bytes) -> str | None:
    if start.count(0) * 4 <= len(start):  # else UTF-16 or UTF-32, which bytes cannot split
        # Lines of plain English would outvote the few that depend on the encoding.
        start = b"".join(line for line in start.splitlines(keepends=True) if not line.isascii())
        if _is_mostly_utf8(start):  # then a stray byte is an error, not another encoding
            return "utf-8"
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(start, max_bytes=_EXAMINED_BYTES, encoding_era=era)
    return found["encoding"] if found["confidence"] >= _MIN_CONFIDENCE else None


def _is_mostly_utf8(data: bytes) -> bool:
    text = data.decode(errors="replace")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd")
