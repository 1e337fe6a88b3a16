"""The words sent to a model. Whatever is the same for every row comes first."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from strop.runtime.encoding import digest, to_text
from strop.runtime.errors import ConfigError, suggest
from strop.runtime.messages import Attachment, Message
from strop.runtime.terminal import inert
from strop.signatures.field import Field
from strop.signatures.media import History
from strop.signatures.record import Record
from strop.signatures.signature import Signature

_BRACE = "{{ '{' }}"  # as Jinja writes a plain one
_SLOT = re.compile(re.escape(_BRACE) + r"|\{\{ +(\w+) +\}\}|\{\{|\}\}|\{(\w+)\}")
_JINJA = re.compile(r"\{%.*?%\}|(?<!\{)\{\{-? *(\w+)(?:[ .|\[(][^{}]*)?\}\}")
_NO_RESULT = Message("tool", "(no result)", is_error=True)


@dataclass(frozen=True)
class Rendered:
    """A request as it would be sent."""

    messages: list[Message]
    schema: dict[str, Any] | None

    def __str__(self) -> str:
        return inert("\n\n".join(f"[{turn.role}]\n{turn.content}" for turn in self.messages))


def system_turn(signature: Signature[Any], instructions: str) -> Message:
    sections = [instructions.strip()]
    if described := [field for field in signature.inputs.values() if field.description]:
        lines = (f"- {field.name}: {field.description}" for field in described)
        sections.append("\n".join(["You are given:", *lines]))
    lines = (_describe(field) for field in signature.outputs.values())
    sections.append("\n".join(["Reply with a JSON object that has these fields:", *lines]))
    if "$defs" in signature.schema:  # many servers enforce a schema without showing it to the model
        sections.append(f"It follows this JSON schema: {to_text(signature.schema)}")
    return Message("system", "\n\n".join(filter(None, sections)))


def demo_turns(
    signature: Signature[Any], demos: Iterable[Record], template: str | None
) -> list[Message]:
    """Each demo as an exchange that has already happened."""
    turns = []
    for number, demo in enumerate(demos, 1):
        inputs = {name: demo[name] for name in signature.inputs if name in demo}
        outputs = {name: demo[name] for name in signature.outputs if name in demo}
        turns += [*row_turns(inputs, template, demo=number), Message("assistant", to_text(outputs))]
    return turns


def row_turns(
    inputs: Mapping[str, Any], template: str | None, feedback: str = "", demo: int = 0
) -> tuple[Message, ...]:
    """Any earlier conversation among the inputs, and then a user's turn with the others."""
    history: tuple[Message, ...] = ()
    files: list[Attachment] = []
    texts = {}
    for name, value in inputs.items():
        if type(value) is str:
            texts[name] = value
        elif isinstance(value, History):
            history += value
        elif value is not None:
            texts[name] = to_text(_detach(value, files))
    parts = []
    if template is not None:
        filled = _SLOT.sub(
            lambda slot: texts.get(slot[slot.lastindex], "") if slot.lastindex else slot[0][0],
            template,
        )
        parts.append(filled)
        for name in _slots(template):
            texts.pop(name, None)
    for name, text in texts.items():
        parts.append(f"{name}: {text}" if text.isprintable() else fenced(name, text))
    if feedback:
        parts.append(f"An earlier attempt fell short.\n{fenced('feedback', feedback)}")
    if history:
        history = tuple(_sendable(history, demo))
        if not parts and history and history[-1].role != "assistant":  # it waits for a reply
            return history
    return (*history, Message("user", "\n".join(parts) or "(no inputs)", tuple(files)))


def system_text(inputs: Mapping[str, Any]) -> list[str]:
    """The system turns among the inputs. Not every API takes one after the conversation begins."""
    histories = (value for value in inputs.values() if isinstance(value, History))
    return [turn.content for history in histories for turn in history if turn.role == "system"]


def _sendable(history: tuple[Message, ...], demo: int) -> Iterator[Message]:
    """The turns as every API takes them: each call has its own id, and its result right after."""
    results = {id(turn.call): turn for turn in history if turn.call}
    spoken = (turn for turn in history if turn.role in ("user", "assistant"))
    for number, turn in enumerate(spoken):
        # Nine letters and digits are the one form of id that no provider refuses.
        calls = tuple(
            replace(call, id=digest([demo, number, n])[:9])
            for n, call in enumerate(turn.tool_calls)
        )
        yield replace(turn, tool_calls=calls, raw=None) if calls else turn
        answers = [results.get(id(call), _NO_RESULT) for call in turn.tool_calls]
        for call, answer in zip(calls, answers, strict=True):
            yield replace(answer, call=call, attachments=())
        if files := tuple(file for answer in answers for file in answer.attachments):
            yield Message("user", "The tools returned these files.", files)


def fenced(name: str, text: str) -> str:
    """`text` between tags that nothing in it can close."""
    closers = re.findall(rf"<\s*+/\s*+{re.escape(name)}(?:-(\d++))?", text, re.IGNORECASE)
    taken = set(closers)
    tag = f"{name}-{next(n for n in range(1, len(taken) + 2) if str(n) not in taken)}"
    tag = tag if closers else name
    return f"<{tag}>\n{text}\n</{tag}>"


def repair_turn(problem: str) -> Message:
    return Message(
        "user", f"That reply is not valid. {problem}\nReply again with the JSON object alone."
    )


def check_template(template: str, signature: Signature[Any]) -> None:
    for found in _JINJA.finditer(template):
        if found[1] in (None, *signature.inputs) and not _SLOT.fullmatch(found[0]):
            raise ConfigError(
                f"The template has {found[0]}, which looks like Jinja and would be sent as text. "
                "An input is written {name} or {{ name }}. For more of Jinja, render it in a "
                "function of your own, and give that to module_fn with prompts=."
            )
    for name in _slots(template):
        if name not in signature.inputs:
            raise ConfigError(
                f"The template uses {{{name}}}, which is not an input "
                f"({', '.join(signature.inputs)}).{suggest(name, signature.inputs)} "
                "Write {{ and }} for plain braces."
            )


def without_jinja(template: str) -> str:
    """The template with whatever looks like Jinja marked as plain text."""
    return re.sub(r"\{\{|\{(?=%)", _BRACE, template) if _JINJA.search(template) else template


def _slots(template: str) -> list[str]:
    return [slot[slot.lastindex] for slot in _SLOT.finditer(template) if slot.lastindex]


def _describe(field: Field) -> str:
    description = f". {field.description}" if field.description else ""
    return f"- {field.name}: {field.type_text}{description}"


def _detach(value: Any, files: list[Attachment]) -> Any:
    """`value` with a mention in place of each attachment, which moves to `files`."""
    if isinstance(value, Attachment):
        files.append(value)
        return f"[attachment {len(files)}]"
    if hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=False)
    if isinstance(value, list | tuple):
        return [_detach(item, files) for item in value]
    if isinstance(value, dict):
        return {key: _detach(item, files) for key, item in value.items()}
    return value
