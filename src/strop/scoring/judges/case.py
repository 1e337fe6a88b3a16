"""What a judge is shown: the task as the solver had it, and the answer."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from strop.programs.rendering import fenced, row_turns
from strop.runtime.calls.trace import Trace
from strop.runtime.encoding import to_text
from strop.runtime.messages import Attachment, Message
from strop.runtime.transcripts import is_turn, read_messages
from strop.signatures.field import TARGET
from strop.signatures.media import History
from strop.signatures.record import Row, input_columns, row_with_inputs


def case_of(row: Row, parts: Mapping[str, str], hidden: Collection[str] = ()) -> dict[str, Any]:
    """A grader's inputs: the row's task, less the `hidden` columns, and then these parts."""
    task, attachments = task_of(row, hidden)
    return {"case": tagged({"task": task, **parts}), "attachments": attachments or None}


def tagged(parts: Mapping[str, str]) -> str:
    return "\n".join(fenced(name, text) for name, text in parts.items())


def task_of(row: Row, hidden: Collection[str] = ()) -> tuple[str, tuple[Attachment, ...]]:
    """The inputs as the solver had them, with any earlier conversation as a transcript."""
    columns = input_columns(row)
    if columns is None:
        columns = {name: None for name in row if name not in (*hidden, TARGET, "id")}
    inputs = {
        name: files.validate(row[name]) if files else row[name]
        for name, files in columns.items()
        if name in row and row[name] is not None
    }
    earlier = [turn for value in inputs.values() if isinstance(value, History) for turn in value]
    (asked,) = row_turns({k: v for k, v in inputs.items() if not isinstance(v, History)}, None)
    attachments = tuple(file for turn in (asked, *earlier) for file in turn.attachments)
    return "\n".join([*transcript(earlier), asked.content]), attachments


def logged_row(data: Mapping[str, Any], inputs: Iterable[str], trace: Trace) -> Row:
    """A log's row, with its conversations as such and with the files that went to a model."""
    cells, columns = dict(data), dict.fromkeys(inputs)
    for name in columns:
        if turns := conversation_in(cells.get(name)):
            cells[name] = tuple.__new__(History, turns)  # only to be shown, so it is not checked
    calls = (event for event in (*trace.events, *trace.judge_events) if event.kind == "model")
    if files := [file for call in calls for turn in call.inputs for file in turn.attachments]:
        cells["attachments"], columns["attachments"] = list(dict.fromkeys(files)), None
    return row_with_inputs(cells, columns)


def conversation_in(value: Any) -> tuple[Message, ...]:
    """The turns of a value that is a conversation, typed or as JSON. Any other has none."""
    is_one = isinstance(value, list | tuple) and any(
        isinstance(turn, Message) or is_turn(turn) or (isinstance(turn, Mapping) and "role" in turn)
        for turn in value
    )
    return read_messages(value, strict=False) if is_one else ()


def transcript(turns: Iterable[Message]) -> list[str]:
    lines = []
    for turn in turns:
        if turn.content or not turn.tool_calls:
            lines.append(f"{turn.role}: {turn.content}")
        lines += [f"{turn.role} calls {call.name}: {call.arguments}" for call in turn.tool_calls]
    return lines


def readable(fields: Mapping[str, Any]) -> str:
    if len(fields) == 1:
        return to_text(*fields.values())
    return "\n".join(f"{name}: {to_text(value)}" for name, value in fields.items())


def with_transcripts(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields, with each conversation as its transcript."""
    return {
        name: "\n".join(transcript(conversation_in(value))) or value
        for name, value in fields.items()
    }
