"""Asking a model for instructions, and telling it what it needs to know to write them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from strop.models.protocol import Model
from strop.programs.frozen import Instructed, instructed
from strop.programs.module import Module
from strop.programs.predictor import Predictor
from strop.programs.prompts import AppPrompt
from strop.programs.tree import join
from strop.runtime.encoding import to_text
from strop.search.proposing.echoes import without_scaffolding
from strop.search.proposing.reflection import count_words, describe_step
from strop.search.search import Search

_LONGEST_VALUE = 600  # characters of one field that a proposer is shown
_MOST_GROWTH = 8_000  # characters by which a proposal may outgrow the instructions it replaces
_FOR_PROPOSALS = 0.3  # the most of what is left of a budget that one round of them takes

APPROACHES = (
    "Say how to tell apart the cases that are easiest to confuse.",
    "Be brief: one or two plain sentences.",
    "Lay out a procedure of a few numbered steps.",
    "Name the likely mistakes, and say how to avoid each.",
    "Say who reads the output, and what they need it for.",
    "Spell out what each output field must hold, and in what form.",
    "Cast the model as the specialist who does this job best.",
    "Say which clues in the input matter most, and which to ignore.",
    "Say what to do when the input is unclear or unusual.",
    "Have the model check its answer against the input before it replies.",
    "Start afresh: keep the goal, but none of the present wording.",
)


def approaches(search: Search, count: int) -> list[str]:
    """A different approach for each proposal, which is where their variety comes from."""
    chosen = search.rng.sample(APPROACHES, len(APPROACHES))
    while len(chosen) < count:
        chosen.append(" ".join(search.rng.sample(APPROACHES, 2)))
    return chosen[:count]


async def propose(
    search: Search,
    writer: Predictor[Any],
    inputs: Sequence[Mapping[str, Any]],
    llm: Model | str | None,
) -> list[Any | None]:
    """The writer's outputs for each input, or `None` if they are unusable or over the budget."""
    answers = await search.ask(writer, inputs[:1], llm)  # this shows what each will take
    calls = []
    with search.spending(_FOR_PROPOSALS):
        for each in inputs[1:]:
            calls.append(search.submit(writer, each, llm))
    answers += [await search.collect(pending) for pending in calls]
    return answers + [None] * (len(inputs) - len(answers))


def repaired(text: str, part: Instructed, writer: Predictor[Any]) -> str | None:
    """What `writer` proposed, without scaffolding and with just the placeholders that the part has.

    Whatever a model writes for a part goes through this, and then is fit for `update`. It is empty
    if the model said nothing of its own, and `None` if its placeholders cannot be put right.
    """
    text = without_scaffolding(text, part, writer, APPROACHES)
    if not count_words(text):
        return ""
    return part.original.conform(text, proposed=True) if isinstance(part, AppPrompt) else text


def usable(texts: Iterable[str], part: Instructed, writer: Predictor[Any]) -> list[str]:
    """Those that say something new, at a length that can be sent with every call, `repaired`."""
    present = part.instructions
    found = {" ".join(present.casefold().split()): present}
    for given in texts:
        if len(given) <= len(present) + _MOST_GROWTH and (text := repaired(given, part, writer)):
            found.setdefault(" ".join(text.casefold().split()), text)
    return list(found.values())[1:]


def with_instructions(program: Module, path: str, instructions: str) -> Module:
    return program.update({join(path, "instructions"): instructions})


def describe(program: Module, path: str) -> str:
    """What the predictor at `path` takes and gives, and where it stands among the others."""
    predictors = instructed(program)
    lines = [describe_step(path, predictors[path])]
    if len(predictors) > 1:
        lines.append("All the steps of the program are:")
        lines += (f"- {where!r}: {each.signature}" for where, each in predictors.items())
    return "\n".join(lines)


def excerpt(fields: Mapping[str, Any]) -> str:
    """Fields on one line, with long values cut short."""
    texts = {name: to_text(value) for name, value in fields.items()}
    return to_text(
        {
            name: text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
            for name, text in texts.items()
        }
    )
