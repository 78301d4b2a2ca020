"""Exports to import, which is the quick way to fill a scope. `docs/storage.md` has the format."""

import itertools
import json
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rig import Install

Line = dict[str, Any]
LONG_AGO = datetime.now(UTC) - timedelta(days=30)
READ = json.dumps({"name": "read_file", "arguments": {"path": "small.txt"}})


def session_id(number: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))


def session(home: Install, number: int, turns: int) -> Line:
    """Each turn is four messages: a request, a call, its result and a reply."""

    def turn(call: str) -> list[Line]:
        usage = {"usage": {"input_tokens": 100}}
        return [
            {"user": {"text": READ}},
            {"tool_call": {"call": {"id": call, **json.loads(READ)}, "position": 0}},
            usage,
            {"tool_result": {"id": call, "name": "read_file", "output": "a small file\n", "is_error": False}},
            {"assistant": {"parts": [{"type": "text", "text": "done"}]}},
            usage,
            {"done": {"status": "completed"}},
        ]

    at = (LONG_AGO + timedelta(seconds=number)).isoformat()
    events = (event for each in range(turns) for event in turn(f"call_{each:024}"))
    info = {"id": session_id(number), "agent": "starter", "working_dir": str(home.work), "title": f"Session {number}"}
    records = [{"seq": seq, "at": at, "event": event} for seq, event in enumerate(events, 1)]
    return {"session": {"info": info | {"created_at": at, "updated_at": at}, "records": records}}


def journal(stream: str, count: int, fields: Line) -> Iterator[Line]:
    """A thousand records to each minute, newest first."""
    for page in reversed(range(0, count, 1000)):
        at = LONG_AGO + timedelta(minutes=page // 1000)
        time, rest = f"{int(at.timestamp() * 1000):012x}", {"at": at.isoformat(), **fields}
        numbers = reversed(range(page, min(count, page + 1000)))
        entries = [{"id": f"{time[:8]}-{time[8:]}-7000-8000-{each:012x}", **rest} for each in numbers]
        yield {"journal": {"stream": stream, "entries": entries}}


def export(home: Install, lines: Iterable[Line]) -> str:
    file = Path(home.root, "seed.jsonl")
    with file.open("w") as out:
        whole = itertools.chain([{"muaz_export": {"format": 1, "scope": "local"}}], lines, [{"end": {}}])
        out.writelines(f"{json.dumps(line)}\n" for line in whole)
    return str(file)


def sessions(home: Install, count: int, turns: int = 1) -> str:
    return export(home, (session(home, number, turns) for number in range(count)))
