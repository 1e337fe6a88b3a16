"""Each HTTP library's requests as captured calls, and the answers as that library's responses.

The SDKs of OpenAI, Anthropic and Google use httpx2, LiteLLM httpx, and Google's async one aiohttp.
A request still goes out through the app's own client, with its proxy, certificates and timeout.
"""

import asyncio
import functools
import io
from collections.abc import Callable, Mapping
from datetime import timedelta
from http.client import responses as reasons
from typing import TYPE_CHECKING, Any

from strop.runtime.calls.scope import current

if TYPE_CHECKING:
    from strop.models.capture.call import Answer, CapturedCall


def capturing() -> bool:
    """Whether this is users' code, in a row or under prompts of its own, and not a model's."""
    scope = current()
    if scope.recorder is None or not (scope.client or scope.prompts):
        return False
    if scope.parent is not None and scope.recorder.events[scope.parent].kind == "model":
        return False
    # A thread may outlive its run. If its row was stopped, it must still be kept from spending.
    ended = scope.client and scope.client.ended
    return not ended or bool(scope.sync_call and scope.sync_call.abandoned)


def _captured(
    method: str, url: object, headers: Mapping[str, str], body: object
) -> "CapturedCall | None":
    if method.upper() != "POST" or not isinstance(body, bytes | str | dict):
        return None
    from strop.models.capture.call import CapturedCall

    return CapturedCall.of(str(url), headers, body)


def _patch_httpx(httpx: Any) -> None:
    send, asend = httpx.Client.send, httpx.AsyncClient.send

    def captured(request: Any) -> "CapturedCall | None":
        if not (capturing() and isinstance(request.stream, httpx.ByteStream)):
            return None
        call = _captured(request.method, request.url, request.headers, request.read())
        return call and call.failing_with(httpx.TransportError, httpx.ConnectError)

    def outgoing(request: Any, call: "CapturedCall") -> Any:
        if not call.swapped:
            return request
        headers = {**request.headers, "content-length": str(len(call.swapped))}
        fields = {"headers": headers, "content": call.swapped, "extensions": request.extensions}
        return httpx.Request("POST", request.url, **fields)

    def response(request: Any, answer: "Answer", streamed: bool) -> Any:
        status, headers, body, own = answer
        if own:
            return own
        made = httpx.Response(
            status, headers=headers, stream=httpx.ByteStream(body), request=request
        )
        made.elapsed = timedelta()
        if not streamed:
            made.read()
        return made

    @functools.wraps(send)
    def patched(client: Any, request: Any, **options: Any) -> Any:
        if not (call := captured(request)):
            return send(client, request, **options)

        def attempt() -> "Answer":
            got = send(client, outgoing(request, call), **options | {"stream": False})
            return got.status_code, got.headers, got.content, got

        return response(request, call.answer(attempt), options.get("stream", False))

    @functools.wraps(asend)
    async def apatched(client: Any, request: Any, **options: Any) -> Any:
        if not (call := captured(request)):
            return await asend(client, request, **options)

        async def attempt() -> "Answer":
            got = await asend(client, outgoing(request, call), **options | {"stream": False})
            return got.status_code, got.headers, got.content, got

        return response(request, await call.aanswer(attempt), options.get("stream", False))

    httpx.Client.send, httpx.AsyncClient.send = patched, apatched


def _patch_requests(requests: Any) -> None:
    send = requests.Session.send

    @functools.wraps(send)
    def patched(session: Any, request: Any, **options: Any) -> Any:
        call = capturing() and _captured(request.method, request.url, request.headers, request.body)
        if not call:
            return send(session, request, **options)
        call.failing_with(requests.RequestException, requests.ConnectionError)
        if call.swapped:
            request = request.copy()
            request.prepare_body(call.swapped, None)

        def attempt() -> "Answer":
            got = send(session, request, **options)
            return got.status_code, got.headers, got.content, None

        made = requests.Response()
        made.status_code, headers, body, _ = call.answer(attempt)
        made.headers.update(headers)
        made.raw, made.encoding, made.reason = (
            io.BytesIO(body),
            "utf-8",
            reasons.get(made.status_code),
        )
        made.url, made.request = request.url, request
        return made

    requests.Session.send = patched


def _patch_aiohttp(aiohttp: Any) -> None:
    send = aiohttp.ClientSession._request  # every public way to make a request ends here

    @functools.wraps(send)
    def patched(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        if capturing() and not type(session.connector).__module__.startswith("strop."):
            url = session._build_url(str_or_url).extend_query(options.get("params"))
            headers = session._prepare_headers(options.get("headers"))
            if call := _captured(method, url, headers, options.get("data") or options.get("json")):
                call.failing_with((aiohttp.ClientError, TimeoutError), aiohttp.ClientConnectorError)
                return answered(session, call, aiohttp.RequestInfo(url, "POST", headers), options)
        return send(session, method, str_or_url, **options)

    async def answered(session: Any, call: "CapturedCall", request: Any, options: Any) -> Any:
        changed: dict[str, Any] = {"params": None, "raise_for_status": False}
        if call.swapped:
            headers = request.headers.copy()
            headers.popall("content-length", None)
            headers.setdefault("content-type", "application/json")
            changed |= {"data": call.swapped, "json": None, "headers": headers}
        changed["auto_decompress"] = True

        async def attempt() -> "Answer":
            async with await send(session, "POST", request.url, **options | changed) as got:
                return got.status, got.headers, await got.read(), None

        made = _aiohttp_response(aiohttp, request, await call.aanswer(attempt))
        check = options.get("raise_for_status")
        if callable(check := session.raise_for_status if check is None else check):
            await check(made)
        elif check:
            made.raise_for_status()
        return made

    aiohttp.ClientSession._request = patched


def _aiohttp_response(aiohttp: Any, request: Any, answer: "Answer") -> Any:
    """aiohttp has no public way to make a response that came over no connection."""
    from multidict import CIMultiDict, CIMultiDictProxy

    status, headers, body, _ = answer
    loop = asyncio.get_running_loop()
    made = object.__new__(aiohttp.ClientResponse)
    made.method, made.status, made.reason = "POST", status, reasons.get(status, "")
    made._url = made._real_url = request.url
    made._headers, made._request_info = CIMultiDictProxy(CIMultiDict(headers)), request
    made._loop, made._cache, made._traces = loop, {}, []
    protocol = aiohttp.client_proto.ResponseHandler(loop)
    made.content = aiohttp.StreamReader(protocol, len(body) + 1, loop=loop)
    made.content.feed_data(body)
    made.content.feed_eof()
    return made


PATCHES: dict[str, Callable[[Any], None]] = {
    "httpx": _patch_httpx,
    "httpx2": _patch_httpx,
    "requests": _patch_requests,
    "aiohttp": _patch_aiohttp,
}
