"""HTTP: one pool of connections for each event loop, and replies of bounded size.

aiohttp connects, writes and parses. Its `ClientSession` is left out, since it works out each
request's address and headers anew, which takes a fifth of a row's time.
"""

import asyncio
import contextlib
import os
import socket
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from strop.models.providers.errors import Rejection
from strop.runtime.errors import AccessError, ProviderError, StropError, TimedOutError
from strop.runtime.secrets import redact

MAX_REPLY_BYTES = 64 * 2**20
"""Counted after decompression, and over the whole of a stream."""
_MAX_ERROR_BYTES = 2**20
_MAX_REPLY_SECONDS = 3600  # a server may send pings for ever
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_NO_TIMEOUT = aiohttp.ClientTimeout()

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError)


@dataclass(slots=True)
class Response:
    """Its `with` block ends by giving the connection back, or closing it if more is to come."""

    headers: Mapping[str, str]
    content: aiohttp.StreamReader
    connection: aiohttp.connector.Connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.connection.release()


@dataclass(frozen=True, repr=False)
class Route:
    """An address, with all that a request to it needs."""

    url: URL
    headers: Mapping[str, str]
    proxy: str | None
    tls: ssl.SSLContext | None
    credentials: Callable[[], Awaitable[Mapping[str, str]]] | None
    """Gives more headers for each request, where the key is one that expires."""
    silence: float | None
    """Seconds after which to give up on a server that sends nothing."""

    @cached_property
    def origin(self) -> str:
        return str(self.url.origin())

    def with_headers(self, more: Mapping[str, str]) -> Self:
        return replace(self, headers={**self.headers, **more})

    @cached_property
    def _request(self) -> tuple[aiohttp.ClientRequest, str]:
        """What every request has in common, and the target in its first line."""
        proxy, loop = URL(self.proxy) if self.proxy else None, asyncio.get_running_loop()
        request = aiohttp.ClientRequest(
            "GET", self.url, headers=self.headers, proxy=proxy, ssl=self.tls or True, loop=loop
        )
        in_full = proxy and not request.is_ssl()
        return request, str(request.url) if in_full else request.url.raw_path_qs

    async def send(self, body: bytes | None) -> Response:
        """POST a body, or GET. An error is a `Rejection`."""
        loop, (request, target) = asyncio.get_running_loop(), self._request
        fresh = await self.credentials() if self.credentials else {}
        pool, _ = _pools.get(loop) or await _open()
        # The requests of one turn of the loop then leave together, which takes a fifth off a row's
        # time: sent one by one, each pays for waking the network stack and whatever is behind it.
        await asyncio.sleep(0)
        connection = await pool.connect(request, [], _NO_TIMEOUT)
        protocol, sending = connection.protocol, None
        assert protocol is not None
        try:
            protocol.set_response_params(read_until_eof=True, read_timeout=self.silence)
            headers = request.headers.copy()  # only now, as connecting adds a proxy's credentials
            headers.update(fresh)
            if body is not None:
                headers["Content-Length"] = str(len(body))
            writer = aiohttp.http.StreamWriter(protocol, loop)
            method = "GET" if body is None else "POST"
            await writer.write_headers(f"{method} {target} HTTP/1.1", headers)
            await writer.write(body or b"", drain=False)  # a server may refuse it unread
            if protocol.writing_paused:
                sending = loop.create_task(_time_once_sent(writer, protocol))
            else:
                protocol.start_timeout()
            head, content = await protocol.read()
            while head.code < 200:  # such as "100 Continue"
                head, content = await protocol.read()
        except BaseException:
            connection.close()
            raise
        finally:
            if sending and sending.cancel():
                protocol.force_close()
        response = Response(head.headers, content, connection)
        if head.code >= 300:
            raise Rejection(head.code, await _start_of(response), head.headers)
        return response

    async def fetch(self, body: bytes | None) -> bytes:
        """The whole reply."""
        try:
            with await self.send(body) as response:
                return await read(response)
        except NETWORK_ERRORS as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> StropError:
        """A fault of the connection, as one of strop's errors."""
        where = f"{self.origin}{' through the proxy' if self.proxy else ''}"
        why = redact(str(error) or type(error).__name__)
        if isinstance(error, aiohttp.SocketTimeoutError):
            silent = f"{where} was silent for {self.silence:g} s."
            return TimedOutError(f"{silent} Give a longer timeout=.")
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


async def _time_once_sent(writer: aiohttp.http.StreamWriter, protocol: ResponseHandler) -> None:
    """The time that a large body takes to send is no silence of the server's."""
    with contextlib.suppress(ConnectionError):
        await writer.drain()
        protocol.start_timeout()


async def read(response: Response) -> bytes:
    content = response.content
    body = await content.readany()
    if not content.at_eof():
        body = b"".join([body, *[chunk async for chunk in _chunks(response, len(body))]])
    return body


async def events(response: Response, server_sent: bool) -> AsyncGenerator[bytes, None]:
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


async def _chunks(response: Response, size: int = 0) -> AsyncIterator[bytes]:
    began = time.monotonic()
    while chunk := await response.content.readany():
        if time.monotonic() - began > _MAX_REPLY_SECONDS:
            raise TimedOutError("The reply was still arriving after an hour.")
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            raise ProviderError(f"The reply is larger than {MAX_REPLY_BYTES // 2**20} MiB.")
        yield chunk


async def _start_of(response: Response) -> bytes:
    """As much of an error's body as is of use, and arrives."""
    try:
        with response:
            return await response.content.readexactly(_MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as whole:
        return whole.partial
    except NETWORK_ERRORS:
        return b""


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


_pools: dict[asyncio.AbstractEventLoop, tuple[_Connector, object]] = {}
_inherited: list[object] = []


async def _open() -> tuple[_Connector, object]:
    for ended in [loop for loop in list(_pools) if loop.is_closed()]:
        _pools.pop(ended, None)
    loop, pool = asyncio.get_running_loop(), _Connector(limit=0, socket_factory=_kept_alive)
    _pools[loop] = pool, (closer := _close_with_loop(loop, pool))
    await anext(closer)
    return pool, closer


async def _close_with_loop(
    loop: asyncio.AbstractEventLoop, pool: _Connector
) -> AsyncIterator[None]:
    """A loop has no hook for its end, but it does close the async generators that it started."""
    try:
        yield
    finally:
        if _pools.get(loop, [None])[0] is pool:  # else it is the parent's, after a fork
            del _pools[loop]
            await pool.close()


def _after_fork() -> None:
    _inherited.extend(_pools.values())
    _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
