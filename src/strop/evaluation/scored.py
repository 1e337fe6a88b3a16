"""A log as one metric scored it. Every analysis and comparison reads a run through this."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from strop.evaluation.rows import check_column, cluster_labels
from strop.log.reader import Log
from strop.log.records import RunStatus, Sample
from strop.log.totals import Scores, Totals
from strop.runtime.errors import ConfigError, suggest
from strop.runtime.usage import Usage, total
from strop.signatures.field import TARGET
from strop.stats.mean import Mean
from strop.stats.sequential import Stopping, can_stop
from strop.stats.statistic import LEVEL, Clusters, Interval, Statistic
from strop.stats.units import units_of

_MANY = 0.05


class ScoredLog:
    """The figures and rows of a run, by the `metric` that is named or else by its first."""

    def __init__(self, log: Log, metric: str | None = None) -> None:
        self.log = log
        self.metric = metric or next((info.name for info in log.start.metrics), None)

    @cached_property
    def totals(self) -> Totals:
        return Totals.of(self.log)

    def loaded(self) -> Self:
        """Read the totals now, so that they no longer depend on the file."""
        _ = self.totals, self.status
        return self

    def __getitem__(self, metric: str) -> Self:
        if metric not in (known := self.totals.scores):
            listed = ", ".join(known) or "none"
            raise ConfigError(
                f"No metric {metric!r} (there are: {listed}).{suggest(metric, known)}"
            )
        if metric == self.metric:
            return self
        view = type(self)(self.log, metric)
        view.totals, view.status = self.totals, self.status
        return view

    @property
    def name(self) -> str:
        return self.log.start.name

    @property
    def log_path(self) -> Path | None:
        return self.log.path

    @property
    def n_rows(self) -> int:
        return self.log.start.data.rows

    @property
    def n_samples(self) -> int:
        return self.n_rows * self.log.start.epochs

    @cached_property
    def status(self) -> RunStatus:
        """`"complete"`, `"running"`, or `"partial"` if it stopped before every row was scored.

        It is `"decided"` if it stopped because its comparison with a baseline was settled.
        """
        if self.log.is_being_written():
            return "running"
        if self.stopping and self.stopping.stopped_at == self.totals.finished:
            return "decided"
        return "complete" if self.totals.finished == self.n_samples else "partial"

    @property
    def stopping(self) -> Stopping | None:
        return self.log.end.stopping if self.log.end else None

    @property
    def provisional(self) -> bool:
        """Whether rows are missing that could change what its scores say."""
        return self.status in ("partial", "running")

    @property
    def stop_reason(self) -> str | None:
        """Why a partial run is partial."""
        if self.status != "partial":
            return None
        if not self.log.end:
            return "its process ended, or the log was cut off"
        lost = "lines of the log are damaged" if self.log.damaged else "some rows have no answer"
        return self.log.end.stopped or lost

    @property
    def metric_scores(self) -> Scores:
        if self.metric is None:
            raise ConfigError(
                f"The run {self.name!r} has answers but no scores. Score it with task.score()."
            )
        return self.totals.scores[self.metric]

    @property
    def statistic(self) -> Statistic[Any]:
        return self.metric_scores.statistic if self.metric else Mean()

    @property
    def higher_is_better(self) -> bool:
        return self.statistic.scale.higher_is_better

    @cached_property
    def scores(self) -> list[float | None]:
        """Row by row, then by epoch. `None` is a sample that has no score, as when it failed."""
        return self.metric_scores.given() if self.metric else [None] * self.n_samples

    @cached_property
    def row_values(self) -> list[Any]:
        """What the statistic takes of each row that has a score."""
        values = self.metric_scores.by_row(self.statistic) if self.metric else ()
        return [value for value in values if value is not None]

    @cached_property
    def mean_score(self) -> float | None:
        """The statistic over the rows, with failures counted in. `None` if it is undefined."""
        estimate = self.statistic.estimate(self.row_values)
        return None if math.isnan(estimate) else estimate

    @cached_property
    def ci(self) -> Interval:
        """The 95% interval of `mean_score`. Rows with the same inputs count as one."""
        return self.interval()

    def interval(self, *, cluster: str | None = None, level: float = LEVEL) -> Interval:
        """Like `ci`. Rows with the same value in the `cluster` column count as one too."""
        statistic, values, units = self.statistic, self.row_values, self.units(cluster)
        if values and self.stopping and self.stopping.stopped_at and can_stop(statistic, values):
            return self.stopping.interval(values, units, level)
        return statistic.interval(values, units, level)

    def units(self, cluster: str | None = None) -> Clusters:
        """For each row that has a score, a label that it shares with those it is related to."""
        check_column("cluster", cluster, self.log.start.data.columns)
        values = self.metric_scores.by_row(self.statistic) if self.metric else ()
        same = [self.totals.units[row] for row, value in enumerate(values) if value is not None]
        if not (cluster := cluster or self.log.start.cluster):
            return units_of(same)
        cells = (samples[0].data.get(cluster) for _, samples in self.scored_rows())
        return units_of(same, cluster_labels(cells))

    @property
    def n_run_errors(self) -> int:
        return self.totals.run_errors

    @property
    def n_metric_errors(self) -> int:
        return self.totals.metric_errors

    @property
    def n_not_applicable(self) -> int:
        """The samples that the metric had nothing to say of, and that its score leaves out."""
        return self.metric_scores.not_applicable if self.metric else 0

    @property
    def flattered(self) -> bool:
        """Whether many samples failed, on a scale with no known worst score to count them as."""
        if not isinstance(statistic := self.statistic, Mean) or not self.metric:
            return False
        has_floor = self.higher_is_better and statistic.scale.worst == 0
        return not has_floor and self.metric_scores.failed > _MANY * self.n_samples

    @property
    def usage(self) -> Usage:
        """What the solver and the judges used, with replayed calls at their original size."""
        return total(spend.used for spend in self.totals.spend.values())

    @property
    def spent(self) -> Usage:
        """What was really paid for."""
        return total(spend.spent for spend in self.totals.spend.values())

    def samples(self) -> Iterator[Sample]:
        """The samples in order, read one at a time."""
        return (sample for _, sample in self.log.read_samples(Sample))

    def scored_rows(
        self, statistic: Statistic[Any] | None = None
    ) -> Iterator[tuple[Any, list[Sample]]]:
        """Each row that has a score, as its value for the statistic and its samples.

        A `statistic` is given to compare runs, and then "not applicable" counts as a failure.
        """
        scores = self.metric_scores.compared() if statistic else self.metric_scores
        values = list(scores.by_row(statistic or self.statistic))
        for row, samples in itertools.groupby(self.samples(), attrgetter("row")):
            if values[row] is not None:
                yield values[row], list(samples)

    @property
    def target_columns(self) -> list[str]:
        """The columns that the metric reads, or for a user's function, those it likely does."""
        start = self.log.start
        own = next((info for info in start.metrics if info.name == self.metric), None)
        if read := self.metric and (own or self.metric_scores.metric).targets:
            return read
        spare = [name for name in start.data.columns if name not in (*start.inputs, "id")]
        return [TARGET] if TARGET in spare else [n for n in spare if n in start.outputs] or spare
