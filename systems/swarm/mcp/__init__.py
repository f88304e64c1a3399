"""The MCP server behind `swarm mcp`. It needs the extra `mcp`."""
