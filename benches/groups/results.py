"""Large results and files."""

from functools import partial

from clients import Mcp, bridge
from measure import Bench, Case, Cases, Growth, command, request, within
from rig import Install

from groups.tools import add_connector


def scene(home: Install, kibibytes: int) -> Cases:
    size, linear = kibibytes << 10, Growth.LINEAR
    content = b"Sixty-four bytes of text, as a source file or a log might have.\n" * (size // 64)
    (home.work / "large.txt").write_bytes(content)
    (task,) = add_connector(home, "s", 1)
    home.run("mcp", "enable", "s/*")
    home.run("config", "set", "tools.built_in.shell", "auto")
    with home.gateway() as gateway:
        inside, session = partial(within, gateway.pid), gateway.session()
        gateway.turn(session, path="large.txt")
        session_id = session.rsplit("/")[-1]
        yield Case(
            "API: a turn that reads it", inside(lambda: gateway.turn(gateway.session(), path="large.txt")), linear
        )
        printing = inside(lambda: gateway.turn(gateway.session(), "shell", command="cat large.txt"))
        yield Case("API: a turn whose command prints it", printing, linear)
        yield Case("API: reading the session", request(gateway, "GET", session), linear)
        yield Case("UI: the session's page", request(gateway, "GET", f"/sessions/{session_id}"), linear)
        yield Case("CLI: `sessions export`", command(home, "sessions", "export", session_id), linear)
        yield Case("API: an upload", request(gateway, "PUT", f"{session}/files/copy.txt", content), linear)
        yield Case("API: a download", request(gateway, "GET", f"{session}/files/large.txt"), linear)
        direct, searching = Mcp.over_http(gateway, "/mcp/direct"), Mcp.over_http(gateway, "/mcp")
        yield Case("MCP: a direct call", inside(lambda: direct.call("s__t0", bytes=size)), linear)
        yield Case("MCP: find and execute", inside(lambda: searching.find_and_execute(task, bytes=size)), linear)
        with bridge(home) as client:
            through = within(client.pid, lambda: client.find_and_execute(task, bytes=size))
            yield Case("Bridge: find and execute", through, linear)


def run(bench: Bench) -> None:
    bench.compare("KiB in a result", scene, lambda _: (410, 4096))
