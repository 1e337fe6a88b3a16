"""The record of a search: one JSON file in the log folder, rewritten as the search goes."""

import os
from pathlib import Path
from typing import Any, Literal

import msgspec

from strop.programs.saving import State
from strop.runtime.encoding import salvage, to_json
from strop.runtime.errors import StorageError
from strop.runtime.files import write_whole
from strop.runtime.secrets import redact
from strop.runtime.usage import NO_USAGE, Usage

FORMAT, VERSION = "strop.search", 1
SUFFIX = ".search.json"

Status = Literal["running", "complete", "partial", "interrupted", "failed"]
"""A search is partial if a budget or an outage cut it short."""

Verdict = Literal["better", "worse", "inconclusive", "unconfirmed", "unchanged"]
"""Unconfirmed if no held-out row was scored, and unchanged if nothing beat the original."""


class Spend(msgspec.Struct, frozen=True):
    """`used` has replayed calls at their original size, and `spent` is what was really paid for."""

    used: Usage = NO_USAGE
    spent: Usage = NO_USAGE

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.used + other.used, self.spent + other.spent)


class TrialRecord(msgspec.Struct, frozen=True, kw_only=True):
    """One candidate. Number 0 is the original."""

    number: int
    parents: list[int]
    note: str
    status: Literal["kept", "dropped", "chosen"]
    score: float | None
    """Its mean on the rows it met, which chose the winner and so overstate the gain."""
    scores: dict[str, float | None]
    """The same for each metric."""
    rows: int
    scored_on: Literal["val", "train"] | None
    """Training rows count only if it met no validation row."""
    failures: int
    spend: Usage
    """What the whole search had used when this candidate was first scored, or else made."""
    changes: State
    """The fields of its `state()` that differ from the original's."""
    facts: dict[str, Any] = {}
    """Whatever else the optimizer says of it, such as its place in a grid."""


class HeldOut(msgspec.Struct, frozen=True, kw_only=True):
    """The search's winner against the original, on rows that the search never saw."""

    rows: int
    before: float
    after: float
    difference: float
    ci: tuple[float, float]
    verdict: Literal["better", "worse", "inconclusive"]
    improved: int
    regressed: int


class SearchRecord(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    name: str
    optimizer: str
    created: str
    updated: str
    status: Status
    stopped: str | None
    """Why the search ended. `None` while it runs."""
    plan: str
    budget: dict[str, float]
    """The caps, as `Budget` names them. An optimizer's default is `max_steps`."""
    metric: str | None
    higher_is_better: bool
    rows: dict[str, int]
    """The sizes of `train`, `val` and `test`."""
    original: State
    trials: list[TrialRecord]
    best: int
    """The number of the search's winner so far."""
    chosen: int
    """The number of the trial returned: the winner, or 0 if the winner was shown to be worse."""
    front: list[int] = []
    """The trials that no other beats on every metric."""
    front_scores: list[dict[str, float]] = []
    """For each of those, its scores on the validation rows that they all met."""
    spend: dict[str, Spend]
    """By role: solver, judge, confirmation, and the optimizer's own, such as reflection."""
    verdict: Verdict
    held_out: HeldOut | None
    notes: list[str] = []

    @property
    def total(self) -> Spend:
        return sum(self.spend.values(), Spend())

    def state(self, number: int) -> State:
        """A trial's whole `state()`."""
        changes = self.trials[number].changes
        return {
            path: self.original.get(path, {}) | changes.get(path, {})
            for path in self.original | changes
            if changes.get(path) != {}  # a part that the trial no longer has
        }


class _Head(msgspec.Struct):
    format: str
    version: int


def changes_from(original: State, state: State) -> State:
    """What `SearchRecord.state` needs to get from one state to the other."""
    changes: State = {path: {} for path in original if path not in state}
    for path, fields in state.items():
        old = original.get(path, {})
        if new := {name: v for name, v in fields.items() if name not in old or old[name] != v}:
            changes[path] = new
    return changes


def write_search(path: Path, record: SearchRecord) -> None:
    try:
        encoded = to_json(record)
    except UnicodeEncodeError:
        encoded = to_json(salvage(msgspec.to_builtins(record)))
    write_whole(path, redact(encoded), mode=0o600)


def read_search(path: str | os.PathLike[str]) -> SearchRecord:
    """The record that a `compile` wrote, or is writing."""
    try:
        data = Path(path).expanduser().read_bytes()
        head = msgspec.json.decode(data, type=_Head)
        if head.format != FORMAT:
            raise StorageError(f"{path} is not a search: its format is {head.format!r:.40}.")
        if head.version > VERSION:
            raise StorageError(f"{path} was written by a newer strop. Upgrade strop to read it.")
        return msgspec.json.decode(data, type=SearchRecord)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StorageError(f"{path} is not the record of a search: {error}.") from None
