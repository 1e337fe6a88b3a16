"""Bringing what strop 0.1 wrote up to date, as it is read."""

import msgspec
from msgspec.structs import replace

from strop.log.records import Sample
from strop.runtime.errors import Failure


class _Event(msgspec.Struct):
    kind: str
    error: Failure | None = None


class _Traced(msgspec.Struct):
    events: list[_Event] = []


def add_blame(sample: Sample, line: bytes) -> None:
    """Say whose fault each failure was, where the sample's line does not."""
    if sample.error and not sample.error.blame:
        events = msgspec.json.decode(line, type=_Traced).events
        sample.error = sample.error.blamed([each.error for each in events if each.kind == "model"])
    for name, mark in sample.marks.items():
        if mark.error and not mark.error.blame:
            # A judge's failure was a metric error, whose message began with the original cause.
            original = Failure(mark.error.message.partition(":")[0], "")
            error = replace(mark.error, blame="provider" if original.provider_failed else "program")
            sample.marks[name] = replace(mark, error=error)
