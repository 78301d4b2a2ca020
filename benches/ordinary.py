"""What a gateway ordinarily does, for layout.py to watch."""

import json
import os
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from pathlib import Path

from clients import Mcp
from groups.tools import add_connector, attach
from rig import Gateway, Install, Model, install, tls_model

# A gateway's first upkeep, its look for a purge, and the end of its idle threads.
UPKEEP_SECS = 11
# A process looks at its scope's record again after this long.
TRUST_SECS = 2.1
AT_ONCE = 16
MODELS = """\
default: m
profiles:
  m:
    type: openai-compatible
    base_url: "http://127.0.0.1:{port}/v1"  # as people write it
    default_model: m
"""
PROPERTIES = {
    "path": {"type": "string", "description": "Where the file is"},
    "lines": {"type": "integer", "minimum": 1, "default": 10},
    "order": {"type": "string", "enum": ["first", "last"]},
    "skip": {"type": "array", "items": {"type": "string"}},
}
TOOLS = [
    {
        "name": f"t{count}",
        "description": "Reads the lines of a file.",
        "inputSchema": {"type": "object", "properties": dict([*PROPERTIES.items()][:count]), "required": ["path"]},
        "annotations": {"readOnlyHint": True},
    }
    for count in (1, 4)
]


class Streaming(Model):
    """Answers in many chunks, with the fields that real providers send."""

    def do_POST(self) -> None:
        reply = self.reply(self.rfile.read(int(self.headers["content-length"])))
        [call] = json.loads(reply.split(b"\n")[0][6:])["choices"][0]["delta"].get("tool_calls", [None])
        deltas: list[object] = [{"role": "assistant", "content": ""}, *[{"content": " “word”\n"}] * 300]
        if call:
            function = call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}
            deltas = [
                {"role": "assistant", "tool_calls": [{"index": 0, "id": "a", "type": "function", "function": function}]}
            ]
        ends = [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}]
        choices = [[{"index": 0, "delta": delta, "finish_reason": None}] for delta in deltas] + [ends]
        usage = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}}
        frames = [json.dumps({"id": "a", "created": 1, "choices": one}) for one in choices] + [
            json.dumps(usage),
            "[DONE]",
        ]
        chunks = [f"data: {frame}\n\n".encode() for frame in frames] + [b""]
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks))


def call_often(gateway: Gateway) -> None:
    own = Gateway(gateway.port, gateway.pid, 0)
    client = Mcp.over_http(own, "/mcp/direct")
    for _ in range(200):
        client.call("s__t1", path="é" * 300)
    own.connection.close()


def chat(gateway: Gateway, home: Install) -> None:
    for _ in range(3):
        session = json.loads(gateway.request("POST", "/api/sessions", {"working_dir": str(home.work)}))["id"]
        for _ in range(40):
            gateway.turn(f"/api/sessions/{session}", path=str(home.work / "small.txt"))
        time.sleep(TRUST_SECS / 1.5)


def work(binary: Path, traced: Path, forget: Callable[[int], None]) -> Iterator[str]:
    """Yields the kind of work that has just been done. After `forget`, a process's functions are noted again."""
    with install(binary) as home, ThreadingHTTPServer(("127.0.0.1", 0), Streaming) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        (home.root / ".muaz/models.yaml").write_text(MODELS.format(port=model.server_port))
        add_connector(home, "s", 0)
        (home.work / "s.json").write_text(json.dumps({"tools": TOOLS}))
        home.run("mcp", "discover", "s")
        home.run("mcp", "enable", "s/*")
        home.binary = traced
        home.run("__supervise", str(os.getpid()), "true")
        yield "supervisor"
        with home.gateway() as gateway:
            urllib.request.urlopen(f"http://127.0.0.1:{gateway.port}/readyz").close()
            time.sleep(UPKEEP_SECS / 2)
            yield "start"
            direct = Mcp.over_http(gateway, "/mcp/direct")
            direct.ask("tools/list")
            direct.call("s__t4", path="a", lines=1, order="last", skip=["b"])
            for _ in range(10_000):
                direct.call("s__t1", path="a")
            with ThreadPoolExecutor(AT_ONCE) as pool:
                list(pool.map(call_often, [gateway] * AT_ONCE))
            direct.ask("tools/call", name="s__t1", arguments={"path": "a"}, _meta={"progressToken": 1})
            yield "mcp"
            forget(gateway.pid)
            for _ in range(20):
                direct.call("s__t1", path="a")
            yield "call"
            searching = Mcp.over_http(gateway, "/mcp")
            searching.ask("tools/list")
            searching.find_and_execute("read the lines of a file", path="a")
            time.sleep(UPKEEP_SECS)
            yield "find"
        yield "other"
        # As in a home that has only been written by hand.
        (home.root / ".muaz/store.json").unlink()
        with home.gateway() as gateway:
            chat(gateway, home)
            yield "chat"
        yield "other"
        home.run("config", "set", "mcp_idle_timeout_secs", "600")
        attach(home, ["s"])
        with home.gateway() as gateway:
            session = gateway.session()
            gateway.turn(session, "s__t1", path="a")
            gateway.request("GET", "/api/sessions")
            gateway.request("GET", session)
            Mcp.sessionless(gateway, "/mcp/direct").call("s__t1", path="a")
        with tls_model(home, Streaming) as port:
            home.set_model(f"https://127.0.0.1:{port}/v1")
            home.run("run", "hello")
        yield "other"
        model.shutdown()
