"""The prompts of an app that is not written in strop, as parts of a program."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from strop.models.capture.template import Template
from strop.programs.module import WithSignature
from strop.programs.tree import Parts
from strop.runtime.errors import ConfigError
from strop.signatures.signature import Signature


class AppPrompt(WithSignature[Any]):
    """Text that a function sends to a model. To an optimizer it is a step with instructions."""

    instructions: str
    original: Template
    """As the app has it."""
    file: Path | None = None

    __saved__: ClassVar[tuple[str, ...]] = ("instructions",)

    def __post_init__(self) -> None:
        if not isinstance(self.instructions, str):
            raise ConfigError(f"A prompt is text, not {self.instructions!r:.60}.")


class SwappedPrompt(AppPrompt):
    """One that the function does not take as an argument, and so is changed in its requests."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.instructions == self.original.text:
            return
        if (text := self.original.conform(self.instructions)) is None:
            raise ConfigError(
                "strop can fill in only the placeholders that the app's prompt has, written as "
                f"they are there ({self.original.listed or 'it has none'}), and not those of "
                f"{self.instructions!r:.60}. For any text, give the function a parameter for it."
            )
        vars(self)["instructions"] = text

    @cached_property
    def template(self) -> Template:
        return Template(self.instructions, self.original.syntax)

    def in_file(self) -> Template | None:
        """The text in its file, if that has been rewritten, as with a tuned one."""
        with contextlib.suppress(OSError, UnicodeError):
            if self.file and (text := self.file.read_text("utf-8")) != self.original.text:
                now = Template(text, self.original.syntax)
                return now if set(now.names) >= set(self.original.names) else None
        return None


class Prompts(Parts, Mapping[str, str]):
    """Each prompt's text, by name."""

    def __getitem__(self, name: str) -> str:
        text: str = self.nodes[name].instructions
        return text

    def __iter__(self) -> Iterator[str]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return repr(dict(self))


def app_prompt(name: str, given: object, signature: Signature[Any], passed: bool) -> AppPrompt:
    """The part for one of `prompts=`. It is `passed` if the function has a parameter for it."""
    if not (isinstance(name, str) and name.isidentifier()) or name in signature.inputs:
        raise ConfigError(f"A prompt's name must be an identifier, and no input's, not {name!r}.")
    file = Path(given).absolute() if isinstance(given, os.PathLike) else None
    if file:
        try:
            text = file.read_text("utf-8")
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"Cannot read the prompt {name!r} from {given}: {error}.") from None
        jinja = {".jinja", ".jinja2", ".j2"}.intersection(file.suffixes)
        template = Template(text, "jinja" if jinja else None)
    elif isinstance(given, str):
        template = Template(given)
    else:
        raise ConfigError(f"The prompt {name!r} must be text or a Path, not {given!r:.60}.")
    if not (passed or any(map(str.isalpha, "".join(template.literals)))):
        raise ConfigError(
            f"The prompt {name!r} has no words outside its placeholders and blocks, so it cannot "
            f"be found in a request. Give the function a parameter {name!r} for it."
        )
    return (AppPrompt if passed else SwappedPrompt)(signature, template.text, template, file)
