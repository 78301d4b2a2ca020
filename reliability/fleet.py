"""Gateways that can be killed and stopped, and a client that keeps whatever part of an answer arrived."""

import http.client
import itertools
import json
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from history import Json, Report
from rig import HEADERS

# The network namespace is the harness's own, so every port is free.
PORTS = itertools.count(20000)


@dataclass
class Answer:
    # 0 if none came.
    status: int = 0
    body: bytes = b""
    whole: bool = False

    @property
    def acknowledged(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        """`None` unless all of it came."""
        return json.loads(self.body) if self.whole and self.body else None

    def code(self) -> str | None:
        return str(self.json()["error"]["code"]) if self.status >= 400 and self.whole else None

    def events(self) -> list[Json]:
        """Those that arrived whole, as a session shows them."""
        blocks = self.body.decode(errors="replace").split("\n\n")[:-1] if self.acknowledged else []
        parsed = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]
        return [
            {"id": int(fields["id"]) if "id" in fields else None, "event": name, "data": json.loads(fields["data"])}
            for fields in parsed
            if (name := fields.get("event"))
        ]


def eventually(condition: Callable[[], object], seconds: float, pause: float = 0.005) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Replica:
    """One place for a gateway, which keeps its port from one process to the next."""

    def __init__(self, binary: Path, variables: Mapping[str, str], log: Path, report: Report) -> None:
        self.binary, self.variables, self.log, self.report = binary, variables, log, report
        self.port = next(PORTS)
        self.process: subprocess.Popen[bytes] | None = None
        self.open_requests: set[object] = set()
        self.stopped = False

    def start(self) -> None:
        """Does nothing if it runs. A gateway that cannot reach its store at start exits with status 1."""
        if self.process and self.process.poll() is None:
            return
        self.kill()
        with self.log.open("ab") as log:
            command = [str(self.binary), "gateway", "--port", str(self.port)]
            self.process = subprocess.Popen(command, env=self.variables, stdout=subprocess.DEVNULL, stderr=log)

    def serves(self) -> bool:
        self.start()
        return listens(self.port)

    def is_at_work(self) -> bool:
        return self.serves() and bool(self.open_requests)

    def kill(self) -> bool:
        """Tells whether there was a process to kill."""
        process, self.process, self.stopped = self.process, None, False
        if process is None:
            return False
        process.kill()
        if process.wait() not in (1, -signal.SIGKILL):
            self.report.find("broken", f"a gateway ended by itself, with status {process.returncode}")
        return process.returncode == -signal.SIGKILL

    def pause(self, stopped: bool) -> None:
        self.stopped = stopped
        if self.process:
            self.process.send_signal(signal.SIGSTOP if stopped else signal.SIGCONT)

    def ask(self, method: str, path: str, body: object = None) -> Answer:
        answer = Answer()
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request(method, path, None if body is None else json.dumps(body), HEADERS)
            self.open_requests.add(connection)
            response = connection.getresponse()
            answer.status = response.status
            while part := response.read1():
                answer.body += part
            answer.whole = not response.length
        self.open_requests.discard(connection)
        return answer
