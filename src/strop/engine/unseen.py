"""Telling the user when a run could not see what it was meant to act on."""

import warnings
from typing import Any

from strop.log.records import TracedSample
from strop.programs.module import Module
from strop.programs.prompts import SwappedPrompt
from strop.runtime.budget import Budget, Meter
from strop.runtime.errors import ConfigError


class Unseen:
    """Watches the rows of a program that runs users' code."""

    def __init__(self, program: Module, meter: Meter | None, on_ray: bool) -> None:
        budget = meter.budget if meter else Budget()
        self._capped = (budget.max_calls, budget.max_tokens, budget.max_cost) != (None,) * 3
        self._on_ray, self._answered = on_ray, False
        self._unsent = {p: part for p, part in program.walk() if isinstance(part, SwappedPrompt)}
        self._called: set[str] | None = None
        self._names_models = bool(program.predictors())

    def findings(self) -> dict[str, Any]:
        """For the log's `End`."""
        if self._called is None:
            return {}
        called = None if self._names_models else sorted(self._called)
        return {"called": called, "unsent": list(self._unsent)}

    def note(self, sample: TracedSample, is_new: bool) -> None:
        self._called = called = self._called or set()
        for event in sample.events:
            if event.kind == "model" and event.usage:
                called.add(event.name)
            elif self._unsent:
                self._unsent.pop(event.path, None)
        if not is_new:
            return
        if self._capped and self._on_ray:
            replies = (e.outputs for e in (*sample.events, *sample.judge_events) if e.prompt)
            if any(reply and reply.response for reply in replies):
                raise ConfigError(
                    "A budget cannot be kept for the model calls that users' code makes by itself "
                    "on Ray workers. Cap only max_seconds, or use the local backend."
                )
        if not (sample.error or self._answered):
            self._answered = True
            if self._capped and not sample.usage.calls:
                warnings.warn(
                    f"The program answered row {sample.id} with no model call that strop could "
                    "see. If it makes some, as behind an HTTP service or in another process, "
                    "their cost is unknown and the budget cannot be kept.",
                    stacklevel=2,
                )

    def finish(self) -> None:
        changed = [p for p, part in self._unsent.items() if part.instructions != part.original.text]
        if self._answered and changed:
            warnings.warn(
                f"The app's own text for {', '.join(changed)} was in no request, so "
                "the new text was never sent, and these scores say nothing of it.",
                stacklevel=2,
            )
