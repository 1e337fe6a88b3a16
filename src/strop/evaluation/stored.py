"""Data that holds answers, read as the rows and the samples of a run that has already happened."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import pydantic

from strop.data.columns import find, fold, missing
from strop.data.dataset import ID, Dataset
from strop.data.readers.rows import error_at, is_blank
from strop.data.table import Table
from strop.log.records import TracedSample
from strop.runtime.calls.trace import Event
from strop.runtime.encoding import to_text
from strop.runtime.errors import DataError, Failure, InvalidOutputError, ProviderError
from strop.runtime.messages import Message, Prompt
from strop.runtime.transcripts import read_messages
from strop.runtime.usage import Usage
from strop.signatures.field import TARGET, Field
from strop.signatures.identity import row_identity
from strop.signatures.media import History
from strop.signatures.signature import Signature

_EPOCH, _ERROR = "epoch", "error"
_COUNT, _AMOUNT = Annotated[int, pydantic.Field(ge=0)], Annotated[float, pydantic.Field(ge=0)]
_USAGE = {"input_tokens": _COUNT, "output_tokens": _COUNT, "cost": _AMOUNT, "latency_ms": _AMOUNT}
_TURNS = re.compile(r"""\s*\[\s*\{.*?["']role["']\s*:""", re.DOTALL)
_NO_PROMPT = Prompt()


@dataclass(frozen=True)
class StoredAnswers:
    """Which columns are inputs, answers and facts about them, and which lines go together."""

    table: Table
    inputs: list[str]
    outputs: dict[str, Field]
    """For each output, the field of its column."""
    facts: dict[str, str]
    """The column for each of the epoch, the error, the tokens, the cost and the latency."""
    epochs: list[dict[int, int]]
    """For each epoch, the row that each of its lines belongs to, in the order of the lines."""

    @classmethod
    def of(
        cls,
        table: Table,
        outputs: Mapping[str, str],
        inputs: Sequence[str] | None,
        labels: Collection[str],
    ) -> "StoredAnswers":
        fix = "Give the column that holds the answers as the output."
        fields = {name: _field(table, _column(table, each, fix)) for name, each in outputs.items()}
        named = [_column(table, each) for each in inputs or ()]
        taken = {*named, *(field.name for field in fields.values()), *labels}
        found = {name: find(table.name, name, table.layout) for name in (_EPOCH, _ERROR, *_USAGE)}
        facts = {name: column for name, column in found.items() if column and column not in taken}
        lines = [[line] for line in range(len(table))]
        if _EPOCH in facts:
            lines = _lines_by_row(table, facts[_EPOCH], named)
        if inputs is None:
            others = [ID, TARGET, *outputs, *taken, *facts]
            apart = {fold(name).partition(".")[0] for name in others}
            named = [column for column in table.columns if fold(column) not in apart]
            named = [column for column in named if _same_in_each_row(table, column, lines)]
        epochs = [
            dict(sorted((own[epoch], row) for row, own in enumerate(lines) if epoch < len(own)))
            for epoch in range(max(map(len, lines), default=1))
        ]
        return cls(table, named, fields, facts, epochs)

    @property
    def signature(self) -> Signature[Any]:
        """That of the program which gave the answers, as far as the data tells."""
        return Signature(
            {name: Field(name, Any, required=False) for name in self.inputs},
            {
                name: Field(name, History if field.is_list else Any)
                for name, field in self.outputs.items()
            },
        )

    def split(self, lines: Iterable[int]) -> tuple[Table, Dataset]:
        """These lines' rows and their answers. No metric may take an answer for its own label."""
        (part,) = self.table.parts([lines])
        fields = {field.name: field for field in self.outputs.values()}
        fields |= {
            column: Field(column, _USAGE.get(name, Any), required=False)
            for name, column in self.facts.items()
        }
        hidden = fields.keys() - {self.facts.get(_ERROR)}
        rows = replace(part, layout={n: key for n, key in part.layout.items() if n not in hidden})
        answers = replace(part, layout={name: part.layout[name] for name in fields})
        return rows, Dataset(answers, Signature(fields, {}))

    def fill(self, sample: TracedSample, cells: Mapping[str, Any]) -> TracedSample:
        """Give a sample the answer in one line. What the line does not say is left unknown."""
        facts = {name: cells.get(column) for name, column in self.facts.items()}
        outputs: dict[str, Any] = {
            name: cells.get(field.name) for name, field in self.outputs.items()
        }
        turns = History()
        for name, field in self.outputs.items():
            if field.is_list and outputs[name] is not None:
                turns = outputs[name] = History(read_messages(outputs[name], strict=False))
        if any(value is not None for value in outputs.values()):
            sample.outputs = outputs
        else:
            sample.error = _failure(facts.get(_ERROR))
        calls = sum(turn.role == "assistant" for turn in turns) or 1
        tokens = facts.get("input_tokens"), facts.get("output_tokens")
        sample.usage = Usage(calls, *tokens, cost=facts.get("cost"))
        sample.latency_ms = facts.get("latency_ms")
        root = Event("module", "stored", outputs=sample.outputs, usage=sample.usage)
        root.inputs = {name: sample.data[name] for name in self.inputs}
        root.notes = {"iterations": calls} if turns else {"untraced": True}
        if turns or sample.usage != Usage(1):
            sample.events = [root, *_events(turns)]
        sample.tool_errors = tuple(
            f"{turn.call.name}: {turn.content:.200}"
            for turn in turns
            if turn.call and turn.is_error
        )
        return sample


def _column(table: Table, name: str, fix: str = "") -> str:
    if column := find(table.name, name, table.layout):
        return column
    raise missing(table.name, name, table.columns, fix)


def _field(table: Table, column: str) -> Field:
    """A list if the column holds conversations, which a spreadsheet has as text."""
    first = next((cell for cell in table.whole_column(column) if cell not in ([], None, "")), "")
    return Field(column, list[Any] if _TURNS.match(to_text(first)) else Any, required=False)


def _lines_by_row(table: Table, epoch: str, inputs: list[str]) -> list[list[int]]:
    """Each row's lines, in the order of their epochs, which may be numbered from anywhere."""
    id = find(table.name, ID, table.layout)
    if not (id or inputs):
        raise DataError(
            f"{table.name} has epochs, but nothing says which lines are of the same row. "
            "Name the column that does, as in columns={'task': 'id'}, or pass inputs=."
        )
    rows: dict[str, dict[str, int]] = {}
    for line, (source, cells) in enumerate(zip(table.source_rows(), table, strict=True)):
        own = rows.setdefault(str(cells[id]).strip() if id else row_identity(cells, inputs), {})
        if is_blank(cells[epoch]) or own.setdefault(to_text(cells[epoch]), line) != line:
            problem = f"{epoch} is {cells[epoch]!r}. Each line of a row needs an epoch of its own."
            raise error_at(table.name, source[0], source[1], problem)
    ordered = [[own[n] for n in sorted(own, key=lambda n: (len(n), n))] for own in rows.values()]
    return sorted(ordered)


def _same_in_each_row(table: Table, column: str, lines: list[list[int]]) -> bool:
    """A column that differs from epoch to epoch, such as a reward, is no input."""
    if len(lines) == len(table):
        return True
    cells = [hash(to_text(row[column])) for row in table]
    return all(cells[line] == cells[own[0]] for own in lines for line in own)


def _failure(error: Any) -> Failure:
    message = "The line has no answer." if error is None else to_text(error)
    if message.startswith(lost := f"{ProviderError.cause}: "):  # as strop writes one
        return Failure(ProviderError.cause, message.removeprefix(lost), "provider")
    return Failure(InvalidOutputError.cause, message, "program")


def _events(turns: tuple[Message, ...]) -> Iterator[Event]:
    """A conversation as one call of a model, and one of a tool for each that it asked for."""
    if turns:
        reply = turns[-1] if turns[-1].role == "assistant" else None
        asked = tuple(turns[:-1] if reply else turns)
        yield Event("model", "stored", parent=0, inputs=asked, outputs=reply, prompt=_NO_PROMPT)
    results = {id(turn.call): turn for turn in turns if turn.call}
    for call in (call for turn in turns for call in turn.tool_calls):
        event = Event("tool", call.name, parent=0, notes={"call_id": call.id})
        try:
            event.inputs = msgspec.json.decode(call.arguments)
        except (msgspec.DecodeError, RecursionError):
            event.inputs = call.arguments
        if (result := results.get(id(call))) and result.is_error:
            event.error = Failure("program error", result.content)
        elif result:
            event.outputs = result.content
        yield event
