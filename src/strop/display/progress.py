"""One line on stderr that says how a run is going."""

import asyncio
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from strop.display.text import one_line

_BAR = 16
_LONG_WAIT = 10.0


@contextmanager
def showing(
    line: Callable[[], str], wanted: bool | None, finished: Callable[[], int]
) -> Iterator[None]:
    """Keep `line()` on show. Where it cannot be redrawn, it is printed every ten seconds.

    There, unless it is `wanted`, it is printed only when the count of `finished` rows stalls.
    """
    stream = sys.stderr
    notebook = "ipykernel" in type(stream).__module__
    live = notebook or bool(stream and stream.isatty())
    if wanted is False or not stream:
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

    async def tell_of_waits() -> None:
        seconds = _LONG_WAIT
        while True:
            before = finished()
            await asyncio.sleep(seconds)
            if finished() == before:
                said = f"No row has finished for {seconds:g} s: {one_line(line(), 300)}"
                print(said, file=stream, flush=True)
                seconds = min(2 * seconds, 30 * _LONG_WAIT)

    drawing = asyncio.create_task(redraw() if live or wanted else tell_of_waits())
    try:
        yield
    finally:
        drawing.cancel()
        if drawn or wanted:
            draw("\n")


def bar(share: float) -> str:
    filled = round(_BAR * min(share, 1))
    return "━" * filled + "╌" * (_BAR - filled)
