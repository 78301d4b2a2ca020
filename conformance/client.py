"""The client that the MCP conformance suite runs: `client.py BINARY SERVER_URL`.

It does only what a user can: add the server, sign in when asked to, and have an agent call the tools.
"""

import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

from rig import install
from user import Failure, User, finish

NAME = "suite"
# The address that the suite expects as a client id, where a server takes metadata documents.
METADATA_DOCUMENT = "https://conformance-test.local/client-metadata.json"
EXAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True, "array": [], "object": {}}


def log_in(user: User) -> None:
    """Plays the browser, if muaz prints an address. The suite's servers consent at once."""
    process = user.start("mcp", "login", NAME, "--callback-port", "0")
    assert process.stdout
    try:
        if process.stdout.readline().startswith("Open this address"):
            browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            browser.open(process.stdout.readline().strip()).close()
        finish(process)
    finally:
        process.kill()


def connect(user: User) -> None:
    try:
        log_in(user)
    except Failure as failure:
        # A server may name another authorization server just after a sign-in.
        if not asks_for_login(failure):
            raise
        log_in(user)


def call(user: User, tool: str, arguments: object) -> None:
    try:
        user.call(NAME, tool, arguments)
    except Failure as failure:
        if not asks_for_login(failure):
            raise
        log_in(user)
        user.call(NAME, tool, arguments)


def asks_for_login(failure: Failure) -> bool:
    return f"muaz mcp login {NAME}" in str(failure)


def calls(scenario: str, context: dict[str, Any], tools: dict[str, Any]) -> list[tuple[str, object]]:
    """Those that the scenario asks for, or else one of every tool."""
    if "toolCalls" in context:
        return [(wanted["name"], wanted["arguments"]) for wanted in context["toolCalls"]]
    if scenario == "json-schema-2020-12-preservation":
        return [("json_schema_echo", {"schema": tools["json_schema_2020_12_tool"]["inputSchema"]})]
    if scenario == "json-schema-ref-no-deref":
        return []
    return [(name, example(tool["inputSchema"])) for name, tool in tools.items()]


def example(schema: dict[str, Any]) -> dict[str, object]:
    return {name: EXAMPLES.get(field.get("type")) for name, field in schema.get("properties", {}).items()}


def main(binary: str, url: str) -> None:
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    if scenario == "auth/basic-cimd":
        oauth = {"client_id": METADATA_DOCUMENT}
    with install(Path(binary)) as made:
        user, file = User(made), made.work / "servers.json"
        file.write_text(json.dumps({"mcpServers": {NAME: {"url": url, "oauth": oauth or None}}}))
        user.run("mcp", "import", str(file))
        connect(user)
        for tool, arguments in calls(scenario, context, user.tools(NAME)):
            call(user, tool, arguments)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Failure as failure:
        sys.exit(str(failure))
