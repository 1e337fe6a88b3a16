"""What tokens cost."""

import math
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from strop.models.protocol import Reply
from strop.runtime.errors import ConfigError
from strop.runtime.usage import Usage

BATCH_SHARE = 0.5
"""What the batch APIs charge, as a share of the usual price."""


@dataclass(frozen=True, slots=True)
class Rates:
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass(frozen=True, slots=True)
class Price:
    """A model's rates. A prompt of more tokens than a tier's start is charged wholly at it."""

    base: Rates
    tiers: tuple[tuple[int, Rates], ...] = ()
    per_call: float = 0.0

    def of(self, usage: Usage) -> float | None:
        given, written = usage.input_tokens, usage.output_tokens
        rates = self.base
        if given is None or written is None:
            return None if rates.input or rates.output else self.per_call * usage.calls
        calls = usage.calls or 1  # more than one, where attempts with no answer were billed
        for start, dearer in self.tiers:
            if given > start * calls:
                rates = dearer
        read, stored = usage.cached_input_tokens or 0, usage.cache_write_tokens or 0
        return self.per_call * calls + 1e-6 * (
            max(given - read - stored, 0) * rates.input
            + read * rates.cache_read
            + stored * rates.cache_write
            + written * rates.output
        )


def priced(reply: Reply, price: Price | None) -> Reply:
    """The reply with its cost at `price`, if there is one."""
    return (
        replace(reply, usage=replace(reply.usage, cost=price.of(reply.usage))) if price else reply
    )


def given_price(price: Any) -> Price | None:
    """The user's `price=(input, output, cache read, cache write)`, or its first two or three."""
    if price is None:
        return None
    match price:
        case (_, _) | (_, _, _) | (_, _, _, _) if all(
            isinstance(rate, int | float) and 0 <= rate < math.inf for rate in price
        ):
            # The providers that report writes to their cache bill them at 1.25 times the input.
            usual = (price[0], price[1], price[0], 1.25 * price[0])
            return Price(Rates(*price, *usual[len(price) :]))
    raise ConfigError(
        "price is (input, output), or those and then the rates for cached input and cache writes, "
        f"in dollars per million tokens, not {price!r}."
    )


def list_price(
    provider: str, model: str, service_tier: str | None = None, cache_control: Any = None
) -> Price | None:
    """The price that genai-prices has for a model. Loading it is slow, so ask once."""
    if provider in ("ollama", "compatible", "local"):
        return None
    import genai_prices

    try:
        listed = genai_prices.calc_price(
            genai_prices.Usage(input_tokens=0),
            model,
            provider_id="google" if provider == "gemini" else provider,
            price_context={"service_tier": service_tier} if service_tier else None,
        ).model_price
    except LookupError:
        return None
    for_an_hour = isinstance(cache_control, dict) and cache_control.get("ttl") == "1h"
    kinds = ("input", "output", "cache_read", "cache_write_1h" if for_an_hour else "cache_write")
    given, written, *cached = (getattr(listed, f"{kind}_mtok", None) for kind in kinds)
    if given is None:
        return None
    prices = [given, written, *(given if price is None else price for price in cached)]

    def rates(start: int) -> Rates:
        return Rates(*(_rate_above(start, price) for price in prices))

    starts = sorted({tier.start for price in prices for tier in getattr(price, "tiers", ())})
    per_call = _rate_above(-1, getattr(listed, "requests_kcount", None)) / 1000
    return Price(rates(-1), tuple((start, rates(start)) for start in starts), per_call)


def _rate_above(start: int, price: Any) -> float:
    """A price of genai-prices', which may be tiered, for a prompt of over `start` tokens."""
    if not hasattr(price, "tiers"):
        return float(price or 0)
    return float([price.base, *(tier.price for tier in price.tiers if tier.start <= start)][-1])
