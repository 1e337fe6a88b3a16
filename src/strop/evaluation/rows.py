"""An evaluation row by row: the unit that intervals, pairs and groups are made of."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from strop.log.records import MetricInfo, Sample
from strop.log.tally import Scores
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError, DataError, suggest
from strop.signatures.field import TARGET, answer_names

if TYPE_CHECKING:
    from strop.evaluation.result import Evaluation


def scores_of(evaluation: "Evaluation") -> Scores:
    if evaluation.metric is None:
        raise ConfigError(
            f"The run {evaluation.name!r} has answers but no scores. Score it with task.score()."
        )
    return evaluation.tally.scores[evaluation.metric]


def metric_of(evaluation: "Evaluation") -> MetricInfo | None:
    metrics = evaluation.log.start.metrics
    return next((metric for metric in metrics if metric.name == evaluation.metric), None)


def by_row(evaluation: "Evaluation") -> Iterator[list[Sample]]:
    """The samples of each row that has any."""
    return (list(row) for _, row in itertools.groupby(evaluation.samples(), attrgetter("row")))


def scored_rows(
    evaluation: "Evaluation", worst: float | None = None
) -> Iterator[tuple[float, list[Sample]]]:
    """Each row that has a score, as its mean over epochs and its samples."""
    means = scores_of(evaluation).row_means(worst)
    for samples in by_row(evaluation):
        if (mean := means[samples[0].row]) is not None and not math.isnan(mean):
            yield mean, samples


def target_columns(evaluation: "Evaluation") -> list[str]:
    """The columns that the metric reads, or for a user's function, those that it likely does."""
    start, metric = evaluation.log.start, metric_of(evaluation)
    if metric and metric.targets:
        return metric.targets
    spare = [name for name in start.data.columns if name not in (*start.inputs, "id")]
    return [TARGET] if TARGET in spare else [n for n in spare if n in start.outputs] or spare


def pick(values: dict[str, Any], names: Sequence[str]) -> Any:
    """The bare value for one name, a dict for several and `None` for none."""
    if len(names) == 1:
        return values.get(names[0])
    return {name: values.get(name) for name in names} or None


def answer_of(sample: Sample) -> Any:
    """What the program answered, without its reasoning."""
    return pick(sample.outputs, answer_names(sample.outputs)) if sample.outputs else None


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


def take(values: Sequence[Any] | None, positions: Iterable[int]) -> Any:
    return None if values is None else [values[position] for position in positions]
