"""An evaluation's samples as CSV that is safe to open in a spreadsheet."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any

from strop.evaluation.result import Evaluation
from strop.runtime.encoding import to_text
from strop.runtime.system.files import FileKind, write_whole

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


def export_csv(evaluation: Evaluation, path: str | os.PathLike[str]) -> Path:
    """Write `get_samples()`, with an apostrophe before any text that would run as a formula."""
    frame = evaluation.get_samples()
    if evaluation.status != "complete":
        frame.insert(len(frame.columns), "run_status", evaluation.status, allow_duplicates=True)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, frame.columns))
    # A file with other columns is someone's data, even if it began as an export.
    header = re.escape(text.getvalue().rstrip().removesuffix(',"run_status"').encode("utf-8-sig"))
    kind = FileKind("an export with these columns", rb'\A%b(,"run_status")?\r\n' % header)
    lines = frame.astype(object).where(frame.notna(), "").itertuples(index=False, name=None)
    writer.writerows(map(_cell, line) for line in lines)
    # Without the byte order mark, Excel does not read it as UTF-8.
    return write_whole(path, text.getvalue().encode("utf-8-sig"), kind, mode=0o600)


def _cell(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    text = to_text(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
