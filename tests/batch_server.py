"""The batch APIs of OpenAI, Anthropic and Gemini on loopback. It answers no plain call."""

import asyncio
import json
import re
import time
from contextlib import contextmanager
from dataclasses import dataclass

import canned
from aiohttp import web
from stand_in import listening

import strop

PROVIDERS = ["openai", "anthropic", "gemini"]
GRPC = {400: 3, 403: 7, 429: 8, 500: 13}
TYPES = {400: "invalid_request_error", 403: "permission_error", 500: "api_error"}
EXPIRED, CANCELLED = "expired", "cancelled"
TIME = "2027-01-01T00:00:00Z"


@dataclass
class Failed:
    status: int
    message: str = "no"


@dataclass
class Batch:
    id: str
    provider: str
    label: str
    requests: dict
    state: str = "running"
    results: list = ()


def word_in(body):
    """The row's word, such as `w7`."""
    return re.findall(r"\bw\d+", json.dumps(body))[-1]


def echo(body):
    if '"verdict"' in json.dumps(body):
        return {"reasoning": "Same.", "verdict": "correct"}
    return {"answer": word_in(body)}


def lines(items):
    return "\n".join(map(json.dumps, reversed(items))).encode()  # in no order, and with no last \n


class BatchServer:
    """`answer(body)` gives outputs, a list of tool calls, `Failed`, `EXPIRED` or `CANCELLED`.

    Only the first `ending` batches end. `intercept(request, handle)` may stand in for any route.
    """

    def __init__(self, answer):
        self.answer, self.ending, self.most_queued = answer, 10**9, 10**9
        self.batches, self.files, self.seen, self.billed = [], {}, [], []
        self.intercept = lambda request, handle: handle()

    def llm(self, provider="openai", name="m", **options):
        url = f"{self.url}/v1" if provider == "openai" else self.url
        options = {"api_key": canned.KEY, "price": (1e6, 1e6)} | options
        return strop.chat(f"{provider}/{name}", base_url=url, **options)

    @property
    def sizes(self):
        return [len(batch.requests) for batch in self.batches]

    def wait_for(self, count):
        deadline = time.monotonic() + 60
        while len(self.batches) < count:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    async def handle(self, request):
        body = None if request.content_type.startswith("multipart") else await request.read()
        if body is None:
            body = {
                k: v if isinstance(v, str) else v.file.read()
                for k, v in (await request.post()).items()
            }
        self.seen.append((request.method, request.path_qs, request.headers, body))
        result = self.intercept(request, lambda: self.route(request, body))
        result = await result if asyncio.iscoroutine(result) else result
        return web.json_response(result) if isinstance(result, dict) else result

    def route(self, request, body):
        posted, query = request.method == "POST", request.query
        match re.split("[/:]", request.path)[1:]:
            case ["v1", "files"]:
                file = {"object": "file", "bytes": 1, "created_at": 1, "filename": "f"}
                return file | {
                    "id": self.store(body["file"]),
                    "purpose": "batch",
                    "status": "processed",
                }
            case ["upload", "v1beta", "files"] if "upload_id" not in query:
                place = f"{self.url}/upload/v1beta/files?upload_id=7"
                return web.json_response({}, headers={"x-goog-upload-url": place})
            case ["upload", "v1beta", "files"]:
                file = {"file": {"name": f"files/{self.store(body)}"}}
                return web.json_response(file, headers={"x-goog-upload-status": "final"})
            case ["v1", "batches"] if posted:
                body = json.loads(body)
                sent = [(r["custom_id"], r["body"]) for r in self.read(body["input_file_id"])]
                return self.create("openai", body["metadata"]["label"], sent)
            case ["v1", "messages", "batches"] if posted:
                sent = [(r["custom_id"], r["params"]) for r in json.loads(body)["requests"]]
                return self.create("anthropic", "", sent)
            case ["v1beta", "models", _, "batchGenerateContent"]:
                body = json.loads(body)["batch"]
                file = body["inputConfig"]["fileName"].removeprefix("files/")
                sent = [(r["key"], r["request"]) for r in self.read(file)]
                return self.create("gemini", body["displayName"], sent)
            case [*_, "batches"]:
                asked = {"/v1/batches": "openai", "/v1beta/batches": "gemini"}.get(
                    request.path, "anthropic"
                )
                after = int(query.get("before_id", "b-1")[1:]) + 1
                found = [
                    self.describe(batch)
                    for batch in self.batches[after:][::-1]
                    if batch.provider == asked
                ]
                return {"operations": found} if "beta" in request.path else {"data": found}
            case [*_, "batches", id]:
                batch = self.batches[int(id[1:])]
                if batch.state == "running" and int(id[1:]) < self.ending:
                    self.run(batch)
                return self.describe(batch)
            case ["v1beta", "files", _, "download"]:
                return web.Response(status=302, headers={"location": f"/download{request.path_qs}"})
            case [*_, id, "content" | "results" | "download"]:
                return web.Response(body=self.files[id], content_type="application/binary")
        return web.json_response({"error": {"message": "no such path"}}, status=404)

    def store(self, data):
        self.files[id := f"f{len(self.files)}"] = data
        return id

    def read(self, id):
        return [json.loads(line) for line in self.files[id].splitlines()]

    def create(self, provider, label, sent):
        assert len(dict(sent)) == len(sent)
        assert all(re.fullmatch(r"[\w-]{1,64}", key) for key, _ in sent)
        batch = Batch(f"b{len(self.batches)}", provider, label, dict(sent))
        queued = sum(len(each.requests) for each in self.batches if each.state == "running")
        batch.state = "failed" if queued + len(sent) > self.most_queued else "running"
        self.batches.append(batch)
        return self.describe(batch)

    def run(self, batch):
        outcomes = {key: self.answer(body) for key, body in batch.requests.items()}
        good, bad = [], []
        for key, outcome in outcomes.items():
            if isinstance(outcome, dict | list):
                self.billed.append(body := batch.requests[key])
                chat = batch.provider == "openai" and "messages" in body
                said = ("", outcome) if isinstance(outcome, list) else (json.dumps(outcome),)
                good.append(
                    _success(
                        batch.provider,
                        key,
                        canned.saying("compatible" if chat else batch.provider, *said),
                    )
                )
            elif line := _failure(batch.provider, key, outcome):
                bad.append(line)
        states = [state for state in (CANCELLED, EXPIRED) if state in outcomes.values()]
        batch.state, batch.results = [*states, "completed"][0], [good, bad]
        self.files[f"{batch.id}-errors"] = lines(bad)
        self.files[batch.id] = lines(good if batch.provider == "openai" else good + bad)

    def describe(self, batch):
        id, state, total = batch.id, batch.state, len(batch.requests)
        good, bad = map(len, batch.results or ((), ()))
        if batch.provider == "openai":
            full = {"data": [{"code": "token_limit_exceeded", "message": "Enqueued token limit"}]}
            return {
                "id": id,
                "object": "batch",
                "created_at": 1,
                "completion_window": "24h",
                "endpoint": "/v1/responses",
                "input_file_id": "f",
                "status": "in_progress" if state == "running" else state,
                "metadata": {"label": batch.label},
                "request_counts": {"total": total, "completed": good, "failed": bad},
                "output_file_id": id if good else None,
                "error_file_id": f"{id}-errors" if bad else None,
                "errors": full if state == "failed" else None,
            }
        if batch.provider == "anthropic":
            counts = {"processing": total - good - bad, "succeeded": good, "errored": bad}
            return {
                "id": id,
                "type": "message_batch",
                "created_at": TIME,
                "expires_at": TIME,
                "processing_status": "in_progress" if state == "running" else "ended",
                "request_counts": counts | {"canceled": 0, "expired": 0},
                "results_url": f"{self.results_at}/v1/messages/batches/{id}/results",
            }
        about = {
            "displayName": batch.label,
            "state": f"BATCH_STATE_{'SUCCEEDED' if state == 'completed' else state.upper()}",
            "batchStats": {"requestCount": str(total), "successfulRequestCount": str(good)},
        }
        output = {"output": {"responsesFile": f"files/{id}"}} if good or bad else {}
        return {"name": f"batches/{id}", "metadata": about | output}


def _success(provider, key, body):
    return {
        "openai": {"custom_id": key, "response": {"status_code": 200, "body": body}, "error": None},
        "anthropic": {"custom_id": key, "result": {"type": "succeeded", "message": body}},
        "gemini": {"key": key, "response": body},
    }[provider]


def _failure(provider, key, outcome):
    if isinstance(outcome, str):
        error = {"code": f"batch_{outcome}", "message": f"The batch was {outcome}."}
        return {
            "openai": {"custom_id": key, "response": None, "error": error},
            "anthropic": {"custom_id": key, "result": {"type": outcome.replace("ll", "l")}},
        }.get(provider)
    status, message = outcome.status, outcome.message
    body = {"type": "error", "error": {"type": TYPES[status], "message": message}}
    return {
        "openai": {"custom_id": key, "response": {"status_code": status, "body": body}},
        "anthropic": {"custom_id": key, "result": {"type": "errored", "error": body}},
        "gemini": {"key": key, "error": {"code": GRPC[status], "message": message}},
    }[provider]


@contextmanager
def serve(answer=echo):
    server = BatchServer(answer)
    with listening(web.route("*", "/{path:.*}", server.handle)) as address:
        server.url = server.results_at = address
        yield server
