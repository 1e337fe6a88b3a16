"""The module that asks a model: typed inputs in, a validated reply out."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self, TypedDict, TypeVar, Unpack

import msgspec

from strop.models.client import call_model
from strop.models.defaults import as_model
from strop.models.protocol import Model
from strop.programs.module import Out, WithSignature
from strop.programs.neighbours import Neighbours, SavedNeighbours, Vectorizer
from strop.programs.rendering import (
    Rendered,
    check_template,
    demo_turns,
    repair_turn,
    row_turns,
    system_text,
    system_turn,
)
from strop.runtime.calls.scope import current
from strop.runtime.checks import check_names, check_settings, spell_out_options
from strop.runtime.concurrency.bridge import run_sync
from strop.runtime.errors import ConfigError, InvalidOutputError, suggest
from strop.runtime.messages import Message, Prompt
from strop.signatures.field import REASONING, TARGET, answer_names
from strop.signatures.record import Record
from strop.signatures.reply import read_reply
from strop.signatures.signature import Outputs, Signature, as_signature

F = TypeVar("F", bound=Callable[..., Any])
Demos = Iterable[Mapping[str, Any]]


class Predictor(WithSignature[Out]):
    """One prompt: the part of a program that optimizers tune. Make one with `module`."""

    instructions: str = ""
    demos: Sequence[Record] = ()
    llm: Model | None = None
    template: str | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Sampling settings that go on top of the model's."""
    neighbours: Neighbours | None = dataclasses.field(default=None, kw_only=True)
    """Rows of which the nearest follow the demos in each call. `KNNFewShot` sets them."""

    __saved__: ClassVar[tuple[str, ...]] = ("instructions", "demos", "template", "settings")

    def __post_init__(self) -> None:
        if not isinstance(self.instructions, str):
            raise ConfigError(f"Instructions are text, not {self.instructions!r:.60}.")
        check_settings(self.settings)
        if self.template is not None:
            check_template(self.template, self.signature)
        vars(self).update(
            demos=tuple(_demo(self.signature, demo, n) for n, demo in enumerate(self.demos, 1)),
            llm=None if self.llm is None else as_model(self.llm),
        )

    @property
    def __label__(self) -> str:
        return "chain_of_thought" if REASONING in self.signature.outputs else "module"

    @cached_property
    def prompt(self) -> Prompt:
        """The part of its requests that is the same in every call."""
        system = system_turn(self.signature, self.instructions)
        demos = demo_turns(self.signature, self.demos, self.template)
        return Prompt((system, *demos), self.signature.schema, settings=self.settings)

    def _turns(self, inputs: Mapping[str, Any]) -> tuple[Message, ...]:
        return row_turns(inputs, self.template, current().feedback)

    def __render__(self, inputs: dict[str, Any]) -> Rendered:
        inputs = self.signature.check_inputs(inputs)
        prompt = (run_sync(self._for_inputs(inputs)) if self._varies else self).prompt
        return Rendered([*prompt.messages, *self._turns(inputs)], prompt.schema)

    def neighbours_among(self, rows: Demos, k: int, vectorizer: Vectorizer) -> Neighbours:
        """A value for the field `neighbours`, with the rows checked like demos."""
        demos = tuple(_demo(self.signature, row, n) for n, row in enumerate(rows, 1))
        return Neighbours(demos, tuple(self.signature.inputs), k, vectorizer)

    @cached_property
    def _varies(self) -> bool:
        """Whether its prompt may depend on the inputs, which text alone never makes it do."""
        kinds = (field.core for field in self.signature.inputs.values())
        return bool(self.neighbours) or any(kind is not str for kind in kinds)

    async def _for_inputs(self, inputs: Mapping[str, Any]) -> Self:
        """This predictor, with the demos and instructions that it shows for these inputs."""
        if not ((system := system_text(inputs)) or self.neighbours):
            return self
        instructions = "\n\n".join(filter(None, [self.instructions, *system]))
        near = await self.neighbours.nearest(inputs) if self.neighbours else []
        demos = [*self.demos, *(demo for demo in near if demo not in self.demos)]
        return dataclasses.replace(self, instructions=instructions, demos=demos, neighbours=None)

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        shown = await self._for_inputs(inputs) if self._varies else self
        return await shown._respond(inputs)

    async def _respond(self, inputs: dict[str, Any]) -> Out:
        return await self._ask(self.prompt, self._turns(inputs))

    async def _ask(self, prompt: Prompt, turns: tuple[Message, ...]) -> Out:
        """Get the outputs, with one request for a repair if the reply is invalid."""
        reply = await call_model(self.llm, prompt, turns)
        try:
            return read_reply(self.signature, reply.content, turns)
        except InvalidOutputError as error:
            said = Message("assistant", reply.content or "(nothing)")
            reply = await call_model(self.llm, prompt, (*turns, said, repair_turn(str(error))))
        return read_reply(self.signature, reply.content, turns)

    def __extra_state__(self) -> dict[str, Any]:
        state: dict[str, Any] = {
            side: {name: field.type_text for name, field in getattr(self.signature, side).items()}
            for side in ("inputs", "outputs")
        }
        if self.llm:
            state["model"] = {"name": self.llm.name, "settings": self.llm.settings}
        if self.neighbours:
            state["neighbours"] = self.neighbours.saved()
        return state

    def __loaded__(self, values: dict[str, Any], vectorizer: "Vectorizer | None") -> dict[str, Any]:
        for demo in values.get("demos") or ():
            self._drop_computed(demo)
        if values.get("neighbours") is None:
            return values | {"neighbours": None}
        saved = msgspec.convert(values["neighbours"], SavedNeighbours)
        for demo in saved.demos:
            self._drop_computed(demo)
        own = self.neighbours.vectorizer if self.neighbours else None
        chosen = saved.vectorizer_from(vectorizer or own)
        return values | {"neighbours": self.neighbours_among(saved.demos, saved.k, chosen)}

    def _drop_computed(self, demo: Any) -> None:
        """Version 1 files hold pydantic's computed fields, which a model may forbid as inputs."""
        for name, field in {**self.signature.inputs, **self.signature.outputs}.items():
            if isinstance(demo, dict) and isinstance(demo.get(name), dict | list):
                try:
                    field.validate(demo[name])
                except ValueError:
                    with contextlib.suppress(ValueError):  # `_demo` reports it
                        demo[name] = field.validate(demo[name], extra="ignore")

    def __repr__(self) -> str:
        return (
            f"<{self.__label__} {self.signature}{f', {len(self.demos)} demos' * bool(self.demos)}>"
        )


class PredictorOptions(TypedDict, total=False):
    """What every function that makes a predictor takes."""

    instructions: str | None
    """The start of the system turn. By default, the signature's."""
    demos: Demos
    """Dicts of inputs and outputs, sent as earlier turns."""
    template: str | None
    """The wording of the user's turn."""
    llm: Model | str | None
    """A model for this predictor alone."""
    settings: Mapping[str, Any]
    """Sampling settings, such as `temperature`, that go on top of the model's."""


def lists_predictor_options(function: F) -> F:
    return spell_out_options(function, {"demos": (), "settings": {}})


def predictor_fields(signature: Signature[Any], options: PredictorOptions) -> dict[str, Any]:
    """A predictor's fields, from the options that a user gave."""
    check_names(options, PredictorOptions.__annotations__, owner="A predictor")
    if options.get("instructions") is None:
        return {**options, "instructions": signature.instructions}
    return dict(options)


@lists_predictor_options
def module(
    signature: str | Signature[Outputs], /, **options: Unpack[PredictorOptions]
) -> Predictor[Outputs]:
    """A program that asks a model for the signature's outputs.

    `demos` are dicts of inputs and outputs. `template` words the user's turn, as in
    `"Review: {text}"`; an input that it leaves out is added after it.

    >>> triage = module("ticket -> priority: enum('low', 'high')")
    >>> triage(ticket="Checkout fails for everyone").priority
    """
    declared = as_signature(signature)
    return Predictor(declared, **predictor_fields(declared, options))


@lists_predictor_options
def chain_of_thought(
    signature: str | Signature[Outputs], /, **options: Unpack[PredictorOptions]
) -> Predictor[Outputs]:
    """Like `module`, with a `reasoning` output that the model writes first."""
    return module(as_signature(signature).with_reasoning(), **options)


def _demo(signature: Signature[Any], given: Mapping[str, Any], number: int) -> Record:
    """A demo's fields, checked and in the signature's order. Other keys are dropped."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"Demo {number} must be a dict of inputs and outputs: {given!r:.60}.")
    answers = answer_names(signature.outputs)
    values = {}
    for name, field in {**signature.inputs, **signature.outputs}.items():
        source = TARGET if name not in given and answers == [name] else name
        if source in given:
            try:
                values[name] = field.validate(given[source])
            except ValueError as error:
                raise ConfigError(f"Demo {number} has a bad {name!r}. {error}.") from None
        elif field.required and (name in answers or name in signature.inputs):
            found = list(map(str, given))
            raise ConfigError(
                f"Demo {number} has no {name!r} (found: {', '.join(found)}).{suggest(name, found)}"
            )
    return Record(values)
