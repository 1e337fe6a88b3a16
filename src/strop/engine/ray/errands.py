"""A row as the driver keeps it: the calls made on its behalf, and what they cost."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from strop.engine.job import Job
from strop.engine.ray.messages import Call, Done
from strop.log.records import TracedSample
from strop.models.client import Client
from strop.runtime.trace import Recorder


class Errand(Recorder):
    """One call. It is the recorder of its own request, to hear when that waits for a slot."""

    __slots__ = ("draw", "on_queue", "task")

    def __init__(self, call: Call, job: Job, client: Client) -> None:
        super().__init__()
        self.draw = draw_of(call)
        self.on_queue: Callable[[int], None] | None = None
        self.task = asyncio.create_task(self._run(call, job, client))

    async def _run(self, call: Call, job: Job, client: Client) -> tuple[Any, Exception | None]:
        try:
            match call:
                case Call(what="fetch", arguments=(model, request)):
                    return await client.fetch(model, request, self), None
                case Call(what="embed", arguments=(embedder, texts)):
                    return await embedder.embed_with_usage(texts), None
            row = job.dataset.expected(job.example, *call.arguments)
            return None if row is job.example.row else row, None
        except Exception as error:
            return None, error

    @contextmanager
    def queueing(self) -> Iterator[None]:
        self._queue(1)
        try:
            yield
        finally:
            self._queue(-1)

    def _queue(self, change: int) -> None:
        self.queued += change
        if self.on_queue:
            self.on_queue(change)


def draw_of(call: Call) -> tuple[str, str] | None:
    """What a request has in common with itself in another attempt at the row, and no other."""
    if call.what != "fetch":
        return None
    model, request = call.arguments
    return model.name, request.draw


class Ticket:
    """A row from when the engine hands it over until it is recorded, across its attempts."""

    __slots__ = ("done", "errands", "job", "losses", "number", "spare", "stopping", "waiting")

    def __init__(self, number: int, job: Job) -> None:
        self.number, self.job = number, job
        self.done: asyncio.Future[Done | None] = asyncio.get_running_loop().create_future()
        self.errands: dict[int, Errand] = {}
        self.spare: list[Errand] = []
        """Those of lost attempts. They go on, and are used again, since they are paid for."""
        self.waiting = 0
        """How many calls the worker is waiting for."""
        self.losses = 0
        self.stopping = False

    def errand(self, call: Call, client: Client) -> Errand:
        if self.spare and (draw := draw_of(call)):
            for errand in self.spare:
                if errand.draw == draw and not errand.task.cancelling():
                    self.spare.remove(errand)
                    return self.errands.setdefault(call.call, errand)
        return self.errands.setdefault(call.call, Errand(call, self.job, client))

    def lose(self) -> None:
        self.spare += self.errands.values()
        self.errands, self.waiting = {}, 0
        self.losses += 1

    def cancel(self) -> None:
        self.stopping = True
        for errand in (*self.spare, *self.errands.values()):
            errand.task.cancel()

    def settle(self, sample: TracedSample, heard: list[int]) -> None:
        """Add to the sample's account what was paid for but is not in its trace."""
        for call in heard:
            self.errands.pop(call, None)
        for errand in (*self.spare, *self.errands.values()):
            task = errand.task
            if task.cancel() or task.cancelled() or not errand.draw or not task.result()[0]:
                continue
            reply, replayed = task.result()[0]
            if replayed:
                continue
            if errand.draw[1].startswith(f"{sample.key}@{sample.epoch}/judge/"):
                sample.judge_spent += reply.usage
            else:
                sample.spent += reply.usage
