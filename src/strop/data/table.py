"""Rows from a file, a data frame or a list, as they were typed."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, overload

from strop.data.columns import find, inside, rename, repeated
from strop.data.readers import delimited, json_rows, objects, text
from strop.data.readers.grid import Header
from strop.data.readers.rows import MAX_COLUMNS, SourceRow, error_at
from strop.data.spool import Spool
from strop.runtime.errors import DataError, suggest
from strop.runtime.terminal import inert

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Rows that can be read any number of times, each as a dict. Make one with `read_data`.

    A slice is a table too: `table[:50]`.
    """

    name: str
    layout: Mapping[str, str]
    """Each column's name, and the key that the source's rows have for it."""
    whole: Iterable[SourceRow]
    """Every row of the source, also when this table is a part of it."""
    chosen: bytes
    """For each row of `whole`, 1 if it is in this table."""
    folder: Path | None = None
    """Where paths in the cells start from."""
    decimal: str | None = None
    separator: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.layout)

    def source_rows(self) -> Iterator[SourceRow]:
        return itertools.compress(self.whole, self.chosen)

    def whole_column(self, name: str) -> Iterator[Any]:
        """A column of the source, so that a part is read as the whole would have been."""
        key = self.layout[name]
        return (cells.get(key) for _, _, cells in self.whole)

    def parts(self, positions: Iterable[Iterable[int]]) -> list["Table"]:
        """A table for each set of positions, with its rows in their present order."""
        places = list(itertools.compress(itertools.count(), self.chosen))
        tables = []
        for part in positions:
            chosen = bytearray(len(self.chosen))
            for position in part:
                chosen[places[position]] = 1
            tables.append(replace(self, chosen=bytes(chosen)))
        return tables

    def with_nested(self, names: Iterable[object]) -> "Table":
        """This table with a column for each of `names` that leads into a cell: `inputs.text`."""
        paths = {}
        for name in map(str, names):
            outer, _, path = name.partition(".")
            if not path or find(self.name, name, self.layout):
                continue
            column = find(self.name, outer, self.layout)
            if column and any(inside(cell, path) is not None for cell in self.whole_column(column)):
                paths[name] = self.layout[column], path
        if not paths:
            return self
        rows = (
            (
                row,
                line,
                cells | {name: inside(cells.get(key), path) for name, (key, path) in paths.items()},
            )
            for row, line, cells in self.whole
        )
        layout = {**self.layout, **{name: name for name in paths}}
        return replace(self, layout=layout, whole=Spool(rows) if self.folder else list(rows))

    def _row(self, source_row: SourceRow) -> dict[str, Any]:
        return {name: source_row[2].get(key) for name, key in self.layout.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._row, self.source_rows())

    def __len__(self) -> int:
        return self.chosen.count(1)

    @overload
    def __getitem__(self, at: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, at: slice) -> "Table": ...
    def __getitem__(self, at: int | slice) -> "dict[str, Any] | Table":
        if not isinstance(at, slice):
            return self._row(next(itertools.islice(self.source_rows(), range(len(self))[at], None)))
        if (at.step or 1) < 0:
            raise DataError("A table keeps its order. Reverse list(table) instead.")
        return self.parts([range(len(self))[at]])[0]

    def __repr__(self) -> str:
        return inert(f"<Table of {len(self):,} rows: {', '.join(self.layout)}>")


def read_data(
    source: Any,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: int | Sequence[str] | None = None,
    sheet: str | int | None = None,
) -> Table:
    """Read a file, a data frame or a list of rows. The table goes wherever data is taken.

    The options are for what a file leaves open. `columns` maps its names, or paths such as
    `inputs.question`, to new ones. `header` is the number of the row with the names (from 1), or
    the names for a file that has none. `sheet` is a name or a position (from 0).

    >>> tickets = read_data("tickets.xlsx", sheet="March", columns={"Body": "ticket"})
    >>> evaluate(triage, tickets[:50], detect_match())
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal= is '.' or ',', not {decimal!r}.")
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise DataError(f"separator= is one character, such as ';', not {separator!r}.")
    table = load(source, Header.of(header), encoding=encoding, separator=separator, sheet=sheet)
    table = table.with_nested(columns or ())
    layout = rename(table.name, table.layout, columns or {}) if table.layout else {}
    return replace(table, layout=layout, decimal=decimal or table.decimal)


def load(
    source: Any,
    header: Header,
    *,
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | int | None = None,
) -> Table:
    """`source` as a table. A file is read to its end, so that a later edit changes nothing."""
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike):
        return _table("The data", objects.read("The data", source))
    name = os.fspath(source)
    try:
        path = _existing(name)
        suffix = path.suffix.lower()
        if suffix in _WORKBOOKS:
            from strop.data.readers import excel

            return _table(name, excel.read(name, path, header, sheet), path)
        if sheet is not None:
            raise DataError(f"{name} is not a workbook, so it has no sheet {sheet!r}.")
        if suffix in _PARQUET:
            return _table(name, objects.read_parquet(name, path), path)
        if suffix == ".gz":
            suffix = Path(path.stem).suffix.lower()
        if suffix not in _DELIMITED + _JSON:
            known = ", ".join((*_DELIMITED, *_JSON, "those with .gz", *_WORKBOOKS, *_PARQUET))
            raise DataError(f"{name} is not a kind of file that strop reads ({known}).")
        with text.opened(name, path, encoding) as file:
            if suffix in _JSON:
                return _table(name, json_rows.read(name, file, lines=suffix != ".json"), path)
            dialect = delimited.sniff(
                name, file, header, separator, tabs=suffix in (".tsv", ".tab")
            )
            table = _table(name, delimited.read(name, file, dialect, header), path)
            return replace(table, separator=dialect.separator)
    except OSError as error:
        raise DataError(f"Cannot read {name:.200}: {error.strerror or error}.") from None


def _existing(name: str) -> Path:
    if "://" in name:
        raise DataError(f"{name:.200} is an address. Download it, and give the file's path.")
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        nearby = [file.name for file in path.parent.glob("*.*") if file != path]
        raise DataError(f"There is no file {name:.200}.{suggest(path.name, nearby)}")
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            raise DataError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    return path


def _table(name: str, rows: Iterable[SourceRow], path: Path | None = None) -> Table:
    keys: dict[str, Any] = {}
    count = 0

    def noted() -> Iterator[SourceRow]:
        nonlocal count
        for source_row in rows:
            count += 1
            keys.update(source_row[2])
            if len(keys) > MAX_COLUMNS:
                raise error_at(name, *source_row[:2], f"over {MAX_COLUMNS:,} columns, the limit.")
            yield source_row

    whole = Spool(noted()) if path else list(noted())
    if twice := repeated(key.strip() for key in keys):
        raise DataError(f"{name} has two columns called {twice!r}, apart from spaces. Rename one.")
    return Table(
        name, {key.strip(): key for key in keys}, whole, b"\1" * count, path and path.parent
    )
