"""What stands in for a person at the REPL, and for an MCP client."""

import fcntl
import json
import os
import select
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from measure import PATIENCE_SECS, Cost, status_mb
from rig import Gateway, Install

WHERE_IS_THE_CURSOR = b"\x1b[6n"
REVISION, SESSIONLESS = "2025-06-18", "2026-07-28"
ABOUT = {"name": "bench", "version": "1"}
Send = Callable[[dict[str, Any]], bytes]


class Terminal:
    def __init__(self, screen: int, pid: int) -> None:
        self.screen, self.pid, self.shown = screen, pid, b""

    def until(self, text: str) -> None:
        while text.encode() not in self.shown:
            assert select.select([self.screen], [], [], PATIENCE_SECS)[0], self.shown[-300:]
            self.shown = self.shown[-1000:] + os.read(self.screen, 1 << 16)
            if WHERE_IS_THE_CURSOR in self.shown:
                self.shown = self.shown.replace(WHERE_IS_THE_CURSOR, b"")
                os.write(self.screen, b"\x1b[1;1R")
        self.shown = self.shown.split(text.encode(), 1)[1]

    def prompt(self) -> None:
        """The line editor turns bracketed paste on when it begins to read."""
        self.until("\x1b[?2004h")
        self.until("> ")

    def turn(self) -> None:
        os.write(self.screen, b"hello\r")
        self.until("done")
        self.prompt()


@contextmanager
def repl(home: Install, *arguments: str) -> Iterator[Terminal]:
    """Gives it once it shows its prompt."""
    screen, device = os.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 120, 0, 0))
    command, variables = ["setsid", "--ctty", str(home.binary), *arguments], home.variables | {"TERM": "xterm"}
    with subprocess.Popen(command, env=variables, cwd=home.work, stdin=device, stdout=device, stderr=device) as process:
        os.close(device)
        try:
            terminal = Terminal(screen, process.pid)
            terminal.prompt()
            yield terminal
        finally:
            process.kill()
            os.close(screen)


def to_prompt(home: Install, *arguments: str) -> Cost:
    began = time.perf_counter()
    with repl(home, *arguments) as terminal:
        return Cost((time.perf_counter() - began) * 1000, status_mb(terminal.pid, "VmHWM"))


class Mcp:
    def __init__(self, send: Send, pid: int) -> None:
        self.send, self.pid = send, pid

    @classmethod
    def over_http(cls, gateway: Gateway, path: str) -> "Mcp":
        """In a session."""
        headers: dict[str, str] = {}

        def send(message: object) -> bytes:
            answer, received = gateway.exchange("POST", path, message, headers)
            if session := received["mcp-session-id"]:
                headers.update({"Mcp-Session-Id": session, "MCP-Protocol-Version": REVISION})
            return answer

        return cls(send, gateway.pid).begin()

    @classmethod
    def sessionless(cls, gateway: Gateway, path: str) -> "Mcp":
        """In the revision that has no sessions."""

        def send(message: dict[str, Any]) -> bytes:
            headers = {"MCP-Protocol-Version": SESSIONLESS, "Mcp-Method": message["method"]}
            headers |= {"Mcp-Name": name} if (name := message["params"].get("name")) else {}
            about = {"protocolVersion": SESSIONLESS, "clientInfo": ABOUT, "clientCapabilities": {}}
            message["params"]["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in about.items()}
            return gateway.exchange("POST", path, message, headers)[0]

        return cls(send, gateway.pid)

    def begin(self) -> "Mcp":
        self.ask("initialize", protocolVersion=REVISION, capabilities={}, clientInfo=ABOUT)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    def ask(self, method: str, **params: object) -> Any:
        answer = json.loads(self.send({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
        assert "result" in answer and not answer["result"].get("isError"), answer
        return answer["result"]

    def call(self, name: str, **arguments: object) -> Any:
        return self.ask("tools/call", name=name, arguments=arguments)

    def find_and_execute(self, task: str, **arguments: object) -> None:
        found = self.call("find_tool", task=task)["structuredContent"]
        tool = found["candidates"][0]["tool_id"]
        self.call("execute_tool", selection_id=found["selection_id"], tool_id=tool, arguments=arguments)


@contextmanager
def bridge(home: Install, *arguments: str) -> Iterator[Mcp]:
    command, pipe = [str(home.binary), "bridge", *arguments], subprocess.PIPE
    with subprocess.Popen(command, env=home.variables, cwd=home.work, stdin=pipe, stdout=pipe) as process:

        def send(message: dict[str, Any]) -> bytes:
            assert process.stdin and process.stdout
            process.stdin.write(f"{json.dumps(message)}\n".encode())
            process.stdin.flush()
            if "id" not in message:
                return b""
            assert select.select([process.stdout], [], [], PATIENCE_SECS)[0], "the bridge does not answer"
            return process.stdout.readline()

        try:
            yield Mcp(send, process.pid).begin()
        finally:
            process.terminate()
