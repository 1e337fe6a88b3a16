"""The record of a search: one JSON file in the log folder, rewritten as the search goes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec

from strop.log.reader import try_lock
from strop.log.writer import open_to_append
from strop.programs.saving import State
from strop.runtime.encoding import salvage, to_json
from strop.runtime.secrets import redact_keys
from strop.runtime.system.files import write_whole
from strop.runtime.system.formats import JsonFormat
from strop.runtime.usage import Spend, Usage
from strop.stats.paired import Verdict

FORMAT = JsonFormat("strop.search", 2, "a search")
SUFFIX = ".search.json"

SearchStatus = Literal["running", "complete", "partial", "interrupted", "failed"]
"""A search is partial if a budget or an outage cut it short."""

SearchVerdict = Literal[Verdict, "unconfirmed", "unchanged", "cheaper"]
"""Unconfirmed if the held-out rows gave no verdict, unchanged if nothing beat the original, and
cheaper if the winner costs less and is shown to stay within a margin."""


class TrialRecord(msgspec.Struct, frozen=True, kw_only=True):
    """One candidate. Number 0 is the original."""

    number: int
    parents: list[int]
    note: str
    status: Literal["kept", "dropped", "chosen"]
    score: float | None
    """Its score on the rows it ran on, which chose the winner and so overstate the gain."""
    scores: dict[str, float | None]
    """The same for each metric."""
    rows: int
    scored_on: Literal["val", "train"] | None
    """Training rows count only if it ran on no validation row."""
    failures: int
    spend: Usage
    """What the whole search had used when this candidate was first scored, or else made."""
    usage: Usage | None = None
    """What the candidate itself used on its `rows`."""
    cost_per_row: float | None = None
    """Without the rows that the provider failed."""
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
    verdict: Verdict
    improved: int
    regressed: int


class Saving(msgspec.Struct, frozen=True, kw_only=True):
    """What the winner of a search for a cheaper program saves, on the held-out rows."""

    holds: bool
    """Whether it is shown to cost less, and to stay within every margin."""
    margin: dict[str, float]
    worst_loss: dict[str, float | None]
    """For each metric, the largest loss that is not ruled out with 95% confidence."""
    before: float
    """Dollars for a call of the original."""
    after: float
    share: float
    """The part of the original's cost that is saved. `ci` is its 95% interval."""
    ci: tuple[float, float]
    payback: int | None
    """The calls after which the saving has paid for the search, replayed calls included."""
    rows_needed: int | None
    """About how many held-out rows would show it to hold, if it looks as if it does."""


class SearchRecord(msgspec.Struct, frozen=True, kw_only=True):
    format: str = FORMAT.name
    version: int = FORMAT.version
    name: str
    optimizer: str
    created: str
    updated: str
    status: SearchStatus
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
    front_scores: list[dict[str, float | None]] = []
    """For each of those, its scores on the validation rows that they all ran on."""
    spend: dict[str, Spend]
    """By role: solver, judge, confirmation, and the optimizer's own, such as reflection."""
    verdict: SearchVerdict
    held_out: HeldOut | None
    saving: Saving | None = None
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
    write_whole(path, redact_keys(encoded), FORMAT.kind, mode=0o600)


def read_search(path: str | os.PathLike[str]) -> SearchRecord:
    """The record that a `compile` wrote, or is writing."""
    return FORMAT.read(path, SearchRecord)


@contextmanager
def running(path: Path) -> Iterator[None]:
    """Hold a lock, which a killed process loses. It is beside the record, as that gets replaced."""
    try:
        with open_to_append(_lock_of(path)):
            yield
    finally:
        _lock_of(path).unlink(missing_ok=True)


def is_running(path: Path) -> bool:
    """Whether the search that writes this record is still alive."""
    try:
        with _lock_of(path).open("rb") as file:
            return not try_lock(file, exclusive=False)
    except FileNotFoundError:
        return False


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")
