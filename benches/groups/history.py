"""One long session."""

import json

import seeds
from clients import repl, to_prompt
from measure import Bench, Case, Cases, Growth, command, request, started, within
from rig import Install

# So that the session is not compacted.
ROOMY = ("--context-window", "1000000")
LOAD = "API: reading it"


def scene(home: Install, messages: int) -> Cases:
    """All of it is linear: even a turn sends the model the whole history."""
    home.run("import", seeds.sessions(home, 1, messages // 4))
    home.set_model(home.model_url, *ROOMY)
    session_id, linear = seeds.session_id(0), Growth.LINEAR
    session = f"/api/sessions/{session_id}"
    said = [{"role": role, "content": "Some words."} for role in ["assistant", "user"] * (messages // 2)]
    chat = json.dumps({"model": "starter", "messages": said}).encode()
    with home.gateway() as gateway:
        yield Case(LOAD, request(gateway, "GET", session), linear)
        yield Case("API: replaying its events", request(gateway, "GET", f"{session}/events"), linear)
        yield Case("UI: its page", request(gateway, "GET", f"/sessions/{session_id}"), linear)
        yield Case("`/v1`: a turn with as many", request(gateway, "POST", "/v1/chat/completions", chat), linear)
        gateway.turn(session)
        yield Case("API: a turn", within(gateway.pid, lambda: gateway.turn(session)), linear)
    yield Case("API: a start and a turn", started(home, lambda gateway: gateway.turn(session)), linear)
    yield Case("CLI: `run --session`", command(home, "run", "--session", session_id, seeds.READ), linear)
    yield Case("CLI: `sessions export`", command(home, "sessions", "export", session_id), linear)
    yield Case("REPL: `--resume`, to the prompt", lambda: to_prompt(home, "--resume", session_id), linear)
    with repl(home, "--resume", session_id) as terminal:
        yield Case("REPL: a turn", within(terminal.pid, terminal.turn), linear)
    with home.gateway() as gateway:
        yield Case("API: compacting it", request(gateway, "POST", f"{session}/compact"), linear, repeats=False)


def run(bench: Bench) -> None:
    for (store, label), (short, long) in bench.compare("Messages in a session", scene, lambda _: (500, 5000)).items():
        if label == LOAD:
            bench.goal("Reading a session ten times as long, times the cost", store, long.ms / short.ms, 12)
