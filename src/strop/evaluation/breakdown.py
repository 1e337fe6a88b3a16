"""One run's score in parts: by a column, and over its epochs."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from strop.evaluation.rows import answer_of, check_column, groups_of
from strop.evaluation.scored import ScoredLog
from strop.log.records import Sample
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError
from strop.stats.mean import Mean
from strop.stats.statistic import Clusters, take

if TYPE_CHECKING:
    import pandas as pd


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


def breakdown(run: ScoredLog, by: str, cluster: str | None = None) -> Iterator[Part]:
    check_column("by", by, run.log.start.data.columns)
    clusters = run.units(cluster)
    values, cells, failures = [], [], []
    for value, samples in run.scored_rows():
        values.append(value)
        cells.append(samples[0].data.get(by))
        failures.append(sum(sample.failure is not None for sample in samples))
    for cell, rows in groups_of(cells):
        own = take(values, rows)
        ci = run.statistic.interval(own, take(clusters, rows))
        yield Part(cell, len(rows), run.statistic.estimate(own), *ci, sum(take(failures, rows)))


def stability(run: ScoredLog, threshold: float | None = None) -> Iterator[Stability]:
    sign = run.statistic.scale.sign
    if threshold is None and sign < 0:
        raise ConfigError(
            f"Lower is better for {run.metric}, so say which scores pass: threshold=..."
        )
    metric, least = str(run.metric), 1.0 if threshold is None else sign * threshold

    def passed(sample: Sample) -> bool:
        mark = sample.mark(metric)
        return mark is not None and mark.value is not None and sign * mark.value >= least

    for value, samples in run.scored_rows():
        marked = [each for each in samples if (mark := each.mark(metric)) and mark.applicable]
        answers = Counter(to_text(answer_of(sample)) for sample in marked if not sample.error)
        epochs, passes = len(marked), sum(map(passed, marked))
        agreement = max(answers.values(), default=0) / epochs
        score, stable = run.statistic.score(value), passes in (0, epochs)
        yield Stability(marked[0].id, epochs, passes, score, len(answers), agreement, stable)


def tries(run: ScoredLog, threshold: float | None = None) -> Iterator[Tries]:
    """Both are unbiased: they count the ways to draw `k` of a row's epochs."""

    def figures(chances: list[float], clusters: Clusters) -> tuple[float, float, float]:
        return Mean().estimate(chances), *Mean().interval(chances, clusters)

    counts, units = [(row.epochs, row.passes) for row in stability(run, threshold)], run.units()
    for k in range(1, max((n for n, _ in counts), default=0) + 1):
        rows = [row for row, (n, _) in enumerate(counts) if n >= k]
        once = [1 - _all_among(n - c, n, k) for n, c in take(counts, rows)]
        always = [_all_among(c, n, k) for n, c in take(counts, rows)]
        yield Tries(k, *figures(once, take(units, rows)), *figures(always, take(units, rows)))


@lru_cache(maxsize=4096)
def _all_among(some: int, epochs: int, k: int) -> float:
    return math.comb(some, k) / math.comb(epochs, k)


def as_frame(kind: type[Part | Stability | Tries], lines: Iterator[Any]) -> "pd.DataFrame":
    """A table that is indexed by the first field."""
    import pandas as pd

    names = [field.name for field in fields(kind)]
    return pd.DataFrame(list(map(astuple, lines)), columns=names).set_index(names[0])
