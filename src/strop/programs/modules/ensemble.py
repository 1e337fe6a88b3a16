"""Several modules answer the same call, and vote."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar, cast

from strop.programs.arguments import caller, check_module
from strop.programs.module import Module, Out
from strop.programs.modules.attempts import Attempt, attempt, discard, usable
from strop.runtime.calls.tracing import gather, this_call
from strop.runtime.checks import check_names
from strop.runtime.encoding import digest, plain
from strop.runtime.errors import ConfigError
from strop.signatures.field import REASONING, answer_names, answer_of
from strop.signatures.record import Prediction
from strop.signatures.signature import Signature, as_prediction

T = TypeVar("T")


class Ensemble(Module[Out]):
    members: Sequence[Module[Out]]
    reduce_fn: Callable[..., Any] | None = None
    weights: Sequence[float] | None = None
    field: str | None = None

    __saved__: ClassVar[tuple[str, ...]] = ("weights",)

    def __post_init__(self) -> None:
        vars(self)["members"] = members = _members(self.members)
        if self.weights is not None:
            vars(self)["weights"] = _weights(self.weights, len(members))
        if self.reduce_fn is not None:
            _ = self._reduce
        if self.field is not None and (outputs := self.interface.outputs):
            check_names([self.field], outputs, "output", "The ensemble")

    @cached_property
    def interface(self) -> Signature[Any]:
        """That of a member without `reasoning`, if there is one, since it may be the winner."""
        declared = [member.interface for member in self.members]
        return min(declared, key=lambda each: len(each.outputs) or math.inf)

    __label__ = "ensemble"

    @cached_property
    def _reduce(self) -> Callable[[list[Prediction], list[float]], Awaitable[Any]]:
        return caller(self.reduce_fn, "reduce_fn=", "predictions", "weights")

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        attempts = await gather(partial(attempt, member, inputs) for member in self.members)
        weights = dict(zip(attempts, self.weights or [1.0] * len(attempts), strict=True))
        voters = {each: weights[each] for each in usable(attempts)}
        result = self._vote(voters) if self.reduce_fn is None else await self._combine(voters)
        discard(dissenters(attempts, result))
        return result

    def _vote(self, voters: dict[Attempt[T], float]) -> T:
        camps = defaultdict(list)
        for voter in voters:
            choice = {self.field: voter.prediction[self.field]} if self.field else voter.answer
            camps[_ballot(choice)].append(voter)
        # Rounded, so that 0.1 + 0.2 ties with 0.3.
        totals = {key: round(sum(voters[each] for each in camp), 9) for key, camp in camps.items()}
        this_call()[0].note(votes=sorted(totals.values(), reverse=True))
        return camps[max(totals, key=totals.__getitem__)][0].result

    async def _combine(self, voters: dict[Attempt[Out], float]) -> Out:
        combined = await self._reduce([each.prediction for each in voters], [*voters.values()])
        for voter in voters:
            if combined is voter.prediction:
                return voter.result
        answers = answer_names(self.interface.outputs)
        named = as_prediction(combined)
        if not answers:
            return cast(Out, named)
        if len(answers) == 1 and answers[0] not in named:
            named = Prediction({answers[0]: combined})
        given = {REASONING: "", **vars(named)}
        outputs = {name: given[name] for name in self.interface.outputs if name in given}
        return cast(Out, self.interface.check_outputs(outputs))


def ensemble(
    members: Iterable[Module[T]],
    reduce_fn: Callable[..., Any] | None = None,
    weights: Iterable[float] | None = None,
    *,
    field: str | None = None,
) -> Module[T]:
    """Call every member side by side, and give the answer with the most votes.

    The vote is on the whole answer, or on one `field`; a tie goes to the earliest member. Or
    `reduce_fn(predictions, weights)` picks a prediction, or makes new outputs from them.

    >>> ensemble([triage] * 5)
    >>> ensemble([small, medium, large], weights=[1, 1, 1.5])
    """
    return Ensemble(cast(Any, members), reduce_fn, cast(Any, weights), field)


def dissenters(attempts: list[Attempt[T]], result: Any) -> list[Attempt[T]]:
    """The attempts that did not give the answer in `result`."""
    chosen = _ballot(answer_of(as_prediction(result)))
    return [each for each in attempts if each.error or _ballot(each.answer) != chosen]


def _ballot(answer: Mapping[str, Any]) -> str:
    folded = {k: v.strip().casefold() if type(v) is str else v for k, v in answer.items()}
    return digest(plain(folded))


def _members(given: Any) -> tuple[Module, ...]:
    if not isinstance(given, Iterable) or not (members := tuple(given)):
        raise ConfigError(f"ensemble takes a list of one or more modules, not {given!r:.60}.")
    for number, member in enumerate(members):
        check_module(member, f"Member {number} of the ensemble")
    declared = [member.interface for member in members]
    inputs = {frozenset(each.inputs) for each in declared}
    answers = {frozenset(answer_names(each.outputs)) for each in declared if each.outputs}
    if len(inputs) > 1 or len(answers) > 1:
        found = "; ".join(dict.fromkeys(map(str, declared)))
        raise ConfigError(
            f"An ensemble's members need the same inputs and outputs. Found: {found}."
        )
    return members


def _weights(given: Any, count: int) -> tuple[float, ...]:
    try:
        weights = tuple(map(float, given))
    except (TypeError, ValueError):
        weights = ()
    if len(weights) != count or not any(weights) or not all(0 <= w < math.inf for w in weights):
        raise ConfigError(
            f"weights= needs {count} numbers of 0 or more, one for each member and not all 0. "
            f"Found: {given!r:.80}."
        )
    return weights
