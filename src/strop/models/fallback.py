"""Several models as one: each is asked when the provider of the one before has failed."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from strop.models.defaults import as_model
from strop.models.protocol import Model, ModelProfile, OnText, Reply, Request, checked_profile
from strop.runtime.calls.scope import current
from strop.runtime.encoding import digest
from strop.runtime.errors import Failure, StropError
from strop.runtime.messages import Message
from strop.runtime.usage import Usage

Turns = tuple[Message, ...]


def fallback(first: Model | str, second: Model | str, /, *others: Model | str) -> Model:
    """A model that asks `second` when `first` fails, times out or cannot be reached.

    A call is traced, priced and cached as the model that answered it.

    >>> llm = fallback(chat("openai/gpt-6-luna", timeout=5), "anthropic/claude-haiku-5-5")
    """
    models: list[Model] = []
    for model in map(as_model, (first, second, *others)):
        models += model.models if isinstance(model, Fallback) else [model]
    return Fallback((*map(_WithFallback, models[:-1]), models[-1]))


@dataclass(frozen=True)
class Fallback:
    models: tuple[Model, ...]

    @property
    def name(self) -> str:
        return " or ".join(model.name for model in self.models)

    @property
    def settings(self) -> Mapping[str, Any]:
        return {model.name: dict(model.settings) for model in self.models if model.settings}

    async def profile(self) -> ModelProfile:
        identities = [checked_profile(m, await m.profile()).identity for m in self.models]
        return ModelProfile(identity=digest(identities) if all(identities) else None)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """For a model that wraps this one. strop's own calls go to each model separately."""
        replies: list[Reply] = []

        async def ask(model: Model, turns: Turns) -> Message:
            replies.append(await model.complete(replace(request, turns=turns), on_text))
            return replies[0].message

        said = await self.ask_in_turn(ask, request.turns)
        return replace(replies[0], message=said)

    def cost(self, usage: Usage) -> float | None:
        """The most that it may cost."""
        costs = [model.cost(usage) for model in self.models]
        return None if None in costs else max(cost or 0.0 for cost in costs)

    async def ask_in_turn(
        self, ask: Callable[[Model, Turns], Awaitable[Message]], turns: Turns, place: int = 0
    ) -> Message:
        """The first answer that `ask` gets, from the model at `place` on."""
        recorder = current().recorder
        stop = recorder.stop if recorder else None
        try:
            said = await ask(self.models[place], self.turns_for(place, turns))
        except StropError as error:
            if place + 1 == len(self.models) or not Failure.of(error).provider_failed:
                raise
            if recorder and recorder.stop is error:  # a spent quota need not end the run
                recorder.stop = stop
            return await self.ask_in_turn(ask, turns, place + 1)
        return said if said.raw is None else replace(said, raw={str(place): said.raw})

    def turns_for(self, place: int, turns: Turns) -> Turns:
        """The conversation, with only this model's own turns in its provider's form."""
        return tuple(
            replace(turn, raw=turn.raw.get(str(place))) if isinstance(turn.raw, dict) else turn
            for turn in turns
        )

    def __repr__(self) -> str:
        return f"<{self.name}>"


@dataclass(frozen=True)
class _WithFallback:
    """A model that is not worth waiting for, since another stands behind it."""

    model: Model

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.model.settings

    async def profile(self) -> ModelProfile:
        return replace(checked_profile(self.model, await self.model.profile()), has_fallback=True)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        return await self.model.complete(request, on_text)

    def cost(self, usage: Usage) -> float | None:
        return self.model.cost(usage)
