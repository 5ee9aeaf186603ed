"""For the MCP inspector: `mcp dev conductor_mcp/server/dev.py`."""

from conductor_mcp.server.app import Server

mcp = Server()
