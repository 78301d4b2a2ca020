"""A long audit log, with a tenth as many records of usage."""

import itertools

import seeds
from measure import Bench, Case, Cases, Growth, command, request, within
from rig import Install
from stores import DISTANT, DYNAMODB, FILES, MONGODB

AUDIT = {"actor": "api", "action": "tool.call", "target": "read_file", "outcome": "ok"}
USAGE = {"profile": "m", "model": "m", "input_tokens": 100, "output_tokens": 10, "cached_tokens": 0, "cost": None}
RECORDS = {FILES: 1_000_000, MONGODB: 200_000, DISTANT: 20_000, DYNAMODB: 3000}


def scene(home: Install, count: int) -> Cases:
    lines = itertools.chain(seeds.journal("audit", count, AUDIT), seeds.journal("usage", count // 10, USAGE))
    linear = Growth.LINEAR
    yield Case("CLI: `import`", command(home, "import", seeds.export(home, lines)), linear, repeats=False)
    yield Case("CLI: `export`", command(home, "export", str(home.root / "out.jsonl")), linear, repeats=False)
    yield Case("CLI: the first `usage`, which sums it all", command(home, "usage"), linear, repeats=False)
    yield Case("CLI: `usage`", command(home, "usage"))
    yield Case("CLI: `audit`", command(home, "audit"))
    with home.gateway() as gateway:
        turn = within(gateway.pid, lambda: gateway.turn(gateway.session()))
        yield Case("API: the first page of audit", request(gateway, "GET", "/api/audit"))
        yield Case("UI: the audit log", request(gateway, "GET", "/usage/audit"))
        yield Case("UI: usage", request(gateway, "GET", "/usage"))
        yield Case("UI: the MCP gateway's activity", request(gateway, "GET", "/dashboard/activity"))
        yield Case("API: a new session and a turn", turn)
        gateway.request("PUT", "/api/config", {"budget": {"monthly_tokens": 10**12}})
        yield Case("API: the same, under a budget", turn)
    yield Case("CLI: `purge-scope`, which waits 5 s", command(home, "purge-scope", "--yes"), linear, waits=True)


def run(bench: Bench) -> None:
    bench.compare("Audit records", scene, lambda store: (RECORDS[store] // 10, RECORDS[store]))
