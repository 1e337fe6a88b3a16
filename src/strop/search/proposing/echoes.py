"""Cutting out of proposed instructions what the model only copied from its request.

Whole sentences or parentheses go, and the rest keeps its layout. Whatever the instructions said
before is the user's own, and stays.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from strop.programs.frozen import Instructed
from strop.programs.predictor import Predictor
from strop.search.proposing.reflection import SCAFFOLDING, WORD, shown
from strop.search.rows import SearchRow

Span = tuple[int, int]

_SHORTEST_COPY, _LONG_COPY = 4, 12  # words: a whole input of the first, or a run of the second
_ECHO = 6  # words in a row, of what the writer was told to do
_LINE = re.compile(r"^([ \t]*(?:(?:[-*•#>]+|\d+[.)]) +)?)(.*)(\n?)", re.MULTILINE)
# A row of a table counts as one sentence.
_SENTENCE = re.compile(r"""\|.*|.+?(?:(?<!e\.g)(?<!i\.e)[.!?]["”')]* +|[。！？]|$)""")
_MARKS = r"[^\w\n]+"  # as Markdown puts around a name
_PARENTHESIS = re.compile(r" \([^()\n]*\)")


def without_scaffolding(
    text: str, part: Instructed, writer: Predictor[Any], told: Iterable[str] = ()
) -> str:
    """Without strop's words to the `writer`: its task, what else it was `told`, and its fields."""
    before, fields = part.instructions, {**part.signature.inputs, **part.signature.outputs}
    patterns = [*SCAFFOLDING]
    for name, field in fields.items():  # `describe_step`, which models also put in other words
        patterns.append(rf"\b(?:takes|gives) `?{name}`?: {re.escape(field.type_text.split()[0])}")
    for name in (*writer.signature.inputs, *writer.signature.outputs):
        if name in fields or f"{name}:" in before or f"<{name}>" in before:
            continue
        if name.endswith(("instructions", "rule")):  # only the label is strop's
            text = re.sub(rf"(?m)^{name}:\s*|<{name}>\n?|\n?</{name}>", "", text)
        patterns += [
            rf"^{name}: .*|<{name}>(?s:.*?)</{name}>",
            rf"^(?:.*Reply with a JSON object.*\n+)?{_MARKS}{name}{_MARKS}(?:string|integer)\b.*",
        ]
    found = (match for pattern in patterns for match in re.finditer(pattern, text, re.MULTILINE))
    task = {phrase for each in (writer.instructions, *told) for phrase, _ in _phrases(each, _ECHO)}
    spans = [match.span() for match in found if match[0] not in before]
    return _cut(text, spans + _copies(text, before, task, _ECHO))


class CopyDetector:
    """Finds where a text copies the inputs of a row. What many rows share is not a copy."""

    def __init__(self, rows: Collection[SearchRow]) -> None:
        distinct = {row.identity: row for row in rows}.values()
        counts: Counter[int] = Counter()
        self._lengths: set[int] = set()
        for row in distinct:
            phrases: set[int] = set()
            for text in map(shown, row.inputs.values()):
                if (length := min(len(WORD.findall(text)), _LONG_COPY)) >= _SHORTEST_COPY:
                    self._lengths.add(length)
                    phrases.update(phrase for phrase, _ in _phrases(text, length))
            counts.update(phrases)
        common = max(2, len(distinct) // 5)
        self._phrases = {phrase for phrase, count in counts.items() if count <= common}

    def without_quotes(self, text: str, before: str) -> str:
        """Models mostly quote in parentheses, and then the rule around them can stay."""
        spans = self._quotes(text, before)

        def unless_quoting(aside: re.Match[str]) -> str:
            quoting = any(aside.start() < start and end < aside.end() for start, end in spans)
            return "" if quoting else aside[0]

        text = _PARENTHESIS.sub(unless_quoting, text)
        return _cut(text, self._quotes(text, before))

    def _quotes(self, text: str, before: str) -> list[Span]:
        return [span for n in self._lengths for span in _copies(text, before, self._phrases, n)]


def _phrases(text: str, length: int) -> Iterator[tuple[int, Span]]:
    """The hash of each run of so many words, whatever their case, and where it is."""
    found = list(WORD.finditer(text))
    words = [word[0].casefold() for word in found]
    for at in range(len(words) - length + 1):
        span = found[at].start(), found[at + length - 1].end()
        yield hash(tuple(words[at : at + length])), span


def _copies(text: str, before: str, phrases: set[int], length: int) -> list[Span]:
    old = dict(_phrases(before, length))
    return [span for each, span in _phrases(text, length) if each in phrases and each not in old]


def _cut(text: str, spans: list[Span]) -> str:
    """Without the sentences that the spans touch, and the lines that this leaves empty."""

    def rest_of(line: re.Match[str]) -> str:
        kept = "".join(
            sentence[0]
            for sentence in _SENTENCE.finditer(text, *line.span(2))
            if not any(start < sentence.end() and sentence.start() < end for start, end in spans)
        )
        return line[0] if kept == line[2] else kept and f"{line[1]}{kept.rstrip()}{line[3]}"

    return _LINE.sub(rest_of, text).strip()
