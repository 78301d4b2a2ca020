"""Counts the database round trips that happen one after another, by making each take 200 ms.

Usage: scripts/with-servers python3 benches/round_trips.py MUAZ_BUILT_WITH_ALL_FEATURES
"""

import json
import os
import socket
import socketserver
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from rig import create_table, install, timed

DELAY_MS = 200


def slow_relay(target: str) -> str:
    """An address that leads to `target`, with every request held back."""
    host, port = target.split(":")

    def pump(source: socket.socket, sink: socket.socket, delay: float) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while source.recv(1, socket.MSG_PEEK):
                time.sleep(delay)
                sink.sendall(source.recv(1 << 20))
            sink.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((host, int(port))) as far:
                threading.Thread(target=pump, args=(far, self.request, 0), daemon=True).start()
                pump(self.request, far, DELAY_MS / 1000)

    socketserver.ThreadingTCPServer.request_queue_size = 64
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_address[1]}"


def measure(name: str, variables: dict[str, str]) -> None:
    with install(Path(sys.argv[1]), {"MUAZ_SCOPE": "bench", **variables}) as home, home.gateway() as gateway:
        workspace = Path(json.loads(gateway.request("POST", "/api/sessions"))["working_dir"])
        (workspace / "small.txt").write_text("a small file\n")
        sessions = [gateway.session() for _ in range(5)]
        session = sessions[0]
        times = {"to be ready": gateway.start_ms, "first turn": timed(lambda: gateway.turn(sessions.pop()), 5)}
        times["turns 2 to 6"] = timed(lambda: gateway.turn(session), 5)
        timed(lambda: gateway.turn(session), 25)
        times["turns 32 to 36"] = timed(lambda: gateway.turn(session), 5)
        print(name, ", ".join(f"{what}: {ms // DELAY_MS:.0f} ({ms:.0f} ms)" for what, ms in times.items()))


def main() -> None:
    measure("MongoDB", {"MUAZ_STORE": f"mongodb://{slow_relay(os.environ['TEST_MONGODB'])}/bench"})
    create_table(os.environ["TEST_DYNAMODB"], "bench")
    aws = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    endpoint = f"http://{slow_relay(os.environ['TEST_DYNAMODB'])}"
    measure("DynamoDB", {**aws, "MUAZ_STORE": "dynamodb://bench", "AWS_ENDPOINT_URL_DYNAMODB": endpoint})


if __name__ == "__main__":
    main()
