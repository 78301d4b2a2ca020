"""What the hosting checks share: commands, servers on loopback, and a stand-in for a container."""

import base64
import json
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryFile

from rig import Gateway

ROOT = Path(__file__).resolve().parents[2]
MASTER_KEY = base64.b64encode(b"k" * 32).decode()
# Keeps muaz from the developer's keychain, and from any cloud's metadata service.
BARE = {
    "PATH": "/usr/bin:/bin",
    "DBUS_SESSION_BUS_ADDRESS": "unix:path=/nonexistent",
    "AWS_EC2_METADATA_DISABLED": "true",
}

Command = Sequence[str | Path]
Variables = Mapping[str, str]


def attempt(command: Command, given: str = "", env: Variables | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=given, env=env, cwd=ROOT, capture_output=True, text=True, check=False)


def run(command: Command, given: str = "", env: Variables | None = None) -> str:
    ran = attempt(command, given, env)
    assert ran.returncode == 0, f"{command}: {ran.stdout[-2000:]}{ran.stderr}"
    return ran.stdout


def passed(what: str) -> None:
    print(f"ok  {what}", flush=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.05)


@contextmanager
def serving(
    command: Command, port: int, env: Variables | None = None, unsaid: str = ""
) -> Iterator[subprocess.Popen[bytes]]:
    """A process that listens on the port. Its log must not hold `unsaid`, and is shown if anything fails."""
    with TemporaryFile() as log, subprocess.Popen(command, env=env, cwd="/", stdout=log, stderr=log) as process:

        def listens() -> bool:
            assert process.poll() is None, f"{command[0]} ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(f"{command[0]} listens", listens)
            yield process
            log.seek(0)
            assert not unsaid or unsaid.encode() not in log.read()
        except BaseException:
            log.seek(0)
            print(f"--- {command[0]}\n{log.read()[-3000:].decode(errors='replace')}")
            raise
        finally:
            process.terminate()


@contextmanager
def in_thread(handler: type[BaseHTTPRequestHandler]) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def models(url: str) -> dict[str, object]:
    return {"profiles": {"m": {"type": "openai-compatible", "default_model": "m", "base_url": url}}}


def with_model(folder: Path, url: str) -> str:
    """A value for MUAZ_DEFAULTS_DIR."""
    return str(write(folder / "models.yaml", json.dumps(models(url))).parent)


class Container:
    """The real binary with a container's arguments and variables. Its paths are under `root`, and its database is files."""

    def __init__(self, binary: Path, root: Path, arguments: Sequence[str], variables: Variables) -> None:
        given = {"MUAZ_HOME": "/data/muaz", **variables}
        self.env = {name: f"{root}{value}" if value.startswith("/") else value for name, value in given.items()} | BARE
        if self.env.pop("MUAZ_STORE", None) or self.env.pop("MUAZ_STORE_FILE", None):
            self.env["MUAZ_STORE"] = str(root.parent / "database")
        for volume in ("data", "workspace"):
            (root / volume).mkdir(parents=True, exist_ok=True)
        self.command = [str(binary), *(word.replace("0.0.0.0", "127.0.0.1") for word in arguments)]
        if arguments[0] == "hub" and "--upstream" not in arguments and os.geteuid() == 0:
            self.command += ["--uids", "none"]

    def start_and_stop(self) -> None:
        port = free_port()
        with serving(self.command, port, self.env | {"PORT": str(port)}) as process:
            Gateway(port, process.pid, 0).request("GET", "/readyz")
            process.terminate()
            assert process.wait() == 0
