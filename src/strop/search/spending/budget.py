"""What a search has used, and how much more it may start.

The `Meter` stops requests as replies arrive, so where it stops depends on their timing. A search
must stop at the same place on every run. So it counts whole batches, in the order it asked for
them, and sizes the next batch by that count alone. The meter stays behind it as the hard limit.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager

from strop.runtime.budget import Budget
from strop.runtime.errors import BudgetError
from strop.runtime.usage import NO_USAGE, Spend, Usage

StepKind = tuple[Hashable, Hashable]
"""What a step is, and the family of steps whose size stands in until its own is known."""

_MARGIN, _MARGIN_UNSEEN = 2, 4  # how many times its expected size a batch must have room for
_ROUNDING = 1e-9


class BudgetShareError(BudgetError):
    """The next step does not fit in the budget, or in the share of it that is open."""


class BudgetTracker:
    """A step is one run of a program on a row, or one proposal. Sizes are shares of the budget."""

    def __init__(self, budget: Budget, default_steps: int) -> None:
        given = {name: cap for name, cap in vars(budget).items() if cap is not None}
        self.caps: dict[str, float] = given or {"max_steps": default_steps}
        self.by_role: defaultdict[str, Spend] = defaultdict(Spend)
        self.used, self.steps = NO_USAGE, 0
        self.reserved: dict[Hashable, float] = {}
        """The expected sizes of steps that run in the background."""
        self.set_aside: Callable[[], float] = lambda: 0.0
        self.pace = 0.0
        """Seconds a step in the quickest batch. A small one says little, as steps run at once."""
        self._history: dict[Hashable, tuple[Usage, int]] = {}
        self._shares: list[tuple[float, float]] = []
        self._began = time.monotonic()

    def charge(self, kind: StepKind, spends: Iterable[tuple[str, Spend]]) -> None:
        """Record one step, with what each role used in it."""
        used = NO_USAGE
        for role, spend in spends:
            if spend.used.calls:
                self.by_role[role] += spend
                used += spend.used
        self.used += used
        self.steps += 1
        if used.calls or "max_steps" in self.caps or kind[1] not in self._history:
            for key in kind:
                total, steps = self._history.get(key, (NO_USAGE, 0))
                self._history[key] = total + used, steps + 1

    def size(self, kind: StepKind) -> float | None:
        """What a step is expected to take, if any of its family has been seen."""
        if not (seen := self._history.get(kind[0]) or self._history.get(kind[1])):
            return None
        total, steps = seen
        return max(self._parts(total, steps, self.pace * steps).values()) / steps

    @property
    def taken(self) -> float:
        """The share of the budget that is gone."""
        return max(self._taken().values())

    @property
    def remaining(self) -> float:
        limit = 1 - self.set_aside()
        for start, share in self._shares:
            limit = min(limit, start + share * (limit - start))
        return limit - self.taken - sum(self.reserved.values())

    def batch(self, kinds: Iterable[StepKind]) -> int:
        """How many of these steps to start together. Raises if there is no room for the first."""
        remaining, count = self.remaining + _ROUNDING, 0
        unknown: set[Hashable] = set()
        sizes: dict[StepKind, float | None] = {}
        for kind in kinds:
            size = sizes[kind] = sizes[kind] if kind in sizes else self.size(kind)
            if size is None and "max_steps" in self.caps:
                size = self._part("max_steps", 1)
            if not count and (size or 2 * _ROUNDING) > remaining:
                raise self._spent()
            if size is None:  # one of a family goes ahead, to show what the others will take
                if kind[1] in unknown or (count and not unknown):
                    break
                unknown.add(kind[1])
            else:
                margin = _MARGIN if kind[0] in self._history else _MARGIN_UNSEEN
                remaining -= size * (1 if "max_steps" in self.caps else margin)
                if count and (remaining < 0 or unknown):
                    break
            count += 1
        return count

    @contextmanager
    def share(self, share: float) -> Iterator[None]:
        """Open only this share of what is left."""
        self._shares.append((self.taken, share))
        try:
            yield
        finally:
            self._shares.pop()

    def _spent(self) -> BudgetShareError:
        taken = self._taken()
        name = max(taken, key=taken.__getitem__)
        cap = f"{self.caps[name]:,.10g}"
        which = f"the default of {cap} steps" if name == "max_steps" else f"{name}={cap}"
        return BudgetShareError(f"the budget is spent ({which})")

    def _taken(self) -> dict[str, float]:
        return self._parts(self.used, self.steps, time.monotonic() - self._began)

    def _parts(self, usage: Usage, steps: int, seconds: float) -> dict[str, float]:
        amounts = {
            "max_steps": steps,
            "max_calls": usage.calls,
            "max_tokens": usage.total_tokens,
            "max_cost": usage.cost,
            "max_seconds": seconds,
        }
        return {name: self._part(name, amounts[name] or 0) for name in self.caps}

    def _part(self, name: str, amount: float) -> float:
        return amount / self.caps[name] if self.caps[name] else math.inf
