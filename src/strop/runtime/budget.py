"""Caps on spending, and the meter that holds a run to them."""

import asyncio
import math
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from strop.runtime.calls.scope import current
from strop.runtime.concurrency.bridge import wake
from strop.runtime.errors import BudgetError, ConfigError
from strop.runtime.usage import Usage, total

_STALL = 3.0  # seconds


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most a run may spend, across solver, judge and optimizer. Cost is in US dollars.

    >>> evaluate(program, data, metric, budget=Budget(max_cost=2.00))
    """

    max_cost: float | None = None
    max_tokens: int | None = None
    max_calls: int | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        for name, cap in vars(self).items():
            if cap is not None and not (isinstance(cap, int | float) and cap >= 0):
                raise ConfigError(f"Budget({name}=) must be a number of 0 or more, not {cap!r}.")


class Meter:
    """Counts what is spent, and admits a request only while there is room for it.

    Each request in flight reserves the mean of its model's replies so far. A model's first
    request goes alone, as nothing is known of its size. `budget` may be replaced between
    requests, which is how a search holds back a share for later.
    """

    def __init__(self, budget: Budget | None = None, *, count_replays: bool = False) -> None:
        self.budget = budget or Budget()
        self.count_replays = count_replays
        self.by_model: defaultdict[str, Usage] = defaultdict(Usage)
        self._began = time.monotonic()
        self._in_flight: Counter[str] = Counter()
        self._held = dict.fromkeys(_MEASURES, 0.0)
        self._unanswered: Counter[str] = Counter()
        self._largest_row: dict[str, float] | None = None
        self._waiting: list[asyncio.Future[None]] = []
        self._lock = threading.RLock()

    @property
    def spent(self) -> Usage:
        with self._lock:
            return total(self.by_model.values())

    @property
    def seconds_left(self) -> float | None:
        cap = self.budget.max_seconds
        return None if cap is None else cap - (time.monotonic() - self._began)

    def exhausted(self, cap: str) -> BudgetError:
        return BudgetError(f"the budget is spent ({cap}={getattr(self.budget, cap):g})")

    def check_priced(self, model: str, priced: bool) -> None:
        if self.budget.max_cost is not None and not priced:
            raise ConfigError(
                f"Budget(max_cost=) needs a price for {model}, and none is known. "
                "Give one with chat(..., price=(input, output)) in dollars per million tokens, "
                "or cap max_tokens or max_calls instead."
            )

    async def reserve(self, model: str) -> None:
        """Wait until a request to `model` fits. Raises `BudgetError` if it never will."""
        stalled = False
        while True:
            with self._lock:
                if self._has_room(stalled):
                    self._in_flight[model] += 1
                    return
                settled = asyncio.get_running_loop().create_future()
                self._waiting.append(settled)
            # A caller that blocks the run's loop may be holding up the requests that it waits for.
            await asyncio.wait([settled], timeout=_STALL if current().blocking else None)
            stalled = not settled.done()

    def check_room(self, usage: Usage) -> None:
        """Raise `BudgetError` unless this much fits beside all that is spent and held."""
        with self._lock:
            self._has_room(False, usage)

    def hold(self, usage: Usage, times: int = 1) -> None:
        """Reserve this much for a request that waits in a batch."""
        with self._lock:
            for name, measure in _MEASURES.items():
                self._held[name] += times * (getattr(usage, measure) or 0)

    def settle(self, model: str, usage: Usage, held: Usage | None = None) -> None:
        """Replace a reservation, or what was `held`, by what the request used."""
        with self._lock:
            if held:
                self.hold(held, -1)
            else:
                self._in_flight[model] -= 1
            self.by_model[model] += usage
            waiting, self._waiting = self._waiting, []
        for settled in waiting:
            wake(settled)

    def note_unanswered(self, model: str) -> None:
        """Count a request that was sent and then given up on. It may well be billed."""
        with self._lock:
            self._unanswered[model] += 1

    def note_row(self, usage: Usage) -> None:
        """Learn how much a whole row can take."""
        largest = self._largest_row or {}
        self._largest_row = {
            name: max(largest.get(name, 0), getattr(usage, measure) or 0)
            for name, measure in _MEASURES.items()
        }

    def rows_that_fit(self, wanted: int) -> int:
        """How many of `wanted` rows could all finish. None can be promised before one has."""
        for name, measure in _MEASURES.items():
            if (cap := getattr(self.budget, name)) is not None:
                if self._largest_row is None:
                    return 0
                if size := self._largest_row[name]:
                    left = cap - (getattr(self.spent, measure) or 0)
                    wanted = int(min(wanted, left / size))
        return wanted

    def _has_room(self, stalled: bool, more: Usage | None = None) -> bool:
        """Once `stalled`, the requests in flight count as spent, as far as their size is known."""
        if (seconds := self.seconds_left) is not None and seconds <= 0:
            raise self.exhausted("max_seconds")
        room = True
        for name, measure in _MEASURES.items():
            if (cap := getattr(self.budget, name)) is None:
                continue
            spent, reserved = 0.0, self._held[name]
            for other in self.by_model.keys() | self._in_flight.keys():
                used, flying = self.by_model[other], self._in_flight[other]
                amount = getattr(used, measure) if used.calls else 0
                if amount is None:
                    raise ConfigError(
                        f"Budget({name}=) cannot be kept, because {other} does not report its "
                        "usage. Cap max_calls or max_seconds instead. An app that streams Chat "
                        'Completions can ask for it with stream_options={"include_usage": True}.'
                    )
                size = 1 if measure == "calls" else amount / used.calls if used.calls else None
                spent += amount + self._unanswered[other] * (size or 0)
                if flying:
                    reserved += math.inf if size is None else flying * size
            too_much = more and spent + self._held[name] + (getattr(more, measure) or 0) > cap
            if spent >= cap or too_much or (stalled and cap <= spent + reserved < math.inf):
                raise self.exhausted(name)
            room = room and spent + reserved < cap
        return room or stalled


_MEASURES = {"max_calls": "calls", "max_tokens": "total_tokens", "max_cost": "cost"}
