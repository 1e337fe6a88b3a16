"""What a progress line says of a run."""

import time

from strop.display.progress import bar
from strop.log.records import Sample, Start
from strop.models.client import Client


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
        if awaited := self.client.awaited():
            parts.append(awaited)
        elif 0 < self.done < self.total:
            parts[-1] += f", {_clock(seconds / self.done * (self.total - self.done))} left"
        counts = {"failed": self.failed, "replayed": self.replayed}
        parts += [f"{count:,} {what}" for what, count in counts.items() if count]
        return " · ".join(parts + retries(self.client))


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"
