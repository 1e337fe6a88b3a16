"""What every reader yields, its limits, and how an error names a row."""

from typing import Any

from strop.runtime.errors import DataError

MAX_ROW_CHARACTERS = 16_000_000
MAX_COLUMNS = 20_000
MAX_DEPTH = 100
MAX_UNPACKED_BYTES = 10**9

SourceRow = tuple[int, int, dict[str, Any]]
"""A row's number in a spreadsheet, its first line in a text editor (0 if none), and its cells."""


def error_at(name: str, row: int, line: int, problem: str) -> DataError:
    place = f"row {row}" if row else f"line {line}"
    if row and line not in (0, row):
        place += f" (line {line})"
    return DataError(f"{name}, {place}: {problem}")


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


class FormulaError(str):
    """What a workbook shows where a formula failed."""

    __slots__ = ()
