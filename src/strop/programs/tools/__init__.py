"""What an agent can call: functions, MCP servers and the sandbox."""
