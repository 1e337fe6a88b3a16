"""CSV and TSV."""

import importlib.util
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from strop.data.readers import grid
from strop.data.readers.rows import MAX_ROW_CHARACTERS, SourceRow, error_at
from strop.runtime.errors import DataError

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**17
_DECLARATION = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)  # Excel's
_COMMENT = re.compile(r"#++(?: (?!of )|\w[^,]*+, )")  # but not "#,name" or "# of items"
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')


def _own_csv() -> Any:
    """A separate instance of the standard CSV parser, which has its own limit on a cell's size.

    `csv.field_size_limit` would change that of every other reader in the process.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_ROW_CHARACTERS)
    return parser


csv = _own_csv()


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    header_at: int
    spaced: bool
    """Whether a space follows each separator."""


def sniff(
    name: str, file: TextIO, header: grid.Header, separator: str | None, tabs: bool
) -> CsvDialect:
    """The separator that makes the best table of the file's start, and where its header is."""
    start = file.tell()
    text = _without_ctrl_z(file.read(_HEAD_CHARACTERS))
    file.seek(start)
    declared = _DECLARATION.match(text)
    options = separator or (
        declared[1] if declared else "\t" * (tabs or bool(header.given)) + _SEPARATORS
    )

    def attempt(option: str) -> tuple[tuple[float, ...], CsvDialect]:
        reader = csv.reader(io.StringIO(text), delimiter=option, skipinitialspace=option != " ")
        head = list(itertools.islice(reader, header.head_rows))
        if declared:
            head[0] = []
        at = 1 if declared and header.given else header.locate(head)
        names, *rows = [header.given, *head[at:]] if header.given else head[at:] or [[]]
        rows = [row for row in rows if row]
        even = sum(len(row) == len(names) for row in rows) / (len(rows) or 1)
        unstripped = csv.reader(io.StringIO(text), delimiter=option)
        raw: list[str] = next(itertools.islice(unstripped, at, None), [])
        spaced = len(raw) > 1 and all(cell.startswith(" ") for cell in raw[1:] if cell)
        rank = header.fits(names), len(names) > 1, even > 0.5, -at, even, len(names)
        return rank, CsvDialect(option, at, spaced and any(raw[1:]))

    tried = sorted(map(attempt, options), key=lambda pair: pair[0], reverse=True)
    rank, best = tried[0]
    tied = [dialect.separator for other, dialect in tried if other == rank]
    # With no header to go by, only a tab is too rare in text to fit by chance.
    if header.given and all(rank[1:3]) and len(tied) > 1 and "\t" not in tied:
        raise DataError(
            f"{name} could be split at {tied[0]!r} or at {tied[1]!r}. Add a header, or name the "
            f"separator: strop.read_data({name!r}, header=[...], separator=...)."
        )
    line = next(itertools.islice(io.StringIO(text), best.header_at, None), "")
    if _COMMENT.match(line) and not (rank[0] or header.row or header.given):
        raise DataError(
            f"In {name}, {line.strip()!r:.80} could be a comment or the header. Give the number "
            f"of the header's row: strop.read_data({name!r}, header=...)."
        )
    return best


def _without_ctrl_z(line: str) -> str:
    """DOS tools end a file with it."""
    return "" if line == "\x1a\n" else line.rstrip("\x1a")


def read(name: str, file: TextIO, dialect: CsvDialect, header: grid.Header) -> Iterator[SourceRow]:
    lines_are_rows = dialect.separator == "\t" and _evenly_tabbed(file, dialect.header_at)
    rows = _tabbed_lines(file) if lines_are_rows else _rows(name, file, dialect)
    return grid.source_rows(name, rows, dialect.header_at, header.given)


def _rows(name: str, file: TextIO, dialect: CsvDialect) -> Iterator[tuple[int, list[str]]]:
    number, line, room = 1, 1, MAX_ROW_CHARACTERS

    def lines() -> Iterator[str]:
        nonlocal room
        while text := file.readline(room + 1):
            room -= len(text)
            if room < 0:
                problem = f"over {MAX_ROW_CHARACTERS:,} characters, the limit. Is a quote unclosed?"
                raise error_at(name, number, line, problem)
            yield _without_ctrl_z(text)

    reader = csv.reader(
        lines(), delimiter=dialect.separator, skipinitialspace=dialect.spaced, strict=True
    )
    while True:
        try:
            for cells in reader:
                yield line, cells
                number, line, room = number + 1, reader.line_num + 1, MAX_ROW_CHARACTERS
            return
        except csv.Error:
            if number > dialect.header_at or reader.line_num > line:
                problem = (
                    "a cell opens a quote that does not close where the cell ends. "
                    'Put the whole cell in quotes, and double each quote inside it ("").'
                )
                raise error_at(name, number, line, problem) from None
        yield line, []  # a title need not be good CSV
        number, line = number + 1, line + 1


def _evenly_tabbed(file: TextIO, header_at: int) -> bool:
    """Whether each line is a row. Most TSV has no quoting, and a quote in it is only a quote."""
    start = file.tell()
    lines = itertools.islice(iter(lambda: file.readline(MAX_ROW_CHARACTERS), ""), header_at, None)
    tabs = (
        line.count("\t") if len(line) < MAX_ROW_CHARACTERS else 0
        for line in lines
        if _without_ctrl_z(line).strip()
    )
    first = next(tabs, 0)
    even = first > 0 and all(count == first for count in tabs)
    file.seek(start)
    return even


def _tabbed_lines(file: TextIO) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(file, 1):
        cells = _without_ctrl_z(line).removesuffix("\n").split("\t")
        if '"' in line:
            cells = [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]
        yield number, cells
