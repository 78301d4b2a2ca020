"""A tenant, its scripted model, and the clients that use it through any of its gateways."""

import json
import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar

from fleet import Answer, Replica, eventually
from history import Access, History, Json, Report, marks
from rig import TOKEN, Model

MASTER_KEY = "A" * 43 + "="
SECRETS = ["FIRST", "SECOND"]
AGENT = "prompt: You do as told.\ntools: {built_in: {memory: auto, delegate: auto, shell: ask}}\n"
# Over the size of a database's row, so that it is stored in parts.
PADDING = "# " + "." * 400_000 + "\n"
# What a race can cause. A troubled store adds its own.
ORDINARY = {None, "TURN_RUNNING", "ALREADY_DECIDED", "NOT_FOUND"}


def note(mark: str) -> str:
    """A message that has the model call a tool. Each run of that leaves the mark in the notebook, as a witness."""
    return json.dumps({"name": "memory", "arguments": {"notebook": "global", "action": "append", "text": mark}})


def command(mark: str) -> str:
    """Likewise in the file `ledger`, once it is approved."""
    return json.dumps({"name": "shell", "arguments": {"command": f"echo {mark} >> ledger"}})


def delegated(task: str) -> str:
    return json.dumps({"name": "delegate", "arguments": {"agent": "worker", "task": task}})


class Witness(Model):
    """Serves each tenant under its number, and checks what it is sent."""

    tenants: ClassVar[dict[int, "Tenant"]] = {}

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def reply(self, body: bytes) -> bytes:
        if len(body) < int(self.headers["content-length"]):
            raise ConnectionResetError
        tenant = self.tenants[int(self.path.split("/")[1])]
        tenant.key_sent = self.headers["authorization"]
        tenant.history.check_scope(tenant.key_sent + body.decode(), "a request to the model")
        messages = json.loads(body)["messages"]
        calls = [call["id"] for message in messages for call in message.get("tool_calls", [])]
        if calls != [message["tool_call_id"] for message in messages if message["role"] == "tool"]:
            tenant.report.find("broken", "the model was sent calls and results that do not pair up")
        return super().reply(body)


def serve_model() -> str:
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Witness)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class Tenant:
    def __init__(self, name: str, binary: Path, root: Path, store: Mapping[str, str], report: Report) -> None:
        self.number = len(Witness.tenants)
        Witness.tenants[self.number] = self
        self.binary, self.report, self.history = binary, report, History(self.number, report)
        self.root = root / f"tenant-{self.number}"
        (work := self.root / "work").mkdir(parents=True)
        self.ledger = work / "ledger"
        self.ledger.touch()
        self.variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(root),
            "MUAZ_SCOPE": name,
            "MUAZ_WORKSPACE_ROOT": str(work),
            "MUAZ_GATEWAY_TOKEN": TOKEN,
            "MUAZ_MASTER_KEY": MASTER_KEY,
            **store,
        }
        self.replicas: list[Replica] = []
        self.tolerated = set(ORDINARY)
        self.key_sent = ""
        # The few sessions that all its clients fight over.
        self.busy: list[str | None] = [None] * 3

    def replica(self) -> Replica:
        return Replica(self.binary, self.variables, self.root / "gateways.log", self.report)

    def furnish(self, replica: Replica, model: str) -> None:
        assert eventually(replica.serves, 60), replica.log.read_text()
        key = " ".join(f"${{{name}}}" for name in SECRETS)
        profile = {"type": "openai-compatible", "default_model": "m", "base_url": f"{model}/{self.number}"}
        steps = [
            {"id": "a", "agent": "worker", "input": note("{{ input }}1z")},
            {"id": "b", "agent": "worker", "input": command("{{ input }}2z")},
            {"id": "c", "agent": "worker", "input": note("{{ input }}3z"), "needs": ["a", "b"]},
        ]

        def put(path: str, body: object) -> None:
            assert eventually(lambda: replica.ask("PUT", path, body).acknowledged, 30, 0.5), replica.ask(
                "PUT", path, body
            )

        for name in SECRETS:
            write = self.history.registers[name].write(self.history.mark())
            put("/api/secrets", {"name": name, "value": write.value})
            write.end()
        put("/api/models/m", {**profile, "api_key": key})
        put("/api/agents/worker", {"yaml": AGENT})
        put("/api/pipelines/three", {"yaml": json.dumps({"name": "three", "steps": steps})})


class Client:
    """Does one thing after another, and records all that it is told."""

    def __init__(self, tenant: Tenant, dice: random.Random, replicas: list[Replica]) -> None:
        self.tenant, self.history, self.dice, self.replicas = tenant, tenant.history, dice, replicas

    def work(self, until: threading.Event) -> None:
        weights: dict[Callable[[], object], int] = {
            lambda: self.say(note(self.history.mark())): 24,
            lambda: self.say(command(self.history.mark())): 12,
            lambda: self.say(delegated(self.dice.choice([note, command])(self.history.mark()))): 4,
            self.look: 16,
            self.cancel: 2,
            self.delete: 2,
            self.run_pipeline: 3,
            self.resume: 3,
            self.set_secret: 4,
            self.set_profile: 6,
            self.set_config: 3,
            self.set_large_file: 1,
            self.read_settings: 4,
        }
        while not until.is_set():
            self.dice.choices(list(weights), list(weights.values()))[0]()

    def watch(self, until: threading.Event) -> None:
        """Only reads, so that it goes on when every write is held up."""
        while not until.wait(0.05):
            if (session := self.dice.choice(self.tenant.busy)) and (shown := self.show(session)):
                self.saw(session, shown["events"])
            if self.dice.random() < 0.2:
                self.read_settings()
            elif self.dice.random() < 0.3:
                self.list_sessions()

    def visit(self) -> None:
        if session := self.open_session():
            self.say(note(self.history.mark()), session)

    def list_sessions(self) -> None:
        answer = self.ask("GET", "/api/sessions?limit=5")
        for info in answer.json()["items"] if answer.acknowledged and answer.whole else []:
            # One that was delegated to goes when its parent is deleted.
            self.history.sessions[info["id"]].created |= "parent" not in info

    def open_session(self) -> str | None:
        answer = self.ask("POST", "/api/sessions", {"agent": "worker"})
        if not (answer.acknowledged and answer.whole):
            return None
        self.history.sessions[answer.json()["id"]].created = True
        return str(answer.json()["id"])

    def ask(self, method: str, path: str, body: object = None) -> Answer:
        awake = [replica for replica in self.replicas if not replica.stopped]
        answer = self.dice.choice(awake or self.replicas).ask(method, path, body)
        self.history.check_scope(answer.body.decode(errors="replace"), f"the answer to {method} {path}")
        code, report = answer.code(), self.tenant.report
        report.count("requests acknowledged" if answer.acknowledged else f"requests refused: {code or 'no answer'}")
        # A full disk is no reason to fail a read.
        if code not in self.tenant.tolerated or (code, method) == ("IO", "GET"):
            report.find("broken", f"{method} {path} gave {answer.body[:300]!r}")
        if not answer.status:
            time.sleep(0.02)
        return answer

    def session(self) -> str | None:
        busy, place = self.tenant.busy, self.dice.randrange(len(self.tenant.busy))
        if not (session := busy[place]):
            session = busy[place] = self.open_session()
        return session

    def leave(self, session: str) -> None:
        with suppress(ValueError):
            self.tenant.busy[self.tenant.busy.index(session)] = None

    def saw(self, session: str, events: list[Json]) -> None:
        self.history.sessions[session].shown += [event for event in events if event.get("id")]
        for error in (event["data"] for event in events if event["event"] == "error"):
            if error["code"] not in self.tenant.tolerated:
                self.tenant.report.find("broken", f"a turn of {session} failed: {error}")

    def say(self, text: str, session: str | None = None) -> Answer:
        if not (session := session or self.session()):
            return Answer()
        answer = self.ask("POST", f"/api/sessions/{session}/messages", {"text": text})
        if answer.acknowledged:
            self.history.sessions[session].messages.append(text)
        elif answer.code() in ("TURN_RUNNING", "NOT_FOUND"):
            self.history.refused.append(text)
        # A dead process may hold it for a long while.
        if self.dice.random() < (0.05 if answer.acknowledged else 0.3):
            self.leave(session)
        self.saw(session, events := answer.events())
        for event in events:
            if event["event"] == "approval_required":
                self.decide(session, event["data"]["id"])
        return answer

    def decide(self, session: str, approval: str) -> None:
        decision = self.dice.choice(["allow", "allow", "allow", "deny"])
        answer = self.ask("POST", f"/api/sessions/{session}/approvals/{approval}", {"decision": decision})
        if answer.acknowledged:
            self.history.sessions[session].decisions.append((approval, decision))
        self.saw(session, answer.events())

    def show(self, session: str) -> Any:
        answer = self.ask("GET", f"/api/sessions/{session}")
        return answer.json() if answer.acknowledged else None

    def look(self) -> None:
        """As a second tab would, which races the first to decide."""
        if (session := self.session()) and (shown := self.show(session)):
            self.saw(session, shown["events"])
            for approval in shown["pending_approvals"]:
                self.decide(session, approval["id"])
            self.ask("GET", f"/api/sessions/{session}/files")

    def cancel(self) -> None:
        if session := self.session():
            self.ask("POST", f"/api/sessions/{session}/cancel")

    def delete(self) -> None:
        if session := self.session():
            self.leave(session)
            record = self.history.sessions[session]
            record.deletion = "asked" if record.deletion == "none" else record.deletion
            if self.ask("DELETE", f"/api/sessions/{session}").acknowledged:
                record.deletion = "acknowledged"

    def run_pipeline(self) -> None:
        # Each step adds a digit and the end, to make a mark of its own.
        answer = self.ask("POST", "/api/pipelines/three/runs", {"input": self.history.mark()[:-1] + "00000"})
        if answer.acknowledged and answer.whole:
            self.history.runs.append(answer.json()["id"])

    def resume(self, run: str | None = None, query: str = "") -> str | None:
        """Gives the run's status."""
        if not (run or self.history.runs):
            return None
        run = run or self.dice.choice(self.history.runs[-3:])
        answer = self.ask("POST", f"/api/pipeline-runs/{run}/resume{query}")
        if not (answer.acknowledged and answer.whole):
            return answer.code()
        for step in answer.json()["steps"]:
            if step["pending_approval"]:
                self.decide(step["session"], step["pending_approval"]["id"])
        return str(answer.json()["status"])

    def write(self, register: str, value: str | None, method: str, path: str, body: object = None) -> None:
        write = self.history.registers[register].write(value)
        if self.ask(method, path, body).acknowledged:
            write.end()

    def set_secret(self) -> None:
        name, mark = self.dice.choice(SECRETS), self.history.mark()
        self.write(name, mark, "PUT", "/api/secrets", {"name": name, "value": mark})

    def set_profile(self) -> None:
        """They share one document, so a change to one must not undo a change to another."""
        name, mark = f"p{self.dice.randrange(6)}", self.history.mark()
        if self.dice.random() < 0.2:
            return self.write(name, None, "DELETE", f"/api/models/{name}")
        profile = {"type": "openai-compatible", "default_model": mark, "base_url": "http://127.0.0.1:1"}
        self.write(name, mark, "PUT", f"/api/models/{name}", profile)

    def set_config(self) -> None:
        mark = self.history.mark()
        self.write("config", mark, "PUT", "/api/config", {"web_tools": {"user_agent": mark}})

    def set_large_file(self) -> None:
        mark = self.history.mark()
        text = f"description: {mark}\n{PADDING}prompt: {mark}\n"
        self.write("large", mark, "PUT", "/api/agents/large", {"yaml": text})

    def read(self, path: str, values: Callable[[Any], Mapping[str, object]]) -> bool:
        """`values` gives each register's part of the answer. Tells whether there was an answer."""
        began = time.monotonic()
        answer = self.ask("GET", path)
        if not answer.whole or answer.code() not in (None, "NOT_FOUND"):
            return False
        for name, part in values(answer.json()).items():
            value = "+".join(sorted(set(marks(json.dumps(part))))) or None
            self.history.registers[name].reads.append(Access(value, began, time.monotonic()))
        return True

    def read_settings(self) -> bool:
        def profiles(page: Json) -> Json:
            return {f"p{n}": [item for item in page["items"] if item["name"] == f"p{n}"] for n in range(6)}

        return (
            self.read("/api/models", profiles)
            and self.read("/api/config", lambda config: {"config": config})
            and self.read("/api/agents/large", lambda file: {"large": file})
        )
