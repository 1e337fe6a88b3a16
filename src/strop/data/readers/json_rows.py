"""JSON and JSON Lines, read one object at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from strop.data.readers.rows import MAX_DEPTH, MAX_ROW_CHARACTERS, SourceRow, error_at
from strop.runtime.errors import DataError
from strop.runtime.transcripts import is_turn

_BLOCK = 2**16
_GAP = re.compile(r"[\s,\ufeff\x1a]*")
# Python writes a missing number as NaN.
_decode = json.JSONDecoder(parse_constant=lambda c: None if c == "NaN" else float(c)).raw_decode
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, the limit."
_TOO_LONG = f"one JSON object of over {MAX_ROW_CHARACTERS:,} characters, the limit."


def read(name: str, file: TextIO, lines: bool) -> Iterator[SourceRow]:
    """The objects of an array, of the one array inside an object, or one after another."""
    rows = _objects(name, file)
    first, second = next(rows, None), next(rows, None)
    if first and not second and not lines and not first[0]:
        yield from _unwrap(name, first[2])
    else:
        yield from filter(None, (first, second))
        yield from rows


def _unwrap(name: str, whole: dict[str, Any]) -> Iterator[SourceRow]:
    tables = {
        key: value
        for key, value in whole.items()
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value)
    }
    rows = next(iter(tables.values()), [])
    if len(tables) != 1 or any(map(is_turn, rows)):  # a conversation is a cell of one row
        several = f"several lists of rows ({str(list(tables))[1:-1]:.200})"
        found = several if len(tables) > 1 else "one object"
        raise DataError(
            f"{name} holds {found}. Save one array with an object for each row "
            '(in pandas, orient="records").'
        )
    return ((number, 0, row) for number, row in enumerate(rows, 1))


def _objects(name: str, file: TextIO) -> Iterator[SourceRow]:
    text, at, line = "", 0, 1
    number, in_array = 0, False

    def refill() -> bool:
        nonlocal text, at
        more = file.read(max(_BLOCK, len(text) - at))  # doubling keeps a long row linear
        text, at = text[at:] + more, 0
        return bool(more)

    def refuse(problem: str) -> DataError:
        return error_at(name, number + 1 if in_array else 0, line, problem)

    while True:
        start = _GAP.match(text, at).end()  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        at = start
        if at == len(text):
            if refill():
                continue
            if in_array:
                raise refuse("the file ends before its array does. Was it cut short?")
            return
        if text[at] == ("]" if in_array else "["):
            at, in_array = at + 1, not in_array
            continue
        if text[at] != "{":
            found = text[at : at + 40].partition("\n")[0]
            raise refuse(f"a row is a JSON object, in braces, but found {found!r}.")
        try:
            row, end = _decode(text, at)
        except RecursionError:
            raise refuse(_TOO_DEEP) from None
        except json.JSONDecodeError as error:
            rest = len(text) - at
            if rest > MAX_ROW_CHARACTERS and _ran_out(error):
                raise refuse(_TOO_LONG) from None
            if _ran_out(error) and refill():
                continue
            raise refuse(f"not valid JSON. {_explain(error)}") from None
        except ValueError:
            raise refuse("a number has too many digits. Put it in quotes.") from None
        if end - at > MAX_ROW_CHARACTERS:
            raise refuse(_TOO_LONG)
        if end - at > 2 * MAX_DEPTH and _too_deep(row):
            raise refuse(_TOO_DEEP)
        number += 1
        if row:
            yield number if in_array else 0, line, row
        line += text.count("\n", at, end)
        at = end


def _ran_out(error: json.JSONDecodeError) -> bool:
    """Whether more text might mend it."""
    return error.msg.startswith("Unterminated") or len(error.doc) - error.pos < 16


def _explain(error: json.JSONDecodeError) -> str:
    return f"{error.msg.removesuffix(' at')} at {error.doc[error.pos : error.pos + 30]!r}."


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for holder in level
            for item in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(item, dict | list)
        ]
        if not level:
            return False
    return True
