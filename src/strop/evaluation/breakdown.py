"""One run's score in parts: by a column, and over its epochs."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from statistics import fmean
from typing import TYPE_CHECKING, Any

from strop.evaluation.rows import (
    answer_of,
    check_column,
    cluster_labels,
    groups_of,
    scored_rows,
    scores_of,
    take,
)
from strop.log.records import Sample
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError
from strop.stats.intervals import Interval, interval

if TYPE_CHECKING:
    import pandas as pd

    from strop.evaluation.result import Evaluation


@dataclass(frozen=True)
class Part:
    """The rows that have one `value` in a column, and the 95% interval of their mean score."""

    value: Any
    rows: int
    score: float
    low: float
    high: float
    failures: int


@dataclass(frozen=True)
class Stability:
    """One row over its epochs. `agreement` is the share that gave its commonest answer."""

    id: int | str
    epochs: int
    passes: int
    score: float
    answers: int
    agreement: float
    stable: bool
    """Whether it passed every time or never."""


@dataclass(frozen=True)
class Tries:
    """The chance that a row passes at least once in `k` tries, and that it passes in all."""

    k: int
    pass_at_k: float
    pass_low: float
    pass_high: float
    all_k: float
    all_low: float
    all_high: float


def clustered_interval(evaluation: "Evaluation", cluster: str | None, level: float) -> Interval:
    check_column("cluster", cluster, evaluation.log.start.data.columns)
    rows = [(mean, row[0].data.get(cluster or "")) for mean, row in scored_rows(evaluation)]
    return interval(
        [mean for mean, _ in rows],
        clusters=cluster_labels(cell for _, cell in rows) if cluster else None,
        level=level,
        higher_is_better=evaluation.higher_is_better,
    )


def breakdown(evaluation: "Evaluation", by: str, cluster: str | None = None) -> Iterator[Part]:
    check_column("by", by, evaluation.log.start.data.columns)
    check_column("cluster", cluster, evaluation.log.start.data.columns)
    means, values, related, failures = [], [], [], []
    for mean, samples in scored_rows(evaluation):
        means.append(mean)
        values.append(samples[0].data.get(by))
        related.append(samples[0].data.get(cluster or ""))
        failures.append(sum(sample.failure is not None for sample in samples))
    clusters = cluster_labels(related) if cluster else None
    for value, rows in groups_of(values):
        own = take(means, rows)
        low, high = interval(
            own, clusters=take(clusters, rows), higher_is_better=evaluation.higher_is_better
        )
        yield Part(value, len(rows), fmean(own), low, high, sum(take(failures, rows)))


def stability(evaluation: "Evaluation", threshold: float | None = None) -> Iterator[Stability]:
    sign = 1 if scores_of(evaluation).higher_is_better else -1
    if threshold is None and sign < 0:
        raise ConfigError(
            f"Lower is better for {evaluation.metric}, so say which scores pass: threshold=..."
        )
    metric, least = str(evaluation.metric), 1.0 if threshold is None else sign * threshold

    def passed(sample: Sample) -> bool:
        value = sample.marks[metric].value
        return value is not None and sign * value >= least

    for mean, samples in scored_rows(evaluation):
        marked = [sample for sample in samples if metric in sample.marks]
        answers = Counter(to_text(answer_of(sample)) for sample in marked if not sample.error)
        epochs, passes = len(marked), sum(map(passed, marked))
        agreement = max(answers.values(), default=0) / epochs
        stable = passes in (0, epochs)
        yield Stability(marked[0].id, epochs, passes, mean, len(answers), agreement, stable)


def tries(evaluation: "Evaluation", threshold: float | None = None) -> Iterator[Tries]:
    """Both are unbiased: they count the ways to draw `k` of a row's epochs."""
    counts = [(row.epochs, row.passes) for row in stability(evaluation, threshold)]
    for k in range(1, max((n for n, _ in counts), default=0) + 1):
        once = [1 - math.comb(n - c, k) / math.comb(n, k) for n, c in counts if n >= k]
        always = [math.comb(c, k) / math.comb(n, k) for n, c in counts if n >= k]
        yield Tries(k, fmean(once), *interval(once), fmean(always), *interval(always))


def as_frame(kind: type[Part | Stability | Tries], lines: Iterator[Any]) -> "pd.DataFrame":
    """A table that is indexed by the first field."""
    import pandas as pd

    names = [field.name for field in fields(kind)]
    return pd.DataFrame(list(map(astuple, lines)), columns=names).set_index(names[0])
