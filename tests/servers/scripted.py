"""A stdio MCP server that does as it is told, well or badly.

`scripted.py NAME` reads NAME.json beside itself, and appends its start and all it hears to NAME.log.
A call's arguments say how to answer it.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

BASE = Path(__file__).parent / sys.argv[1]
SCRIPT = json.loads(BASE.with_suffix(".json").read_text())
TOOLS = SCRIPT.get("tools", [{"name": "act", "inputSchema": {"type": "object"}}])
PAGE = 3


def log(record: dict[str, Any]) -> None:
    with BASE.with_suffix(".log").open("a") as file:
        file.write(json.dumps(record) + "\n")


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(**fields: Any) -> None:
    if SCRIPT.get("noisy"):
        write(b'\n[INFO] ready\r\n{"level": "info"}\n\xff\xfe\n42\n')
        print("chatter " * 20_000, file=sys.stderr)
    write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")


def text(content: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": content}]}


def misbehave(fault: str | None) -> None:
    if fault == "crash":
        print("the disk is on fire", os.environ.get("KEY", ""), file=sys.stderr)
        sys.exit(3)
    if fault == "flood":
        for _ in range(40):
            write(b"x" * 2**20)
    if fault == "babble":
        write(b"<html>not a protocol</html>\n")
        sys.exit(0)
    if fault in ("freeze", "flood"):
        time.sleep(600)


def call(request: int, params: dict[str, Any]) -> None:
    order = params.get("arguments", {})
    misbehave(order.get("fault"))
    SCRIPT.update(order.get("script", {}))
    for method in order.get("asks", []):
        send(id=method, method=method, params={})
        log({"method": "reply", **json.loads(sys.stdin.readline())})
    if "tools" in order:
        TOOLS[:] = order["tools"]
        send(method="notifications/tools/list_changed")
    for step in range(order.get("steps", 0)):
        time.sleep(0.25)
        send(method="notifications/progress", params={**params["_meta"], "progress": step})
    if "error" in order:
        send(id=request, error={"code": -32000, "message": order["error"]})
    elif "line" in order:
        write(order["line"].replace("ID", str(request)).encode() + b"\n")
    elif "bytes" in order:
        send(id=request, result=text("x" * order["bytes"]))
    elif not order.get("ignore"):
        send(id=request, result=order.get("result", text(f"{params['name']} ran")))


def answer(message: dict[str, Any]) -> None:
    method, request, params = message.get("method"), message.get("id", 0), message.get("params") or {}
    if method and method == SCRIPT.get("deaf_to"):
        return
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}
        send(id=request, result={"protocolVersion": SCRIPT.get("revision", "2025-06-18"), **about})
    elif method == "tools/list":
        start = int(params.get("cursor") or 0)
        more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(TOOLS) else {}
        send(id=request, result={"tools": TOOLS[start : start + PAGE], **more})
    elif method == "tools/call":
        call(request, params)
    elif method == "notifications/cancelled":
        send(id=params["requestId"], result=text("too late"))
    elif method and "id" in message and SCRIPT.get("on_unknown") != "ignore":
        misbehave(SCRIPT.get("on_unknown"))
        send(id=request, error={"code": -32601, "message": "Method not found"})


def main() -> None:
    pids = [os.getpid()]
    if SCRIPT.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pids.append(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    log({"method": "start", "pids": pids, "argv": sys.argv[2:], "env": dict(os.environ)})
    misbehave(SCRIPT.get("on_start"))
    while not (BASE.parent / SCRIPT.get("waits_for", "")).exists():
        time.sleep(0.01)
    for line in sys.stdin:
        message = json.loads(line)
        log(message)
        answer(message)
    if SCRIPT.get("stubborn"):
        misbehave("freeze")


main()
