"""Keeping other people's text from acting on a terminal."""

import re

# Control codes move the cursor or retitle the window, and direction marks reorder what follows.
# Surrogates and the last two are no characters at all, and XML refuses them.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def inert(text: str) -> str:
    """`text` with whatever a terminal would act on spelled out. Newlines and tabs stay."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)
