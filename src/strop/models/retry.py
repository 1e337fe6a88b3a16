"""The one retry policy: how long an attempt may take, and whether and when to make another."""

import math
import random

from strop.models.limiter import Limiter
from strop.models.protocol import ModelProfile
from strop.runtime.errors import AccessError, ProviderError, TimedOutError

MAX_RETRIES = 8
MAX_SECONDS = 900.0
"""All the attempts at one request and the waits between them."""

FIRST_WAIT, LONGEST_WAIT = 0.25, 8.0
SHORTEST_TIMEOUT, LONGEST_TIMEOUT = 60.0, 600.0

_jitter = random.SystemRandom()  # neither follows nor disturbs the user's seed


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
