"""Checks on a module's outputs, with another try when one fails."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from strop.programs.arguments import caller, check_module
from strop.programs.module import Module, Out
from strop.programs.modules.attempts import Retrying, discard
from strop.runtime.calls.tracing import this_call
from strop.runtime.checks import check_count
from strop.runtime.errors import ConfigError, InvalidOutputError
from strop.runtime.score import GRADES, Score
from strop.signatures.record import Prediction, Record

T = TypeVar("T")
Check = Callable[..., Any]
Checks = Mapping[str, Check] | Iterable[Check] | Check
Ready = dict[str, Callable[[Prediction, Record], Awaitable[Any]]]


class Asserted(Retrying[Out]):
    hard: Checks = ()
    soft: Checks = ()
    max_retries: int = 3

    def __post_init__(self) -> None:
        check_module(self.module, "The first argument of with_assertions")
        check_count("max_retries", self.max_retries, least=0)
        vars(self).update(hard=_by_message(self.hard), soft=_by_message(self.soft))
        for message, check in (*_by_message(self.hard).items(), *_by_message(self.soft).items()):
            if not getattr(check, "higher_is_better", True):
                raise ConfigError(
                    f"The check {message!r:.60} is a metric where lower is better. "
                    "Say what passes with strop.metric_threshold(metric, limit)."
                )
        if not any(self._checks):
            raise ConfigError("with_assertions needs a check: hard={'It must ...': function}.")

    __label__ = "with_assertions"

    @cached_property
    def _checks(self) -> list[Ready]:
        return [
            {
                message: caller(check, f"The check {message!r}", "prediction", "inputs")
                for message, check in _by_message(checks).items()
            }
            for checks in (self.hard, self.soft)
        ]

    async def rate(self, prediction: Prediction, inputs: Record) -> Score:
        """A pass if all checks hold, above 0 if the hard ones do, and lower for each failure."""
        hard, soft = [await _failures(checks, prediction, inputs) for checks in self._checks]
        reward = 1 - len(hard) - len(soft) / (len(self._checks[1]) + 1)
        feedback = "\n".join(f"Failed check: {message}" for message in hard + soft)
        return Score(reward if feedback else True, feedback)

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        attempts = await self.up_to(1 + self.max_retries, inputs)
        best = self.best(attempts)
        unmet = best.reward.feedback
        if best.reward <= 0:
            discard([best])
            tries = f"None of {len(attempts)} attempts" if attempts[1:] else "No attempt"
            raise InvalidOutputError(f"{tries} passed the hard checks. {unmet}")
        if unmet:
            this_call()[0].note(unmet=unmet)
        return best.result


def with_assertions(
    module: Module[T], hard: Checks = (), soft: Checks = (), max_retries: int = 3
) -> Module[T]:
    """Check a module's outputs, and call it again with the failures as feedback.

    A check is a function of `(prediction, inputs)` that returns something true if all is well.
    Its message is its key in a dict, else its docstring or name. When the retries are used up, a
    failed `hard` check is an `InvalidOutputError`, and a failed `soft` one a note in the trace.

    >>> with_assertions(headline, hard={"At most 60 characters": lambda p: len(p.title) <= 60})
    """
    return Asserted(module, hard, soft, max_retries)


def _by_message(checks: Checks) -> dict[str, Check]:
    if isinstance(checks, Mapping):
        return dict(checks)
    listed = checks if isinstance(checks, Iterable) and not isinstance(checks, str) else [checks]
    named: dict[str, Check] = {}
    for number, check in enumerate(listed, 1):
        name = getattr(check, "__name__", "<lambda>")
        message = inspect.getdoc(check) or name
        named[f"number {number}" if name == "<lambda>" or message in named else message] = check
    return named


async def _failures(checks: Ready, prediction: Prediction, inputs: Record) -> list[str]:
    failures = []
    for message, check in checks.items():
        try:
            passed, detail = await check(prediction, inputs), ""
        except AssertionError as error:
            passed, detail = False, str(error)
        if _is_score(passed):
            score = Score.of(passed)
            passed, detail = score >= 1, score.feedback or ""
        if not passed:
            failures.append(f"{message} ({detail})" if detail else message)
    return failures


def _is_score(result: object) -> bool:
    if isinstance(result, str):
        return result in GRADES
    return isinstance(result, Score) or (isinstance(result, Mapping) and "score" in result)
