"""What many connectors and many tools cost. Usage: connectors.py MUAZ"""

import itertools
import json
import random
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from rig import Gateway, Install, install, timed

SERVER = Path(__file__).parents[1] / "tests/servers/scripted.py"
WORDS = ["".join(letters) for letters in itertools.product("bdfgklmnprst", "aeiou", "bdklmnrt", "aou", "nx")]
RARITY = [1 / rank for rank in range(1, len(WORDS) + 1)]


def add(home: Install, name: str, tools: int) -> list[str]:
    """Adds a connector with made-up tools, whose words are as unevenly common as a language's."""
    chance, schema = random.Random(name), {"type": "object", "properties": {"path": {"type": "string"}}}
    descriptions = [" ".join(chance.choices(WORDS, RARITY, k=25)) for _ in range(tools)]
    listed = [{"name": f"t{at}", "description": text, "inputSchema": schema} for at, text in enumerate(descriptions)]
    (home.work / SERVER.name).write_bytes(SERVER.read_bytes())
    (home.work / f"{name}.json").write_text(json.dumps({"tools": listed}))
    home.run("mcp", "add", "stdio", name, "--", sys.executable, SERVER.name, name)
    home.run("mcp", "discover", name)
    return descriptions


def attach(home: Install, connectors: int) -> None:
    names = [f"s{at}" for at in range(connectors)]
    for name in names:
        add(home, name, 10)
    agents = home.root / ".muaz/plugins/local/agents"
    agents.mkdir(parents=True)
    (agents / "starter.yaml").write_text(json.dumps({"tools": {"mcp": dict.fromkeys(names, "auto")}}))


def turns(home: Install) -> tuple[float, float]:
    with home.gateway() as gateway:
        first = gateway.start_ms + timed(lambda: gateway.turn(gateway.session()), 1)
        return first, timed(lambda: gateway.turn(gateway.session()))


def many_connectors(binary: Path) -> None:
    with install(binary) as none, install(binary) as twenty:
        attach(none, 0)
        attach(twenty, 20)
        # By turns, so that both meet the same noise.
        rounds = [(turns(none), turns(twenty)) for _ in range(41)]
    for count, times in zip((0, 20), zip(*rounds, strict=True), strict=True):
        first, later = map(median, zip(*times, strict=True))
        print(f"{count} connectors: start and first turn {first:.2f}, a later session and turn {later:.2f} ms")


def caller(gateway: Gateway, path: str, name: str, arguments: Callable[[], dict[str, Any]]) -> Callable[[], None]:
    def call() -> None:
        params = {"name": name, "arguments": arguments()}
        answer = gateway.request("POST", path, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        assert not json.loads(answer)["result"].get("isError"), answer

    return call


def search(binary: Path, tools: int) -> None:
    with install(binary) as home:
        descriptions = [text for at in range(10) for text in add(home, f"s{at}", tools // 10)]
        tasks = itertools.cycle(" ".join(text.split()[:8]) for text in descriptions)
        home.run("mcp", "enable", *(f"s{at}/*" for at in range(10)))
        with home.gateway() as gateway:
            find_tool = caller(gateway, "/mcp", "find_tool", lambda: {"task": next(tasks)})
            cold, find = timed(find_tool, 1), timed(find_tool, 501)
            direct = timed(caller(gateway, "/mcp/direct", "s0__t0", dict), 501)
        print(f"{tools} tools: first search {cold:.0f}, search {find:.2f}, direct call {direct:.2f} ms")


def main() -> None:
    binary = Path(sys.argv[1])
    many_connectors(binary)
    for tools in (10, 10_000):
        search(binary, tools)


if __name__ == "__main__":
    main()
