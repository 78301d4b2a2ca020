"""Many tools, and many connectors."""

import itertools
import json
import random
import sys
from functools import partial
from pathlib import Path

from clients import Mcp, bridge
from measure import Bench, Case, Cases, Cost, Growth, command, request, started, watched, within
from rig import Install, timed
from stores import FILES, MONGODB

SERVER = Path(__file__).parents[2] / "tests/servers/scripted.py"
WORDS = ["".join(letters) for letters in itertools.product("bdfgklmnprst", "aeiou", "bdklmnrt", "aou", "nx")]
RARITY = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
# It is in every sandbox's reach, which a developer's own may not be.
PYTHON = "/usr/bin/python3" if Path("/usr/bin/python3").exists() else sys.executable
FIND, DIRECT = "MCP: `find_tool`", "MCP: a direct call"


def add_connector(home: Install, name: str, tools: int) -> list[str]:
    """Its tools are made up, with words as unevenly common as a language's. Gives a task for each."""
    chance, schema = random.Random(name), {"type": "object", "properties": {"path": {"type": "string"}}}
    words = [chance.choices(WORDS, cum_weights=RARITY, k=25) for _ in range(tools)]
    listed = [{"name": f"t{at}", "description": " ".join(own), "inputSchema": schema} for at, own in enumerate(words)]
    (home.work / SERVER.name).write_bytes(SERVER.read_bytes())
    (home.work / f"{name}.json").write_text(json.dumps({"tools": listed}))
    home.run("mcp", "add", "stdio", name, "--", PYTHON, str(home.work / SERVER.name), name)
    home.run("mcp", "discover", name)
    return [" ".join(own[:8]) for own in words]


def attach(home: Install, names: list[str]) -> None:
    with home.gateway() as gateway:
        agent = {"tools": {"mcp": dict.fromkeys(names, "auto")}}
        gateway.request("PUT", "/api/agents/starter", {"yaml": json.dumps(agent)})


def scene(home: Install, count: int) -> Cases:
    def standalone() -> Cost:
        with bridge(home, "--standalone") as alone:
            return watched(alone.pid, lambda: alone.call("find_tool", task=next(tasks)))

    names, linear = [f"s{at}" for at in range(4)], Growth.LINEAR
    each = [add_connector(home, name, count // len(names)) for name in names]
    tasks = itertools.cycle(each[0])
    attach(home, names)
    yield Case("CLI: `mcp enable`", command(home, "mcp", "enable", *(f"{name}/*" for name in names)), linear, False)
    yield Case("CLI: `mcp tools`", command(home, "mcp", "tools"), linear)
    yield Case("Bridge, standalone: the first search", standalone, linear)
    with home.gateway() as gateway:
        inside = partial(within, gateway.pid)
        direct, searching = Mcp.over_http(gateway, "/mcp/direct"), Mcp.over_http(gateway, "/mcp")
        find = inside(lambda: searching.call("find_tool", task=next(tasks)))
        yield Case("MCP: the first search, which builds the index", find, linear, repeats=False)
        timed(lambda: direct.call("s0__t0"), 3)
        yield Case(FIND, find, holds=linear)
        yield Case(DIRECT, inside(lambda: direct.call("s0__t0")), holds=linear)
        sessionless = Mcp.sessionless(gateway, "/mcp/direct")
        yield Case("MCP: the same, with no session", inside(lambda: sessionless.call("s0__t0")), holds=linear)
        yield Case("MCP: find and execute", inside(lambda: searching.find_and_execute(each[0][0])), holds=linear)
        with bridge(home) as client:
            yield Case(
                "Bridge: `find_tool`",
                within(client.pid, lambda: client.call("find_tool", task=next(tasks))),
                holds=linear,
            )
        session = gateway.session()
        gateway.turn(session, "find_tool", task=next(tasks))
        # It judges each tool by the agent's rules.
        yield Case(
            "API: a turn that searches", inside(lambda: gateway.turn(session, "find_tool", task=next(tasks))), linear
        )
        yield Case("MCP: `tools/list`, direct", inside(lambda: direct.ask("tools/list")), linear)
        yield Case("UI: the dashboard", request(gateway, "GET", "/dashboard/"), linear)
        yield Case("API: discovering a quarter again", request(gateway, "POST", "/api/connectors/s0/discover"), linear)


def run(bench: Bench) -> None:
    costs = bench.compare("Tools", scene, lambda _: (1000, 10_000))
    for store in bench.stores:
        if (store, FIND) in costs and (store, DIRECT) in costs:
            ratio = costs[store, FIND][1].ms / costs[store, DIRECT][1].ms
            bench.goal("`find_tool` at 10,000 tools, in direct calls", store, ratio, 10)


def connectors(bench: Bench) -> None:
    def attached(home: Install, count: int) -> Cases:
        names = [f"s{at}" for at in range(count)]
        for name in names:
            add_connector(home, name, 10)
        attach(home, names)
        yield Case("API: a start and a turn", started(home, lambda new: new.turn(new.session())), Growth.LINEAR)
        with home.gateway() as gateway:
            yield Case("API: a later session and turn", within(gateway.pid, lambda: gateway.turn(gateway.session())))

    bench.compare("Connectors of ten tools", attached, lambda _: (2, 20), bench.among(FILES, MONGODB))
