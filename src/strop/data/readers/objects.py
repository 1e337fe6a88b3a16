"""Rows that are Python objects already: lists, data frames and Parquet's batches."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from strop.data.columns import repeated
from strop.data.readers import isolated
from strop.data.readers.rows import SourceRow, error_at
from strop.runtime.errors import DataError
from strop.runtime.system.extras import needs_extra
from strop.signatures.record import Record

_PLAIN = {str, int, bool, list, dict, type(None)}


def read(name: str, source: Any) -> Iterator[SourceRow]:
    if hasattr(type(source), "columns"):
        return _numbered(_frame_rows(name, source))
    if isinstance(source, Mapping | bytes | BaseModel) or not isinstance(source, Iterable):
        raise DataError(
            "Data is a list of dicts with one for each row, a data frame or a file's path, "
            f"not {type(source).__name__}."
        )
    return ((number, 0, _row(name, number, item)) for number, item in enumerate(source, 1))


def read_parquet(name: str, path: Path) -> Iterator[SourceRow]:
    too_big = f"{name} is damaged, or its rows need more memory than there is."
    return isolated.read(partial(_parquet_rows, name, path), too_big)


def _parquet_rows(name: str, path: Path) -> Iterator[SourceRow]:
    with needs_extra("parquet", "Reading Parquet"):
        import pyarrow.parquet
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            _check_names(name, file.schema_arrow.names)
            batches = file.iter_batches(1024, use_threads=False)  # each thread would hold memory
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from _numbered(map(_clean, rows))
    except (pyarrow.ArrowException, OSError, OverflowError) as error:
        raise DataError(f"{name} cannot be read as Parquet: {error}") from None


def _numbered(rows: Iterable[dict[str, Any]]) -> Iterator[SourceRow]:
    """Rows with their numbers, without those that a blank line in a spreadsheet left."""
    for number, row in enumerate(rows, 1):
        if any(cell is not None for cell in row.values()):
            yield number, 0, row


def _row(name: str, number: int, item: Any) -> dict[str, Any]:
    if isinstance(item, Record):
        return _clean(vars(item))
    if isinstance(item, Mapping):
        return _clean(item)
    if isinstance(item, BaseModel):
        return _clean(dict(iter(item)))
    if dataclasses.is_dataclass(item):
        return _clean({field.name: getattr(item, field.name) for field in dataclasses.fields(item)})
    if hasattr(item, "_asdict"):
        return _clean(item._asdict())
    raise error_at(name, number, 0, f"a row is a dict from names to values, not {item!r:.60}.")


def _clean(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): cell if type(cell) in _PLAIN else _cell(cell) for key, cell in row.items()}


def _cell(cell: Any) -> Any:
    """A value without NumPy's wrapping, and `None` for every library's missing value."""
    kind = type(cell)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if kind.__module__ == "numpy" and getattr(cell, "ndim", None) == 0:
        cell = (cell.astype("datetime64[us]") if kind.__name__ == "datetime64" else cell).item()
    return None if isinstance(cell, float) and cell != cell else cell


def _check_names(name: str, columns: Iterable[Any]) -> None:
    if twice := repeated(map(str, columns)):
        raise DataError(f"{name} has two columns called {twice!r}. Rename one.")


def _frame_rows(name: str, source: Any) -> Iterator[dict[str, Any]]:
    import narwhals

    if narwhals.dependencies.is_pandas_like_dataframe(source):
        named = [level for level in source.index.names if level and level not in source.columns]
        source = source.reset_index(named) if named else source
    try:
        frame = narwhals.from_native(source).lazy().collect()
    except (TypeError, narwhals.exceptions.NarwhalsError) as error:
        raise DataError(f"{name} cannot be read as a table: {error}") from None
    _check_names(name, frame.columns)
    names = list(map(str, frame.columns))
    columns = [_column(series.to_list()) for series in frame.iter_columns()]
    return (dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True))


def _column(cells: list[Any]) -> list[Any]:
    cells = [cell if type(cell) in _PLAIN else _cell(cell) for cell in cells]
    kinds = set(map(type, cells))
    # One missing value makes pandas turn a column of integers into floats.
    if kinds == {float, type(None)} and all(cell is None or cell.is_integer() for cell in cells):
        return [None if cell is None else int(cell) for cell in cells]
    if any(kind.__name__ == "ndarray" for kind in kinds):  # how pandas holds Parquet's lists
        return [cell.tolist() if getattr(cell, "ndim", 0) == 1 else cell for cell in cells]
    return cells
