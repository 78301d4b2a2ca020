"""The server that the MCP conformance suite tests: `server.py BINARY` prints its origin, and runs until its input ends.

It is a gateway with the fixture's tools, behind a relay. The suite sends no token and calls tools by fixed names, so
the relay adds the agent's token and the connector's prefix. It closes each connection after one exchange.
"""

import re
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

import fixture
from rig import install
from user import User

NAMES = "|".join(fixture.CONTENT).encode()
# Nothing is to be fetched, and no keychain opened.
OFFLINE = {
    **dict.fromkeys(["MUAZ_NODE_MIRROR", "MUAZ_UV_MIRROR", "HF_ENDPOINT", "TYPESAFE_BASE_URL"], "http://127.0.0.1:1"),
    "DBUS_SESSION_BUS_ADDRESS": "unix:path=/nonexistent",
}


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port: int, token: str) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.port, self.token = port, token


class Exchange(StreamRequestHandler):
    server: Relay

    def handle(self) -> None:
        head, length = b"", 0
        while (line := self.rfile.readline()).strip():
            name, _, value = line.lower().partition(b":")
            if name == b"content-length":
                length = int(value)
            elif name != b"connection":
                head += prefixed(line) if name == b"mcp-name" else line
        if not head:
            return
        body = prefixed(self.rfile.read(length))
        added = f"Authorization: Bearer {self.server.token}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.server.port)) as gateway:
            gateway.sendall(head + added.encode() + body)
            for line in gateway.makefile("rb"):
                self.wfile.write(unprefixed(line))


def prefixed(text: bytes) -> bytes:
    return re.sub(rb"\b(%s)\b" % NAMES, rb"fixture__\1", text)


def unprefixed(text: bytes) -> bytes:
    """Spaces take the prefix's place, so that the reply's lengths hold."""
    return text.replace(b'"fixture__', b'"'.rjust(len(b'"fixture__')))


def main(binary: str) -> None:
    with install(Path(binary), OFFLINE) as made:
        user = User(made)
        user.run("mcp", "add", "stdio", "fixture", "--", sys.executable, fixture.__file__)
        user.run("mcp", "discover", "fixture")
        user.run("mcp", "enable", "fixture/*")
        with made.gateway() as gateway, Relay(gateway.port, user.run("token", "agent").strip()) as relay:
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            print(f"http://127.0.0.1:{relay.server_address[1]}", flush=True)
            sys.stdin.read()
            relay.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
