"""The cells of rows: picking them out, showing them, and grouping rows by them."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from strop.log.records import Sample
from strop.runtime.encoding import to_text
from strop.runtime.errors import DataError, suggest
from strop.signatures.field import answer_names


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
    marks = ((sample, sample.marks.get(metric or "")) for sample in samples)
    return any(
        mark and mark.value is None and (sample.error or mark.error) for sample, mark in marks
    )


def is_lost(samples: Iterable[Sample], metric: str | None) -> bool:
    """Whether a row's score says nothing of the program, as the provider or the judge failed."""
    for sample in samples:
        mark = sample.marks.get(metric or "")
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
