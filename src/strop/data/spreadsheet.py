"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from strop.runtime.encoding import to_text

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_FORMULA = re.compile(
    r"""
    \A (?= [\t\r] | [\s\x00-\x1f\ufeff"]*+ [=+\-@＝＋－＠] )
    # Where lists are separated by semicolons, Excel starts a cell after each of those, and after
    # each line break. A sign there is left alone unless it could call something: it is a bullet.
    | (?<= [;\r\n] ) (?= [ \t"]*+ (?: [=@＝＠] | [+\-＋－] [^;\r\n(|!]*+ [(|!] ) )
    """,
    re.VERBOSE,
)


def as_csv(lines: Iterable[Iterable[Any]]) -> bytes:
    """The lines, with an apostrophe before any text that would run as a formula."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, line) for line in lines)
    # Without the byte order mark, Excel does not read it as UTF-8.
    return text.getvalue().encode("utf-8-sig")


def _cell(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    text = "" if value is None else to_text(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
