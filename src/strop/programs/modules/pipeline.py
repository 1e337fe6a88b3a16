"""Modules in a row, each fed from what came before it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast, overload

from strop.programs.arguments import check_module
from strop.programs.module import Module, Out
from strop.runtime.errors import ConfigError, suggest
from strop.signatures.signature import Signature, as_prediction

T = TypeVar("T")
Step = Module | tuple[Module, Mapping[str, str]]


class Pipeline(Module[Out]):
    steps: Sequence[Module]
    renames: Sequence[Mapping[str, str]]
    """For each step, from an earlier field's name to the input that takes it."""
    more_inputs: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.steps:
            raise ConfigError("A pipeline needs at least one step.")
        for number, step in enumerate(self.steps):
            check_module(step, f"Step {number} of the pipeline")
        known: list[str] = list(self.interface.inputs)
        for number, step in enumerate(self.steps):
            _check_provided(number, step.interface, self._wiring[number], known)
            if not step.interface.outputs:  # what a user's `forward` gives shows only as it runs
                break
            known += step.interface.outputs

    @cached_property
    def _wiring(self) -> list[dict[str, str]]:
        """For each step, the field that each of its inputs is read from."""
        pairs = enumerate(zip(self.steps, self.renames, strict=True))
        return [_sources(n, step.interface, renames) for n, (step, renames) in pairs]

    @cached_property
    def interface(self) -> Signature[Any]:
        first, last = self.steps[0].interface, self.steps[-1].interface
        inputs = {}
        for number, step in enumerate(self.steps):
            for name, source in self._wiring[number].items():
                if source not in inputs and (number == 0 or source in self.more_inputs):
                    inputs[source] = replace(step.interface.inputs[name], name=source)
        for name in self.more_inputs:
            if name not in inputs:
                raise ConfigError(f"inputs= names {name!r}, which no step of the pipeline takes.")
        model = first.input_model if inputs == first.inputs else None
        return Signature(inputs, last.outputs, "", model, last.output_model)

    __label__ = "pipeline"

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        known = dict(inputs)
        for step, sources in zip(self.steps, self._wiring, strict=True):
            given = {name: known[source] for name, source in sources.items() if source in known}
            result = await step.acall(**given)
            known |= vars(as_prediction(result))
        return cast(Out, result)


@overload
def pipeline(
    *steps: *tuple[*tuple[Step, ...], Module[T] | tuple[Module[T], Mapping[str, str]]],
    inputs: str | Iterable[str] = (),
) -> Module[T]: ...
@overload
def pipeline(*steps: Step, inputs: str | Iterable[str] = ()) -> Module[Any]: ...
def pipeline(*steps: Step, inputs: str | Iterable[str] = ()) -> Module[Any]:  # type: ignore[misc]
    """Run modules in order, and give the last one's outputs.

    A step's inputs are found by name among the pipeline's inputs and all earlier outputs. Write
    a step as `(module, {"summary": "text"})` to pass `summary` as its `text`. The pipeline takes
    the first step's inputs, and any more that `inputs` names.

    >>> pipeline(summarize, (translate, {"summary": "text"}), inputs=["language"])
    """
    pairs = [step if isinstance(step, tuple) and len(step) == 2 else (step, {}) for step in steps]
    more = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    return Pipeline(tuple(s for s, _ in pairs), tuple(r for _, r in pairs), more)


def _sources(number: int, step: Signature[Any], renames: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(renames, Mapping):
        raise ConfigError(f"Step {number} takes a dict of new names, not {renames!r:.60}.")
    sources = {name: name for name in step.inputs}
    for source, name in renames.items():
        if name not in sources:
            turned = f" Did you mean {{{name!r}: {source!r}}}?" if source in sources else ""
            raise ConfigError(
                f"Step {number} ({step}) has no input {name!r}.{turned or suggest(name, sources)}"
            )
        if sources[name] != name:
            raise ConfigError(f"Step {number} gets {name!r} from {sources[name]!r} and {source!r}.")
        sources[name] = source
    return sources


def _check_provided(
    number: int, step: Signature[Any], sources: Mapping[str, str], known: Collection[str]
) -> None:
    for name, source in sources.items():
        if source not in known and (step.inputs[name].required or source != name):
            raise ConfigError(
                f"Step {number} ({step}) needs {source!r}, which nothing before it provides "
                f"(found: {', '.join(dict.fromkeys(known))}).{suggest(source, known)} Rename a "
                f"field with (module, {{'its name': {name!r}}}), or pass inputs=[{source!r}]."
            )
