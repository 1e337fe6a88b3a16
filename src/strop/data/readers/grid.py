"""Finds the table in a grid of cells, as CSV files and spreadsheets hold it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from strop.data.columns import fold, repeated
from strop.data.readers.rows import MAX_COLUMNS, SourceRow, error_at, is_blank
from strop.runtime.errors import DataError

HEAD_ROWS = 60

Cells = Sequence[Any]


@dataclass(frozen=True)
class Header:
    """What is known of a header: its `row`, from 1, names that it has, or that it is `given`.

    Each of `names` is a set of folded spellings, any of which will do.
    """

    row: int | None = None
    names: tuple[frozenset[str], ...] = ()
    given: tuple[str, ...] = ()
    """The names for a grid that has no header of its own."""

    @classmethod
    def of(cls, option: object) -> "Header":
        if option is None or (type(option) is int and option > 0):
            return cls(row=option)
        if isinstance(option, list | tuple) and option:
            return cls(given=tuple(map(str, option)))
        raise DataError(
            "header= is a row's number, from 1, or a list of names for a file that has none, "
            f"not {option!r:.80}."
        )

    def fits(self, cells: Cells) -> bool:
        found = {fold(cell) for cell in cells if isinstance(cell, str) and len(cell) < 200}
        return bool(self.names) and all(found & spellings for spellings in self.names)

    @property
    def head_rows(self) -> int:
        """How many rows `locate` should be given."""
        return HEAD_ROWS + (self.row or 0)

    def locate(self, head: Sequence[Cells]) -> int:
        """The header's position among a grid's first rows, or that of the data if it is given."""
        if self.given:
            return 0
        if self.row:
            return self.row - 1
        below = _below_titles(head)
        # The names settle what the shape cannot, such as a title over a single column.
        fitting = [at for at, cells in enumerate(head) if self.fits(cells)]
        if not fitting or below in fitting:
            return below
        at = fitting[0]
        # Further down, a cell that spells an input's name may well be data.
        after_title = at <= below + 2 or all(map(is_blank, head[at - 1]))
        return at if at < below or (after_title and len(fitting) == 1) else below


def _below_titles(head: Sequence[Cells]) -> int:
    """The first row that names the columns in use, or most of them with no gap below it."""
    filled = [{at for at, cell in enumerate(row) if not is_blank(cell)} for row in head]
    rows = [row for row in filled if row]
    body = rows[len(rows) // 2 :]
    uses = Counter(itertools.chain.from_iterable(body))
    used = {column for column, count in uses.items() if count * 2 > len(body)}
    for at, row in enumerate(filled):
        if not row:
            continue
        # The first column may be an index, which pandas and R leave unnamed.
        if used <= (row | {0} if row - {0} else row):
            return at
        block = list(itertools.takewhile(bool, filled[at:]))
        set_apart = any(filled[at + len(block) :]) and not any(used <= row for row in block)
        if len(row) * 2 > len(used) and not set_apart:
            return at
    return 0


def source_rows(
    name: str, grid: Iterable[tuple[int, Cells]], header_at: int, given: Cells
) -> Iterator[SourceRow]:
    """The rows under the header. `grid` gives each row of cells with the line it starts on."""
    rows = itertools.islice(enumerate(grid, 1), header_at, None)
    number, (line, header) = (1, (0, list(given))) if given else next(rows, (0, (0, ())))
    width = len(header)
    if width > MAX_COLUMNS:
        raise error_at(name, number, line, f"{width:,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [str(cell).strip() or f"column_{at}" for at, cell in enumerate(header, 1)]
    unnamed = [column for column, cell in zip(names, header, strict=True) if is_blank(cell)]
    if twice := repeated(names):
        raise error_at(name, number, line, f"two columns are called {twice!r}. Rename one.")

    def overfull(number: int, line: int, count: int) -> DataError:
        problem = (
            f"{count} cells under a header of {width} ({str(names)[1:-1]:.200}). "
            "Put quotes around a cell that holds the separator."
        )
        return error_at(name, number, line, problem)

    # A spare empty cell may be the last column's, pushed along by a stray separator. That shows
    # when another row has fewer cells and leaves the last column empty.
    longest, shortest_unfilled = (0, 0, width), math.inf
    # Where rows leave off their empty cells, a stray adds no spare one. The space after it shows.
    spaced: dict[int, tuple[int, int]] = {}  # by number of cells, the first row with such a space
    for number, (line, cells) in rows:
        if (not cells or is_blank(cells[0])) and all(map(is_blank, cells)):
            continue
        if width > 1 and cells[1:] == header[1:] and fold(cells[0]) == fold(header[0]):
            continue  # the header again, where two exports were joined
        if len(cells) < width or is_blank(cells[width - 1]):
            shortest_unfilled = min(shortest_unfilled, len(cells))
        if len(cells) not in spaced and any(str(cell)[:1] == " " for cell in cells[1:]):
            spaced[len(cells)] = number, line
        if len(cells) != width:
            if not all(map(is_blank, cells[width:])):
                raise overfull(number, line, len(cells))
            if len(cells) > longest[2]:
                longest = number, line, len(cells)
            if len(cells) < width - len(unnamed) and any("\n" in cell for cell in cells):
                problem = "a quote runs over several lines and leaves the row short. Is it a stray?"
                raise error_at(name, number, line, problem)
            cells = [*cells, *[""] * (width - len(cells))]
        row = dict(zip(names, cells, strict=False))
        for column in unnamed:
            if is_blank(row[column]):
                del row[column]
        yield number, line, row
    if longest[2] > max(width, shortest_unfilled):
        raise overfull(*longest)
    if spaced and shortest_unfilled < min(width, *spaced):
        problem = (
            "more cells than other rows have, and one begins with a space. Put quotes around a "
            "cell that holds the separator, or give every row all of its cells."
        )
        raise error_at(name, *min(spaced.values()), problem)
