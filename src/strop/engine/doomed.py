"""Stopping a run whose rows all fail alike."""

import itertools
import time
from collections.abc import Iterator

from strop.engine.job import Job
from strop.log.records import Sample
from strop.programs.module import Module
from strop.runtime.errors import Failure, MetricError, StropError

ROWS = 16
LATER_ROWS, LOOKAHEAD = 8, 10_000
SLOW_ROWS, SLOW_SECONDS = 3, 60.0  # where each failure is a long wait for the provider


class DoomedError(StropError):
    """No row can succeed: the first ones all met `failure`, or no answer could match a label."""

    stops_run = True

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.failure = failure


class FailureWatch:
    """Follows a run until anything works, or its first rows have all failed in one way.

    They are the first to begin, not to end: a failure is often quicker than an answer. Sorted
    data may begin with all of its bad rows, so some from further on must fail too.
    """

    def __init__(self, program: Module, searching: bool, on: bool) -> None:
        self.program, self.searching, self.on = program, searching, on
        self._began = time.monotonic()
        self._failed: list[bool] = []
        self._kinds: set[str] = set()
        self._enough = 0  # how many must fail, once the first ones have
        self._waiting: Iterator[Job] = iter(())
        self._reordered: list[Job] = []

    def order(self, jobs: Iterator[Job]) -> Iterator[Job]:
        """`jobs`, with some later ones brought forward once the first have failed."""
        if self.on and not self.searching:
            self._waiting = jobs
            while not self._reordered and (job := next(jobs, None)):
                yield job
            reordered, self._reordered = self._reordered, []
            yield from reordered
        yield from jobs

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
        if not self._enough and sum(self._failed[:ROWS]) == ROWS:
            self._enough = len(self._failed) + self._bring_forward()
        count = SLOW_ROWS if slow else self._enough
        if count and sum(self._failed[:count]) == count:
            self.on = False
            raise DoomedError(
                f"The first {count} rows all failed alike, so the run was stopped: {failure}\n"
                "To go on whatever fails, set max_errors in concurrency=Concurrency(...).",
                failure,
            )

    def _bring_forward(self) -> int:
        """Put evenly spaced jobs next in line, and say how many."""
        ahead = list(itertools.islice(self._waiting, LOOKAHEAD))
        spaced = range(len(ahead))[:: -max(1, len(ahead) // LATER_ROWS)][:LATER_ROWS]
        self._reordered = [ahead.pop(at) for at in spaced] + ahead
        return len(spaced)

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
