"""Rows that are checked against a signature and ready to run."""

import itertools
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from strop.data.cells import Converter, UnclearCellError, as_text
from strop.data.columns import fold, inside, match, missing, rename
from strop.data.readers.grid import Header
from strop.data.readers.rows import SourceRow, error_at, is_blank
from strop.data.spool import Spool
from strop.data.table import load
from strop.runtime.encoding import digest, salvage
from strop.runtime.errors import DataError, InputError
from strop.signatures.field import TARGET, Field, answer_names
from strop.signatures.record import Row, row_with_inputs
from strop.signatures.signature import Signature

ID = "id"

_INTEGER = re.compile(r"\s*(?:0|-?[1-9][0-9]{0,17})(?:\.0)?\s*")
_UNKNOWN = Field("", Any)


class Example(msgspec.Struct, frozen=True):
    """One row, ready to run."""

    index: int
    """Its position, from 0."""
    id: int | str
    """The data's `id`, else its position from 1."""
    key: str
    """The digest of its inputs, "#", and which occurrence of those inputs it is, from 1."""
    inputs: dict[str, Any]
    """The keywords to call the program with."""
    row: Row
    """Every column, with the inputs and the labels as their types."""


def _digest(value: Any, sent: bool = False) -> str:
    """A digest of anything, unless it is to be `sent` and no request could carry it."""
    try:
        return digest(value)
    except (TypeError, ValueError, RecursionError) as error:
        if sent and isinstance(error, UnicodeEncodeError):
            half = error.object[error.start]
            raise InputError(f"an input has half a character, {half!a}. Remove it.") from None
        return digest(salvage(value))


class Dataset:
    """Data that fits a signature. Making one reads and checks every row, before any spending.

    `columns` maps the data's names to the signature's, and `names` are other columns to look for
    in any case and spacing. `targets` is given the columns, and returns those that must be filled,
    each with the output that it is compared to, or `None`.
    """

    def __init__(
        self,
        source: Any,
        signature: Signature[Any],
        *,
        columns: Mapping[str, str] | None = None,
        names: Iterable[str] = (),
        targets: Callable[[Collection[str]], Mapping[str, str | None]] | None = None,
    ) -> None:
        table = load(source, _header(signature, columns))
        self.name = table.name
        if not len(table):
            raise DataError(f"{self.name} has no rows.")
        declared, others = [*signature.inputs, *signature.outputs], [TARGET, ID, *names]
        table = table.with_nested([*(columns or ()), *others])
        layout = rename(self.name, table.layout, columns or {}, [*declared, *others])
        self._table = replace(table, layout=match(self.name, layout, declared, others))
        self._signature = signature
        self.columns = self._table.columns
        self.has_ids = ID in self.columns

        for name, field in signature.inputs.items():
            if field.required and name not in self.columns:
                raise self._no_input(name, taken=declared + others)
        self._inputs = [
            Converter(self._table, name, field)
            for name, field in signature.inputs.items()
            if name in self.columns
        ]
        self._given = {c.column: c.field if c.names_files else None for c in self._inputs}
        self._targets = self._ask(targets) if targets else {}
        self._labels = self._label_converters(signature.outputs)
        self._late_labels: deque[tuple[Mapping[str, Field], list[Converter]]] = deque(maxlen=16)
        # Text cannot tell 7 from "7". It is a number if every id is written as one.
        self._integer_ids = (
            self.has_ids
            and table.separator is not None
            and all(_INTEGER.fullmatch(str(c)) for c in self._table.whole_column(ID))
        )
        self.fingerprint = ""
        self._keys = Spool(self._check())

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Example]:
        for index, (source_row, key) in enumerate(
            zip(self._table.source_rows(), self._keys, strict=True)
        ):
            row_id, inputs, row = self._convert(source_row)
            row_id = index + 1 if row_id is None else row_id
            yield Example(index, row_id, key, inputs, row_with_inputs(row, self._given))

    def expected(self, example: Example, fields: Mapping[str, Field]) -> Row:
        """The example's row, with its labels as the types of a prediction's `fields`.

        For a program that declares no outputs, whose types are not known until it has answered.
        """
        if not fields or self._signature.outputs:
            return example.row
        row, changed = vars(example.row), {}
        for converter in self._late_converters(fields):
            cell = row[converter.column]
            try:
                if (value := converter.label(cell)) is not cell:
                    changed[converter.column] = value
            except UnclearCellError as error:
                source_row = next(itertools.islice(self._table.source_rows(), example.index, None))
                raise self._error(source_row, f"{converter.column} {error}") from None
        if not changed:
            return example.row
        return row_with_inputs(row | changed, self._given)

    def _no_input(self, name: str, taken: Collection[str]) -> DataError:
        holders = (outer for outer, cell in self._table[0].items() if inside(cell, name))
        other = next((f"{outer}.{name}" for outer in holders), "that name")
        fix = f"If it has another name, pass columns={{{other!r}: {name!r}}}."
        if self._table.separator and not set(taken) & set(self.columns):
            fix += " If there is no header, give the names: strop.read_data(data, header=[...])."
        return missing(self.name, name, self.columns, fix, taken)

    def _late_converters(self, fields: Mapping[str, Field]) -> list[Converter]:
        for known, converters in self._late_labels:
            if fields is known or fields == known:
                return converters
        self._late_labels.append((fields, converters := self._label_converters(fields)))
        return converters

    def _ask(
        self, targets: Callable[[Collection[str]], Mapping[str, str | None]]
    ) -> Mapping[str, str | None]:
        try:
            needed = targets(self.columns)
        except DataError as error:
            if str(error).startswith("has no column"):
                raise DataError(f"{self.name} {error}") from None
            raise
        for column in needed:
            if column not in self.columns:
                raise missing(self.name, column, self.columns)
        return needed

    def _label_converters(self, outputs: Mapping[str, Field]) -> list[Converter]:
        answers = answer_names(outputs)
        answer = outputs[answers[0]] if len(answers) == 1 else _UNKNOWN
        converters = []
        for column in dict.fromkeys([TARGET, *outputs, *self._targets]):
            if column in self.columns and column not in self._signature.inputs:
                named = self._targets.get(column)
                field = outputs.get(named, _UNKNOWN) if named else outputs.get(column, answer)
                if field is not _UNKNOWN or column in self._targets:
                    converters.append(Converter(self._table, column, field))
        return converters

    def _check(self) -> Iterator[str]:
        """Each row's key. It sets `fingerprint` on the way."""
        occurrences: dict[int, int] = {}
        ids: set[str] = set()
        files = [converter.column for converter in self._inputs if converter.names_files]
        batch: list[Any] = []
        for source_row in self._table.source_rows():
            row_id, inputs, row = self._convert(source_row)
            try:
                checked = self._signature.check_inputs(inputs)
                inputs_key = _digest({k: v for k, v in checked.items() if v is not None}, sent=True)
            except InputError as error:
                raise self._error(source_row, str(error).removeprefix("Bad input. ")) from None
            if row_id is not None:
                if str(row_id) in ids:
                    raise self._repeated_id(source_row, row_id)
                ids.add(str(row_id))
            number = int(inputs_key, 16)  # half the memory of the text
            occurrences[number] = occurrence = occurrences.get(number, 0) + 1
            for column in files:  # it is the content that counts, not where it is kept
                row[column] = inputs_key
            batch.append(row)
            if len(batch) == 32:
                self.fingerprint, batch = _digest([self.fingerprint, batch]), []
            yield f"{inputs_key}#{occurrence}"
        self.fingerprint = _digest([self.fingerprint, batch])

    def _convert(
        self, source_row: SourceRow
    ) -> tuple[int | str | None, dict[str, Any], dict[str, Any]]:
        """A row's id, inputs and whole row."""
        cells, layout = source_row[2], self._table.layout
        row = {name: cells.get(key) for name, key in layout.items()}
        row_id = None
        if self.has_ids:
            row[ID] = row_id = self._id(source_row)
        inputs = {}
        try:
            for converter in self._inputs:
                column, field = converter.column, converter.field
                row[column] = value = converter.value(cells.get(layout[column]))
                if value is not None:
                    inputs[column] = value
                elif field.nullable and (field.required or layout[column] in cells):
                    inputs[column] = None
                elif field.required:
                    raise _empty(cells.get(layout[column]), "input")
            for converter in self._labels:
                column, field = converter.column, converter.field
                cell = row[column]
                row[column] = value = converter.label(cell)
                if value is None and column in self._targets and not _optional(field):
                    raise _empty(cell, "output")
        except UnclearCellError as error:
            raise self._error(source_row, f"{column} {error}") from None
        return row_id, inputs, row

    def _id(self, source_row: SourceRow) -> int | str:
        cell: Any = source_row[2].get(self._table.layout[ID])
        if is_blank(cell):
            raise self._error(source_row, "id is empty. Give every row one, or drop the column.")
        if self._integer_ids:
            return int(str(cell).partition(".")[0])
        if type(cell) is int or (type(cell) is float and cell.is_integer()):
            return int(cell)
        return str(as_text(cell)).strip()

    def _repeated_id(self, source_row: SourceRow, row_id: int | str) -> DataError:
        row, line, _ = next(r for r in self._table.source_rows() if str(self._id(r)) == str(row_id))
        return self._error(
            source_row,
            f"duplicate id {row_id!r:.80}, first in {f'row {row}' if row else f'line {line}'}. "
            "Give each row its own, or rename the column: columns={'id': 'group'}.",
        )

    def _error(self, source_row: SourceRow, problem: str) -> DataError:
        return error_at(self.name, source_row[0], source_row[1], problem)


def _optional(field: Field) -> bool:
    return field.nullable or not field.required


def _empty(cell: Any, role: str) -> UnclearCellError:
    found = "" if is_blank(cell) else f" ({cell!r:.40})"
    return UnclearCellError(
        f"is empty{found}. Fill it in, drop the row, or declare the {role} with `| None`."
    )


def _header(signature: Signature[Any], columns: Mapping[str, str] | None) -> Header:
    """The names that the header must have, under either side of `columns`."""
    pairs = (
        [set(map(fold, pair)) for pair in columns.items()] if isinstance(columns, Mapping) else []
    )
    required = [fold(name) for name, field in signature.inputs.items() if field.required]
    return Header(
        names=tuple(frozenset([name]).union(*(p for p in pairs if name in p)) for name in required)
    )
