"""What a trial of a limit runs in: a throwaway install whose every process is capped, and measured."""

import http.client
import json
import os
import shlex
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from rig import HEADERS, Gateway, Install

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CAPS = ["prlimit", f"--data={GIB}", "--cpu=20", "--core=0"]
PATIENCE_SECS = 120


class Files(SimpleHTTPRequestHandler):
    """Serves the working directory, to a POST as well, so that a file can be a model's reply."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.do_GET()

    def guess_type(self, path: Any) -> str:
        return super().guess_type(path) if Path(path).suffix else "text/event-stream"

    def copyfile(self, source: Any, outputfile: Any) -> None:
        with suppress(ConnectionError):
            super().copyfile(source, outputfile)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Bed:
    """Each method that runs muaz gives all that muaz said, and adds to `seconds` of CPU and to `peak_mib`."""

    def __init__(self, home: Install) -> None:
        self.home, self.seconds, self.peak_mib = home, 0.0, 0.0
        self.servers: list[ThreadingHTTPServer] = []

    def write(self, path: str, content: str | bytes, size: int = 0) -> Path:
        """`~/` is muaz's home. Up to `size`, the file is filled with a hole."""
        file = self.home.root / ".muaz" / path[2:] if path.startswith("~/") else self.home.work / path
        file.parent.mkdir(parents=True, exist_ok=True)
        length = file.write_bytes(content.encode() if isinstance(content, str) else content)
        os.truncate(file, max(size, length))
        return file

    @cached_property
    def site(self) -> str:
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=self.home.work))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def run(self, line: str, variables: Mapping[str, str] = {}, piped: Path = Path(os.devnull)) -> str:
        usage = self.home.root / "usage"
        measured = ["time", "--quiet", "--output", str(usage), "--format", "%U %S %M"]
        command = [*measured, "timeout", str(PATIENCE_SECS), *CAPS, str(self.home.binary), *shlex.split(line)]
        with piped.open() as stdin:
            env = {**self.home.variables, **variables}
            ran = subprocess.run(command, env=env, cwd=self.home.work, stdin=stdin, capture_output=True, check=False)
        user, system, peak_kib = map(float, usage.read_text().split())
        self.spend(user + system, peak_kib)
        return f"exit {ran.returncode}\n{(ran.stderr + ran.stdout).decode()}"

    def spend(self, seconds: float, peak_kib: float) -> None:
        self.seconds, self.peak_mib = self.seconds + seconds, max(self.peak_mib, peak_kib / KIB)

    @contextmanager
    def gateway(self) -> Iterator[Gateway]:
        with self.home.gateway() as gateway:
            subprocess.run([*CAPS, "--pid", str(gateway.pid)], check=True)
            yield gateway
            gateway.connection.close()
            gateway.request("GET", "/readyz")
            process = Path(f"/proc/{gateway.pid}")
            ticks = sum(map(int, (process / "stat").read_text().rsplit(")")[-1].split()[11:13]))
            peak_kib = (process / "status").read_text().split("VmHWM:")[1].split()[0]
            self.spend(ticks / os.sysconf("SC_CLK_TCK"), int(peak_kib))

    def send(self, route: str, body: bytes | Iterable[bytes] | None = None) -> str:
        """One request to a new gateway. A body that comes in parts does not say how long it is."""
        with self.gateway() as gateway:
            return exchange(gateway, route.replace("/SESSION", gateway.session()), body)

    def tool(self, name: str, **arguments: object) -> str:
        config = {
            "tools": {"built_in": {name: "auto"}},
            "web_tools": {"allow_private_hosts": True, "https_only": False},
        }
        self.write("~/config.yaml", json.dumps(config))
        call = json.dumps({"name": name, "arguments": arguments})
        events = self.send("POST /SESSION/messages", json.dumps({"text": call}).encode())
        return events.partition("event: tool_result")[2] or events


def exchange(gateway: Gateway, route: str, body: bytes | Iterable[bytes] | None) -> str:
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=PATIENCE_SECS)
    method, path = route.split()
    # A refusal can come before the body has gone.
    with suppress(ConnectionError):
        connection.request(method, path, body, HEADERS)
    response = connection.getresponse()
    return f"status {response.status}\n{response.read().decode()}"
