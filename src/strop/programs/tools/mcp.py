"""The tools of an MCP server, through the official SDK."""

import asyncio
import os
import re
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Any, Self, TextIO, cast

from strop.programs.tools.toolbox import Tool
from strop.runtime.checks import check_names, check_seconds
from strop.runtime.encoding import to_text
from strop.runtime.errors import (
    AccessError,
    ConfigError,
    InputError,
    ProviderError,
    StropError,
    TimedOutError,
)
from strop.runtime.messages import ToolSpec
from strop.runtime.system.extras import needs_extra

_TO_START = 60.0  # seconds; a server may have to be installed first, however quick its tools are


def mcp_tools(
    server: Any,
    *,
    only: Iterable[str] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 60.0,
) -> "McpTools":
    """The tools of an MCP server, for `react`. Needs the extra `mcp`.

    `server` is a command as a list, a URL, or anything else that the SDK's `Client` takes. A
    command gets `env` and the SDK's few harmless variables, not this process's keys. `only`
    names the tools to offer. The connection lasts until the `with` or `async with` block ends,
    or with no block, for as long as the tools are in use.

    >>> with mcp_tools(["python", "server.py"], only=["search"]) as tools:
    ...     react("question -> answer", tools=tools)(question="What changed in May?")
    """
    with needs_extra("mcp", "mcp_tools"):
        from mcp import StdioServerParameters

    if isinstance(server, list | tuple) and server:
        command, *args = map(os.fspath, server)
        server = StdioServerParameters(command=command, args=args, env=dict(env or {}))
    elif isinstance(server, str | os.PathLike | list | tuple) and not _is_url(server):
        raise ConfigError(
            "mcp_tools takes a URL, or a command as a list, such as ['python', 'server.py']."
        )
    elif env:
        raise ConfigError("env= is for a server that is given as a command.")
    check_seconds("timeout=", timeout)
    chosen = None if only is None else [only] if isinstance(only, str) else list(only)
    return McpTools(_Server(server, timeout), chosen)


class McpTools:
    """A server's tools. Iterate over it to mix them with others: `tools=[*served, mine]`."""

    def __init__(self, server: "_Server", only: Sequence[str] | None) -> None:
        self._server, self._only = server, only

    @cached_property
    def _tools(self) -> list[Tool]:
        offered = {tool.name: tool for tool in self._server.connection().tools}
        try:
            check_names(self._only or (), offered, "tool", "The MCP server")
        except ConfigError:
            self.close()
            raise
        # Sorted, since a server's order may change, and the cache's keys must not.
        chosen = [offered[name] for name in sorted(offered if self._only is None else self._only)]
        return [
            Tool(
                ToolSpec(_portable(tool.name), tool.description or "", tool.input_schema),
                partial(self._server.call, tool.name, tool.input_schema),
            )
            for tool in chosen
        ]

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools)

    def close(self) -> None:
        """End the connection, and the server if it was started from a command."""
        self._server.close()

    def __enter__(self) -> Self:
        _ = self._tools
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)


class _Connection:
    """The SDK's client, on a loop of its own so that sync code and any other loop can share it."""

    def __init__(self, target: Any, timeout: float) -> None:
        from anyio.from_thread import start_blocking_portal
        from mcp import Client, StdioServerParameters, stdio_client

        if isinstance(target, StdioServerParameters):
            # The process's own, since a notebook's `sys.stderr` cannot be handed to a child.
            target = stdio_client(target, errlog=cast(TextIO, sys.__stderr__))
        self.pid = os.getpid()
        with ExitStack() as stack:
            self.portal = stack.enter_context(start_blocking_portal(name="strop-mcp"))
            client = Client(target, read_timeout_seconds=max(timeout, _TO_START))
            self.client = stack.enter_context(self.portal.wrap_async_context_manager(client))
            self.tools = self.portal.call(self._list)
            self.close = weakref.finalize(self, _hang_up, stack.pop_all(), self.pid)

    async def _list(self) -> list[Any]:
        pages = [await self.client.list_tools()]
        while (cursor := pages[-1].next_cursor) is not None:
            pages.append(await self.client.list_tools(cursor=cursor))
        return [tool for page in pages for tool in page.tools]


class _Server:
    """Connects on first use in each process, and again after the connection is lost."""

    def __init__(self, target: Any, timeout: float) -> None:
        self.target, self.timeout = target, timeout
        self._open: _Connection | None = None
        self._closed = False
        self._lock = threading.Lock()

    def connection(self) -> _Connection:
        with self._lock:
            if self._closed:
                raise ConfigError("The MCP tools are closed. Use the agent inside their block.")
            if not (self._open and self._open.close.alive and self._open.pid == os.getpid()):
                try:
                    self._open = _Connection(self.target, self.timeout)
                except Exception as error:
                    problem = f"Cannot connect to the MCP server: {_reason(error)}"
                    raise AccessError(problem) from error
            return self._open

    async def call(self, name: str, schema: dict[str, Any], /, **arguments: Any) -> str:
        from mcp.shared.exceptions import ConnectionClosedError, MCPError
        from mcp_types import REQUEST_TIMEOUT

        _check(arguments, schema)
        connection = await asyncio.to_thread(self.connection)
        try:
            call = partial(connection.client.call_tool, name, arguments, self.timeout)
            sent = connection.portal.start_task_soon(call)
            result = await asyncio.wrap_future(sent)
        except Exception as error:
            if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError):
                await asyncio.to_thread(connection.close)
                raise ProviderError(f"The MCP server failed: {_reason(error)}") from error
            if error.code == REQUEST_TIMEOUT:
                raise TimedOutError(
                    f"The MCP tool {name!r} gave no result in {self.timeout:g} s. "
                    "Set mcp_tools(timeout=) for more."
                ) from error
            raise
        text = "\n".join(map(_text, result.content)) or to_text(result.structured_content)
        if result.is_error:
            raise StropError(text)
        return text

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._open:
                self._open.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Server, (self.target, self.timeout)

    def __repr__(self) -> str:
        return "<MCP server>"  # its address or its environment may hold a key


def _hang_up(stack: ExitStack, pid: int) -> None:
    if pid == os.getpid():  # a forked child has none of the parent's threads
        with suppress(Exception):  # a lost connection was reported by the call that met it
            stack.close()


def _check(arguments: dict[str, Any], schema: dict[str, Any]) -> None:
    import jsonschema  # type: ignore[import-untyped]
    from referencing import Registry

    try:
        # With a registry of its own, it does not fetch what a schema refers to.
        jsonschema.validate(arguments, schema, registry=Registry())
    except jsonschema.ValidationError as error:
        raise InputError(f"Bad input. {error.json_path}: {error.message:.300}.") from None


def _text(block: Any) -> str:
    """A part of a result as text. A tool's turn has no place for an image or a sound."""
    block = getattr(block, "resource", block)
    if hasattr(block, "text"):
        return str(block.text)
    return f"[{getattr(block, 'uri', None) or block.mime_type}]"


def _portable(name: str) -> str:
    """MCP allows dots in a name, and providers do not."""
    return re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)[:64]


def _is_url(server: object) -> bool:
    return isinstance(server, str) and server.startswith(("http://", "https://"))


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # An HTTP error repeats the address, whose query or path may hold a key.
    return re.sub(r"https?://[^\s'\"]+", "its address", f"{type(error).__name__}: {error}")
