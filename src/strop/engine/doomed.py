"""Stopping a run whose rows all fail alike."""

import time

from strop.engine.job import Job
from strop.log.records import Sample
from strop.programs.module import Module
from strop.runtime.errors import Failure, MetricError, StropError

ROWS = 16
SLOW_ROWS, SLOW_SECONDS = 3, 60.0  # where each failure is a long wait for the provider


class DoomedError(StropError):
    """No row can succeed: the first ones all met `failure`, or no answer could match a label."""

    stops_run = True

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.failure = failure


class FailureWatch:
    """Follows a run until anything works, or its first rows have all failed in one way.

    They are the first to begin, not to end: a failure is often quicker than an answer.
    """

    def __init__(self, program: Module, searching: bool, on: bool) -> None:
        self.program, self.searching, self.on = program, searching, on
        self._began = time.monotonic()
        self._failed: list[bool] = []
        self._kinds: set[str] = set()

    def begin(self) -> int:
        self._failed.append(False)
        return len(self._failed) - 1

    def end(self, number: int, job: Job, sample: Sample) -> None:
        """Raises `DoomedError` if the run should stop."""
        failure = sample.failure
        kind = failure and self._kind(job, sample, failure)
        if not (failure and kind) or self._kinds - {kind}:
            self.on = False
            return
        self._kinds.add(kind)
        self._failed[number] = True
        slow = failure.provider_failed and time.monotonic() - self._began > SLOW_SECONDS
        if sum(self._failed[: (count := SLOW_ROWS if slow else ROWS)]) == count:
            self.on = False
            raise DoomedError(
                f"The first {count} rows all failed alike, so the run was stopped: {failure}\n"
                "To go on whatever fails, set max_errors in concurrency=Concurrency(...).",
                failure,
            )

    def _kind(self, job: Job, sample: Sample, failure: Failure) -> str | None:
        """What failures that are alike share, or `None` if this one says nothing of other rows."""
        if sample.error and job.earlier and not job.redo:
            return None  # it is in the log, and the run was resumed in spite of it
        if self.searching and job.program is not self.program and sample.error:
            return None  # other candidates may work
        if failure.provider_failed:
            return "provider"
        if sample.error and any(mark.value is not None for mark in sample.marks.values()):
            return None  # a metric scores failures, so they are what is being measured
        if self.searching:  # bad answers are what it is there to mend, but not a bug
            return str(failure) if failure.cause in (MetricError.cause, StropError.cause) else None
        own = failure.cause in (MetricError.cause, StropError.cause)
        return failure.cause + failure.message.partition(":")[0][:24] * own
