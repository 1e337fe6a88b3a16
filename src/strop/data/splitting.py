"""Disjoint parts of the data, for training, choosing and testing."""

import itertools
import math
import numbers
import re
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

from strop.data.columns import find, fold, missing
from strop.data.dataset import ID
from strop.data.readers.rows import is_blank
from strop.data.strata import stratify
from strop.data.table import Table, read_data
from strop.runtime.encoding import salvage, to_text
from strop.runtime.errors import DataError
from strop.signatures.field import TARGET
from strop.signatures.identity import row_identity

_ROW_NUMBERS = (ID, "column_1", "unnamed:_0")  # the last two are an index that pandas saved
_TIMESTAMP = re.compile(r"\d+[-/.]\d+[-/.]\d+,?[T ]\d+:\d\d.{0,20}")
_WORD = re.compile(r"(?<![\w-])[^\W\d_]{2,}+(?![\w-]*+\d)")
_MOST_CATEGORIES = 10


def split(
    data: Any,
    *sizes: float | Sequence[float],
    by: str | EllipsisType | None = ...,
    group: str | Sequence[str] | None = None,
    seed: int = 0,
) -> tuple[Table, ...]:
    """Split data at random into disjoint parts, each with the whole's mix of labels.

    `sizes` are fractions or numbers of rows, and what they leave is one more part. The default is
    0.8. `by` is the column of labels: `target` if there is one, or `None` for no stratifying.
    Rows that agree in the columns `group` stay together. By default those are duplicates: rows
    with the same text in the column that has the most, or that differ only in id, label and time.

    >>> train, val, test = split("tickets.csv", 0.6, 0.2, 0.2, seed=1)
    >>> few, rest = split("tickets.csv", 20, group="customer")
    """
    table = read_data(data)
    if not len(table):
        raise DataError(f"{table.name} has no rows.")
    given = [n for size in sizes for n in (size if isinstance(size, Sequence) else [size])]
    shares = _shares(table, given or [0.8])
    if isinstance(by, EllipsisType):
        by = find(table.name, TARGET, table.columns)
    label = by and _column(table, by)
    if group is None:
        same = _content(table, label)
    else:
        same = [_column(table, name) for name in ([group] if isinstance(group, str) else group)]

    labels, groups = [], []  # as numbers, which take half the memory of the text
    for position, row in enumerate(table):
        labels.append(int(row_identity(row, [label]), 16) if label else 0)
        filled = any(not is_blank(row.get(name)) for name in same)
        groups.append(int(row_identity(row, same), 16) if filled else position)
    parts = stratify(
        range(len(table)), shares, label=labels.__getitem__, group=groups.__getitem__, seed=seed
    )
    if not all(parts):
        raise DataError(
            f"{table.name} has too few distinct rows ({len(set(groups))}) for parts of these "
            "sizes: one would be empty."
        )
    return tuple(table.parts(parts))


def _content(table: Table, label: str | None) -> list[str]:
    """The columns that make rows duplicates. Which are a program's inputs is not known here."""
    columns = [name for name in table.columns if name != label and fold(name) not in _ROW_NUMBERS]
    rows = list(itertools.islice(table, 2000))
    texts = {name: {to_text(salvage(row.get(name))) for row in rows} for name in columns}
    few = min(_MOST_CATEGORIES, max(1, len(rows) // 3))
    varied = [name for name in columns if len(texts[name]) > few]
    words = {name: sum(len("".join(_WORD.findall(x))) for x in texts[name]) for name in varied}
    wordiest = [max(words, key=words.__getitem__)] if any(words.values()) else []
    timeless = [name for name in columns if not any(map(_TIMESTAMP.fullmatch, texts[name]))]
    for names in (wordiest, timeless):
        # A column with a handful of values is a category, whose rows must be spread out.
        if len({row_identity(row, names) for row in rows}) > few:
            return names
    return columns


def _column(table: Table, name: str) -> str:
    if column := find(table.name, name, table.columns):
        return column
    raise missing(table.name, name, table.columns)


def _shares(table: Table, sizes: list[float]) -> list[float]:
    counts = all(isinstance(size, numbers.Integral) and size > 0 for size in sizes)
    if not counts and not all(isinstance(size, numbers.Real) and 0 < size < 1 for size in sizes):
        raise DataError(f"Sizes are all fractions below 1 or all numbers of rows, not {sizes}.")
    whole = len(table) if counts else 1
    if math.isclose(sum(sizes), whole, abs_tol=1e-9):
        return sizes
    if sum(sizes) > whole:
        limit = f"the {whole:,} rows there are" if counts else "1"
        raise DataError(f"The sizes {sizes} add up to more than {limit}.")
    return [*sizes, whole - sum(sizes)]
