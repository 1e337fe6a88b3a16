"""Anthropic's Message Batches API: the requests in one body, and one file of results."""

from strop.models.batches.api import CANCELLED, EXPIRED, BatchApi, Status
from strop.models.providers.errors import Rejection
from strop.models.wire.schemas import Json

_PATH = "v1/messages/batches"


class Batches(BatchApi):
    most_requests, most_bytes = 100_000, 250_000_000

    def line(self, key: str, body: bytes) -> bytes:
        return b'{"custom_id":"%b","params":%b}' % (key.encode(), body)

    async def label(self) -> str:
        """A batch takes no label, so it is known by the one that came before it."""
        return "".join(batch["id"] for batch in (await self.ask(f"{_PATH}?limit=1"))["data"][:1])

    async def create(self, lines: list[bytes], label: str) -> str:
        return str((await self.ask(_PATH, b'{"requests":[%b]}' % b",".join(lines)))["id"])

    async def find(self, label: str, count: int) -> str | None:
        newer = (await self.ask(f"{_PATH}?limit=1000{label and '&before_id='}{label}"))["data"]
        alike = [batch["id"] for batch in newer if sum(batch["request_counts"].values()) == count]
        return alike[-1] if alike else None  # the newest is listed first

    async def status(self, id: str) -> Status:
        batch = await self.ask(f"{_PATH}/{id}")
        answered = batch["request_counts"]["succeeded"] + batch["request_counts"]["errored"]
        # Not its results_url, which behind a gateway would take the key to another address.
        return Status(batch["processing_status"] == "ended", answered, [f"{_PATH}/{id}/results"])

    def result(self, line: Json) -> tuple[str, Json | Rejection]:
        key, result = line["custom_id"], line["result"]
        if result["type"] == "errored":
            return key, Rejection(200, result["error"])
        return key, result.get("message") or (EXPIRED if result["type"] == "expired" else CANCELLED)
