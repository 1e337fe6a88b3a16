"""Several modules answer the same call, and vote, or call on a stronger one."""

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
        vars(self)["members"] = members = _members(self.members, "ensemble")
        if self.weights is not None:
            vars(self)["weights"] = _weights(self.weights, len(members))
        if self.reduce_fn is not None:
            _ = self._reduce
        if self.field is not None and (outputs := self.interface.outputs):
            check_names([self.field], outputs, "output", "The ensemble")

    @cached_property
    def interface(self) -> Signature[Any]:
        """That of a member without `reasoning`, if there is one, since it may be the winner."""
        return _narrowest(self.members)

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
            camps[ballot(voter.prediction, self.field)].append(voter)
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


class Cascade(Module[Out]):
    cheap: Sequence[Module[Out]]
    strong: Module[Out]
    field: str | None = None

    def __post_init__(self) -> None:
        vars(self)["cheap"] = cheap = _members(self.cheap, "cascade")
        if len(cheap) < 2:
            raise ConfigError("A cascade needs two or more cheap programs, which may be the same.")
        _members([*cheap, self.strong], "cascade")
        if self.field is not None and (outputs := self.interface.outputs):
            check_names([self.field], outputs, "output", "The cascade")

    @cached_property
    def interface(self) -> Signature[Any]:
        return _narrowest([*self.cheap, self.strong])

    __label__ = "cascade"

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        attempts = await gather(partial(attempt, member, inputs) for member in self.cheap)
        agreed = agree([None if a.error else ballot(a.prediction, self.field) for a in attempts])
        this_call()[0].note(escalated=not agreed)
        if agreed:
            return attempts[0].result
        discard(attempts)
        return await self.strong.acall(**inputs)


def cascade(
    cheap: Iterable[Module[T]], strong: Module[T], *, field: str | None = None
) -> Module[T]:
    """Call the `cheap` programs side by side, and `strong` only if they do not all agree.

    They agree on the whole answer, or on one `field`. An unusable answer agrees with none.

    >>> cascade([triage.update({"llm": mini}), triage.update({"llm": flash})], triage)
    """
    return Cascade(cast(Any, cheap), strong, field)


def agree(ballots: Sequence[str | None]) -> bool:
    return None not in ballots and len(set(ballots)) == 1


def dissenters(attempts: list[Attempt[T]], result: Any) -> list[Attempt[T]]:
    """The attempts that did not give the answer in `result`."""
    chosen = ballot(as_prediction(result))
    return [each for each in attempts if each.error or ballot(each.prediction) != chosen]


def ballot(outputs: Mapping[str, Any], field: str | None = None) -> str:
    """What is the same for answers that count as the same vote."""
    answer = {field: outputs[field]} if field else answer_of(outputs)
    folded = {k: v.strip().casefold() if type(v) is str else v for k, v in answer.items()}
    return digest(plain(folded))


def _narrowest(members: Iterable[Module]) -> Signature[Any]:
    declared = [member.interface for member in members]
    return min(declared, key=lambda each: len(each.outputs) or math.inf)


def _members(given: Any, kind: str) -> tuple[Module, ...]:
    if not isinstance(given, Iterable) or not (members := tuple(given)):
        raise ConfigError(f"{kind} takes a list of one or more modules, not {given!r:.60}.")
    for number, member in enumerate(members):
        check_module(member, f"Member {number} of the {kind}")
    declared = [member.interface for member in members]
    inputs = {frozenset(each.inputs) for each in declared}
    answers = {frozenset(answer_names(each.outputs)) for each in declared if each.outputs}
    if len(inputs) > 1 or len(answers) > 1:
        found = "; ".join(dict.fromkeys(map(str, declared)))
        raise ConfigError(f"The {kind}'s members need the same inputs and outputs. Found: {found}.")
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
