"""Combining the edits of two lineages, predictor by predictor and sentence by sentence."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SENTENCE = re.compile(r"(?:\d+\.\s)?[^\n]+?(?:[.!?](?=\s)|[。！？]|(?=\n)|\Z)\s*")
_REWORDED = 0.6  # the share of their words that two forms of one sentence have in common


class _Edit(NamedTuple):
    """The sentences from `start` to `end` give way to `new`."""

    start: int
    end: int
    new: list[str]


def combine(base: str, ours: str, theirs: str) -> str:
    """`base` with the edits of both. Where they changed the same sentence, `theirs` stands."""
    if ours == base or theirs in (base, ours):
        return theirs if ours == base else ours
    old = _sentences(base)
    if not (_is_edit(old, _sentences(ours)) and _is_edit(old, _sentences(theirs))):
        return theirs  # parts of two rewrites would not make one text
    kept = list(_edits(old, _sentences(theirs)))
    said = {sentence.strip() for edit in kept for sentence in edit.new}
    mine = [
        edit._replace(new=[sentence for sentence in edit.new if sentence.strip() not in said])
        for edit in _edits(old, _sentences(ours))
        if not any(edit.start < other.end and other.start < edit.end for other in kept)
    ]
    return _apply(old, [*mine, *kept])


def without_deletions(before: str, after: str) -> str:
    """`after`, with the sentences put back that it dropped and put nothing in place of."""
    old, new = _sentences(before), _sentences(after)
    if not _is_edit(old, new):
        return after
    was, present = set(map(str.strip, old)), set(map(str.strip, new))

    def is_lost(sentence: str) -> bool:
        moved = sentence.strip() in present
        return not moved and all(
            _similarity(sentence, fresh) < _REWORDED for fresh in present - was
        )

    lost = [
        _Edit(first, first, list(filter(is_lost, old[start:end])))
        for kind, start, end, first, _ in _opcodes(old, new)
        if kind == "delete"
    ]
    return _apply(new, lost) if any(edit.new for edit in lost) else after


def _sentences(text: str) -> list[str]:
    """Each with the space that follows it. The number of a list item is not a sentence."""
    return _SENTENCE.findall(text.strip())


def _is_edit(old: list[str], new: list[str]) -> bool:
    """Whether at least half of the old sentences are still there."""
    return 2 * len({*map(str.strip, old)} & {*map(str.strip, new)}) >= len(old)


def _opcodes(old: list[str], new: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
    a, b = ([sentence.strip() for sentence in side] for side in (old, new))
    return difflib.SequenceMatcher(None, a, b, autojunk=False).get_opcodes()


def _edits(old: list[str], new: list[str]) -> Iterator[_Edit]:
    for kind, start, end, first, last in _opcodes(old, new):
        if kind != "equal":
            yield from _split(old, _Edit(start, end, new[first:last]))


def _split(old: list[str], edit: _Edit) -> list[_Edit]:
    """An edit in small parts, so that few conflict. The most alike sentences are paired first."""
    start, end, new = edit
    pairs = list(itertools.product(range(start, end), range(len(new))))
    if not pairs:
        return [edit] if new else [_Edit(at, at + 1, []) for at in range(start, end)]
    at, place = max(pairs, key=lambda pair: _similarity(old[pair[0]], new[pair[1]]))
    return [
        *_split(old, _Edit(start, at, new[:place])),
        _Edit(at, at + 1, [new[place]]),
        *_split(old, _Edit(at + 1, end, new[place + 1 :])),
    ]


def _similarity(a: str, b: str) -> float:
    ours, theirs = set(a.split()), set(b.split())
    return len(ours & theirs) / len(ours | theirs)


def _apply(old: list[str], edits: list[_Edit]) -> str:
    sentences, at = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        sentences += old[at:start] + new
        at = max(at, end)
    sentences += old[at:]
    return "".join(each if each[-1].isspace() else f"{each} " for each in sentences).strip()
