"""Measuring a scene at two sizes, and reporting it."""

import enum
import math
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from rig import Gateway, Install, timed
from stores import Store

PATIENCE_SECS = 90
# Each case is repeated for about this long, within these counts.
REPEAT_SECS, FEWEST, MOST = 0.06, 3, 41
# Growth is flagged past this factor over what the job needs, and then only past these amounts, which noise can reach.
MARGIN, MARGIN_ONCE, NOISE_MS, NOISE_MB = 1.5, 2.0, 1.0, 8.0
# A child's peak memory starts from its parent's, so commands are started by a process smaller than muaz.
LAUNCHER = f"""
import os, signal, sys, time
began = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, 1, 0)])
signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGKILL))
signal.alarm({PATIENCE_SECS})
_, status, usage = os.wait4(pid, 0)
print((time.perf_counter() - began) * 1000, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    ms: float
    # The peak resident memory of the process that did the work, with the pages of its binary.
    mb: float


class Growth(enum.Enum):
    """What the job needs."""

    FLAT = "flat"
    LINEAR = "linear"


class Case(NamedTuple):
    label: str
    take: Callable[[], Cost]
    growth: Growth = Growth.FLAT
    # False where doing it changes what it would cost next time.
    repeats: bool = True
    # It mostly waits, so both sizes are taken at once.
    waits: bool = False
    # How memory needs to grow, where that is faster than time, as for a search of an index.
    holds: Growth = Growth.FLAT


Cases = Generator[Case, None, None]
Scene = Callable[[Install, int], Cases]
# By a store and a case's label, the costs at the smaller and the larger size.
Costs = dict[tuple[Store, str], tuple[Cost, Cost]]


def status_mb(pid: int | str, name: str, file: str = "status") -> float:
    return int(Path(f"/proc/{pid}/{file}").read_text().split(f"{name}:")[1].split()[0]) * 1024 / 1e6


def watched(pid: int, action: Callable[[], object]) -> Cost:
    """Only root can reset a gateway's peak. For anyone else it is the peak so far."""
    with suppress(PermissionError):
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    return Cost(timed(action, 1), status_mb(pid, "VmHWM"))


def within(pid: int, action: Callable[[], object]) -> Callable[[], Cost]:
    return lambda: watched(pid, action)


def request(gateway: Gateway, method: str, path: str, body: object = None) -> Callable[[], Cost]:
    return within(gateway.pid, lambda: gateway.request(method, path, body))


def launch(home: Install, *program: str) -> Cost:
    launcher = [sys.executable, "-I", "-S", "-c", LAUNCHER, *program]
    ran = subprocess.run(launcher, env=home.variables, cwd=home.work, input=b"", capture_output=True, check=False)
    assert ran.returncode == 0, ran.stderr.decode() or "it was stopped"
    return Cost(*map(float, ran.stdout.split()))


def command(home: Install, *arguments: str) -> Callable[[], Cost]:
    return lambda: launch(home, str(home.binary), *arguments)


def started(home: Install, action: Callable[[Gateway], object] = lambda _: None) -> Callable[[], Cost]:
    """From a gateway's start to the end of the first thing that it does."""

    def take() -> Cost:
        with home.gateway() as gateway:
            return Cost(gateway.start_ms + timed(lambda: action(gateway), 1), status_mb(gateway.pid, "VmHWM"))

    return take


def by_turns(small: Case, large: Case, seconds: float) -> tuple[Cost, Cost]:
    """Takes each in turn, so that both meet the same noise. Gives the median time and the highest peak."""
    if small.waits:
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(small.take)
            cost = large.take()
            return waiting.result(), cost
    began, rounds = time.monotonic(), [(small.take(), large.take())]
    while small.repeats and len(rounds) < MOST * seconds / REPEAT_SECS:
        if time.monotonic() - began > (seconds if len(rounds) >= FEWEST else 5 * seconds):
            break
        rounds.append((small.take(), large.take()))
    first, second = (
        Cost(median(cost.ms for cost in costs), max(cost.mb for cost in costs)) for costs in zip(*rounds, strict=True)
    )
    return first, second


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for row in [head, ["---", *["---:"] * (len(head) - 1)], *rows]:
        print("|", " | ".join(row), "|", flush=True)


class Bench:
    def __init__(self, binary: Path, stores: list[Store], tree: Path | None) -> None:
        self.binary, self.stores, self.tree = binary, stores, tree
        self.goals: list[list[str]] = []
        self.problems: list[str] = []

    @contextmanager
    def case(self, *names: str) -> Iterator[None]:
        """Notes a failure, and lets the rest go on."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            cause = " ".join(f"{error!r} {getattr(error, 'stderr', '')}".split())
            self.problems.append(f"{', '.join(names)}: failed with `{cause[:400]}`")

    def among(self, *wanted: Store) -> list[Store]:
        return [store for store in self.stores if store in wanted]

    def goal(self, what: str, store: Store, figure: float, most: float) -> None:
        self.goals.append([what, store.title, f"{figure:.3g}", f"{most:g}", "yes" if figure <= most else "**no**"])
        if figure > most:
            self.problems.append(f"{what}, {store.title}: the goal is missed")

    def compare(
        self,
        title: str,
        scene: Scene,
        sizes: Callable[[Store], tuple[int, int]],
        stores: list[Store] | None = None,
        seconds: float = REPEAT_SECS,
    ) -> Costs:
        """Plays a scene in two scopes side by side, on each store, and prints a row for each of its cases."""
        stores = self.stores if stores is None else stores
        costs: Costs = {}
        rows: dict[tuple[str, Growth], dict[Store, str]] = {}
        for store in stores:
            few, many = sizes(store)
            print(f"{time.strftime('%T')} {title}: {store.title}", file=sys.stderr, flush=True)
            with (
                self.case(title, store.title),
                store.install(self.binary) as first,
                store.install(self.binary) as second,
                closing(scene(first, few)) as smaller,
                closing(scene(second, many)) as larger,
            ):
                for small, large in zip(smaller, larger, strict=True):
                    cells = rows.setdefault((small.label, small.growth), {})
                    cells[store] = "**failed**"
                    with self.case(title, store.title, small.label):
                        pair = costs[store, small.label] = by_turns(small, large, seconds)
                        cells[store] = self.judge(title, store, small, pair, many / few)
        if stores:
            head = ["", "Needs", *(f"{store.title}: {sizes(store)[0]:,} → {sizes(store)[1]:,}" for store in stores)]
            body = (
                [label, needs.value, *(row.get(store, "") for store in stores)] for (label, needs), row in rows.items()
            )
            table(title, head, body)
        return costs

    def judge(self, name: str, store: Store, case: Case, costs: tuple[Cost, Cost], factor: float) -> str:
        time_factor = math.inf if store.scans else factor if case.growth is Growth.LINEAR else 1
        memory_factor = factor if Growth.LINEAR in (case.growth, case.holds) else 1
        small, parts = costs[0], []
        most = Cost(
            small.ms * time_factor * (MARGIN if case.repeats else MARGIN_ONCE) + NOISE_MS,
            small.mb * memory_factor * MARGIN + NOISE_MB,
        )
        for before, after, limit, unit in zip(*costs, most, ("ms", "MB"), strict=True):
            parts.append(f"{number(before)} → {number(after)} {unit}")
            if after > limit:
                self.problems.append(f"{name}, {store.title}, {case.label}: grows from {parts[-1]}")
                parts[-1] = f"**{parts[-1]}**"
        return ", ".join(parts)

    def conclude(self) -> bool:
        """Tells whether all is well."""
        if self.goals:
            table("Goals", ["", "Store", "Measured", "At most", "Met"], self.goals)
        print("\n### Flagged\n")
        print("\n".join(f"- {problem}" for problem in self.problems) or "Nothing.")
        return not self.problems
