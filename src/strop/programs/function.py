"""A plain function as a program."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from strop.models.capture import hooks
from strop.models.capture.template import Swap
from strop.programs.module import Out, WithSignature
from strop.programs.prompts import Prompts, SwappedPrompt, app_prompt
from strop.programs.tree import join
from strop.runtime.calls.scope import current, scoped
from strop.runtime.calls.tracing import span
from strop.runtime.concurrency.bridge import call_user
from strop.runtime.errors import ConfigError, InvalidOutputError
from strop.signatures.signature import Outputs, Signature, as_signature, parameters_of


class Function(WithSignature[Out]):
    function: Callable[..., Any]
    prompts: Prompts = dataclasses.field(default_factory=lambda: Prompts({}), hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.prompts, Prompts):
            raise ConfigError("Change a prompt by its path, as in update({'prompts.NAME': text}).")
        try:
            names = [*self.signature.inputs, *self._passed]
            inspect.signature(self.function).bind(**dict.fromkeys(names))
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"{self.__label__} must take the inputs ({', '.join(self.signature.inputs)}) "
                f"as keywords: {error}."
            ) from None

    @property
    def __label__(self) -> str:
        return getattr(self.function, "__name__", "module_fn")

    @cached_property
    def _blanks(self) -> dict[str, None]:
        """What the function gets for an optional input that is left out and has no default."""
        return {
            name: None for name, field in parameters_of(self.function).items() if field.required
        }

    @cached_property
    def _passed(self) -> dict[str, str]:
        """The prompts that the function takes as arguments."""
        parts = self.prompts.nodes.items()
        return {n: part.instructions for n, part in parts if not isinstance(part, SwappedPrompt)}

    async def __run__(self, inputs: dict[str, Any]) -> Out:
        if self.prompts.nodes:
            result = await self._with_prompts(inputs)
        else:
            result = await call_user(self.function, **self._blanks | inputs)
        return self.signature.check_outputs(self._by_name(result))

    async def _with_prompts(self, inputs: dict[str, Any]) -> Any:
        """Call the function. A prompt is a step in the trace wherever it is put to use."""
        hooks.install()
        scope = current()
        texts = {name: value for name, value in inputs.items() if isinstance(value, str)}
        paths = {name: join(scope.path, "prompts", name) for name in self.prompts}
        swaps = [
            Swap(name, paths[name], part.original, part.template, texts, part.in_file())
            for name, part in self.prompts.nodes.items()
            if name not in self._passed
        ]
        with scoped(prompts=(*scope.prompts, *swaps)), ExitStack() as stack:
            steps = [stack.enter_context(span("module", n, inputs, paths[n])) for n in self._passed]
            with scoped(path=scope.path):
                result = await call_user(self.function, **self._blanks | inputs | self._passed)
            for step in steps:
                step.outputs = result
        return result

    def _by_name(self, result: Any) -> dict[str, Any]:
        names = list(self.signature.outputs)
        named = dict(iter(result)) if isinstance(result, BaseModel) else result
        if isinstance(named, Mapping) and (len(names) > 1 or names[0] in named):
            return {name: named[name] for name in names if name in named}
        if len(names) == 1:
            return {names[0]: result}
        if isinstance(result, tuple) and len(result) == len(names):
            return dict(zip(names, result, strict=True))
        raise InvalidOutputError(
            f"{self.__label__} must return a dict with {', '.join(names)}, not {result!r:.80}."
        )


def module_fn(
    signature: str | Signature[Outputs],
    function: Callable[..., Any],
    *,
    prompts: Mapping[str, str | os.PathLike[str]] | None = None,
) -> Function[Outputs]:
    """A sync or async function as a program. It returns a dict, or a bare value for one output.

    In a run, the model calls that it makes by itself are traced, priced, budgeted and cached.
    `prompts` names the texts, or files, that optimizers may rewrite. A parameter of that name gets
    the text. Without one, the text is swapped in the requests that carry it.

    >>> shout = module_fn("text -> answer", lambda text: text.upper())
    >>> app = module_fn("question -> answer", answer, prompts={"system": Path("support.jinja")})
    """
    declared = as_signature(signature)
    if not isinstance(prompts, Mapping | None):
        raise ConfigError(f"prompts must be a dict of names and texts, not {prompts!r:.60}.")
    taken = inspect.signature(function).parameters if prompts and callable(function) else ()
    parts = {n: app_prompt(n, given, declared, n in taken) for n, given in (prompts or {}).items()}
    return Function(declared, function, Prompts(parts))
