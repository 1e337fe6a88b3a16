"""The calls that the driver makes for a row on a worker, and what they cost."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from strop.engine.job import Job
from strop.log.records import TracedSample
from strop.models.client import Client
from strop.runtime.calls.trace import Recorder
from strop.runtime.usage import USER


class RowCalls(Recorder):
    """They outlive a worker. It is their recorder, to hear when they wait for a slot."""

    def __init__(self, job: Job, client: Client) -> None:
        super().__init__()
        self.methods: dict[str, Callable[..., Any]] = {
            "fetch": lambda model, request: client.fetch(model, request, self),
            "embed": lambda embedder, texts: embedder.embed_with_usage(texts),
            "expected": job.expected,
        }
        self.on_queued: Callable[[int], object] = lambda change: None
        self.numbered: dict[int, asyncio.Task[Any]] = {}
        """Those of the attempt under way."""
        self._draws: dict[asyncio.Task[Any], tuple[str, str] | None] = {}
        self._spare: list[asyncio.Task[Any]] = []
        self.stopped = False

    def begin_attempt(self) -> None:
        self._spare, self.numbered = [task for task in self._draws if not task.cancelling()], {}

    def start(self, call: int, method: str, arguments: tuple[Any, ...]) -> asyncio.Task[Any]:
        """Make the call, unless it is a request that a lost attempt has paid for."""
        draw = (arguments[0].name, arguments[1].draw) if method == "fetch" else None
        if task := next((task for task in self._spare if draw and self._draws[task] == draw), None):
            self._spare.remove(task)
        else:
            task = asyncio.create_task(self.methods[method](*arguments))
        self._draws[task], self.numbered[call] = draw, task
        return task

    def cancel(self) -> None:
        self.stopped = True
        for task in self._draws:
            task.cancel()

    def settle(self, sample: TracedSample, answered: list[int]) -> None:
        """Add to what the sample spent the replies that were paid for but are not in its trace."""
        traced = {self.numbered[call] for call in answered}
        for task, draw in self._draws.items():
            if task.cancel() or task.cancelled() or task.exception() or task in traced or not draw:
                continue
            reply, replayed = task.result()
            if not replayed and draw[1].startswith(f"{sample.key}@{sample.epoch}/judge/"):
                sample.judge_spent += reply.usage
            elif not replayed and f"/{USER}#" in draw[1]:
                sample.user_spent += reply.usage
            elif not replayed:
                sample.spent += reply.usage

    @contextmanager
    def queueing(self) -> Iterator[None]:
        self.on_queued(1)
        try:
            with super().queueing():
                yield
        finally:
            self.on_queued(-1)
