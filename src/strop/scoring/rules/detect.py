"""Scorers that look for the target in the answer.

Each reads the program's one answer field and the `target` column, else the column named like that
field; `output=` and `target=` choose otherwise. An answer that is not free text, such as an enum,
a bool or a number, is compared as a value.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal, get_args

from strop.runtime.errors import MetricError, suggest
from strop.runtime.score import Score
from strop.scoring.metric import Metric
from strop.scoring.rules.matching import Location, matches
from strop.scoring.rules.rule import CORRECT, Rule, any_of, compile_pattern, show, wrong
from strop.scoring.text import fold

Format = Literal["line", "word", "letter"]

_EXPECTED: dict[Location, str] = {
    "end": "an answer that ends with ",
    "begin": "an answer that begins with ",
    "any": "an answer that states ",
    "exact": "exactly ",
}
_ELSEWHERE = 'state the target, but not at the end: see detect_match(location="any")'
_MARKER = re.compile(r"(?<![a-z])answer[*_]{0,3} ?[:：]", re.IGNORECASE)
_EMPHASIS = re.compile(r"\*+|__")
_ONE_LETTER = re.compile(r"\W*[^\W\d]\W*")


def detect_match(
    location: Location = "end",
    case_sensitive: bool = False,
    *,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    """Whether the answer ends with the target, begins with it, has it anywhere, or is exactly it.

    The target has to stand whole and be asserted: "14", "-4", "not 4" and "3 or 4" are not "4".

    >>> detect_match()({"answer": "William Shakespeare"}, {"target": "Shakespeare"}).value
    1.0
    """
    _check_choice("location", location, get_args(Location))
    return _Match("detect_match", output, target, case_sensitive, location)


def detect_exact(
    case_sensitive: bool = False, *, output: str | None = None, target: str | None = None
) -> Metric:
    """Whether the answer is the target, apart from spacing and punctuation that means nothing.

    >>> detect_exact()({"answer": "Lisbon!"}, {"target": "lisbon"}).value
    1.0
    """
    return _Match("detect_exact", output, target, case_sensitive, "exact")


def detect_includes(
    case_sensitive: bool = False, *, output: str | None = None, target: str | None = None
) -> Metric:
    """Whether the target is a substring of the answer, even inside a word.

    >>> detect_includes()({"code": "for i in range(5):"}, {"target": "range("}).value
    1.0
    """
    return Includes("detect_includes", output, target, case_sensitive)


def detect_pattern(
    pattern: str | re.Pattern[str],
    case_sensitive: bool = False,
    all: bool = False,
    *,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    r"""Whether a group of the pattern's first match is the target, or with `all`, every group.

    A pattern without groups counts as one group.

    >>> detect_pattern(r"total (\d+)")({"answer": "total 42"}, {"target": 42}).value
    1.0
    """
    compiled = compile_pattern(pattern, case_sensitive)
    return _Pattern("detect_pattern", output, target, case_sensitive, compiled, all)


def detect_answer(
    format: Format = "line",
    case_sensitive: bool = False,
    *,
    output: str | None = None,
    target: str | None = None,
) -> Metric:
    """Whether the line, word or letter after the last "ANSWER:" is the target.

    >>> detect_answer("letter")({"answer": "It floats. ANSWER: B"}, {"target": "B"}).value
    1.0
    """
    _check_choice("format", format, get_args(Format))
    return _Marked("detect_answer", output, target, case_sensitive, format)


@dataclass(frozen=True, repr=False)
class _Match(Rule):
    location: Location

    def grade_text(self, answer: str, targets: list[str]) -> Score:
        if matches(answer, targets, self.location, self.case_sensitive):
            return CORRECT
        score = wrong(_EXPECTED[self.location] + any_of(targets), answer)
        lower = answer.lower()
        inside = self.location == "end" and any(target.lower() in lower for target in targets)
        if inside and matches(answer, targets, "any", self.case_sensitive):
            return replace(score, hint=_ELSEWHERE)
        return score


@dataclass(frozen=True, repr=False)
class Includes(Rule):
    def grade_text(self, answer: str, targets: list[str]) -> Score:
        text = fold(answer, self.case_sensitive)
        for target in targets:
            if (wanted := fold(target, self.case_sensitive)) and wanted in text:
                return CORRECT
        return wrong(f"an answer that includes {any_of(targets)}", answer)


@dataclass(frozen=True, repr=False)
class _Pattern(Rule):
    pattern: re.Pattern[str]
    every: bool

    def grade_text(self, answer: str, targets: list[str]) -> Score:
        found = self.pattern.search(answer)
        if found is None:
            return wrong(f"{any_of(targets)} in the form {show(self.pattern.pattern)}", answer)
        groups = [group for group in found.groups() or [found[0]] if group is not None]
        hits = [matches(group, targets, "exact", self.case_sensitive) for group in groups]
        if any(hits) and (all(hits) or not self.every):
            return CORRECT
        return wrong(f"the pattern to capture {any_of(targets)}", groups)


@dataclass(frozen=True, repr=False)
class _Marked(Rule):
    format: Format

    def grade_text(self, answer: str, targets: list[str]) -> Score:
        line = _marked_line(answer)
        if line is None:
            return wrong(f"'ANSWER:' and then {any_of(targets)}", answer)
        possible = targets
        if self.format == "letter":
            possible = [target for target in targets if _ONE_LETTER.fullmatch(target)]
        location: Location = "exact" if self.format == "line" else "begin"
        if matches(line, possible, location, self.case_sensitive):
            return CORRECT
        return wrong(f"the {self.format} after 'ANSWER:' to be {any_of(targets)}", line)


def _marked_line(answer: str) -> str | None:
    """The first line of text after the last marker."""
    markers = list(_MARKER.finditer(answer))
    if not markers:
        return None
    end = markers[-1].end()
    rest = answer[end:]
    # Emphasis that opens before the colon closes after it: **Answer:** 4, or **Answer: 4**.
    opened = _EMPHASIS.findall(answer, answer.rfind("\n", 0, end) + 1, end)
    if opened and opened.count(opened[-1]) % 2:
        rest = rest.replace(opened[-1], "", 1)
    return rest.lstrip().partition("\n")[0]


def _check_choice(keyword: str, given: object, choices: tuple[str, ...]) -> None:
    if given not in choices:
        raise MetricError(
            f"`{keyword}` is one of {', '.join(choices)}, not {given!r:.40}."
            f"{suggest(str(given), choices)}"
        )
