"""An MCP server for the tests, over stdio."""

import os

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("tests", log_level="CRITICAL")


@server.tool(name="math.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
def crash() -> str:
    os._exit(1)


if __name__ == "__main__":
    server.run()
