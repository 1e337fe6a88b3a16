"""Showing results in a terminal or a notebook, with other people's text made inert."""

import math

from strop.runtime.terminal import inert as inert

_NOISE = 10  # decimals, beyond which two figures differ only by rounding


def one_line(text: str, width: int = 80) -> str:
    """Inert text on one line of at most `width` characters."""
    line = inert(" ".join(text[: 20 * width].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def numbers(*values: float | None, signed: bool = False) -> list[str]:
    """Figures that are shown together, such as a score and its interval, with the same decimals.

    There are three, or one if a figure reaches 100. More are added until the largest figure has
    two significant digits, none reads as 0 unless it is, and no two read alike unless they are.

    >>> numbers(0.00009), numbers(0.8996, 0.9), numbers(0.25, -0.0004, signed=True)
    (['0.000090'], ['0.8996', '0.9000'], ['+0.2500', '-0.0004'])
    """
    known = {round(x, _NOISE) for x in values if x is not None and math.isfinite(x)} | {0.0}
    largest = max(map(abs, known))

    def enough(decimals: int) -> bool:
        apart = len({round(x, decimals) for x in known}) == len(known)
        return apart and not 0 < largest < 10.0 ** (1 - decimals)

    decimals = next(filter(enough, range(1 if largest >= 100 else 3, _NOISE)), _NOISE)
    form = f"{'+' * signed}z,.{decimals}f"
    return ["none" if x is None or math.isnan(x) else format(x, form) for x in values]


def number(value: float | None) -> str:
    """A figure that stands alone."""
    return numbers(value)[0]
