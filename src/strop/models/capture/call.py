"""An app's own request, sent the way of any other: trace, cache, budget, limit and retries."""

import contextlib
import hashlib
import math
import re
import zlib
from collections.abc import Awaitable, Callable, Mapping
from itertools import takewhile
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from strop.models.capture import reading
from strop.models.client import call_model
from strop.models.limiter import MAX_LIMIT
from strop.models.protocol import ModelProfile, OnText, Reply, Request
from strop.models.providers.endpoints import Access
from strop.models.providers.errors import Rejection
from strop.models.providers.loaded import loaded_model, ollama_digest
from strop.models.wire.base import arguments_of, from_json
from strop.models.wire.schemas import Json
from strop.runtime.calls.scope import SyncCall, current, scoped
from strop.runtime.calls.trace import Branch, Recorder
from strop.runtime.calls.tracing import span
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.concurrency.threads import threads
from strop.runtime.encoding import digest, to_json
from strop.runtime.errors import (
    AccessError,
    CallError,
    ConfigError,
    Failure,
    ProviderError,
    StropError,
)
from strop.runtime.messages import Message
from strop.runtime.secrets import redact, redact_keys
from strop.runtime.usage import Usage

Answer = tuple[int, Mapping[str, str], bytes, Any]
"""The status, headers and decoded body of a response, and the response if it can be read again."""
Attempt = Callable[[], Answer | Awaitable[Answer]]
Errors = type[Exception] | tuple[type[Exception], ...]

_FRAMING = ("content-encoding", "content-length", "transfer-encoding")


class CapturedCall:
    """To the client, it is a model that can answer one request: by having the app send it."""

    sent_by_app = True
    settings: Mapping[str, Any] = {}

    def __init__(self, target: reading.Target, headers: Mapping[str, str], body: Json) -> None:
        self.target, self.name, self.headers = target, target.name, headers
        self.carried = [(swap, values) for swap in current().prompts for values in swap.apply(body)]
        """The app's tunable prompts that are in the request, with what fills their placeholders."""
        self.body = to_json(body)
        self.swapped = self.body if any(swap.changes for swap, _ in self.carried) else None
        """The body to send, if it is not the app's."""
        self.identity = digest([target.url, target.name, reading.deciding_headers(headers)])
        self._digest = hashlib.sha256(self.body).hexdigest()[:32]
        self.prompt, self.turns = reading.request_in(body)
        self._repeatable = not body.get("conversation")  # that is kept, and added to, by the server
        self._outcome: Answer | Exception | None = None
        self._paid: Usage | None = None

    @classmethod
    def of(cls, url: str, headers: Mapping[str, str], body: bytes | str | Json) -> Self | None:
        """The call, if this is a request to a model."""
        if not reading.MODEL_PATH.search(url):
            return None
        try:
            parsed = from_json(to_json(body) if isinstance(body, dict) else body, type=dict)
        except msgspec.DecodeError:
            return None
        target = reading.target_of(url, parsed)
        return cls(target, headers, parsed) if target else None

    def failing_with(self, broken: Errors, unreachable: Errors) -> Self:
        """Say which of the library's errors are faults of the connection."""
        self._broken, self._unreachable = broken, unreachable
        return self

    def answer(self, attempt: Attempt) -> Answer:
        """`aanswer`, for a sync client."""
        if current().sync_call:
            return run_sync(self.aanswer(attempt))
        # It comes from an async function, which may be blocking the run's loop until it is done.
        with scoped(sync_call=SyncCall(threads.spare_loop()), blocking=True):
            return run_sync(self.aanswer(attempt))

    async def aanswer(self, attempt: Attempt) -> Answer:
        """What the app is to get: the reply, or else what its last attempt ended in."""
        self._attempt, recorder = attempt, current().recorder
        assert recorder
        # strop has done the retrying, so the SDK's own retries get the same failure at once.
        outcome = recorder.given_up.get(key := self.identity + self._digest)
        if outcome is None:
            try:
                outcome = await self._ask(recorder)
            except (CallError, AccessError) as error:
                outcome = self._outcome or self._logged_fault(error) or _as_answer(error)
                if isinstance(outcome, tuple):
                    status, headers, body, _ = outcome
                    outcome = status, _unframed(headers) | {"x-should-retry": "false"}, body, None
                if isinstance(outcome, Exception) or outcome[0] != 200:
                    recorder.given_up[key] = outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _logged_fault(self, error: Exception) -> Exception | None:
        """The library's own error, for a fault of the connection that is replayed from a log."""
        kinds = list(self._broken) if isinstance(self._broken, tuple) else [self._broken]
        for kind in kinds:
            if f" failed: {kind.__name__}: " in str(error):
                with contextlib.suppress(TypeError):  # some are not made from a message
                    return kind(str(error))
            kinds += kind.__subclasses__()
        return None

    async def _ask(self, recorder: Recorder) -> Answer:
        scope = current()
        meter = scope.client and scope.client.meter
        if meter and meter.budget.max_cost is not None and not self.target.price:
            recorder.stop = ConfigError(
                f"Budget(max_cost=) cannot be kept, as the app calls {self.name}, which has no "
                "list price. Cap max_tokens or max_calls instead."
            )
            raise recorder.stop
        _trace_tools(self.turns, recorder)
        with contextlib.ExitStack() as stack:
            steps = [
                stack.enter_context(span("module", swap.name, values, swap.path))
                for swap, values in self.carried
            ]
            # The trace leaves out some of a body, such as an image's address. The draw must not.
            draw = (scope.branch or Branch()).draw(self._digest)
            said = await call_model(self, self.prompt, self.turns, draw)
            for step in steps:
                step.outputs = said.content or list(said.tool_calls)
        if self._paid and scope.client and recorder.closed:
            scope.client.untraced.append(self._paid)
        if self._paid and isinstance(self._outcome, tuple):
            status, headers, body, own = self._outcome
            return status, headers if own else _unframed(headers), body, own
        content_type, _, body = zlib.decompress(said.response or b"").partition(b"\n")
        return 200, {"content-type": content_type.decode()}, body, None

    async def profile(self) -> ModelProfile:
        blocking = current().blocking  # then no slot that another row holds would come free
        return ModelProfile(
            identity=self.identity if self._repeatable else None,
            loaded=self._loaded if self.target.local else None,
            timeout=math.inf,  # the app's client has its own
            queue=f"{self.target.url} {self.name}{' blocking' * blocking}",
            first_limit=2 if self.name.startswith("ollama/") else 16,
            max_limit=MAX_LIMIT if blocking else None,
        )

    async def _loaded(self, last: str) -> str:
        """Which model a local server has under this name now."""
        provider, _, model = self.name.partition("/")
        key = self.headers.get("authorization", "").rpartition(" ")[2]
        kind = "ollama" if provider == "ollama" else "compatible"
        try:
            endpoint = Access(kind, self.target.local, key).resolve()
            if provider == "ollama":
                return await ollama_digest(endpoint, model)
            return await loaded_model(endpoint, model, None, last)
        except StropError:  # the app's own request will show what is wrong, if anything is
            return last

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        self._outcome = None
        try:
            self._outcome = status, headers, body, _ = await call_user(self._attempt)
        except self._broken as error:
            self._outcome = error
            why = redact(f"{type(error).__name__}: {error}")
            raise ProviderError(
                f"The connection to {self.target.url} failed: {why:.300}",
                retryable=True,
                unreachable=isinstance(error, self._unreachable),
            ) from None
        content_type = headers.get("content-type", "")
        try:
            if status >= 300:
                raise Rejection(status, body, headers)
            reply = await reading.reply_in(self.target, content_type, body)
        except Rejection as rejection:
            raise rejection.error(self.name, key="the app's key") from None
        except ProviderError as error:
            error.retryable &= error.status != 200  # it may be no model, and the app can read it
            raise
        self._paid = usage = reply.usage
        if usage.cost is None:
            self._paid = usage = replace(usage, cost=self.cost(usage))
        # What to make of a reply that was cut off or refused is the app's own business.
        response = zlib.compress(b"%b\n%b" % (content_type.encode(), redact_keys(body)), 1)
        said = reply.message
        return Reply(
            Message(said.role, said.content, (), said.tool_calls, response=response), usage
        )

    def cost(self, usage: Usage) -> float | None:
        return self.target.price.of(usage) if self.target.price else None


def _trace_tools(turns: tuple[Message, ...], recorder: Recorder) -> None:
    """The app runs its tools out of sight, but sends their results to the model."""
    results = list(takewhile(lambda turn: turn.role == "tool", reversed(turns)))
    for said, call in ((said, said.call) for said in reversed(results) if said.call):
        replies = (e.outputs for e in recorder.events if e.kind == "model" and e.outputs)
        asked = sum(each.name == call.name for reply in replies for each in reply.tool_calls)
        # Otherwise it was part of the row's history, or is being sent a second time.
        if asked > sum(e.kind == "tool" and e.name == call.name for e in recorder.events):
            with span("tool", call.name, arguments_of(call)) as event:
                event.note(call_id=call.id)
                event.outputs = said.content
                event.error = Failure(StropError.cause, said.content) if said.is_error else None


def _unframed(headers: Mapping[str, str]) -> dict[str, str]:
    """Without those that are no longer true of a body that has been read."""
    return {name.lower(): value for name, value in headers.items() if name.lower() not in _FRAMING}


def _as_answer(error: Exception) -> Answer:
    """A failure that has no response: strop's own timeout, or one that is replayed from a log."""
    logged = re.search(r"answered HTTP (\d+)", str(error))
    status = int(logged[1]) if logged else 504 if Failure.of(error).provider_failed else 400
    body = to_json({"error": {"message": str(error)}})
    return status, {"content-type": "application/json"}, body, None
