"""Turns a cell into a value of a field's type."""

import ast
import datetime
import enum
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from strop.data import numerals
from strop.data.columns import fold
from strop.data.readers.rows import FormulaError
from strop.data.table import Table
from strop.runtime.encoding import to_text
from strop.runtime.messages import Attachment
from strop.signatures.field import Field

_MAX_PYTHON_LITERAL = 200_000  # Python's parser takes hundreds of bytes for each character
_NOTHING = {"na", "n/a", "#n/a", "nan", "none", "null", "<na>", "nat"}
_FORMULA_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_NEARLY_A_NUMBER = re.compile(r"[-−(]?[$€£¥₹]? ?[-−]?\d[\d.,'’\s]*+(?:/\d+|[-)]|[^\s\d]{1,12})?")
_TOKEN = re.compile(
    r"""(?P<wrapper> (?:np\.\w+|array)(?=\() | ,\s*+dtype=[^)]*+ )
      | (?P<value> '(?:[^'\\]|\\.)*+'? | "(?:[^"\\]|\\.)*+"? | [\w.]++ | [])}] )
        (?P<gap> \s++(?=[-\w'"[{]) )?""",
    re.VERBOSE,
)
_TRUE = ("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero", "vero", "waar")
_FALSE = ("false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso", "onwaar")


class UnclearCellError(ValueError):
    """A cell that may be meant as a value of the type, but does not say which."""


@dataclass(frozen=True)
class Converter:
    """Converts the cells of one column.

    An empty cell gives `None`, and one that is plainly of another type comes back as it is.
    """

    table: Table
    column: str
    field: Field

    def value(self, cell: Any) -> Any:
        if isinstance(cell, str):
            if not cell or cell.isspace():
                return None
            if type(cell) is FormulaError:
                raise UnclearCellError(f"is the spreadsheet error {cell}. Mend its formula.")
        elif cell is None:
            return None
        return self._convert(cell)

    def label(self, cell: Any) -> Any:
        """As `value`, where a list for a single-valued field holds several right answers."""
        value = self.value(cell)
        if not self._single:
            return value
        if type(value) is str and value.lstrip().startswith("[") and self._may_hold_lists:
            value = self._parse(value)
        if isinstance(value, list | tuple):
            return [item for item in map(self.value, value) if item is not None] or None
        return value

    @cached_property
    def names_files(self) -> bool:
        kinds = get_args(self.field.core)[:1] if self.field.is_list else [self.field.core]
        return any(isinstance(kind, type) and issubclass(kind, Attachment) for kind in kinds)

    @cached_property
    def _may_hold_lists(self) -> bool:
        """Text may have brackets of its own, so all its column must be lists that pandas wrote."""
        if self.field.core is not str:
            return True
        cells = filter(None, self.table.whole_column(self.column))
        ends = {text[:2] + text[-1] for text in map(str, cells)}
        return bool(self.table.separator) and "[']" in ends and ends <= {"[']", '["]', "[]]"}

    @cached_property
    def _single(self) -> bool:
        return self._convert not in (self._structure, _as_typed)

    @cached_property
    def _convert(self) -> Callable[[Any], Any]:
        core = self.field.core
        if core in (Any, object):
            return _as_typed
        if core is str:
            return as_text
        if core in (int, float, Decimal):
            return self._number
        if self.field.choices:
            return self._choice
        if core in (datetime.date, datetime.datetime):
            return self._date
        return self._files if self.names_files else self._structure

    @cached_property
    def _validate(self) -> Callable[[Any], Any]:
        # Without the field's bounds and validators: the signature applies those, and only once.
        return Field(self.field.name, self.field.core).validate

    def _other(self, cell: Any) -> Any:
        """What becomes of a cell that is no value of a type other than text."""
        if isinstance(cell, str):
            if cell.strip().lower() in _NOTHING:
                return None
            if _FORMULA_ERROR.fullmatch(cell):
                return self.value(FormulaError(cell))
        return cell

    def _number(self, cell: Any) -> Any:
        kind = self.field.core
        if isinstance(cell, str):
            text = cell if numerals.PLAIN.fullmatch(cell) else self._numeral(cell)
            if text is None:
                return self._other(cell)
            if kind is float or (kind is int and text.isdecimal()):
                return kind(text)
        elif type(cell) is not kind and type(cell) in (int, float, Decimal):
            text = str(cell)
        else:
            return cell
        number = Decimal(text)
        if kind is int and not (number.is_finite() and number == number.to_integral_value()):
            raise UnclearCellError(f"is {cell!r}, but {self.field.name} is an integer.")
        return kind(number)

    def _numeral(self, cell: str) -> str | None:
        readings = numerals.readings(cell)
        if not readings:
            if len(cell) < 60 and _NEARLY_A_NUMBER.fullmatch(cell.strip()):
                raise UnclearCellError(f"is {cell!r}. Write the number alone, as in -1234.5.")
            return None
        if mark := self.table.decimal:
            if mark not in readings:
                raise UnclearCellError(f"is {cell!r}, which is no number with decimal={mark!r}.")
            return readings[mark]
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if mark := self._decimal_mark or self._usual_mark(cell):
            return readings[mark]
        raise UnclearCellError(
            f"is {cell!r}, which could be {readings['.']} or {readings[',']}. Name the decimal "
            "mark: strop.read_data(data, decimal='.') or decimal=','."
        )

    @cached_property
    def _decimal_mark(self) -> str | None:
        return numerals.decimal_mark(self.table.whole_column(self.column))

    def _usual_mark(self, cell: str) -> str | None:
        """How to read 1.234 or 1,234 when the rest of its column does not say."""
        whole = self.field.core is int
        if self.table.separator != ";":  # which is how a spreadsheet with decimal commas saves
            return "." if ("," if whole else ".") in cell else None
        if whole and not cell.strip().endswith("000"):
            return "," if "." in cell else "."
        return None

    @cached_property
    def _choices(self) -> dict[str, Any]:
        """Each choice by its text, and by any looser spelling that fits no other."""
        if self.field.core is bool:
            return dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
        exact = {as_text(choice): self._validate(choice) for choice in self.field.choices or ()}
        alike: dict[str, list[Any]] = {}
        for text, choice in exact.items():
            alike.setdefault(fold(text), []).append(choice)
        return {text: found[0] for text, found in alike.items() if len(found) == 1} | exact

    def _choice(self, cell: Any) -> Any:
        if isinstance(text := as_text(cell), str):
            for spell in (str, str.strip, fold, _without_zero_decimals):
                if (spelling := spell(text)) in self._choices:
                    return self._choices[spelling]
            if not _is_prose(text) and (near := get_close_matches(text, self._choices, 1, 0.85)):
                meant = as_text(self._choices[near[0]])
                raise UnclearCellError(f"is {text!r:.80}, not a choice. Did you mean {meant!r}?")
        return self._other(cell)

    def _date(self, cell: Any) -> Any:
        text = as_text(cell)
        if not isinstance(text, str):
            return cell
        try:
            if numerals.readings(text):  # pydantic would take Excel's days for seconds
                raise ValueError(text)
            return self._validate(cell.strip() if isinstance(cell, str) else cell)
        except ValueError:
            if _is_prose(text) or not re.search(r"\d", text):
                return self._other(cell)
            raise UnclearCellError(f"is {text!r:.80}. Write a date as in 2024-01-31.") from None

    def _files(self, cell: Any) -> Any:
        if not self.field.is_list:
            return self._path(cell)
        cell = self._parse(cell) if isinstance(cell, str) else cell
        return list(map(self._path, cell)) if isinstance(cell, list | tuple) else cell

    def _path(self, cell: Any) -> Any:
        if isinstance(cell, dict):  # as Hugging Face's datasets hold an image
            cell = cell.get("bytes") or cell.get("path")
        if not isinstance(cell, str) or cell.startswith(("data:", "http://", "https://")):
            return cell
        return str((self.table.folder or Path()) / cell.strip()) if cell[0] != "~" else cell

    def _structure(self, cell: Any) -> Any:
        try:
            return self._validate(cell)
        except ValueError:
            if not isinstance(cell, str):
                return cell
        if not cell.lstrip().startswith(("[", "{")):
            cell = self._other(cell)
            if cell and self.field.is_list and not _is_prose(cell):
                raise UnclearCellError(f'is {cell!r:.80}. Write a list as JSON: ["a", "b"].')
            return cell
        parsed = self._parse(cell)
        try:
            return self._validate(parsed)
        except ValueError:
            return parsed

    def _parse(self, cell: str) -> Any:
        """JSON, or the Python literal that pandas writes for a list."""
        try:
            try:
                return json.loads(cell)
            except ValueError:
                if len(cell) > _MAX_PYTHON_LITERAL:
                    raise
                return ast.literal_eval(_TOKEN.sub(_as_python, cell.strip()))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise UnclearCellError(
                f"is {cell!r:.80}, which is not JSON for {self.field.type_text}."
            ) from None


def as_text(cell: Any) -> Any:
    """A single value as text, where 4.0 is "4". Anything else comes back as it is."""
    if type(cell) is str:
        return cell
    if isinstance(cell, enum.Enum):
        return as_text(cell.value)
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, int | float | Decimal | datetime.date | datetime.time):
        return to_text(cell)
    return cell


def _as_python(token: re.Match[str]) -> str:
    """NumPy prints `nan`, `np.int64(1)`, and `['a' 'b']`, which Python would read as `['ab']`."""
    value = token["value"] or ""
    if token["gap"] and value[0].isdigit() and "," in token.string:  # as in [1 500, 2 000]
        raise ValueError(value)
    return ("None" if value == "nan" else value) + "," * bool(token["gap"])


def _as_typed(cell: Any) -> Any:
    return cell


def _without_zero_decimals(text: str) -> str:
    return re.sub(r"(?<=\d)[.,]0{1,2}$", "", text.strip())


def _is_prose(text: str) -> bool:
    """Whether `text` reads as a sentence, such as a judge's criterion, rather than as values."""
    return any(len(piece.split()) > 4 for piece in re.split(r"[,;|\n]", text))
