"""The one retry loop: how long an attempt may take, and whether and when to make another."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from time import perf_counter
from typing import TypeVar

from strop.models.limiter import Limiter, limiter_for
from strop.models.protocol import ModelProfile
from strop.runtime.budget import Meter
from strop.runtime.calls.trace import Recorder
from strop.runtime.concurrency.semaphore import Semaphore
from strop.runtime.errors import AccessError, ProviderError, TimedOutError

T = TypeVar("T")

MAX_RETRIES = 8
MAX_SECONDS = 900.0
"""All the attempts at one request and the waits between them."""

FIRST_WAIT, LONGEST_WAIT = 0.25, 8.0
SHORTEST_TIMEOUT, LONGEST_TIMEOUT = 60.0, 600.0

_jitter = random.SystemRandom()  # neither follows nor disturbs the user's seed


class Sender:
    """Sends requests and counts their retries. Without a `semaphore`, each model's limiter decides
    how many are out at once.
    """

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
        timeout or a retryable `ProviderError`. `recorder` is told of time spent in the queue.
        """
        limiter = limiter_for(profile)
        self.limiters.add(limiter)
        slots = limiter if profile.max_limit or not self.semaphore else self.semaphore
        retries = Retries(profile, limiter)
        while True:
            if not slots.try_enter():
                with recorder.queueing() if recorder else nullcontext():
                    await slots.enter()
            round_sent, began = limiter.round if slots is limiter else None, perf_counter()
            try:
                result = await _within(retries.timeout(), name, attempt)
            except asyncio.CancelledError:
                if self.meter:
                    self.meter.note_unanswered(name)
                raise
            except (ProviderError, TimedOutError) as error:
                if self.meter and isinstance(error, TimedOutError):
                    self.meter.note_unanswered(name)
                if isinstance(error, TimedOutError) or error.status == 429:
                    limiter.rejected(round_sent)
                wait = retries.wait_after(error, perf_counter() - began)
                self.retries += 1
                self.last_fault = str(error)
            else:
                seconds = perf_counter() - began
                limiter.answered(round_sent, seconds)
                return result, seconds
            finally:
                slots.leave()
            await asyncio.sleep(wait)


async def _within(seconds: float | None, name: str, attempt: Callable[[], Awaitable[T]]) -> T:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await attempt()
    except TimeoutError:
        if not limit.expired():
            raise
    raise TimedOutError(f"{name} gave no reply in {seconds:g} s. Give it a longer timeout=.")


class Retries:
    """The attempts at one request."""

    __slots__ = ("count", "limiter", "profile", "seconds", "stalls", "used")

    def __init__(self, profile: ModelProfile, limiter: Limiter) -> None:
        self.profile = profile
        self.limiter = limiter
        self.count = self.stalls = 0
        self.used = self.seconds = 0.0

    def timeout(self) -> float | None:
        """The user's timeout, else one far beyond any reply that this model has given."""
        if (given := self.profile.timeout) is not None:
            return None if math.isinf(given) else given
        if self.limiter.replies < 20:
            return LONGEST_TIMEOUT
        usual = max(SHORTEST_TIMEOUT, 10 * self.limiter.slowest)
        return min(LONGEST_TIMEOUT, usual * 4.0**self.stalls)

    def wait_after(self, error: ProviderError | TimedOutError, took: float) -> float:
        """Seconds until the next attempt. Raises if there is to be none."""
        fault = error if isinstance(error, ProviderError) else ProviderError("", retryable=True)
        if not fault.retryable:
            raise error
        allowed = self.profile.max_retries
        if allowed is None:
            # A server that never answered is not running. A rate limit takes a minute to pass.
            allowed = 2 if fault.unreachable and not self.limiter.replies else MAX_RETRIES
            self.used += 0.5 if fault.status == 429 else 1
        else:
            self.used += 1
        backoff = min(LONGEST_WAIT, FIRST_WAIT * 2.0 ** min(self.count, 16))
        wait = max(
            backoff * _jitter.uniform(0.5, 1), (fault.retry_after or 0) * _jitter.uniform(1, 1.1)
        )
        self.count += 1
        self.stalls += error is not fault
        self.seconds += took + wait
        if self.used <= allowed and self.seconds <= MAX_SECONDS:
            return wait
        message = f"{error} (gave up after {self.count} attempt{'s' * (self.count > 1)})"
        if fault.unreachable:
            raise AccessError(message) from error
        error.args = (message,)
        raise error
