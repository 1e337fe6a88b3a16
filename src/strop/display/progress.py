"""One line on stderr that says how a run is going."""

import asyncio
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from strop.display.text import one_line
from strop.log.records import Sample, Start
from strop.models.client import Client

_BAR = 16


@contextmanager
def showing(line: Callable[[], str], wanted: bool | None) -> Iterator[None]:
    """Keep `line()` on show. Where it cannot be redrawn, it is printed every ten seconds."""
    stream, loop = sys.stderr, asyncio.get_running_loop()
    notebook = "ipykernel" in type(stream).__module__
    live = notebook or bool(stream and stream.isatty())
    if not (live if wanted is None else wanted):
        yield
        return
    drawn = 0
    timer: asyncio.TimerHandle

    def draw(end: str) -> None:
        nonlocal drawn
        width = shutil.get_terminal_size().columns - 1 if live and not notebook else 160
        text = one_line(line(), width)
        stream.write(f"\r{text:<{drawn}}{end}" if live else f"{text}\n")
        stream.flush()
        drawn = min(len(text), width)

    def tick() -> None:
        nonlocal timer
        draw("")
        timer = loop.call_later(0.2 if live else 10, tick)

    timer = loop.call_later(0.2 if live else 10, tick)
    try:
        yield
    finally:
        timer.cancel()
        if drawn or wanted:
            draw("\n")


def bar(share: float) -> str:
    filled = round(_BAR * min(share, 1))
    return "━" * filled + "╌" * (_BAR - filled)


def retries(client: Client) -> list[str]:
    """The part of a progress line that shows retries, once there are any."""
    return [f"{client.retries:,} retries (last: {client.last_fault})"] if client.retries else []


class RowCounter:
    def __init__(self, start: Start, client: Client) -> None:
        self.name, self.total = start.name, start.data.rows * start.epochs
        self.client = client
        self.done = self.failed = self.replayed = 0
        self.began = time.monotonic()

    def add(self, sample: Sample) -> None:
        self.done += 1
        self.failed += sample.failure is not None
        self.replayed += sample.replayed

    def line(self) -> str:
        seconds = time.monotonic() - self.began
        parts = [f"{self.name:.24} {bar(self.done / self.total)} {self.done:,}/{self.total:,}"]
        parts.append(_clock(seconds))
        if 0 < self.done < self.total:
            parts[-1] += f", {_clock(seconds / self.done * (self.total - self.done))} left"
        counts = {"failed": self.failed, "replayed": self.replayed}
        parts += [f"{count:,} {what}" for what, count in counts.items() if count]
        return " · ".join(parts + retries(self.client))


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"
