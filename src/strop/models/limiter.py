"""How many requests a model gets at once, found by watching its replies."""

import os

from strop.models.protocol import ModelProfile
from strop.runtime.concurrency.semaphore import Semaphore

MAX_LIMIT = 256

_SLOWER = 1.5  # latency this many times the best seen means that requests are queueing
_JITTER = 0.05  # seconds; below this, a delay is more likely our own than the server's
_REJECTED = 0.15  # a lower share of 429s does not depend on our load
_PATIENCE = 6  # windows to stay just under a limit that was refused, before trying it again


class Limiter(Semaphore):
    """A semaphore that widens while the server keeps up, and narrows on 429s or queueing.

    It judges a window of replies at a time, about one for each slot. Each cut starts a new
    `round`, and requests sent in an earlier one say nothing about the new limit.
    """

    def __init__(self, first: int, most: int) -> None:
        super().__init__(min(first, most))
        self.most = most
        self.round = 0
        self.replies = 0
        self._step = self.limit
        self._ceiling = most + 1
        self._hold = 0
        self._best = float("inf")
        self._before_cut: tuple[int, float] | None = None
        self._latencies: list[float] = []
        self._rejections = 0
        self._full = False

    def answered(self, round: int | None, seconds: float) -> None:
        """Note a reply. `round` is `None` for a request that did not queue here."""
        self.replies += 1
        if round != self.round:
            return
        self._latencies.append(seconds)
        self._full = self._full or self.active >= self.limit
        if len(self._latencies) >= max(self.limit, 6):
            self._judge(sorted(self._latencies)[len(self._latencies) // 2])
            self._new_window()

    def rejected(self, round: int | None) -> None:
        """Note a 429 or a timeout."""
        if round == self.round:
            self._rejections += 1
            if self._rejections >= max(3, _REJECTED * self.limit):
                self._cut(0.85 * min(self.limit, self.active))
                self._new_window()

    def _judge(self, latency: float) -> None:
        before_cut, self._before_cut = self._before_cut, None
        if before_cut and latency > 0.85 * before_cut[1]:
            # Sending fewer made them no faster, so it was the requests that had grown.
            self.limit, self._best = before_cut[0], latency
            self._ceiling, self._step = self.most + 1, max(1, self.limit // 2)
        elif latency > _SLOWER * self._best + _JITTER:
            self._before_cut = self.limit, latency
            self._cut(self.limit * max(0.5, 1.1 * self._best / latency))
        else:
            self._best = min(self._best, latency)
            if self._full:
                self._grow()

    def _grow(self) -> None:
        if self.limit + 1 == self._ceiling and self._hold:
            self._hold -= 1
        elif self.limit + 1 < self._ceiling <= self.most:
            self.limit += (self._ceiling - self.limit) // 2
        else:
            self.limit = min(self.limit + self._step, self.most)
            self._step = min(2 * self._step, self.limit)

    def _cut(self, limit: float) -> None:
        self._ceiling, self._hold, self._step = self.limit, _PATIENCE, 1
        self.limit = max(1, int(limit))
        self.round += 1

    def _new_window(self) -> None:
        self._latencies, self._rejections, self._full = [], 0, False


_limiters: dict[str, Limiter] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limiters.clear)


def limiter_for(profile: ModelProfile) -> Limiter:
    """The one limiter of this model, shared by every run and call in the process."""
    return _limiters.get(profile.queue) or _limiters.setdefault(
        profile.queue, Limiter(profile.first_limit, profile.max_limit or MAX_LIMIT)
    )
