"""Everyday work in a scope that has many sessions."""

import json
from functools import partial

import seeds
from clients import repl, to_prompt
from measure import Bench, Case, Cases, Cost, Growth, command, request, started, watched, within
from rig import Gateway, Install
from stores import FILES, MONGODB

LISTS = ["agents", "models", "skills", "plugins", "pipelines", "connectors", "secrets", "clients", "memory", "config"]
PAGES = ["agents", "providers", "connectors", "library", "dashboard/", "settings"]
PIPELINE = {
    "steps": [
        {"id": "a", "agent": "starter", "input": "{{ input }}"},
        {"id": "b", "agent": "starter", "input": "{{ input }}"},
        {"id": "c", "agent": "starter", "needs": ["a", "b"], "input": "Join {{ steps.a }} and {{ steps.b }}"},
    ]
}


def approve(gateway: Gateway, session: str, tool: str, **arguments: str) -> None:
    call = json.dumps({"name": tool, "arguments": arguments})
    events = gateway.request("POST", f"{session}/messages", {"text": call})
    asked = json.loads(events.split(b"event: approval_required\ndata: ")[1].split(b"\n")[0])
    assert b'"is_error":false' in gateway.request("POST", f"{session}/approvals/{asked['id']}", {"decision": "allow"})


def essentials(home: Install, gateway: Gateway) -> Cases:
    yield Case("Start to ready", started(home))
    yield Case("API: a new session and a turn", within(gateway.pid, lambda: gateway.turn(gateway.session())))
    yield Case("API: the first page of sessions", request(gateway, "GET", "/api/sessions?limit=10"))


def over_http(gateway: Gateway) -> Cases:
    def delete() -> Cost:
        doomed = gateway.session()
        return watched(gateway.pid, lambda: gateway.request("DELETE", doomed))

    def set_and_remove() -> None:
        gateway.request("PUT", "/api/secrets", {"name": "KEY", "value": "a-value-for-the-benchmark"})
        gateway.request("DELETE", "/api/secrets/KEY")

    inside, session = partial(within, gateway.pid), gateway.session()
    chat = {"model": "starter", "messages": [{"role": "user", "content": seeds.READ}]}
    note = {"notebook": "global", "action": "append", "text": "A note."}
    yield Case("API: an approved write", inside(lambda: approve(gateway, session, "write_file", path="a", content="")))
    yield Case("API: an approved command", inside(lambda: approve(gateway, session, "shell", command="true")))
    gateway.request("PUT", "/api/config", {"tools": {"built_in": {"memory": "auto", "delegate": "auto"}}})
    yield Case("API: a turn that takes a note", inside(lambda: gateway.turn(session, "memory", **note)))
    yield Case(
        "API: a turn that delegates", inside(lambda: gateway.turn(session, "delegate", agent="starter", task="a"))
    )
    yield Case("API: renaming a session", request(gateway, "PATCH", session, {"title": "Another title"}))
    # On files it reads the index, to leave no trace there.
    yield Case("API: deleting a session", delete, Growth.LINEAR)
    yield Case("API: setting and removing a secret", inside(set_and_remove))
    yield Case("API: ten other lists", inside(lambda: [gateway.request("GET", f"/api/{name}") for name in LISTS]))
    yield Case("`/v1`: a turn", request(gateway, "POST", "/v1/chat/completions", chat))
    yield Case("`/v1`: a turn, streamed", request(gateway, "POST", "/v1/chat/completions", chat | {"stream": True}))
    yield Case("UI: the first page", request(gateway, "GET", "/"))
    yield Case("UI: six other pages", inside(lambda: [gateway.request("GET", f"/{page}") for page in PAGES]))
    gateway.request("PUT", "/api/pipelines/three", {"yaml": json.dumps(PIPELINE)})


def scene(home: Install, count: int) -> Cases:
    yield Case("CLI: `import`", command(home, "import", seeds.sessions(home, count)), Growth.LINEAR, repeats=False)
    yield Case("CLI: `export`", command(home, "export", str(home.root / "out.jsonl")), Growth.LINEAR, repeats=False)
    # On files it rebuilds the index.
    yield Case("CLI: the first `sessions list`", command(home, "sessions", "list"), Growth.LINEAR, repeats=False)
    with home.gateway() as gateway:
        yield from essentials(home, gateway)
        yield from over_http(gateway)
    yield Case("CLI: `run`", command(home, "run", seeds.READ))
    yield Case("CLI: a pipeline of three steps", command(home, "pipelines", "run", "three", "go"))
    yield Case("CLI: `sessions list`", command(home, "sessions", "list"))
    yield Case("CLI: `sessions show`", command(home, "sessions", "show", seeds.session_id(0)))
    yield Case(
        "CLI: the same, by the id's start", command(home, "sessions", "show", seeds.session_id(0)[:8]), Growth.LINEAR
    )
    yield Case("CLI: `doctor`", command(home, "doctor", "--offline"))
    yield Case("REPL: start to the prompt", lambda: to_prompt(home))
    with repl(home) as terminal:
        yield Case("REPL: a turn", within(terminal.pid, terminal.turn))
    yield Case("CLI: `purge-scope`, which waits 5 s", command(home, "purge-scope", "--yes"), Growth.LINEAR, waits=True)


def run(bench: Bench) -> None:
    bench.compare("Stored sessions", scene, lambda store: (1000 // store.shrink, 10_000 // store.shrink))


def growth(bench: Bench) -> None:
    def filled(home: Install, count: int) -> Cases:
        home.run("import", seeds.sessions(home, count))
        home.run("sessions", "list")
        with home.gateway() as gateway:
            yield from essentials(home, gateway)

    costs = bench.compare("Few and many sessions", filled, lambda _: (10, 10_000), bench.among(FILES, MONGODB), 0.6)
    for (store, label), (few, many) in costs.items():
        bench.goal(f"{label}: at 10,000 sessions, times the cost at 10", store, many.ms / few.ms, 1.2)


def retention(bench: Bench) -> None:
    def expired(home: Install, count: int) -> Cases:
        home.run("import", seeds.sessions(home, count))
        home.run("config", "set", "retention_days", "1")
        yield Case("REPL: a start that deletes them all", lambda: to_prompt(home), Growth.LINEAR, repeats=False)

    bench.compare("Expired sessions", expired, lambda _: (100, 1000), bench.among(FILES, MONGODB))
