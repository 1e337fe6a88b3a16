"""What every batch API provides, and the HTTP that they share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from secrets import token_hex
from typing import IO, ClassVar, NamedTuple

from yarl import URL

from strop.models.providers.errors import Rejection, read_body
from strop.models.providers.remote import Connection
from strop.models.providers.transport import NETWORK_ERRORS, Route
from strop.models.retry import TIMEOUT
from strop.models.wire.base import from_json
from strop.models.wire.schemas import Json
from strop.runtime.encoding import to_json

# Each has the HTTP status that would be treated alike: only the first is sent again.
EXPIRED = Rejection(200, {"code": 408, "message": "the batch ended before this request was run"})
CANCELLED = Rejection(200, {"code": 499, "message": "the batch was cancelled"})


class Status(NamedTuple):
    ended: bool
    answered: int
    files: Sequence[str] = ()
    """The paths of its results, which are JSON Lines."""
    failure: Rejection = EXPIRED
    """What became of the requests that they leave out."""


class BatchApi(ABC):
    """One provider's way to send a batch. Each method makes one attempt."""

    most_requests: ClassVar[int] = 50_000
    most_bytes: ClassVar[int] = 190_000_000

    def __init__(self, connection: Connection) -> None:
        self.endpoint, self.wire = connection.endpoint, connection.wire

    @abstractmethod
    def line(self, key: str, body: bytes) -> bytes: ...

    async def label(self) -> str:
        """What `find` will know the next batch by."""
        return f"strop-{token_hex(12)}"

    @abstractmethod
    async def create(self, lines: list[bytes], label: str) -> str:
        """Start a batch, and give its id."""

    @abstractmethod
    async def find(self, label: str, count: int) -> str | None:
        """The id of the batch of `count` requests that `create` may have started."""

    @abstractmethod
    async def status(self, id: str) -> Status: ...

    @abstractmethod
    def result(self, line: Json) -> tuple[str, Json | Rejection]:
        """A request's key, and the body that a plain call would have given."""

    def route(self, path: str) -> Route:
        return self.endpoint.route(path, self.wire.model, TIMEOUT)

    async def ask(self, where: str | Route, body: Json | bytes | None = None) -> Json:
        route = self.route(where) if isinstance(where, str) else where
        answer = await route.fetch(to_json(body) if isinstance(body, dict) else body)
        return read_body(lambda data: from_json(data, type=dict), answer, route.origin)

    async def download(self, path: str, file: IO[bytes]) -> None:
        route = self.route(path)
        try:
            try:
                response = await route.send(None)
            except Rejection as moved:
                if not (moved.status < 400 and (place := moved.headers.get("location"))):
                    raise
                route = replace(route, url=route.url.join(URL(place, encoded=True)))
                if not self.endpoint.covers(str(route.url)):
                    route = replace(route, headers={}, credentials=None)
                response = await route.send(None)
            with response:
                async for chunk in response.content.iter_any():
                    file.write(chunk)
        except NETWORK_ERRORS as error:
            raise route.failure(error) from None
        file.write(b"\n")
