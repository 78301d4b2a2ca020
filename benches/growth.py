"""How costs change as a scope fills up. Usage: growth.py MUAZ [TREE_TO_SEARCH]"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from rig import Install, install, timed


def start_ms(home: Install) -> float:
    def once() -> float:
        with home.gateway() as gateway:
            return gateway.start_ms

    return median(once() for _ in range(21))


def many_sessions(binary: Path, count: int) -> None:
    with install(binary) as home:
        with home.gateway() as gateway:
            for _ in range(count):
                gateway.session()
            turn = timed(lambda: gateway.turn(gateway.session()), 101)
            page = timed(lambda: gateway.request("GET", "/api/sessions?limit=10"), 101)
        run = timed(lambda: home.run("run", '{"name": "list_dir", "arguments": {}}'))
        print(f"{count} sessions: start {start_ms(home):.2f}, turn {turn:.2f}, page {page:.2f}, `run` {run:.2f} ms")


def long_session(binary: Path, turns: int) -> None:
    with install(binary) as home, home.gateway() as gateway:
        session = gateway.session()
        for _ in range(turns):
            gateway.turn(session)
        load, turn = timed(lambda: gateway.request("GET", session)), timed(lambda: gateway.turn(session))
        print(f"a session of {turns * 4} messages: load {load:.1f}, turn {turn:.1f} ms")


def search(binary: Path, tree: str) -> None:
    pattern = r"fn \w+_that_is_not_there\("
    with install(binary) as home, home.gateway() as gateway:
        session = json.loads(gateway.request("POST", "/api/sessions", {"working_dir": tree}))["id"]
        own = timed(lambda: gateway.turn(f"/api/sessions/{session}", "search", pattern=pattern), 7)
    ripgrep = timed(lambda: subprocess.run(["rg", "--hidden", "--no-require-git", pattern, tree], check=False), 7)
    print(f"a turn with a search: {own:.0f} ms; rg: {ripgrep:.0f} ms")


def main() -> None:
    binary = Path(sys.argv[1])
    for count in (10, 10_000):
        many_sessions(binary, count)
    for turns in (125, 1250):
        long_session(binary, turns)
    for tree in sys.argv[2:]:
        search(binary, tree)


if __name__ == "__main__":
    main()
