"""Takes one gateway on files through many turns, and checks that its memory, descriptors and children stay flat."""

import argparse
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fleet import Answer, eventually
from rig import Gateway, install

CLIENTS = 4
STAGES = 10
# What the allocator's own moods account for.
SLACK_KIB = 3072
AGENT = "prompt: You do as told.\ntools: {built_in: {shell: auto}, mcp: {fixture: auto}}\n"
FIXTURE = Path(__file__).resolve().parent.parent / "conformance/fixture.py"


class Sample(NamedTuple):
    memory_kib: int
    descriptors: int
    threads: int
    children: int

    @classmethod
    def of(cls, pid: int) -> "Sample":
        process = Path(f"/proc/{pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        parents = [stat.read_text().rsplit(")")[-1].split()[1] for stat in Path("/proc").glob("[0-9]*/stat")]
        descriptors = len(list((process / "fd").iterdir()))
        return cls(int(status["RssAnon"].split()[0]), descriptors, int(status["Threads"]), parents.count(str(pid)))


def converse(gateway: Gateway, dice: random.Random, length: int) -> None:
    """One session. Most turns read a file; some wait for an approval, run a command, or call a connector."""
    session = f"/api/sessions/{json.loads(gateway.request('POST', '/api/sessions', {'agent': 'worker'}))['id']}"
    connected = False
    for kind in dice.choices(["read", "approve", "shell", "connector"], [958, 30, 10, 2], k=length):
        if kind == "approve":
            call = {"name": "write_file", "arguments": {"path": session[-36:], "content": str(dice.random())}}
            events = Answer(200, gateway.request("POST", f"{session}/messages", {"text": json.dumps(call)})).events()
            (approval,) = (event["data"]["id"] for event in events if event["event"] == "approval_required")
            assert b'"is_error":false' in gateway.request(
                "POST", f"{session}/approvals/{approval}", {"decision": "allow"}
            )
        elif kind == "shell":
            gateway.turn(session, "shell", command="sleep 100 &")
        elif kind == "connector":
            connected = True
            gateway.turn(session, "fixture__test_simple_text")
        else:
            gateway.turn(session)
    gateway.request("GET", dice.choice([session, f"{session}/events", "/api/sessions", "/metrics"]))
    if dice.random() < (0.5 if connected else 0.02):
        gateway.request("DELETE", session)


def work(shared: Gateway, sessions: int, length: int, seed: str) -> None:
    gateway, dice = Gateway(shared.port, shared.pid, 0), random.Random(seed)
    for _ in range(sessions):
        converse(gateway, dice, length)
        gateway.connection.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--turns", type=int, default=100_000)
    parser.add_argument("--length", type=int, default=10, help="the turns in one session")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    sessions = -(-options.turns // (STAGES * CLIENTS * options.length))

    with install(options.binary) as home, home.gateway() as gateway, ThreadPoolExecutor(CLIENTS) as clients:
        gateway.request("PUT", "/api/config", {"mcp_idle_timeout_secs": 1})
        gateway.request(
            "POST", "/api/connectors", {"name": "fixture", "command": sys.executable, "args": [str(FIXTURE)]}
        )
        gateway.request("PUT", "/api/agents/worker", {"yaml": AGENT})
        gateway.connection.close()
        print(f"{'turns':>12}{'seconds':>12}", *(f"{name:>11}" for name in Sample._fields))
        began, samples = time.monotonic(), []
        for stage in range(1, STAGES + 1):
            seeds = [f"{options.seed} {stage} {client}" for client in range(CLIENTS)]
            list(clients.map(lambda seed: work(gateway, sessions, options.length, seed), seeds))
            # Until idle connectors have been closed.
            eventually(lambda: not Sample.of(gateway.pid).children, 10, 0.1)
            samples.append(Sample.of(gateway.pid))
            row = [stage * sessions * CLIENTS * options.length, round(time.monotonic() - began), *samples[-1]]
            print("".join(f"{number:>12,}" for number in row), flush=True)

    # The first stage fills the caches. A leak lifts even the lowest of the late samples.
    early, late = samples[1:4], samples[-3:]
    flat = (
        min(sample.memory_kib for sample in late) <= max(sample.memory_kib for sample in early) + SLACK_KIB
        and min(sample.descriptors for sample in late) <= max(sample.descriptors for sample in early)
        and not any(sample.children for sample in samples)
    )
    print("ok: flat" if flat else "FAILED: it grew")
    return not flat


if __name__ == "__main__":
    sys.exit(main())
