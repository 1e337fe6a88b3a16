"""Figures with their text, so that a page shows the digits that Python prints."""

import functools
import math
from typing import Any

from strop.display.text import numbers
from strop.runtime.usage import Spend, Usage, dollars
from strop.stats.statistic import Interval


@functools.lru_cache(4096)
def score_text(value: float | None) -> str | None:
    """One score, which does not read as a whole number unless it is one."""
    return None if value is None else numbers(value, round(value))[0]


def estimate_text(value: float | None, ci: Interval, *, signed: bool = False) -> dict[str, str]:
    text, low, high = numbers(value, *ci, signed=signed)
    return {"text": text, "range": "undefined" if math.isnan(sum(ci)) else f"{low} to {high}"}


def money(amount: float | None, times: float = 1) -> str | None:
    return None if amount is None else dollars(times * amount)


def usage_data(usage: Usage) -> dict[str, Any]:
    return {**usage.to_dict(), "dollars": money(usage.cost)}


def spend_data(spend: Spend) -> dict[str, Any]:
    """What was used, and what was really `paid`, which a replay lowers and a resume may raise."""
    paid = money(spend.spent.cost if spend.spent.calls else 0) if spend.used.calls else None
    return usage_data(spend.used) | {"paid": paid, "paid_calls": spend.spent.calls}
