"""One line on stderr that says how a run is going."""

import asyncio
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from strop.display.text import one_line

_BAR = 16


@contextmanager
def showing(line: Callable[[], str], wanted: bool | None) -> Iterator[None]:
    """Keep `line()` on show. Where it cannot be redrawn, it is printed every ten seconds."""
    stream = sys.stderr
    notebook = "ipykernel" in type(stream).__module__
    live = notebook or bool(stream and stream.isatty())
    if not (live if wanted is None else wanted):
        yield
        return
    drawn = 0

    def draw(end: str) -> None:
        nonlocal drawn
        width = shutil.get_terminal_size().columns - 1 if live and not notebook else 160
        text = one_line(line(), width)
        stream.write(f"\r{text:<{drawn}}{end}" if live else f"{text}\n")
        stream.flush()
        drawn = min(len(text), width)

    async def redraw() -> None:
        while True:
            await asyncio.sleep(0.2 if live else 10)
            draw("")

    drawing = asyncio.create_task(redraw())
    try:
        yield
    finally:
        drawing.cancel()
        if drawn or wanted:
            draw("\n")


def bar(share: float) -> str:
    filled = round(_BAR * min(share, 1))
    return "━" * filled + "╌" * (_BAR - filled)
