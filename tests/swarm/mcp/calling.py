"""The SDK's client, on a server in this process or on the installed command."""

import json
import os
from contextlib import asynccontextmanager, closing

from mcp import Client, StdioServerParameters

from swarm.mcp.connection import Connection
from swarm.mcp.server import open_server
from tests.swarm.cli.driving import SWARM


class Caller:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, /, **arguments):
        """The reply, which must be bounded, and be flagged exactly if it is an error."""
        result = await self.client.call_tool(tool, arguments)
        (content,) = result.content
        assert len(content.text.encode()) < 8000
        reply = json.loads(content.text)
        assert result.is_error == ("error" in reply)
        return reply

    async def refusal(self, tool, /, **arguments):
        error = (await self(tool, **arguments))["error"]
        assert error["message"]
        assert error["next"]
        return error["code"]

    async def claim(self, **arguments):
        """The arguments with which the holder names its claim."""
        task = await self("claim", **arguments)
        return {"task_id": task["task_id"], "claim_token": task["claim_token"]}


@asynccontextmanager
async def in_process(path, agent="ada"):
    with closing(Connection(str(path), agent)) as connection, open_server(connection) as server:
        async with Client(server, mode="legacy") as client:
            yield Caller(client)


@asynccontextmanager
async def over_stdio(path, agent="ada", mode="auto", wrapper=()):
    program, *arguments = [*wrapper, SWARM, "mcp", "--board", str(path), "--agent", agent]
    command = StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    async with Client(command, mode=mode) as client:
        yield Caller(client)
