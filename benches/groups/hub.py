"""A hub's tenants: what sleeping and live ones cost, and how long one takes to wake. It needs root, since a gateway's
memory is closed to its own user."""

import http.client
import json
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from measure import Bench, number, status_mb, table
from rig import Install, timed
from stores import FILES, MONGODB, Store

SECRET = "the-secret-of-the-benchmarks"
LIVE = 1000
# The hub keeps nothing of a sleeping tenant on either store, so one of them has the large number.
ASLEEP = {FILES: 10_000, MONGODB: LIVE}
# A gateway lets go of its spare threads and of MongoDB after ten idle seconds, and last reads two after its start.
SETTLE_SECS, WATCH_SECS = 13, 2
MOST_MB, MOST_IDLE_PERCENT, MOST_WAKE_MS = 4.5, 5, {FILES: 25, MONGODB: 50}
LIST = json.dumps({"name": "list_dir", "arguments": {}})
Figures = dict[str, str]


class Hub:
    def __init__(self, port: int, pid: int) -> None:
        self.port, self.pid = port, pid

    @contextmanager
    def ask(self, tenant: int, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        headers = {"X-User": str(tenant), "X-Forwarded-Email": f"{tenant}@example.com", "X-Muaz-Proxy-Secret": SECRET}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, content, headers)
            response = connection.getresponse()
            assert response.status < 300, response.read()
            yield response

    def read(self, tenant: int, path: str, body: object = None) -> bytes:
        with self.ask(tenant, path, body) as response:
            return response.read()

    def session(self, tenant: int) -> str:
        return str(json.loads(self.read(tenant, "/api/sessions", {}))["id"])

    def say(self, tenant: int, session: str, text: str) -> float:
        """Takes a turn, and gives the milliseconds to its first token."""
        began = time.perf_counter()
        with self.ask(tenant, f"/api/sessions/{session}/messages", {"text": text}) as events:
            assert any(line == b"event: text_delta\n" for line in events)
            took = (time.perf_counter() - began) * 1000
            assert events.read().rstrip().endswith(b'"completed"}')
        return took

    def gateways(self) -> list[str]:
        return Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()

    def processes(self) -> list[str]:
        return [str(self.pid), *self.gateways()]

    def megabytes(self) -> float:
        """Of the hub and its gateways: their proportional set sizes, and their page tables."""
        return sum(status_mb(pid, "Pss", "smaps_rollup") + status_mb(pid, "VmPTE") for pid in self.processes())

    def idle_percent(self) -> float:
        """Of one core."""

        def nanoseconds() -> dict[Path, int]:
            threads = (thread for pid in self.processes() for thread in Path(f"/proc/{pid}/task").iterdir())
            return {thread: int((thread / "schedstat").read_text().split()[0]) for thread in threads}

        before = nanoseconds()
        time.sleep(WATCH_SECS)
        return sum(now - before.get(thread, 0) for thread, now in nanoseconds().items()) / WATCH_SECS / 1e7


@contextmanager
def hub(home: Install, *options: str) -> Iterator[Hub]:
    command = [str(home.binary), "hub", "--port", "0", *options]
    with subprocess.Popen(command, env=home.variables, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield Hub(int(process.stdout.readline().rsplit(b":")[-1]), process.pid)
        finally:
            process.terminate()


def put_to_sleep(bench: Bench, store: Store, home: Install, figures: Figures) -> list[str]:
    """Has each tenant open a session through one hub, which stops every gateway as soon as it is idle."""
    sessions, heaps, counts = list[str](), [], (ASLEEP[store] // 10, ASLEEP[store])
    with hub(home, "--idle-secs", "0") as front, ThreadPoolExecutor(6) as pool:
        for count in counts:
            sessions += pool.map(front.session, range(len(sessions), count))
            deadline = time.monotonic() + 20
            while front.gateways():
                assert time.monotonic() < deadline, "a sleeping tenant still has a gateway"
                time.sleep(0.1)
            heaps.append(status_mb(front.pid, "RssAnon"))
    figures["Tenants asleep"] = " → ".join(f"{count:,}" for count in counts)
    figures["The hub's own memory then, MB"] = " → ".join(map(number, heaps))
    bench.goal(
        f"Hub: MB that {counts[1] - counts[0]:,} more sleeping tenants add", store, max(0, heaps[1] - heaps[0]), 1
    )
    return sessions


def wake(bench: Bench, store: Store, home: Install, sessions: list[str], figures: Figures) -> None:
    """Wakes tenants one by one. Each takes a plain turn, and a turn with a call."""
    wakes, turns = list[float](), list[float]()
    with hub(home) as front:
        for tenant in range(LIVE):
            wakes.append(front.say(tenant, sessions[tenant], "hello"))
            turns.append(front.say(tenant, sessions[tenant], LIST))
            if tenant == 0:
                with_one = front.megabytes()
        for label, times in [("Waking to the first token", wakes), ("A live tenant's turn with a call", turns)]:
            early, late = median(times[LIVE // 20 : LIVE // 10]), median(times[LIVE // 2 :])
            figures[f"{label}, among 100 → 1,000, ms"] = f"{number(early)} → {number(late)}"
        figures["The slowest waking, ms"] = number(max(wakes))
        time.sleep(SETTLE_SECS)
        assert len(front.gateways()) == LIVE
        idle, total = front.idle_percent(), front.megabytes()
        each = (total - with_one) / (LIVE - 1)
        figures["1,000 live: memory in all, and for each after the first, MB"] = f"{number(total)}, {each:.2f}"
        figures["1,000 live: idle CPU in all, % of a core"] = f"{idle:.2f}"
        bench.goal("Hub: MB for each of 1,000 live tenants", store, each, MOST_MB)
        bench.goal("Hub: their idle CPU, % of a core", store, idle, MOST_IDLE_PERCENT)
        bench.goal("Hub: waking to the first token, ms", store, median(wakes[LIVE // 2 :]), MOST_WAKE_MS[store])
        chat = {"model": "starter", "messages": [{"role": "user", "content": LIST}]}
        figures["1,000 live: the UI's first page, ms"] = number(timed(lambda: front.read(0, "/")))
        figures["1,000 live: a turn at `/v1`, ms"] = number(timed(lambda: front.read(0, "/v1/chat/completions", chat)))


def run(bench: Bench) -> None:
    columns: dict[Store, Figures] = {store: {} for store in bench.among(FILES, MONGODB)}
    for store, figures in columns.items():
        with bench.case("hub", store.title), store.install(bench.binary) as home:
            defaults = home.root / "defaults"
            defaults.mkdir()
            profile = {"type": "openai-compatible", "default_model": "m", "base_url": home.model_url}
            (defaults / "models.yaml").write_text(json.dumps({"profiles": {"m": profile}, "default": "m"}))
            # Open, so that each tenant gets its own UID.
            home.root.chmod(0o755)
            home.variables.pop("MUAZ_WORKSPACE_ROOT", None)
            home.variables |= {
                "MUAZ_DEFAULTS_DIR": str(defaults),
                "MUAZ_AUTH_USER_HEADER": "X-User",
                "MUAZ_AUTH_PROXY_SECRET": SECRET,
                "MUAZ_LOG": "warn",
            }
            wake(bench, store, home, put_to_sleep(bench, store, home, figures), figures)
    labels = dict.fromkeys(label for figures in columns.values() for label in figures)
    rows = ([label, *(figures.get(label, "") for figures in columns.values())] for label in labels)
    table("The hub", ["", *(store.title for store in columns)], rows)
