"""Storing each turn of a sample once, though every call of an agent repeats all before it."""

from typing import Any

from msgspec.structs import replace

from strop.log.records import TracedSample
from strop.runtime.calls.trace import Event
from strop.runtime.messages import Message

_NO_TURN = -1
_WHOLE = ""  # in place of an input's name, for a model call's turns


def packed(sample: TracedSample) -> TracedSample:
    """The sample, with each conversation in its events' inputs as the index of its last turn."""
    turns: list[tuple[int, Any]] = []
    following: dict[int, list[int]] = {}

    def add(conversation: tuple[Message, ...]) -> int:
        last = _NO_TURN
        for turn in conversation:
            known = following.setdefault(last, [])
            same = next((index for index in known if turns[index][1] == turn), None)
            if same is None:
                known.append(same := len(turns))
                turns.append((last, turn))
            last = same
        return last

    def pack(event: Event) -> Event:
        named = event.inputs if type(event.inputs) is dict else {_WHOLE: event.inputs}
        ends = {name: add(value) for name, value in named.items() if _is_conversation(value)}
        if not ends:
            return event
        rest = named | dict.fromkeys(ends) if named is event.inputs else None
        return replace(event, inputs=rest, last_turns=ends)

    return replace(
        sample,
        events=list(map(pack, sample.events)),
        user_events=list(map(pack, sample.user_events)),
        judge_events=list(map(pack, sample.judge_events)),
        turns=turns,
    )


def unpack(sample: TracedSample) -> None:
    """Put the conversations back in the events of a sample that was read."""
    for event in sample.all_events:
        for name, last in (event.last_turns or {}).items():
            conversation = []
            while last != _NO_TURN:
                before, turn = sample.turns[last]
                conversation.append(turn)
                last = min(before, last - 1)  # so that a damaged line cannot go round forever
            conversation.reverse()
            event.inputs = event.inputs | {name: conversation} if event.inputs else conversation
        event.last_turns = None
    sample.turns = []


def _is_conversation(value: Any) -> bool:
    return (
        isinstance(value, tuple) and len(value) > 1 and all(type(turn) is Message for turn in value)
    )
