"""The Gemini API's batch mode. It is given a file, since only then can results be streamed."""

from dataclasses import replace
from urllib.parse import quote

from yarl import URL

from strop.models.batches.api import CANCELLED, EXPIRED, BatchApi, Status
from strop.models.providers.errors import Rejection
from strop.models.providers.transport import NETWORK_ERRORS, Route
from strop.models.wire.gemini import resource
from strop.models.wire.schemas import Json
from strop.runtime.encoding import to_json

_HTTP_OF_GRPC = {1: 499, 3: 400, 4: 504, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 14: 503, 16: 401}
_ENDS = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")


class Batches(BatchApi):
    def line(self, key: str, body: bytes) -> bytes:
        return b'{"key":"%b","request":%b}\n' % (key.encode(), body)

    async def create(self, lines: list[bytes], label: str) -> str:
        source = {"fileName": await self._upload(b"".join(lines))}
        batch = {"batch": {"displayName": label, "inputConfig": source}}
        made = await self.ask(f"{resource(self.wire.model)}:batchGenerateContent", batch)
        return str(made["name"])

    async def _upload(self, data: bytes) -> str:
        route = self.route("files")
        root, version, _ = route.url.path.rsplit("/", 2)
        url = route.url.with_path(f"{root}/upload/{version}/files", keep_query=True)
        file = to_json({"file": {"mime_type": "jsonl", "size_bytes": len(data)}})
        start = {"protocol": "resumable", "command": "start"}
        start |= {"header-content-length": str(len(data)), "header-content-type": "jsonl"}
        try:
            with await _upload_step(route, url, start).send(file) as started:
                # Only the query is taken, so that the key stays at the configured address.
                url = url.update_query(URL(started.headers["x-goog-upload-url"]).query)
        except NETWORK_ERRORS as error:
            raise route.failure(error) from None
        finish = _upload_step(route, url, {"command": "upload, finalize", "offset": "0"})
        return str((await self.ask(finish, data))["file"]["name"])

    async def find(self, label: str, count: int, token: str = "") -> str | None:
        page = await self.ask(f"batches?pageSize=100{token and '&pageToken='}{quote(token)}")
        for batch in page.get("operations", ()):
            if batch["metadata"].get("displayName") == label:
                return str(batch["name"])
        token = page.get("nextPageToken", "")
        return await self.find(label, count, token) if token else None

    async def status(self, id: str) -> Status:
        operation = await self.ask(id)
        batch, error = operation["metadata"], operation.get("error")
        counts, file = batch.get("batchStats", {}), batch.get("output", {}).get("responsesFile")
        state = batch["state"].rpartition("_")[2]
        failure = CANCELLED if state == "CANCELLED" else EXPIRED
        return Status(
            state in _ENDS,
            sum(int(counts.get(f"{kind}RequestCount", 0)) for kind in ("successful", "failed")),
            [f"{file}:download?alt=media"] if file else [],
            _rejection(error) if error and state == "FAILED" else failure,
        )

    def result(self, line: Json) -> tuple[str, Json | Rejection]:
        return line["key"], _rejection(line["error"]) if line.get("error") else line["response"]


def _upload_step(route: Route, url: URL, fields: dict[str, str]) -> Route:
    headers = {f"x-goog-upload-{name}": value for name, value in fields.items()}
    return replace(route, url=url).with_headers(headers)


def _rejection(error: Json) -> Rejection:
    code = error.get("code", 0)
    return Rejection(200, error | {"code": _HTTP_OF_GRPC.get(code, code)})
