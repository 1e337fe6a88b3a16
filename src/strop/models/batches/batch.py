"""One batch, from its submission to its results, and the batches of one model."""

import asyncio
import math
import tempfile
import time
from collections.abc import Callable, Iterable
from copy import copy
from pathlib import Path
from pkgutil import resolve_name
from typing import IO

from strop.models.batches.api import BatchApi, Status
from strop.models.batches.record import BatchRecord, records_in
from strop.models.lazy import in_thread
from strop.models.protocol import ModelProfile
from strop.models.providers.errors import UNREADABLE, Rejection, read_body
from strop.models.providers.remote import Connection
from strop.models.retry import Sender
from strop.models.wire.base import from_json
from strop.models.wire.schemas import Json
from strop.runtime.calls.scope import cache_dir
from strop.runtime.errors import AccessError, ProviderError, StropError, TimedOutError

FIRST_POLL, LONGEST_POLL = 0.25, 60.0


class BatchQueue:
    """The batches of one model, including those that earlier runs left."""

    def __init__(self, name: str, connection: Connection) -> None:
        self.name, self.connection = name, connection
        provider = connection.wire.provider
        self.api: BatchApi = resolve_name(f"strop.models.batches.{provider}:Batches")(connection)
        self.folder = cache_dir().absolute() / "batches" / str(connection.profile.identity)
        self.batches = [Batch(self, *found) for found in records_in(self.folder).items()]
        self._by_key = {key: batch for batch in self.batches for key in batch.record.keys}
        self.size, self.most = 0, math.inf
        """The bytes that are at the provider, and how many it has been found to queue."""
        self.filling: Batch | None = None

    def holding(self, key: str) -> "Batch | None":
        batch = self._by_key.get(key)
        return batch if batch and key in batch.record.keys else None

    def add(self, key: str, line: Callable[[], bytes], size: int) -> "Batch | None":
        """Put a request in a batch that is yet to be sent, unless it must wait for room."""
        if self.size and self.size + size > self.most:
            return None
        batch, api = self.filling, self.api
        if not batch or len(batch.lines) >= api.most_requests or batch.size + size > api.most_bytes:
            path = self.folder / f"{time.time_ns()}-{len(self.batches)}.json"
            self.batches.append(batch := Batch(self, path, BatchRecord()))
        self.filling = self._by_key[key] = batch
        batch.lines.append(line)
        batch.record.keys.add(key)
        batch.record.count += 1
        batch.size += size
        self.size += size
        return batch

    def error(self, rejection: Rejection, settings: Iterable[str] = ()) -> StropError:
        return rejection.error(self.name, settings, self.connection.endpoint.key_source)


class Batch:
    def __init__(self, queue: BatchQueue, path: Path, record: BatchRecord) -> None:
        self.queue, self.api, self.path, self.record = queue, queue.api, path, record
        self.lines: list[Callable[[], bytes]] = []
        """Its requests, if it is new. They are encoded only for the upload."""
        self.size, self.ended = 0, False
        self.status = Status(False, 0)
        self.error: StropError | None = None
        self.results: IO[bytes] | None = None
        self._offsets: dict[str, int] = {}

    @property
    def overflowed(self) -> bool:
        """Whether the provider would not queue so much, but may take a part."""
        return self.status.failure.status == 429 and len(self.lines) > 1

    async def complete(self, client: Sender, one_at_a_time: asyncio.Lock) -> None:
        """Submit it or attach to it, and wait until its results are here."""
        queue, record, doing = self.queue, self.record, "submit a batch to"
        queue.filling = None
        try:
            if record.id is None:
                profile = ModelProfile(queue=f"batches of {queue.name}", timeout=math.inf)
                async with one_at_a_time:  # for memory, and since a label may be the batch before
                    await Sender().send(queue.name, profile, self._submit)
            if record.id:
                doing = f"follow the batch {record.id} of"
                await self._wait(record.id, client)
            record.keys &= await in_thread(self._index) if record.id else set()
            record.save(self.path)
        except Exception as error:
            if getattr(error, "status", None) == 429 and not self.path.exists():
                self.status = Status(True, 0, failure=Rejection(429, str(error)))
                record.keys.clear()
                return
            said = str(error) if isinstance(error, StropError) else f"{error!r}."
            advice = f" Run again to attach to it, or delete {self.path} to send it anew."
            advice *= self.path.exists()
            self.error = AccessError(f"Cannot {doing} {queue.name}: {said}{advice}")
        finally:
            self.ended = True
            queue.size -= self.size
            queue.most = min(queue.most, self.size / 2) if self.overflowed else 1.25 * queue.most

    async def _submit(self) -> None:
        """An attempt that broke off, in this run or another, may have started the batch."""
        record, creating = self.record, False
        try:
            if self.path.exists():
                record.id = await self.api.find(record.label, record.count)
            if self.lines and not record.id:
                record.label = await self.api.label()
                record.save(self.path)
                creating = True
                record.id = await self.api.create([line() for line in self.lines], record.label)
        except Rejection as rejection:
            if creating and rejection.status < 500:
                self.path.unlink()
            raise self.queue.error(rejection) from None
        record.save(self.path)

    async def _wait(self, id: str, client: Sender) -> None:
        """It is paid for, so no outage is a reason to give up."""
        pause = FIRST_POLL
        self.results = results = tempfile.TemporaryFile()  # noqa: SIM115 (the client closes it)
        while True:
            try:
                try:
                    self.status = status = await self.api.status(id)
                    if status.ended:
                        results.truncate(results.seek(0))
                        for path in status.files:
                            await self.api.download(path, results)
                        return
                except Rejection as rejection:
                    raise self.queue.error(rejection) from None
            except (ProviderError, TimedOutError) as error:
                if isinstance(error, ProviderError) and not error.retryable:
                    raise
                client.retries, client.last_fault = client.retries + 1, str(error)
            await asyncio.sleep(pause := min(1.3 * pause, LONGEST_POLL))

    def _index(self) -> set[str]:
        """Note where each result is, and give the keys of the requests that were answered."""
        assert self.results
        answered: set[str] = set()
        offset = self.results.seek(0)
        for line in self.results:
            try:
                if line.strip():
                    key, result = self._read(line)
                    self._offsets[key] = offset
                    answered.update(() if isinstance(result, Rejection) else [key])
            except (ProviderError, *UNREADABLE) as error:  # it may be paid for, so is not resent
                self.status = self.status._replace(failure=Rejection(400, str(error)))
            offset += len(line)
        return answered

    def _read(self, line: bytes) -> tuple[str, Json | Rejection]:
        return read_body(lambda data: self.api.result(from_json(data)), line, self.queue.name)

    def result(self, key: str) -> Json | Rejection | StropError:
        if self.error or not (self.results and key in self._offsets):
            return copy(self.error) or self.status.failure
        self.results.seek(self._offsets[key])
        return self._read(self.results.readline())[1]
