"""Faults that are put in on purpose, behind muaz's back, to show that the checks would notice."""

import fcntl
import os
import shutil
from pathlib import Path

from backends import Files
from history import Kind, marks
from workload import Tenant

EXPECTED: dict[str, set[Kind]] = {"files": {"lost", "repeated", "stuck", "crossed"}, "dynamodb": {"lost"}}


def spoil(backend: Files, tenant: Tenant, neighbour: Tenant) -> None:
    def logs(owner: Tenant) -> list[Path]:
        """Of the sessions that were acknowledged a message."""
        sessions = [session for session, record in owner.history.sessions.items() if record.messages]
        return [log for session in sessions for log in backend.disk.glob(f"*/*/sessions/{session}.jsonl")]

    cut, *_, held = logs(tenant)
    cut.write_bytes(cut.read_bytes().splitlines(keepends=True)[0])
    # As a process would that never lets go.
    fcntl.flock(os.open(held, os.O_RDONLY), fcntl.LOCK_EX)
    shutil.copy(logs(neighbour)[0], cut.parent)
    (notebook,) = cut.parent.parent.glob("memory/global.md")
    with tenant.ledger.open("a") as ledger:
        ledger.write(marks(notebook.read_text())[0])
