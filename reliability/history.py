"""What clients were told and what the model was sent, and the findings against it.

Every text that a client writes is a mark: it is used once, and names its scope.
"""

import itertools
import math
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

MARK = re.compile(r"mark(\d+)x\d+z")

Json = dict[str, Any]
Kind = Literal["lost", "repeated", "unapproved", "stuck", "crossed", "broken"]


class Report:
    def __init__(self) -> None:
        self.findings: list[tuple[Kind, str]] = []
        self.counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def find(self, kind: Kind, what: str) -> None:
        self.findings.append((kind, what))

    def count(self, what: str, times: int = 1) -> None:
        with self._lock:
            self.counts[what] += times


@dataclass
class Access:
    """One read or write of a named value. `None` is no value."""

    value: str | None
    began: float = field(default_factory=time.monotonic)
    # A write that was never acknowledged may take effect at any later time.
    ended: float = math.inf

    def end(self) -> None:
        self.ended = time.monotonic()


@dataclass
class Register:
    writes: list[Access] = field(default_factory=lambda: [Access(None, 0, 0)])
    reads: list[Access] = field(default_factory=list)

    def write(self, value: str | None) -> Access:
        self.writes.append(write := Access(value))
        return write

    def stale_reads(self) -> Iterator[Access]:
        """The reads of a value that nobody wrote, or that had been replaced. A write that was once read has happened."""
        for read, write in itertools.product(self.reads, self.writes):
            if read.value and read.value == write.value:
                write.ended = min(write.ended, read.ended)
        for read in self.reads:
            latest = max(write.began for write in self.writes if write.ended < read.began)
            if not any(w.value == read.value and w.began < read.ended and w.ended >= latest for w in self.writes):
                yield read


@dataclass
class Session:
    """What a session must still hold."""

    created: bool = False
    messages: list[str] = field(default_factory=list)
    decisions: list[tuple[str, str]] = field(default_factory=list)
    shown: list[Json] = field(default_factory=list)
    deletion: Literal["none", "asked", "acknowledged"] = "none"


class History:
    """One scope's."""

    def __init__(self, number: int, report: Report) -> None:
        self.number, self.report = number, report
        self.sessions: defaultdict[str, Session] = defaultdict(Session)
        self.registers: defaultdict[str, Register] = defaultdict(Register)
        self.runs: list[str] = []
        self.refused: list[str] = []
        self._serial = itertools.count()

    def mark(self) -> str:
        return f"mark{self.number}x{next(self._serial)}z"

    def check_scope(self, text: str, where: str) -> None:
        for other in {int(number) for number in MARK.findall(text)} - {self.number}:
            self.report.find("crossed", f"{where} of scope {self.number} holds a mark of scope {other}")


def marks(text: str) -> list[str]:
    return [found[0] for found in MARK.finditer(text)]
