"""Matches the names that a file has to the names that a program wants."""

import json
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from strop.runtime.errors import DataError, suggest


def fold(name: object) -> str:
    """A name without the differences that people do not mean: "Best Answer " is best_answer."""
    visible = str(name).replace("\u200b", "").replace("\ufeff", "")
    return "_".join(unicodedata.normalize("NFKC", visible).casefold().split())


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def find(data: str, name: str, columns: Collection[str]) -> str | None:
    """The column that `name` means, if there is one."""
    if name in columns:
        return name
    wanted = fold(name)
    alike = [column for column in columns if fold(column) == wanted]
    if len(alike) > 1:
        raise DataError(
            f"{data} has columns {alike[0]!r} and {alike[1]!r}, and either could be {name!r}. "
            f"Choose with columns={{{alike[0]!r}: {name!r}}}."
        )
    return alike[0] if alike else None


def inside(cell: Any, path: str) -> Any:
    """The value at `path`, as in `answers.text.0`, in a cell that holds objects or their JSON."""
    if isinstance(cell, str):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            return None
    for step in path.split("."):
        if isinstance(cell, list | tuple) and step.removeprefix("-").isdecimal():
            cell = cell[int(step)] if -len(cell) <= int(step) < len(cell) else None
        else:
            cell = cell.get(step) if isinstance(cell, Mapping) else None
    return cell


def missing(
    data: str, name: str, columns: Collection[str], fix: str = "", taken: Collection[str] = ()
) -> DataError:
    found = ", ".join(column if column.isprintable() else repr(column) for column in columns)
    advice = f"{suggest(name, (c for c in columns if c not in taken))} {fix}".rstrip()
    return DataError(f"{data} has no column {name!r} (found: {found:.500}).{advice}")


def rename(
    data: str, layout: Mapping[str, str], renames: Mapping[str, str], wanted: Collection[str] = ()
) -> dict[str, str]:
    """`layout`, from names to the keys that hold their cells, after a user's `columns=`."""
    if not isinstance(renames, Mapping):
        raise DataError("columns= maps the data's names to new ones: columns={'Body': 'text'}.")
    names = {}
    for old, new in renames.items():
        if column := find(data, str(old), layout):
            names[column] = new
        elif old in wanted and (column := find(data, new, layout)):  # the other way round
            names[column] = old
        else:
            raise missing(data, str(old), layout, "In columns=, the data's name comes first.")
    if twice := repeated(names.get(name, name) for name in layout):
        raise DataError(
            f"With columns=, {data} would have two columns called {twice!r}. Rename the other too."
        )
    return {names.get(name, name): key for name, key in layout.items()}


def match(
    data: str, layout: Mapping[str, str], declared: Sequence[str], others: Iterable[str]
) -> dict[str, str]:
    """`layout` with each column spelled as the signature (`declared`) or a metric spells it."""
    spellings: dict[str, list[str]] = {}
    free = [column for column in layout if column not in declared]
    for name in dict.fromkeys([*declared, *others]):
        if column := find(data, name, free if name in declared and name not in layout else layout):
            spellings.setdefault(column, []).append(name)
    return {name: key for column, key in layout.items() for name in spellings.get(column, [column])}
