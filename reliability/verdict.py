"""Holds what a scope has stored against its history, once the troubles are over."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator

from fleet import eventually
from history import Access, Json, Session, marks
from workload import SECRETS, Client


def listed(client: Client, path: str) -> Iterator[str]:
    cursor = ""
    while cursor is not None:
        answer = client.ask("GET", f"{path}?limit=100&cursor={cursor}")
        assert answer.acknowledged, answer
        yield from (item["id"] for item in answer.json()["items"])
        cursor = answer.json()["next"]


def revive(client: Client, deadline: float) -> None:
    """By `deadline` every run can be finished, and every session takes a turn."""
    history, report = client.history, client.tenant.report

    def finishes(run: str) -> bool:
        """Once to find a pending approval and decide it, and once more to see the end."""
        return any(client.resume(run, "?wait=true") == "completed" for _ in range(2))

    def answers(session: str) -> bool:
        return any(event["data"] == {"status": "completed"} for event in client.say("hello", session).events())

    def rests(session: str) -> bool:
        return bool(client.show(session)["status"] != "running")

    def in_time(condition: Callable[[str], bool], subject: str) -> bool:
        return eventually(lambda: condition(subject), max(1, deadline - time.monotonic()), 0.25)

    for run in (runs := set(listed(client, "/api/pipeline-runs"))):
        if not in_time(finishes, run):
            report.find("stuck", f"run {run} does not finish: {client.ask('GET', f'/api/pipeline-runs/{run}').body!r}")
    for run in set(history.runs) - runs:
        report.find("lost", f"run {run} is not listed")

    for session in list(listed(client, "/api/sessions")):
        # An interrupted deletion is finished by asking again.
        if history.sessions[session].deletion == "asked" and not client.show(session):
            client.ask("DELETE", f"/api/sessions/{session}")
        elif (shown := client.show(session)) is None:
            if history.sessions[session].deletion != "acknowledged":
                report.find("stuck", f"session {session} is listed, and does not open")
        elif "parent" in shown or "run" in shown:
            if not in_time(rests, session):
                report.find("stuck", f"session {session} is still running")
        elif not in_time(answers, session):
            report.find("stuck", f"session {session} takes no turn")


def judge(client: Client) -> None:
    """Nothing else may be running."""
    tenant, history, report = client.tenant, client.history, client.tenant.report
    logs = {session: client.show(session) for session in listed(client, "/api/sessions")}
    witnessed = Counter(marks(tenant.ledger.read_text() + client.ask("GET", "/api/memory/global").body.decode()))
    history.check_scope(" ".join(witnessed), "the witnesses")
    report.count("tool runs witnessed", witnessed.total())
    report.count("sessions checked", len(logs))
    for mark, times in witnessed.items():
        if times > 1:
            report.find("repeated", f"the call with {mark} ran {times} times")

    for session, record in history.sessions.items():
        if record.deletion == "acknowledged" and (session in logs or client.show(session)):
            report.find("lost", f"the deletion of session {session} was undone")
        if record.deletion == "none" and not logs.get(session) and (record.shown or record.created):
            report.find("lost", f"session {session} is gone, or not listed")
    said: Counter[str] = Counter()
    for session, shown in logs.items():
        events = [event for event in (shown or {}).get("events", []) if "id" in event]
        said.update(event["data"]["text"] for event in events if event["data"].get("role") == "user")
        if shown:
            judge_log(client, session, history.sessions[session], events)
            judge_calls(client, session, events, witnessed)
    for text, times in said.items():
        if marks(text) and times > 1:
            report.find("repeated", f"a message was stored {times} times: {text}")
    for text in history.refused:
        if marks(text) and (said[text] or witnessed[marks(text)[0]]):
            report.find("broken", f"a message that was refused took effect: {text}")

    judge_settings(client)
    export = [str(tenant.binary), "export", str(tenant.root / "export.jsonl")]
    if (ended := subprocess.run(export, env=tenant.variables, capture_output=True, text=True, check=False)).returncode:
        report.find("broken", f"the scope cannot be exported: {ended.stderr}")
    if "panicked" in (tenant.root / "gateways.log").read_text(errors="replace"):
        report.find("broken", f"a gateway of scope {tenant.number} panicked")


def judge_log(client: Client, session: str, record: Session, events: list[Json]) -> None:
    report = client.tenant.report
    stored = {event["id"]: (event["event"], event["data"]) for event in events}
    report.count("events checked", len({event["id"] for event in record.shown}))
    if list(stored) != list(range(1, len(events) + 1)):
        report.find("lost", f"the events of session {session} are not consecutive")
    if changed := [event for event in record.shown if stored.get(event["id"]) != (event["event"], event["data"])]:
        report.find("lost", f"session {session} showed {changed[0]}, and now has {stored.get(changed[0]['id'])}")
    for text in record.messages:
        if ("message", {"role": "user", "text": text}) not in stored.values():
            report.find("lost", f"session {session} lacks the acknowledged message {text}")
    for (approval, decision), times in Counter(record.decisions).items():
        if ("approval_decided", {"id": approval, "decision": decision}) not in stored.values() or times > 1:
            report.find("lost", f"session {session} lacks an acknowledged decision on {approval}")
    report.count("messages acknowledged", len(record.messages))
    report.count("decisions acknowledged", len(record.decisions))


def judge_calls(client: Client, session: str, events: list[Json], witnessed: Counter[str]) -> None:
    """What the log says of each call is what its witness says."""
    report = client.tenant.report
    for call in (event["data"] for event in events if event["event"] == "tool_call"):
        if call["name"] == "delegate":
            continue
        about = {event["event"]: event["data"] for event in events if event["data"].get("id") == call["id"]}
        result, ran = about.get("tool_result", {}), witnessed[marks(json.dumps(call))[0]]
        where = f"{call} in session {session}"
        if result.get("is_error") is False and not ran:
            report.find("lost", f"{where} succeeded, and left no trace")
        if ran and ("tool_started" not in about or result.get("output", "").startswith(("not run", "denied"))):
            report.find("lost", f"{where} ran, which its log does not say")
        if ran and call["name"] == "shell" and about.get("approval_decided", {}).get("decision") != "allow":
            report.find("unapproved", f"{where} ran without an approval")
        if result.get("output", "").startswith("outcome unknown"):
            report.count("calls cut off")


def judge_settings(client: Client) -> None:
    tenant, history, report = client.tenant, client.history, client.tenant.report
    # No route shows a secret, but the model is sent them as its key.
    began, tenant.key_sent = time.monotonic(), ""
    client.say("hello", client.open_session())
    if len(values := marks(tenant.key_sent)) != len(SECRETS) or not client.read_settings():
        report.find("lost", f"the secrets or settings of scope {tenant.number} cannot be read")
    for name, value in zip(SECRETS, values, strict=False):
        history.registers[name].reads.append(Access(value, began, time.monotonic()))
    for name, register in history.registers.items():
        report.count("settings and secrets written", len(register.writes) - 1)
        for read in register.stale_reads():
            report.find("lost", f"`{name}` of scope {tenant.number} was read as {read.value}, which it no longer was")
