"""The one retry loop: how long an attempt may take, and whether and when to make another."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from time import perf_counter
from typing import TypeVar, cast

from msgspec.structs import replace

from strop.models.limiter import Limiter, limiter_for
from strop.models.protocol import ModelProfile, Reply
from strop.runtime.budget import Meter
from strop.runtime.calls.trace import Recorder
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.errors import (
    AccessError,
    BadSampleError,
    ProviderError,
    StropError,
    TimedOutError,
)
from strop.runtime.usage import NO_USAGE

T = TypeVar("T")

MAX_RETRIES = 8
MAX_SECONDS, MAX_PLAIN_SECONDS = 900.0, 30.0
"""No attempt starts later than this, in a run and in a plain call, for which someone is waiting."""

FIRST_WAIT, LONGEST_WAIT = 0.25, 8.0
TIMEOUT = 600.0

_jitter = random.SystemRandom()  # neither follows nor disturbs the user's seed


class Sender:
    """Sends requests and counts their retries. Without a `semaphore`, each model's limiter decides
    how many are out at once.
    """

    plain = False
    """Whether it serves a plain call, and not a run."""

    def __init__(self, meter: Meter | None = None, semaphore: Semaphore | None = None) -> None:
        self.meter = meter
        self.semaphore = semaphore
        self.limiters: set[Limiter] = set()
        self.retries = 0
        self.last_fault = ""

    async def send(
        self,
        name: str,
        profile: ModelProfile,
        attempt: Callable[[], Awaitable[T]],
        recorder: Recorder | None = None,
    ) -> tuple[T, float]:
        """The result of the first attempt that succeeds, and the seconds that it took.

        `attempt` makes one request of any kind to the model `name`. It is called again after a
        timeout or a retryable `ProviderError`. Each attempt must fit the budget, and what the
        failed ones were billed is in the `usage` of the `Reply` or the error that ends them.
        `recorder` is told of time spent in the queue.
        """
        self.limiters.add(limiter := limiter_for(profile))
        retries = Retries(profile, limiter, self.plain)
        try:
            while True:
                if isinstance(outcome := await self._try(name, attempt, retries, recorder), tuple):
                    break
                await asyncio.sleep(outcome)
        except StropError as error:
            error.usage = retries.billed
            raise
        result, seconds = outcome
        if retries.billed.calls and isinstance(result, Reply):
            return cast(T, replace(result, usage=retries.billed + result.usage)), seconds
        return outcome

    async def _try(
        self,
        name: str,
        attempt: Callable[[], Awaitable[T]],
        retries: "Retries",
        recorder: Recorder | None,
    ) -> tuple[T, float] | float:
        """One attempt: its result and duration, or else the seconds to wait before the next."""
        meter, limiter, usage, slots = self.meter, retries.limiter, NO_USAGE, None
        if meter:
            with recorder.queueing() if recorder else nullcontext():
                await meter.reserve(name)
        try:
            queue = limiter if retries.profile.max_limit or not self.semaphore else self.semaphore
            if not queue.try_enter():
                with recorder.queueing() if recorder else nullcontext():
                    await _within(retries.seconds_left(), name, queue.enter)
            slots, round_sent = queue, limiter.round if queue is limiter else None
            began = perf_counter()
            try:
                result = await _within(retries.timeout(), name, attempt)
            except asyncio.CancelledError:
                if meter:
                    meter.note_unanswered(name)
                raise
            except StropError as error:
                if error.usage.total_tokens is not None:
                    usage = error.usage
                    retries.billed += usage
                elif meter and _may_be_billed(error):
                    meter.note_unanswered(name)
                if not isinstance(error, ProviderError | TimedOutError):
                    raise
                if isinstance(error, TimedOutError) or error.status == 429:
                    limiter.rejected(round_sent)
                wait = retries.wait_after(error, perf_counter() - began)
                self.retries += 1
                self.last_fault = str(error)
                return wait
            seconds = perf_counter() - began
            limiter.answered(round_sent, seconds)
            usage = result.usage if isinstance(result, Reply) else NO_USAGE
            return result, seconds
        finally:
            if slots:
                slots.leave()
            if meter:
                meter.settle(name, usage)


def _may_be_billed(error: StropError) -> bool:
    return isinstance(error, TimedOutError | BadSampleError) or getattr(error, "status", 0) == 200


async def _within(seconds: float, name: str, attempt: Callable[[], Awaitable[T]]) -> T:
    if seconds == math.inf:
        return await attempt()
    try:
        async with asyncio.timeout(seconds) as limit:
            return await attempt()
    except TimeoutError:
        if not limit.expired():
            raise
    raise TimedOutError(
        f"{name} gave no reply in {max(seconds, 0):.3g} s. Give it a longer timeout= or deadline=."
    )


class Retries:
    """The attempts at one request."""

    __slots__ = ("billed", "count", "ends", "limiter", "plain", "profile", "seconds", "used")

    def __init__(self, profile: ModelProfile, limiter: Limiter, plain: bool) -> None:
        self.profile, self.limiter, self.plain = profile, limiter, plain
        self.ends = perf_counter() + profile.deadline if profile.deadline else math.inf
        self.count = 0
        self.used = self.seconds = 0.0
        self.billed = NO_USAGE

    def seconds_left(self) -> float:
        """Until the user's deadline."""
        return self.ends - perf_counter()

    def timeout(self) -> float:
        return min(self.profile.timeout or TIMEOUT, self.seconds_left())

    def wait_after(self, error: ProviderError | TimedOutError, took: float) -> float:
        """Seconds until the next attempt. Raises if there is to be none."""
        fault = error if isinstance(error, ProviderError) else ProviderError("", retryable=True)
        if not fault.retryable:
            raise error
        profile, latest = self.profile, MAX_SECONDS
        if (allowed := profile.max_retries) is not None:
            self.used += 1
        else:
            # A server that never answered is not running. A rate limit takes a minute to pass.
            allowed = 2 if fault.unreachable and not self.limiter.replies else MAX_RETRIES
            bad_sample = isinstance(fault, BadSampleError)
            paid = bad_sample or fault.usage.output_tokens
            self.used += 3 if paid else 0.5 if fault.status == 429 else 1
            # A run's own load brings on 429s, and must not hand its rows to another model.
            if profile.has_fallback and not bad_sample and (self.plain or fault.status != 429):
                allowed = 0
            if self.plain and not profile.deadline:
                latest = min(MAX_PLAIN_SECONDS, 2 * (profile.timeout or TIMEOUT))
        backoff = min(LONGEST_WAIT, FIRST_WAIT * 2.0 ** min(self.count, 16))
        wait = max(
            backoff * _jitter.uniform(0.5, 1), (fault.retry_after or 0) * _jitter.uniform(1, 1.1)
        )
        self.count += 1
        self.seconds += took + wait
        if self.used <= allowed and self.seconds <= latest and wait < self.seconds_left():
            return wait
        message = f"{error} (gave up after {self.count} attempt{'s' * (self.count > 1)})"
        if fault.unreachable:
            raise AccessError(message) from error
        error.args = (message,)
        raise error
