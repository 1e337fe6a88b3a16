"""What differs between two programs, from their `state()`."""

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from strop.display.text import one_line
from strop.programs.saving import State
from strop.programs.tree import join
from strop.runtime.encoding import digest, to_text


@dataclass(frozen=True)
class Change:
    """One field of the module at `path`. A side that lacks the field has `None`."""

    path: str
    field: str
    before: Any
    after: Any

    @property
    def address(self) -> str:
        """As `update` takes it, such as `"respond.instructions"`."""
        return join(self.path, self.field)

    @property
    def summary(self) -> str:
        """The change in a few words, on one inert line."""
        if self.field == "demos":
            old, new = (Counter(map(digest, side or ())) for side in (self.before, self.after))
            counts = {"added": (new - old).total(), "removed": (old - new).total()}
            how = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
            return f"{old.total()} → {new.total()} ({how or 'reordered'})"
        if self.field == "neighbours":
            return " → ".join(
                f"the nearest {side['k']} of {len(side['demos']):,} rows" if side else "none"
                for side in (self.before, self.after)
            )
        if self._is_prose:
            old_words, new_words = (len((text or "").split()) for text in (self.before, self.after))
            return f"{old_words} → {new_words} words"
        return " → ".join(
            "unset" if value is None else one_line(to_text(value), 60)
            for value in (self.before, self.after)
        )

    @property
    def lines(self) -> list[str]:
        """For text and demos, a diff whose lines begin with "-", "+" or " ". It is not inert."""
        if self.field == "demos":
            old, new = (list(map(to_text, side or ())) for side in (self.before, self.after))
        elif self._is_prose:
            old, new = ((text or "").splitlines() for text in (self.before, self.after))
        else:
            return []
        body = list(difflib.unified_diff(old, new, n=1, lineterm=""))[3:]
        return [" …" if line.startswith("@@") else line for line in body]

    @property
    def _is_prose(self) -> bool:
        return self.field in ("instructions", "template") and all(
            isinstance(side, str | None) for side in (self.before, self.after)
        )

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"address": self.address, "summary": self.summary, "lines": self.lines}

    def __str__(self) -> str:
        return f"{one_line(self.address)}: {self.summary}"


def diff_states(before: State, after: State) -> list[Change]:
    """Every field that differs. Settings, inputs and outputs are compared name by name.

    >>> [str(change) for change in diff_states(program.state(), tuned.state())]
    ['instructions: 0 → 31 words', 'demos: 0 → 4 (4 added)']
    """
    before, after = _placed_as_in(after, before), _placed_as_in(before, after)
    return [
        change
        for path in {**before, **after}
        for change in diff_fields(before.get(path, {}), after.get(path, {}), path)
    ]


def _placed_as_in(other: State, state: State) -> State:
    """A lone predictor, at the path that it has once wrapped, so that the two prompts line up."""
    predictors = [path for path, fields in other.items() if "instructions" in fields]
    if len(state) == len(predictors) == 1 and "instructions" in state.get("", ()):
        return {predictors[0]: state[""]}
    return state


def diff_fields(
    before: Mapping[str, Any], after: Mapping[str, Any], path: str = "", within: str = ""
) -> Iterator[Change]:
    for name in {**before, **after}:
        old, new, field = before.get(name), after.get(name), join(within, name)
        if field != "neighbours" and isinstance(old, dict | None) and isinstance(new, dict | None):
            yield from diff_fields(old or {}, new or {}, path, field)
        elif old != new and not (old in (None, "", []) and new in (None, "", [])):
            yield Change(path, field, old, new)
