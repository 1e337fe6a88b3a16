"""Several tries at one call, of which the best is kept."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from types import EllipsisType
from typing import Any, ClassVar, Generic, TypeVar, cast

from strop.programs.arguments import caller, check_module
from strop.programs.module import Module, Out
from strop.programs.rendering import Rendered
from strop.runtime.calls.scope import current, scoped
from strop.runtime.calls.trace import Event
from strop.runtime.calls.tracing import below, gather, this_call
from strop.runtime.checks import check_count
from strop.runtime.encoding import to_text
from strop.runtime.errors import (
    CallError,
    ConfigError,
    InvalidOutputError,
    MetricError,
    RefusedError,
    StropError,
    TruncatedError,
)
from strop.runtime.score import FORMS, Score
from strop.signatures.field import answer_of
from strop.signatures.record import Prediction, Record
from strop.signatures.signature import Signature, as_prediction
from strop.stats.scale import Scale

T = TypeVar("T")


@dataclass(eq=False)
class Attempt(Generic[T]):
    """One call of a module: what it gave, or why its answer was unusable, and how it was rated."""

    event: Event
    error: CallError | None = None
    reward: Score = Score(0)  # noqa: RUF009 (it is frozen)

    @property
    def result(self) -> T:
        return cast(T, self.event.outputs)

    @cached_property
    def prediction(self) -> Prediction:
        return as_prediction(self.result)

    @property
    def answer(self) -> dict[str, Any]:
        return answer_of(self.prediction)

    @property
    def advice(self) -> str:
        """What the next attempt is told. It cannot see this one, so the answer is repeated."""
        if self.error:
            return f"It gave no usable answer: {self.error}"
        return f"It gave: {to_text(self.answer)}\n{self.reward.feedback}"


async def attempt(module: Module[T], inputs: Mapping[str, Any], advice: str = "") -> Attempt[T]:
    """Call a module. Only a bad answer is caught: any other fault would bias what is left."""
    events = this_call()[1].events
    index = len(events)  # a call opens its event before it first waits
    try:
        with scoped(feedback="\n\n".join(filter(None, [current().feedback, advice]))):
            await module.acall(**inputs)
    except (InvalidOutputError, TruncatedError, RefusedError) as error:
        return Attempt(events[index], error)
    return Attempt(events[index])


def usable(attempts: list[Attempt[T]]) -> list[Attempt[T]]:
    """The attempts that gave an answer. If none did, the last one's error is raised."""
    answered = [each for each in attempts if not each.error]
    this_call()[0].note(attempts=len(attempts), failed_attempts=len(attempts) - len(answered))
    if not answered and (error := attempts[-1].error):
        raise error
    return answered


def discard(attempts: Iterable[Attempt[Any]]) -> None:
    """Mark the work that the result does not rest on, so that it is never taken for a demo."""
    recorder = this_call()[1]
    for each in attempts:
        for event in below(each.event, recorder).values():
            if event.kind == "module":
                event.note(discarded=True)


class Retrying(Module[Out]):
    """Calls a module until an answer is good enough, and gives the best one."""

    module: Module[Out]

    advises: ClassVar[bool] = True
    """Whether each attempt is told how the one before it fell short."""

    @cached_property
    def interface(self) -> Signature[Any]:
        return self.module.interface

    @property
    def _scale(self) -> Scale:
        return Scale()

    def __render__(self, inputs: dict[str, Any]) -> Rendered:
        """The first attempt's request."""
        return self.module.__render__(inputs)

    async def rate(self, prediction: Prediction, inputs: Record) -> Score:
        raise NotImplementedError

    def suffices(self, reward: Score) -> bool:
        return reward.passed

    async def rated(self, inputs: dict[str, Any], advice: str = "") -> Attempt[Out]:
        made = await attempt(self.module, inputs, advice)
        if not made.error:
            with scoped(feedback=""):  # advice from further out is no concern of a judge's
                made.reward = await self.rate(made.prediction, Record(inputs))
            made.event.note(reward=made.reward.value, feedback=made.reward.feedback)
        return made

    async def up_to(self, most: int, inputs: dict[str, Any]) -> list[Attempt[Out]]:
        attempts = [await self.rated(inputs)]
        while len(attempts) < most and (
            (last := attempts[-1]).error or not self.suffices(last.reward)
        ):
            attempts.append(await self.rated(inputs, last.advice if self.advises else ""))
        return attempts

    def best(self, attempts: list[Attempt[T]]) -> Attempt[T]:
        winner = max(usable(attempts), key=lambda each: self._scale.sign * each.reward.value)
        discard(each for each in attempts if each is not winner)
        return winner


class Refine(Retrying[Out]):
    n: int
    reward_fn: Callable[..., Any]
    threshold: float | EllipsisType | None = ...

    def __post_init__(self) -> None:
        check_module(self.module, f"The first argument of {self.__label__}")
        check_count("n", self.n)
        if not isinstance(self.threshold, int | float | EllipsisType | None):
            raise ConfigError(f"threshold= must be a number or None, not {self.threshold!r:.60}.")
        _ = self._reward

    __label__ = "refine"

    @cached_property
    def _reward(self) -> Callable[[Prediction, Record], Awaitable[Any]]:
        return caller(self.reward_fn, "reward_fn=", "prediction", "inputs")

    @property
    def _scale(self) -> Scale:
        return Scale(bool(getattr(self.reward_fn, "higher_is_better", True)))

    async def rate(self, prediction: Prediction, inputs: Record) -> Score:
        given = await self._reward(prediction, inputs)
        try:
            reward = Score.of(given)
            Score(reward.value)  # refuses `not_applicable()`, as attempts must be ranked
        except MetricError:  # the program is at fault, not the run's metric
            raise StropError(f"A reward must be {FORMS}, not {given!r:.80}.") from None
        direction = "" if self._scale.higher_is_better else " Lower is better."
        return Score(reward, reward.feedback or f"That scored {reward.value:g}.{direction}")

    def suffices(self, reward: Score) -> bool:
        if isinstance(self.threshold, EllipsisType):
            return reward.passed and self._scale.higher_is_better
        return self.threshold is not None and self._scale.gain(self.threshold, reward.value) >= 0

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        return self.best(await self.up_to(self.n, inputs)).result


class BestOfN(Refine[Out]):
    advises: ClassVar[bool] = False

    __label__ = "best_of_n"

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        if self.threshold is not None:
            return await super().__run__(inputs)
        return self.best(await gather([partial(self.rated, inputs)] * self.n)).result


def best_of_n(
    module: Module[T],
    n: int = 3,
    reward_fn: Callable[..., Any] | None = None,
    threshold: float | EllipsisType | None = ...,
) -> Module[T]:
    """Call a module up to `n` times, and give the answer with the best reward.

    `reward_fn(prediction, inputs)` returns a bool, a number, a grade or a `Score`. The first
    answer to reach `threshold` ends the search, or by default one that gets `True` or `"C"`,
    also in a `Score`. With `threshold=None` all `n` are drawn, side by side. If
    `reward_fn.higher_is_better` is false, the lowest reward is the best.

    >>> best_of_n(headline, 5, lambda prediction: len(prediction.title) <= 60)
    """
    return BestOfN(module, n, cast(Callable[..., Any], reward_fn), threshold)


def refine(
    module: Module[T],
    n: int = 3,
    reward_fn: Callable[..., Any] | None = None,
    threshold: float | EllipsisType | None = ...,
) -> Module[T]:
    """Like `best_of_n`, but each attempt is shown the last answer and the reward's feedback.

    >>> refine(headline, 3, lambda p: Score(len(p.title) <= 60, feedback="Make it shorter."))
    """
    return Refine(module, n, cast(Callable[..., Any], reward_fn), threshold)
