"""Measures a hub's tenants: what sleeping and live ones cost, and how long one takes to wake.

Usage: python3 benches/hub.py MUAZ [TENANTS]
       scripts/with-servers python3 benches/hub.py MUAZ_BUILT_WITH_MONGODB [TENANTS] --mongodb

Run it as root, since a gateway's memory is closed to its own user. It exits 1 if a goal is missed.
"""

import argparse
import base64
import http.client
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from rig import Install, install

SECRET = "the-secret-of-the-benchmarks"
LEVELS = (10, 100, 1000)
# A gateway lets go of its spare threads and of MongoDB after ten seconds.
SETTLE_SECONDS, WATCH_SECONDS = 13, 5
MOST_MB, MOST_IDLE_PERCENT, MOST_WAKE_MS = 4.5, 5, {"files": 25, "MongoDB": 50}


class Hub:
    def __init__(self, port: int, pid: int) -> None:
        self.port, self.pid = port, pid

    @contextmanager
    def post(self, tenant: int, path: str, body: object) -> Iterator[http.client.HTTPResponse]:
        headers = {"X-User": str(tenant), "X-Forwarded-Email": f"{tenant}@example.com", "X-Muaz-Proxy-Secret": SECRET}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
            assert response.status < 300, response.read()
            yield response

    def session(self, tenant: int) -> str:
        with self.post(tenant, "/api/sessions", {}) as response:
            return str(json.load(response)["id"])

    def say(self, tenant: int, session: str, text: str) -> float:
        """Takes a turn, and gives the milliseconds to its first token."""
        began = time.perf_counter()
        with self.post(tenant, f"/api/sessions/{session}/messages", {"text": text}) as events:
            assert any(line == b"event: text_delta\n" for line in events)
            took = (time.perf_counter() - began) * 1000
            assert events.read().rstrip().endswith(b'"completed"}')
        return took

    def gateways(self) -> list[str]:
        return Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()

    def processes(self) -> list[Path]:
        return [Path(f"/proc/{pid}") for pid in [self.pid, *self.gateways()]]

    def megabytes(self) -> float:
        """Of the hub and its gateways: their proportional set sizes, and their page tables."""
        sizes = (field(each / "smaps_rollup", "Pss:") + field(each / "status", "VmPTE:") for each in self.processes())
        return sum(sizes) * 1024 / 1e6

    def idle_percent(self) -> float:
        """Of one core."""

        def nanoseconds() -> dict[Path, int]:
            threads = (thread for each in self.processes() for thread in (each / "task").iterdir())
            return {thread: int((thread / "schedstat").read_text().split()[0]) for thread in threads}

        before = nanoseconds()
        time.sleep(WATCH_SECONDS)
        return sum(now - before.get(thread, 0) for thread, now in nanoseconds().items()) / WATCH_SECONDS / 1e7


def field(file: Path, name: str) -> int:
    return int(file.read_text().split(name)[1].split()[0])


@contextmanager
def hub(home: Install, *options: str) -> Iterator[Hub]:
    command = [str(home.binary), "hub", "--port", "0", *options]
    with subprocess.Popen(command, env=home.variables, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield Hub(int(process.stdout.readline().rsplit(b":")[-1]), process.pid)
        finally:
            process.terminate()


def put_to_sleep(home: Install, tenants: int) -> list[str]:
    """Has each tenant open a session through one hub, which stops every gateway as soon as it is idle."""
    sessions: list[str] = []
    with hub(home, "--idle-secs", "0") as front, ThreadPoolExecutor(4) as pool:
        for count in (min(100, tenants), tenants):
            sessions += pool.map(front.session, range(len(sessions), count))
            while front.gateways():
                time.sleep(0.1)
            heap = field(Path(f"/proc/{front.pid}/status"), "RssAnon:") * 1024 / 1e6
            print(f"{count} asleep: no gateway runs, and the hub's own memory is {heap:.1f} MB", flush=True)
    return sessions


def wake(home: Install, sessions: list[str], store: str) -> bool:
    """Wakes tenants one by one. Tells whether every goal is met."""
    met, wakes = True, list[float]()
    with hub(home) as front:
        for level in (1, *(level for level in LEVELS if level <= len(sessions))):
            for tenant in range(len(wakes), level):
                wakes.append(front.say(tenant, sessions[tenant], "hello"))
                front.say(tenant, sessions[tenant], json.dumps({"name": "list_dir", "arguments": {}}))
            if level == 1:
                with_one = front.megabytes()
                continue
            time.sleep(SETTLE_SECONDS)
            assert len(front.gateways()) == level
            idle, total, latest = front.idle_percent(), front.megabytes(), wakes[level // 2 :]
            each = (total - with_one) / (level - 1)
            print(
                f"{level} live: {total:.0f} MB in all, {each:.2f} MB for each further one, {idle:.3f}% of a core idle;",
                f"waking to the first token takes {median(latest):.1f} ms, and at most {max(latest):.1f}",
                flush=True,
            )
            met &= each <= MOST_MB and idle < MOST_IDLE_PERCENT and median(latest) <= MOST_WAKE_MS[store]
    return met


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("muaz", type=Path)
    parser.add_argument("tenants", type=int, nargs="?", default=10_000)
    parser.add_argument("--mongodb", action="store_true")
    arguments = parser.parse_args()
    # The scripted model holds a connection from each gateway.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with install(arguments.muaz) as home:
        defaults = home.root / "defaults"
        defaults.mkdir()
        (defaults / "models.yaml").write_text((home.root / ".muaz/models.yaml").read_text())
        # Open, so that each tenant gets its own UID.
        home.root.chmod(0o755)
        home.variables |= {
            "MUAZ_DEFAULTS_DIR": str(defaults),
            "MUAZ_MASTER_KEY": base64.b64encode(os.urandom(32)).decode(),
            "MUAZ_AUTH_USER_HEADER": "X-User",
            "MUAZ_AUTH_PROXY_SECRET": SECRET,
            "MUAZ_LOG": "warn",
        }
        if arguments.mongodb:
            home.variables["MUAZ_STORE"] = f"mongodb://{os.environ['TEST_MONGODB']}/hub{os.getpid()}"
        met = wake(home, put_to_sleep(home, arguments.tenants), "MongoDB" if arguments.mongodb else "files")
    sys.exit(0 if met else "a goal was missed")


if __name__ == "__main__":
    main()
