"""HTTP: one session for each event loop, and replies of bounded size."""

import asyncio
import contextlib
import io
import os
import socket
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from strop.models.providers.errors import Rejection
from strop.runtime.errors import AccessError, ProviderError, StropError, TimedOutError
from strop.runtime.secrets import redact

MAX_REPLY_BYTES = 64 * 2**20
"""Counted after decompression, and over the whole of a stream."""
_MAX_ERROR_BYTES = 2**20
_MAX_REPLY_SECONDS = 3600  # a server may send pings for ever
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_LARGE = 2**20  # aiohttp wants a larger body as a file, to write it in pieces

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError)


class Route:
    """An address, with all that a request to it needs worked out beforehand."""

    __slots__ = ("credentials", "options", "origin", "url")

    def __init__(
        self, url: URL, headers: Mapping[str, str], proxy: str | None, tls: ssl.SSLContext | None
    ) -> None:
        self.url, self.origin = url, str(url.origin())
        self.options: dict[str, Any] = {"headers": CIMultiDict(headers), "allow_redirects": False}
        if proxy:
            self.options["proxy"] = URL(proxy)
        if tls:
            self.options["ssl"] = tls
        self.credentials: Callable[[], Awaitable[Mapping[str, str]]] | None = None
        """Gives more headers for each request, where the key is one that expires."""

    def allow_silence(self, seconds: float) -> None:
        """Give up on a server that sends nothing for this long."""
        self.options["timeout"] = aiohttp.ClientTimeout(sock_read=seconds)

    async def send(self, body: bytes | None) -> aiohttp.ClientResponse:
        """POST a body, or GET. The caller releases the response. An error is a `Rejection`."""
        session, _ = _sessions.get(asyncio.get_running_loop()) or await _open()
        method = "GET" if body is None else "POST"
        data = body if body is None or len(body) < _LARGE else io.BytesIO(body)
        options = self.options
        if self.credentials:
            options = options | {"headers": {**options["headers"], **await self.credentials()}}
        response = await session.request(method, self.url, data=data, **options)
        if response.status >= 300:
            raise Rejection(response.status, await _start_of(response), response.headers)
        return response

    async def fetch(self, body: bytes | None) -> bytes:
        """The whole reply."""
        try:
            response = await self.send(body)
            try:
                return await read(response)
            finally:
                response.release()
        except NETWORK_ERRORS as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> StropError:
        """A fault of the connection, as one of strop's errors."""
        where = f"{self.origin}{' through the proxy' if 'proxy' in self.options else ''}"
        why = redact(str(error) or type(error).__name__)
        if isinstance(error, aiohttp.SocketTimeoutError):
            seconds = self.options["timeout"].sock_read
            return TimedOutError(f"{where} was silent for {seconds:g} s. Give a longer timeout=.")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return AccessError(
                f"The certificate of {where} is not trusted: {error.certificate_error}. "
                "Pass ca_bundle= or set SSL_CERT_FILE to your certificate authority's file."
            )
        if isinstance(error, aiohttp.ClientHttpProxyError) and error.status < 500:
            return AccessError(f"The proxy refused to reach {self.origin}: {error.status}.")
        if isinstance(error, aiohttp.ClientConnectorError):
            return ProviderError(f"Cannot reach {where}: {why}", retryable=True, unreachable=True)
        return ProviderError(f"The connection to {where} broke: {why:.300}", retryable=True)


async def read(response: aiohttp.ClientResponse) -> bytes:
    content = response.content
    body = await content.readany()
    if not content.at_eof():
        body = b"".join([body, *[chunk async for chunk in _chunks(response, len(body))]])
    return body


async def events(
    response: aiohttp.ClientResponse, server_sent: bool
) -> AsyncGenerator[bytes, None]:
    """The data of each server-sent event, or else each line. A torn last one is left out."""
    torn: list[bytes] = []
    data: list[bytes] = []
    async for chunk in _chunks(response):
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*torn, lines[0]])
            torn.clear()
        torn.append(rest)
        for line in lines:
            line = line.rstrip(b"\r")
            if not server_sent:
                if line:
                    yield line
            elif line.startswith(b"data:"):
                data.append(line[5:].lstrip())
            elif not line and data:
                yield b"\n".join(data)
                data.clear()


async def _chunks(response: aiohttp.ClientResponse, size: int = 0) -> AsyncIterator[bytes]:
    began = time.monotonic()
    while chunk := await response.content.readany():
        if time.monotonic() - began > _MAX_REPLY_SECONDS:
            raise TimedOutError("The reply was still arriving after an hour.")
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            raise ProviderError(f"The reply is larger than {MAX_REPLY_BYTES // 2**20} MiB.")
        yield chunk


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    """As much of an error's body as is of use, and arrives."""
    try:
        return await response.content.readexactly(_MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as whole:
        return whole.partial
    except NETWORK_ERRORS:
        return b""
    finally:
        response.release()


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A socket that a NAT keeps through a long wait, and that notices a dead peer in a minute."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        with contextlib.suppress(AttributeError, OSError):  # each system has some of them
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: Any = None) -> None:
        """Leave the sockets be: after a fork, closing them would deafen the parent's loop."""


_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}
_inherited: list[object] = []


async def _open() -> tuple[aiohttp.ClientSession, object]:
    for ended in [loop for loop in list(_sessions) if loop.is_closed()]:
        if abandoned := _sessions.pop(ended, None):
            abandoned[0].detach()
    loop = asyncio.get_running_loop()
    session = aiohttp.ClientSession(
        connector=_Connector(limit=0, socket_factory=_kept_alive),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    closer = _close_with_loop(loop, session)
    _sessions[loop] = session, closer
    await anext(closer)
    return session, closer


async def _close_with_loop(
    loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession
) -> AsyncIterator[None]:
    """A loop has no hook for its end, but it does close the async generators that it started."""
    try:
        yield
    finally:
        _sessions.pop(loop, None)
        await session.close()


def _after_fork() -> None:
    for session, closer in _sessions.values():
        _inherited.append((session.connector, closer))
        session.detach()
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
