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
_MIN_CONFIDENCE = 0.025


@contextmanager
def opened(name: str, path: Path, encoding: str | None, gzipped: bool) -> Iterator[TextIO]:
    fix = f"Save it as UTF-8, or name its encoding: strop.read_data({name!r}, encoding=...)."
    try:
        with gzip.GzipFile(path) if gzipped else path.open("rb") as raw:
            if gzipped and raw.seek(MAX_UNPACKED_BYTES + 1) > MAX_UNPACKED_BYTES:
                raise DataError(
                    f"{name} unpacks to over {MAX_UNPACKED_BYTES:,} bytes, the limit. Unpack it."
                )
            raw.seek(0)
            encoding = encoding or _encoding(raw.read(_EXAMINED_BYTES + 1))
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
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(start, max_bytes=_EXAMINED_BYTES, encoding_era=era)
    if found["confidence"] < _MIN_CONFIDENCE:
        return None
    # ASCII may go on as UTF-8, and chardet names no encoding for text with terminal escapes.
    return "utf-8" if found["encoding"] in ("ascii", None) else found["encoding"]
