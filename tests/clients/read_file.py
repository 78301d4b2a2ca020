"""Finds and runs a tool with the official client: `read_file.py URL TOKEN MUAZ FILE`."""

import asyncio
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

URL, TOKEN, MUAZ, FILE = sys.argv[1:]


def over_http():
    return streamable_http_client(URL, http_client=httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}))


def over_stdio():
    return stdio_client(StdioServerParameters(command=MUAZ, args=["bridge"], env=dict(os.environ)))


async def main():
    for transport in (over_http, over_stdio):
        for mode in ("legacy", "auto"):
            async with Client(transport(), mode=mode) as client:
                assert [tool.name for tool in (await client.list_tools()).tools] == ["find_tool", "execute_tool"]
                found = (await client.call_tool("find_tool", {"task": "read a text file"})).structured_content
                choice = {"selection_id": found["selection_id"], "tool_id": found["candidates"][0]["tool_id"]}
                result = await client.call_tool("execute_tool", {**choice, "arguments": {"path": FILE}})
                print(client.protocol_version, result.content[0].text)


asyncio.run(main())
