"""OpenAI's Batch API: a file of requests, and files of replies and of errors."""

from secrets import token_hex

from strop.models.batches.api import CANCELLED, EXPIRED, BatchApi, Status
from strop.models.providers.errors import Rejection
from strop.models.wire.schemas import Json


class Batches(BatchApi):
    def line(self, key: str, body: bytes) -> bytes:
        head = f'{{"custom_id":"{key}","method":"POST","url":"/v1/{self.wire.path}","body":'
        return b"%b%b}\n" % (head.encode(), body)

    async def create(self, lines: list[bytes], label: str) -> str:
        boundary = token_hex(16)
        kind = f"multipart/form-data; boundary={boundary}"
        upload = self.route("files").with_headers({"content-type": kind})
        part = f"--{boundary}\r\nContent-Disposition: form-data; name="
        head = f'{part}"purpose"\r\n\r\nbatch\r\n{part}"file"; filename="{label}.jsonl"\r\n\r\n'
        form = b"".join([head.encode(), *lines, f"\r\n--{boundary}--\r\n".encode()])
        batch = {
            "input_file_id": (await self.ask(upload, form))["id"],
            "endpoint": f"/v1/{self.wire.path}",
            "completion_window": "24h",
            "metadata": {"label": label},
        }
        return str((await self.ask("batches", batch))["id"])

    async def find(self, label: str, count: int, after: str = "") -> str | None:
        page = await self.ask(f"batches?limit=100{after and '&after='}{after}")
        for batch in page["data"]:
            if (batch.get("metadata") or {}).get("label") == label:
                return str(batch["id"])
        return await self.find(label, count, batch["id"]) if page.get("has_more") else None

    async def status(self, id: str) -> Status:
        batch = await self.ask(f"batches/{id}")
        state, counts = batch["status"], batch.get("request_counts") or {}
        failure = CANCELLED if state == "cancelled" else EXPIRED
        match batch:
            case {"status": "failed", "errors": {"data": [error, *_]}}:
                full = error.get("code") == "token_limit_exceeded"  # too many tokens are queued
                failure = Rejection(429 if full else 400, error)
        files = filter(None, (batch.get("output_file_id"), batch.get("error_file_id")))
        return Status(
            state in ("completed", "failed", "expired", "cancelled"),
            counts.get("completed", 0) + counts.get("failed", 0),
            [f"files/{file}/content" for file in files],
            failure,
        )

    def result(self, line: Json) -> tuple[str, Json | Rejection]:
        key = line["custom_id"]
        if error := line.get("error"):
            return key, CANCELLED if error["code"] == "batch_cancelled" else Rejection(200, error)
        status, body = line["response"]["status_code"], line["response"]["body"]
        return key, body if status == 200 else Rejection(status, body)
