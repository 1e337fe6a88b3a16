"""Showing results in a terminal or a notebook, with other people's text made inert."""

import re

# Control codes move the cursor or retitle the window, and direction marks reorder what follows.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with whatever a terminal would act on spelled out. Newlines and tabs stay."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 80) -> str:
    """Inert text on one line of at most `width` characters."""
    line = inert(" ".join(text[: 20 * width].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def number(value: float | None) -> str:
    """A score, with the digits that its size calls for."""
    if value is None or value != value:
        return "none"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3f}"
