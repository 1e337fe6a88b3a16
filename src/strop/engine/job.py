"""One program on one row in one epoch: solve it, score it, and record what happened."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from strop.data.dataset import Dataset, Example
from strop.engine.replay import LoggedReplies
from strop.log.records import Judging, Mark, TracedSample
from strop.programs.module import Module
from strop.runtime.calls.scope import SCOPE, Scope
from strop.runtime.calls.trace import Branch, Recorder, Trace, usage_of
from strop.runtime.errors import ConfigError, Failure, StropError, TimedOutError
from strop.runtime.score import Score
from strop.scoring.metric import Metric
from strop.signatures.field import Field
from strop.signatures.record import (
    Prediction,
    Row,
    fields_of,
    input_columns,
    model_of,
    row_with_inputs,
    typed_prediction,
    unshared,
)
from strop.signatures.restoring import restore, types_in
from strop.signatures.signature import as_prediction

_TICKS = 20  # a row's timeout is kept to within one part in this many


class Job(msgspec.Struct, frozen=True):
    """If there is an `earlier` sample its answer is scored again, unless `redo` is set.

    With `replay`, whichever is done gets the replies that it got in that sample.
    """

    program: Module
    dataset: Dataset
    example: Example
    epoch: int = 1
    earlier: TracedSample | None = None
    redo: bool = False
    replay: bool = False

    def client(self, client: Any) -> Any:
        """What this job's requests go to, given the run's client."""
        if self.replay and self.earlier:
            return LoggedReplies(client, self.earlier, judging=not self.redo)
        return client

    def blank(self) -> TracedSample:
        """The sample that this job fills in. What was spent on it before is kept."""
        example, earlier = self.example, self.earlier
        if earlier and not self.redo:
            return replace(earlier, data=vars(example.row), marks={}, judge_events=[])
        sample = TracedSample(example.index, self.epoch, example.id, example.key, vars(example.row))
        if earlier:
            sample.spent, sample.judge_spent = earlier.spent, earlier.judge_spent
            sample.user_spent = earlier.user_spent
        return sample

    async def expected(self, fields: Mapping[str, Field]) -> Row:
        """The row, with its labels as the types of `fields`. A Ray worker asks the driver."""
        return self.dataset.expected(self.example, fields)


async def perform(
    job: Job,
    sample: TracedSample,
    metrics: Mapping[str, Metric],
    scope: Scope,
    timeout: float | None,
) -> None:
    """Fill in `sample`. If the run is stopped meanwhile, it holds what was done so far."""
    draws = f"{sample.key}@{sample.epoch}"
    if not job.earlier or job.redo:
        prediction = await _solve(job, sample, _enter(scope, draws), timeout)
    elif sample.outputs is None:
        prediction = None
    elif (prediction := restore(sample.outputs, sample.types, job.program.__signatures__)) is None:
        if any(metric.runs_user_code for metric in metrics.values()):  # it would misjudge the JSON
            raise ConfigError(
                f"The stored answer to row {sample.id} cannot be scored again, as its types "
                f"({', '.join(sample.types.values())}) cannot be rebuilt from JSON. Return a "
                "pydantic model, and annotate `forward` with it."
            )
        prediction = Prediction(sample.outputs)
    if not metrics:
        return
    row = job.example.row
    if prediction is not None and not job.program.interface.outputs:
        row = await job.expected(fields_of(prediction))
    recorder = _enter(scope, f"{draws}/judge")[0]
    try:
        marks = {}
        for name, metric in metrics.items():
            first = len(recorder.events)
            mark = await _mark(metric, prediction, row, sample, recorder, timeout)
            for event in recorder.events[first:]:
                event.note(metric=name)
            marks[name] = labelled(mark, metric, job, row, prediction)
        sample.marks = marks
    finally:
        recorder.closed = True
        sample.judge_events = recorder.events
        sample.judge_usage, spent = usage_of(recorder.events)
        sample.judge_spent += spent


def labelled(
    mark: Mark, metric: Metric, job: Job, row: Row, prediction: Prediction | None = None
) -> Mark:
    """With the labels that the metric's statistic needs, which a failed row has too."""
    if metric.__formula__ is None:
        return mark
    answer = None if mark.value is None else prediction
    return replace(mark, labels=metric.__labels__(job.program.interface, row, answer))


def _enter(scope: Scope, label: str) -> tuple[Recorder, Branch]:
    recorder, branch = Recorder(), Branch(label)
    SCOPE.set(replace(scope, recorder=recorder, branch=branch))  # the task is the engine's own
    return recorder, branch


async def _solve(
    job: Job, sample: TracedSample, recording: tuple[Recorder, Branch], timeout: float | None
) -> Prediction | None:
    recorder, branch = recording
    try:
        work = job.program.acall(**unshared(job.example.inputs))
        prediction = as_prediction(await (_within(timeout, work, recorder) if timeout else work))
        if recorder.outages:  # it was caught, and an apology says nothing of the program
            raise recorder.outages.popitem()[1]
        failure = None
    except BaseException as error:
        prediction, failure = None, _failure(error, recorder)
    finally:
        recorder.closed = True
        # A function that called nothing has left no trace, only the record of its own call.
        sample.events = recorder.events if len(recorder.events) > 1 else []
        sample.usage, spent = usage_of(recorder.events)
        sample.spent += spent
        if recorder.user_events:
            sample.user_events = recorder.user_events
            sample.user_usage, paid = usage_of(recorder.user_events)
            sample.user_spent += paid
    if recorder.stop:
        raise recorder.stop
    if prediction is not None:
        sample.outputs = vars(prediction)
        sample.types = types_in(sample.outputs)
    sample.error = failure
    if len(recorder.events) > 1 and (failed := [e for e in recorder.events if e.error]):
        sample.tool_errors = tuple(
            f"{e.name}: {e.error.message:.200}" for e in failed if e.error and e.kind == "tool"
        )
    cascades = [e.notes["escalated"] for e in recorder.events if e.notes and "escalated" in e.notes]
    sample.escalated = any(cascades) if cascades else None
    sample.latency_ms = branch.clock if recorder.timed else None
    sample.replayed = bool(sample.usage.calls and not spent.calls)
    return prediction


async def _mark(
    metric: Metric,
    prediction: Prediction | None,
    row: Row,
    sample: TracedSample,
    recorder: Recorder,
    timeout: float | None,
) -> Mark:
    trace: Trace | None = sample.trace if metric.sees_trace else None
    if prediction is None and trace is None:
        return Mark()
    if metric.runs_user_code:
        row = row_with_inputs(unshared(vars(row)), input_columns(row))
        if prediction is not None:
            values = unshared(vars(prediction))
            prediction = typed_prediction(values, fields_of(prediction), model_of(prediction))
    first, recorder.outages = len(recorder.events), {}
    try:
        work = metric.score(prediction, row, trace)
        score = Score.of(await (_within(timeout, work, recorder) if timeout else work))
        if recorder.outages:
            raise recorder.outages.popitem()[1]
        judging = Judging.of(recorder.events[first:]) if recorder.events else None
        mark = Mark.of(score, judging)
    except BaseException as error:
        problem = _failure(error, recorder, first).in_metric()
        mark = Mark(error=problem if prediction is not None else None)
    if recorder.stop:
        raise recorder.stop
    return mark


def _failure(error: BaseException, recorder: Recorder, first: int = 0) -> Failure:
    """What to record for an error that ended the events from `first` on.

    One that should end the run is raised or noted instead.
    """
    task = None if isinstance(error, GeneratorExit) else asyncio.current_task()
    cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
    if cancelled or isinstance(error, KeyboardInterrupt | GeneratorExit):
        raise error
    recorder.notice(error)
    calls = [event.error for event in recorder.events[first:] if event.kind == "model"]
    failure = Failure.of(error)
    if recorder.given_up and failure.cause == StropError.cause and calls and calls[-1]:
        failure = calls[-1]  # an SDK has raised an error of its own for it
    return failure.blamed(calls)


async def _within(seconds: float, work: Awaitable[Any], recorder: Recorder) -> Any:
    """Await `work`, for at most `seconds` in which none of its requests is waiting for a slot."""
    loop = asyncio.get_running_loop()
    ticks = 0
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal ticks, timer
        ticks += not recorder.queued
        if ticks < _TICKS:
            timer = loop.call_later(seconds / _TICKS, tick)
        else:
            limit.reschedule(0)

    timer = loop.call_later(seconds / _TICKS, tick)
    try:
        async with asyncio.timeout(None) as limit:
            return await work
    except TimeoutError:
        if not limit.expired():
            raise
    finally:
        timer.cancel()
    raise TimedOutError(f"The row took more than its row_timeout of {seconds:g} s.")
