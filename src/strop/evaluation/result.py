"""The result of a run, which is a view of its log."""

import os
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from strop.display.checks import enforce
from strop.display.report import Report, Reported
from strop.evaluation import breakdown, shortfall, summary
from strop.evaluation.confusion import Confusion, Labelling
from strop.evaluation.scored import ScoredLog
from strop.log.reader import Log, read_start
from strop.log.records import LOG_FILE, TracedSample
from strop.runtime.calls.scope import log_dir
from strop.runtime.calls.trace import Trace
from strop.runtime.errors import ConfigError, StorageError, suggest
from strop.runtime.system.files import write_whole

if TYPE_CHECKING:
    import pandas as pd


def read_log(path: str | os.PathLike[str]) -> "Evaluation":
    """The evaluation in a log, whether it is finished, stopped or still running.

    >>> read_log("logs/2027-01-02T09-30-00_triage_3fa2c1.jsonl").mean_score
    """
    return Evaluation(Log.read(Path(path).expanduser().absolute())).loaded()


def find_run(
    run: str | os.PathLike[str], dir: str | os.PathLike[str] | None = None, *, whole: bool = False
) -> "Evaluation":
    """The run in this file, or else the newest of this name, which can be asked to be `whole`."""
    if Path(run).expanduser().is_file() or os.fspath(run).endswith(".jsonl"):
        return read_log(run)
    name, folder, starts = os.fspath(run), log_dir(dir), {}
    for path in folder.glob("*.jsonl"):
        with suppress(StorageError):
            starts[path] = read_start(path)

    def age(path: Path) -> tuple[datetime, float]:  # a checkout gives all files the same time
        return datetime.fromisoformat(starts[path].created), path.stat().st_mtime

    named = sorted((path for path in starts if starts[path].name == name), key=age, reverse=True)
    for found in map(read_log, named):
        if found.status == "complete" or not whole:
            return found
    nearest = "" if named else suggest(name, {start.name for start in starts.values()})
    kind = "complete run" if named else "run"
    raise ConfigError(f"{name!r} is no file, nor the name of a {kind} in {folder}.{nearest}")


class Evaluation(ScoredLog, Reported):
    """Scores, failures and usage. Print it for a summary.

    With several metrics its scores are the first one's, and `evaluation["name"]` has another's.
    """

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
        """Write a copy of the whole log. It replaces only an earlier copy."""
        with self.log.open() as file:
            data = file.read()
        LOG_FILE.check(path)
        if (old := Path(path).expanduser()).exists() and not data.startswith(old.read_bytes()):
            raise StorageError(
                f"{old} is the log of another run, or of more of this one, so strop will not "
                "overwrite it. Name another file, or remove that one."
            )
        return write_whole(path, data, LOG_FILE, mode=0o600)

    def to_dict(self) -> dict[str, Any]:
        """The summary as JSON data."""
        return summary.as_data(self)

    def breakdown(self, by: str, *, cluster: str | None = None) -> "pd.DataFrame":
        """The score and its interval for each value of a column.

        >>> evaluation.breakdown(by="language").loc["fr", "score"]
        """
        parts = breakdown.breakdown(self, by, cluster)
        return breakdown.as_frame(breakdown.Part, parts).rename_axis(by)

    def confusion(self, output: str | None = None, *, target: str | None = None) -> Confusion:
        """Targets against answers for an enum or bool output, with precision and recall."""
        labelling = Labelling.of(self, output, target)
        return labelling.matrix(Counter(map(labelling.cell, self.samples())))

    def stability(self, *, threshold: float | None = None) -> "pd.DataFrame":
        """How each row fared over its epochs. A score passes at `threshold`, by default 1."""
        return breakdown.as_frame(breakdown.Stability, breakdown.stability(self, threshold))

    def pass_at_k(self, *, threshold: float | None = None) -> "pd.DataFrame":
        """For each k up to the epochs, the chance of a pass in any of k tries, and in all k."""
        return breakdown.as_frame(breakdown.Tries, breakdown.tries(self, threshold))

    def assert_score(self, limit: float) -> None:
        """Fail a test, showing the worst rows, if the run is partial or scores worse than this."""
        __tracebackhide__ = True
        if (check := shortfall.score_check(self, limit)).outcome != "passed":
            enforce([check], shortfall.shortfall(self))

    def report(self) -> Report:
        return summary.as_report(self)
