"""Tokens and money, counted the same way for every provider."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

N = TypeVar("N", int, float)


class Usage(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What some model calls used. Unknown is `None`, never 0.

    `input_tokens` includes the tokens read from and written to the provider's prefix cache, and
    `output_tokens` includes reasoning. `cost` is in US dollars.
    """

    calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None

    @property
    def total_tokens(self) -> int | None:
        return _both(self.input_tokens, self.output_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        if not self.calls:
            return other
        if not other.calls:
            return self
        return Usage(
            self.calls + other.calls,
            _both(self.input_tokens, other.input_tokens),
            _both(self.output_tokens, other.output_tokens),
            _either(self.cached_input_tokens, other.cached_input_tokens),
            _either(self.cache_write_tokens, other.cache_write_tokens),
            _either(self.reasoning_tokens, other.reasoning_tokens),
            _both(self.cost, other.cost),
        )

    def to_dict(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in (*self.__struct_fields__, "total_tokens")}

    def __str__(self) -> str:
        if not self.calls:
            return "no calls"
        calls = "1 call" if self.calls == 1 else f"{self.calls:,} calls"
        tokens = "tokens unknown" if self.total_tokens is None else f"{self.total_tokens:,} tokens"
        if self.cached_input_tokens and self.input_tokens:
            tokens += f" ({self.cached_input_tokens / self.input_tokens:.0%} of input cached)"
        cost = "cost unknown" if self.cost is None else dollars(self.cost)
        return f"{calls}, {tokens}, {cost}"


NO_USAGE = Usage()

SOLVER, JUDGE = "solver", "judge"
"""The roles that every run has. A role says on whose behalf a call was made."""
USER = "user"
"""The role of the model that plays a user in a conversation."""


class Spend(msgspec.Struct, frozen=True, gc=False):
    """`used` has replayed calls at their original size, and `spent` is what was really paid for."""

    used: Usage = NO_USAGE
    spent: Usage = NO_USAGE

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.used + other.used, self.spent + other.spent)


def total(usages: Iterable[Usage]) -> Usage:
    return sum(usages, NO_USAGE)


def dollars(amount: float) -> str:
    """An amount of money, with enough digits that a small one does not read as nothing."""
    size = abs(amount)
    digits = 2 if size >= 1 or not size else 4 if size >= 0.001 else 6
    return f"{'-' if amount < 0 else ''}${size:,.{digits}f}"


def _both(a: N | None, b: N | None) -> N | None:
    """A total with an unknown part is unknown."""
    return None if a is None or b is None else a + b


def _either(a: int | None, b: int | None) -> int | None:
    """Providers leave out a breakdown that does not apply, so a missing one adds nothing."""
    return b if a is None else a + (b or 0)
