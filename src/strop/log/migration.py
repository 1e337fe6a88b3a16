"""Bringing what strop 0.1 wrote up to date, as it is read."""

from typing import Any

import msgspec
from msgspec.structs import replace

from strop.log.records import Judging, MetricInfo, Sample, TracedSample
from strop.runtime.encoding import to_json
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


def drop_bytecode(identity: dict[str, Any]) -> None:
    """Take from a function's identity the digest of its code, which no later log has."""
    if "function" in identity:
        identity.pop("code", None)
    if isinstance(inner := identity.get("of"), dict):
        drop_bytecode(inner)


def judging_of(sample: Sample, metric: MetricInfo) -> Judging | None:
    """All of a sample's judging, for any metric but a built-in rule: marks did not say whose."""
    may_judge = b'"case_sensitive":' not in to_json(metric.identity)
    if (
        may_judge
        and isinstance(sample, TracedSample)
        and (found := Judging.of(sample.judge_events))
    ):
        return replace(found, prompt="")
    return None
