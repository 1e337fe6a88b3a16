"""The cells of rows: picking them out, showing them, and grouping rows by them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from strop.log.records import Sample, Start
from strop.runtime.encoding import digest, to_text
from strop.runtime.errors import DataError, suggest
from strop.signatures.field import answer_names


class RowNames:
    """Names one run's rows, in order, so that they pair with those of the runs in `starts`."""

    def __init__(self, starts: Sequence[Start]) -> None:
        self.by_id = all(start.data.has_ids for start in starts)
        # Programs that take different inputs key a row apart, so it is known by the columns.
        taken = {frozenset(start.inputs) & frozenset(start.data.columns) for start in starts}
        common = frozenset().union(*taken).intersection(*(start.data.columns for start in starts))
        # With less than all of one program's inputs, pairing would come down to position.
        whole = any(own and own <= common for own in taken)
        self._columns = sorted(common) if len(taken) > 1 and whole else None
        self._met: Counter[str] = Counter()

    def of(self, sample: Sample) -> tuple[str, str]:
        """The row's name, and a digest of its inputs."""
        given, _, occurrence = sample.key.partition("#")
        if self._columns:
            given = digest([to_text(sample.data.get(name)) for name in self._columns])
            self._met[given] += 1
            occurrence = str(self._met[given])
        return str(sample.id) if self.by_id else f"{given}#{occurrence}", given


def pick(values: dict[str, Any], names: Sequence[str]) -> Any:
    """The bare value for one name, a dict for several and `None` for none."""
    if len(names) == 1:
        return values.get(names[0])
    return {name: values.get(name) for name in names} or None


def answer_of(sample: Sample) -> Any:
    """What the program answered, without its reasoning."""
    return pick(sample.outputs, answer_names(sample.outputs)) if sample.outputs else None


def has_failed(samples: Iterable[Sample], metric: str | None) -> bool:
    """Whether a row lacks a score in some epoch because the program or the metric failed."""
    marks = ((sample, sample.mark(metric)) for sample in samples)
    return any(
        mark and mark.value is None and (sample.error or mark.error) for sample, mark in marks
    )


def is_lost(samples: Iterable[Sample], metric: str | None) -> bool:
    """Whether a row's score says nothing of the program, as the provider or the judge failed."""
    for sample in samples:
        mark = sample.mark(metric)
        failure = sample.error or (mark and mark.error)
        if failure and (failure.provider_failed or (sample.judge_usage.calls and not sample.error)):
            return True
    return False


def shown(value: Any, error: str | None = None) -> str:
    """A row's inputs, target or output for a table's cell."""
    if error:
        return f"[{error}]"
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    return "" if value is None else to_text(value)


def check_column(keyword: str, column: object, columns: Iterable[str]) -> None:
    known = list(dict.fromkeys(columns))
    if column is not None and column not in known:
        raise DataError(
            f"{keyword}={column!r} is not a column of the data (found: {', '.join(known)})."
            f"{suggest(str(column), known)}"
        )


def cluster_labels(cells: Iterable[Any]) -> list[Hashable]:
    """A row whose cell is empty is related to no other."""
    return [n if cell in (None, "") else to_text(cell) for n, cell in enumerate(cells)]


def groups_of(cells: Iterable[Any]) -> list[tuple[Any, list[int]]]:
    """Each distinct cell with its positions, the most frequent first."""
    groups: dict[str, tuple[Any, list[int]]] = {}
    for position, cell in enumerate(cells):
        groups.setdefault(to_text(cell), (cell, []))[1].append(position)
    return sorted(groups.values(), key=lambda group: -len(group[1]))
