"""Excel and OpenDocument workbooks."""

import posixpath
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from strop.data.columns import find
from strop.data.readers import grid, isolated
from strop.data.readers.rows import MAX_UNPACKED_BYTES, FormulaError, SourceRow, is_blank
from strop.runtime.errors import DataError, suggest

MAX_MEMORY_BYTES = 10**9
MAX_CELLS = 10_000_000

_TEXT = ("str", "inlineStr")  # a formula may well give empty text
_FIX = "Delete any stray cell far from the table (Ctrl+End finds it), or save the sheet as CSV."


def read(
    name: str, path: Path, header: grid.Header, sheet: str | int | None
) -> Iterator[SourceRow]:
    # calamine allocates the whole rectangle from a sheet's first filled cell to its last.
    too_big = (
        f"{name} is damaged, or needs more memory than there is or than the limit of "
        f"{MAX_MEMORY_BYTES:,} bytes. {_FIX}"
    )
    return isolated.read(partial(_read, name, path, header, sheet), too_big, MAX_MEMORY_BYTES)


def _read(
    name: str, path: Path, header: grid.Header, sheet: str | int | None
) -> Iterator[SourceRow]:
    try:
        _check_size(name, path)
        with calamine.CalamineWorkbook.from_path(path) as book:
            title = _choose(name, book, header) if sheet is None else _named(name, book, sheet)
            chosen = book.get_sheet_by_name(title, load_merged_cells=False)
        if zipfile.is_zipfile(path) and (cell := _uncalculated(path, title)):
            raise DataError(
                f"{name}: the formula in cell {cell} of sheet {title!r} has never been calculated. "
                "Open the file in a spreadsheet program and save it, or write values."
            )
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError, OSError) as error:
        fix = _FIX if "Cell limit" in str(error) else "Save it again, as .xlsx or CSV."
        raise DataError(f"{name} cannot be read as a workbook: {error}. {fix}") from None
    if chosen.height * chosen.width > MAX_CELLS:
        raise DataError(
            f"{name}: sheet {title!r} spans {chosen.height:,} rows and {chosen.width:,} columns; "
            f"the limit is {MAX_CELLS:,} cells. {_FIX}"
        )
    rows = ((0, list(map(_cell, row))) for row in _rows(chosen))
    return grid.source_rows(name, rows, header.locate(_head(chosen, header)), header.given)


def _check_size(name: str, path: Path) -> None:
    """A sheet is loaded whole, and a small file can unpack to any size."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise DataError(
                f"{name} unpacks to {size:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}. "
                "Save the sheet as CSV."
            )


def _uncalculated(path: Path, title: str) -> str | None:
    """The first cell whose formula has no result. calamine takes it for an empty cell, or for 0."""
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():  # .xlsb or .ods
            return None
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheet = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == title)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        part = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        # XlsxWriter stores 0 for every formula, and asks for them to be calculated on opening.
        stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
        with archive.open(posixpath.join("/xl", part).lstrip("/")) as xml:
            for _, row in ElementTree.iterparse(xml):
                if row.tag.endswith("}row"):
                    for cell in row.iterfind("*/{*}f/.."):
                        result = cell.findtext("{*}v")
                        if (stale and result == "0") or not (result or cell.get("t") in _TEXT):
                            return cell.get("r", "?")
                    row.clear()
    return None


def _rows(sheet: calamine.CalamineSheet) -> Iterator[list[Any]]:
    return sheet.iter_rows(preserve_errors=True) if sheet.start else iter(())


def _head(sheet: calamine.CalamineSheet, header: grid.Header) -> list[list[Any]]:
    above = sheet.start[0] if sheet.start else 0
    return [row for _, row in zip(range(above + header.head_rows), _rows(sheet), strict=False)]


def _cell(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer():  # a workbook has one kind of number
        return int(cell)
    return FormulaError(cell.value) if type(cell) is calamine.CellError else cell


def _named(name: str, book: calamine.CalamineWorkbook, sheet: str | int) -> str:
    titles = book.sheet_names
    if isinstance(sheet, int) and 0 <= sheet < len(titles):
        return titles[sheet]
    if title := find(name, str(sheet), titles):
        return title
    raise DataError(
        f"{name} has no sheet {sheet!r} (found: {', '.join(titles)}).{suggest(str(sheet), titles)}"
    )


def _choose(name: str, book: calamine.CalamineWorkbook, header: grid.Header) -> str:
    """The one sheet that has the wanted columns or, failing that, looks most like a table."""
    titles = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == calamine.SheetVisibleEnum.Visible
        and sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    if len(titles) < 2:
        return (titles or book.sheet_names)[0]
    ranks = {}
    for title in titles:
        head = _head(book.get_sheet_by_name(title, load_merged_cells=False), header)
        names, *rows = head[header.locate(head) :] or [[]]
        wide = sum(not is_blank(cell) for cell in names) > 1
        ranks[title] = bool(rows), header.fits(names), wide
    best = [title for title in titles if ranks[title] == max(ranks.values())]
    if len(best) > 1 and any(ranks[best[0]]):
        raise DataError(
            f"{name} has several sheets that could be the data ({', '.join(best)}). "
            f"Choose with strop.read_data({name!r}, sheet={best[0]!r})."
        )
    return best[0]
