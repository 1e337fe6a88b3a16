"""What a request in a batch costs, and what to expect of one that is yet to be sent."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from strop.models.prices import BATCH_SHARE, Price
from strop.runtime.usage import NO_USAGE, Usage

_BYTES_PER_TOKEN, _LONG_REPLY = 2, 16_384  # both err on the dear side


def at_batch_price(usage: Usage, price: Price | None) -> Usage:
    cost = price.of(usage) if price else None
    return replace(usage, cost=None if cost is None else BATCH_SHARE * cost)


@dataclass
class Estimator:
    """Learns from the answered requests of one kind."""

    price: Price | None
    most_tokens: int | None
    size: int = 0
    used: Usage = NO_USAGE

    def learn(self, size: int, usage: Usage) -> None:
        if usage.total_tokens:
            self.size += size
            self.used += usage

    def expect(self, size: int, calls: int) -> Usage:
        """For `calls` requests of `size` bytes: the worst at first, and nearer the mean in time."""
        used, most = self.used, self.most_tokens
        read, stored, written = size / _BYTES_PER_TOKEN, 0.0, float(most or _LONG_REPLY)
        if used.calls:
            read = size * (used.input_tokens or 0) / self.size
            stored = size * (used.cache_write_tokens or 0) / self.size
            mean = (used.output_tokens or 0) / used.calls
            written = min(most or math.inf, mean * (1 + 2 / math.sqrt(used.calls)))
        read, written, stored = (math.ceil(calls * each) for each in (read, written, stored))
        return at_batch_price(Usage(calls, read, written, cache_write_tokens=stored), self.price)
