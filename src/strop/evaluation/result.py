"""The result of a run, which is a view of its log."""

import math
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from strop.display.text import facts_as_html, facts_as_text
from strop.evaluation import breakdown, checks, summary
from strop.evaluation.confusion import Confusion, confusion
from strop.log.reader import Log
from strop.log.records import Sample, Status, TracedSample
from strop.log.tally import Tally
from strop.runtime.errors import ConfigError, suggest
from strop.runtime.files import write_whole
from strop.runtime.trace import Trace
from strop.runtime.usage import Usage
from strop.stats.intervals import interval

if TYPE_CHECKING:
    import pandas as pd


def read_log(path: str | os.PathLike[str]) -> "Evaluation":
    """The evaluation in a log, whether it is finished, stopped or still running.

    >>> read_log("logs/2027-01-02T09-30-00_triage_3fa2c1.jsonl").mean_score
    """
    return Evaluation(Log.read(Path(path).expanduser().absolute())).tallied()


class Evaluation:
    """Scores, failures and usage. Print it for a summary.

    With several metrics its scores are the first one's, and `evaluation["name"]` has another's.
    """

    def __init__(self, log: Log, metric: str | None = None) -> None:
        self.log = log
        self.metric = metric or next((info.name for info in log.start.metrics), None)

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.log)

    def tallied(self) -> Self:
        """Read the totals now, so that they no longer depend on the file."""
        _ = self.tally, self.status
        return self

    def __getitem__(self, metric: str) -> "Evaluation":
        if metric not in (known := self.tally.scores):
            listed = ", ".join(known) or "none"
            raise ConfigError(
                f"No metric {metric!r} (there are: {listed}).{suggest(metric, known)}"
            )
        if metric == self.metric:
            return self
        view = Evaluation(self.log, metric)
        view.tally, view.status = self.tally, self.status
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
    def status(self) -> Status:
        """`"complete"`, `"running"`, or `"partial"` if it stopped before every row was scored."""
        if self.log.is_being_written():
            return "running"
        return "complete" if self.tally.finished == self.n_samples else "partial"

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
    def higher_is_better(self) -> bool:
        return not self.metric or self.tally.scores[self.metric].higher_is_better

    @cached_property
    def scores(self) -> list[float | None]:
        """Row by row, then by epoch. `None` is a sample that failed or was not reached."""
        return self.tally.scores[self.metric].given() if self.metric else [None] * self.n_samples

    @cached_property
    def _row_scores(self) -> list[float]:
        means = self.tally.scores[self.metric].row_means() if self.metric else []
        return [mean for mean in means if mean is not None and not math.isnan(mean)]

    @cached_property
    def mean_score(self) -> float | None:
        """The mean over rows, with failures counted in. `None` if no row has a score."""
        rows = self._row_scores
        return math.fsum(rows) / len(rows) if rows else None

    @cached_property
    def ci(self) -> tuple[float, float]:
        """The 95% interval of `mean_score`, with the row as the unit."""
        return interval(self._row_scores, higher_is_better=self.higher_is_better)

    @property
    def n_run_errors(self) -> int:
        return self.tally.run_errors

    @property
    def n_metric_errors(self) -> int:
        return self.tally.metric_errors

    @property
    def usage(self) -> Usage:
        """What the solver and the judges used, with replayed calls at their original size."""
        return self.tally.solver_usage + self.tally.judge_usage

    @property
    def spent(self) -> Usage:
        """What was really paid for."""
        return self.tally.solver_spent + self.tally.judge_spent

    def samples(self) -> Iterator[Sample]:
        """The samples in order, read one at a time."""
        return (sample for _, sample in self.log.read_samples(Sample))

    def get_samples(self) -> "pd.DataFrame":
        """A line for each row and epoch: the data's columns, then result, score and usage."""
        from strop.evaluation.frames import samples_frame

        return samples_frame(self)

    def get_cost(self) -> "pd.DataFrame":
        """Calls, tokens and cost, with a line for the solver and one for the judge."""
        from strop.evaluation.frames import cost_frame

        return cost_frame(self)

    def trace(self, id: int | str, epoch: int = 1) -> Trace:
        """One sample's calls, with the solver's `messages` and the `judge_messages`."""
        epochs = self.log.start.epochs
        if (row := self._rows_by_id.get(str(id))) is not None and 1 <= epoch <= epochs:
            for _, sample in self.log.read_samples(TracedSample, [row * epochs + epoch - 1]):
                return sample.trace
        raise ConfigError(f"There is no sample with id {id!r} in epoch {epoch}.")

    @cached_property
    def _rows_by_id(self) -> dict[str, int]:
        return {str(sample.id): sample.row for sample in self.samples()}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a copy of the whole log."""
        with self.log.open() as file:
            return write_whole(path, file.read(), mode=0o600)

    def to_dict(self) -> dict[str, Any]:
        """The summary as JSON data."""
        return summary.as_data(self)

    def interval(self, *, cluster: str | None = None, level: float = 0.95) -> tuple[float, float]:
        """Like `ci`. Rows with the same value in the `cluster` column count as related."""
        return breakdown.clustered_interval(self, cluster, level)

    def breakdown(self, by: str, *, cluster: str | None = None) -> "pd.DataFrame":
        """The score and its interval for each value of a column.

        >>> evaluation.breakdown(by="language").loc["fr", "score"]
        """
        parts = breakdown.breakdown(self, by, cluster)
        return breakdown.as_frame(breakdown.Part, parts).rename_axis(by)

    def confusion(self, output: str | None = None, *, target: str | None = None) -> Confusion:
        """Targets against answers for an enum or bool output, with precision and recall."""
        return confusion(self, output, target)

    def stability(self, *, threshold: float | None = None) -> "pd.DataFrame":
        """How each row fared over its epochs. A score passes at `threshold`, by default 1."""
        return breakdown.as_frame(breakdown.Stability, breakdown.stability(self, threshold))

    def pass_at_k(self, *, threshold: float | None = None) -> "pd.DataFrame":
        """For each k up to the epochs, the chance of a pass in any of k tries, and in all k."""
        return breakdown.as_frame(breakdown.Tries, breakdown.tries(self, threshold))

    def assert_score(self, limit: float) -> None:
        """Fail a test, showing the worst rows, if the run is partial or scores worse than this."""
        __tracebackhide__ = True
        checks.assert_score(self, limit)

    def __repr__(self) -> str:
        return facts_as_text(summary.title(self), summary.facts(self))

    def _repr_html_(self) -> str:
        return facts_as_html(summary.title(self), summary.facts(self))
