"""Finding a target at the end of an answer, at its start, anywhere in it, or as all of it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations
from typing import Literal

from strop.scoring.rules.context import REACH, stands
from strop.scoring.text import CURRENCY, canonical

Location = Literal["end", "begin", "any", "exact"]

_OPENERS = dict(zip(")]}»」』】》*_`'\"", "([{«「『【《*_`'\"", strict=True))
_OPENING, _CLOSING = (re.escape("".join(side)) for side in (_OPENERS.values(), _OPENERS))
_STOPS = ".,;:!?。、।۔؟،"
_CHEERS = "✅✓✔\U0001f389\U0001f44d\U0001f600-\U0001f60e\U0001f642"

# What may surround a target that opens or closes the answer. Around a target that is all symbols,
# a bracket or a dash would be one more of them.
_LEAD = re.compile(
    rf"(?:[\s{_OPENING}{CURRENCY}¡¿•]|<[a-zA-Z]\w*+>|[-#>]++ (?![{CURRENCY}]?\d)|\+(?=\d))*+"
)
_TAIL = re.compile(rf"(?:[\s{_STOPS}{_CLOSING}{CURRENCY}{_CHEERS}]|</\w++>)*+")
_SYMBOLS_LEAD = re.compile(r"(?:[\s`'\"]|\*\*)*+")
_SYMBOLS_TAIL = re.compile(r"(?:[\s`'\".。]|\*\*)*+")

_QUOTED = re.compile(r"""(["'`]|\*\*)([^"'`*]+)\1""")
_SIGIL = re.compile(r"[*_$][^\W\d_][^*_$]*+")  # *args, _id and $x, where nothing closes it
_OPTION = re.compile(r"\((\w)\)")
_INITIALS = re.compile(r"(?<![\w.])[^\W\d](?:\.[^\W\d])++(?!\w)")
_PAUSE = re.compile(
    r"(?<=[^\W\d])(?:[,;:.!?] |,(?=[^\W\d]))|(?<=\d)[,;] (?=[^\W\d])"
    r"|(?<=[^\W\d]{2})-(?=[^\W\d]{2})"
)
# x + 1, [ 1 ], 5 °C
_PADDING = re.compile(r"(?<=[\w)]) ?([+*/=^°]) ?(?=[\w(])|(?<=[(\[{]) | (?=[)\]}])")


def matches(answer: str, targets: list[str], location: Location, case_sensitive: bool) -> bool:
    """Whether the answer asserts one of the targets at that location."""
    if answer in targets:
        return True
    text = canonical(answer, case_sensitive)
    flat = text.replace("\n", " ")
    forms = [form for target in targets for form in _forms(target, location, case_sensitive)]
    present = list(dict.fromkeys(form for form in forms if form in flat))
    # "Mumbai or Bombay" does not hedge if both are right.
    present += [f"{a} or {b}" for a, b in permutations(present[:4], 2)]
    if any(_found(text, flat, form, location) for form in present):
        return True
    # Punctuation between words does not count when the target is all there is.
    if len(flat) > 2 * max(map(len, forms), default=0) + 16:
        return False
    flat = _unpunctuated(flat)
    return any(_found(flat, flat, _unpunctuated(form), "exact") for form in forms)


@lru_cache(maxsize=1024)
def _forms(target: str, location: Location, case_sensitive: bool) -> tuple[str, ...]:
    """What to look for: the target without its own quotes and full stop, and "B" for "(B)"."""
    form = canonical(target, case_sensitive).replace("\n", " ")
    if not any(map(str.isalnum, form)):
        return (form,) if form else ()
    if quoted := _QUOTED.fullmatch(form.rstrip(".")):
        form = quoted[2].strip()
    bare = form.rstrip(".!?。 ")
    if not (bare[-1].isdigit() and form.endswith("!")):  # a factorial
        form = bare
    option = _OPTION.fullmatch(form)
    return (form, option[1]) if option and location != "any" else (form,)


def _unpunctuated(text: str) -> str:
    if text.isalnum():
        return text
    text = _PAUSE.sub(" ", _INITIALS.sub(lambda found: found[0].replace(".", ""), text))
    if text.startswith(("(", "[", "{")):  # elsewhere "1, 5" is not 1,5
        text = text.replace(", ", ",")
    return _PADDING.sub(r"\1", text)


def _found(text: str, flat: str, form: str, location: Location) -> bool:
    if form == flat or form not in flat:
        return form == flat
    wordy = any(map(str.isalnum, form))
    lead, tail = (_LEAD, _TAIL) if wordy else (_SYMBOLS_LEAD, _SYMBOLS_TAIL)
    tried = set()
    for start in _starts(flat, form, location):
        end = start + len(form)
        if location in ("begin", "exact") and not _leads(lead, text, start):
            return False
        if location in ("end", "exact") and not _closes(tail, text, start, end):
            return False
        if location == "exact" and start and _SIGIL.fullmatch(text, start - 1):
            return False
        around = text[max(start - REACH, 0) : start].lower(), text[end : end + REACH].lower()
        if around not in tried and stands(around[0], form.lower(), around[1], location != "any"):
            return True
        tried.add(around)
    return False


def _starts(text: str, form: str, location: Location) -> Iterator[int]:
    start = text.rfind(form) if location == "end" else text.find(form)
    while start >= 0:
        yield start
        start = text.find(form, start + 1) if location == "any" else -1


def _leads(lead: re.Pattern[str], text: str, start: int) -> bool:
    found = lead.match(text)
    return found is not None and found.end() >= start


def _closes(tail: re.Pattern[str], text: str, start: int, end: int) -> bool:
    """Whether only punctuation follows, closing nothing that was not opened: "A*" is not "A"."""
    if not tail.fullmatch(text, end):
        return False
    closers = _OPENERS.keys() & text[end:]
    if text[end - 1].isalnum():
        closers.discard(")")  # as in "B)"
    return all(text.find(_OPENERS[closer], 0, start) >= 0 for closer in closers)
