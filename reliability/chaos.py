"""Kills gateways and troubles their store while clients work, and then checks the history.

A run is a series of rounds. Each has two new scopes in the one store, two gateways racing in the first and one in the
second, and one trouble. The seed fixes every choice, but not how the processes interleave.
"""

import argparse
import itertools
import os
import random
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import plants
import verdict
from backends import BACKENDS, Backend, DynamoDB, Files, Trouble, scratch
from fleet import Replica, eventually
from history import Report
from workload import Client, Tenant, serve_model

# Names that a careless key or path would take for the first.
NEIGHBOURS = ["Team{}/a", "team{}_a", "team{}/ab", "team{}/a/", "team{}%2fa", "team{}/a/../a"]
RARE_EVERY = 12
# The longest that anything is waited for, beyond a lease.
PATIENCE_SECS = 90
THREADS = ThreadPoolExecutor(10_000)


class Round:
    def __init__(self, number: int, binary: Path, backend: Backend, model: str, seed: int) -> None:
        self.backend, self.report, self.dice = backend, backend.report, random.Random(f"{seed} {number}")
        names = [f"team{number}/a", NEIGHBOURS[number % len(NEIGHBOURS)].format(number)]
        self.tenants = [Tenant(name, binary, backend.root, backend.variables, self.report) for name in names]
        for tenant, count in zip(self.tenants, (2, 1), strict=True):
            tenant.replicas = [tenant.replica() for _ in range(count)]
            tenant.furnish(tenant.replicas[0], model)
            if backend.lease_secs:
                tenant.tolerated |= {"STORE_UNAVAILABLE", "LEASE_LOST"}
        self.replicas = [replica for tenant in self.tenants for replica in tenant.replicas]
        self.clients: list[Future[None]] = []
        self.sleeper: Replica | None = None
        self.ended, self.spell_steps = 0.0, self.dice.randint(5, 10)

    def client(self, tenant: Tenant, replicas: list[Replica]) -> Client:
        return Client(tenant, random.Random(self.dice.random()), replicas)

    def play(self, kills: int, trouble: Trouble | None) -> None:
        over, (racing, alone) = threading.Event(), self.tenants
        for tenant in self.tenants if trouble and isinstance(self.backend, Files) else []:
            tenant.tolerated.add("IO")
        self.clients = [THREADS.submit(self.client(t, t.replicas).work, over) for t in [racing] * 5 + [alone]]
        self.clients.append(THREADS.submit(self.client(racing, racing.replicas).watch, over))
        # Some work comes before the trouble, and the kills go on until after it.
        self.serve(0.3)
        troubled = THREADS.submit(trouble or (lambda _: None), self.spell)
        for left in range(kills, 0, -1):
            while left == -(-kills // 4) and not troubled.done():
                self.serve(0.1)
            self.strike()
        troubled.result()
        self.serve(0.1)
        over.set()
        # One sleeps through its lease, and wakes after its sessions have been taken over. On files it would keep them.
        if self.backend.lease_secs:
            self.sleeper = racing.replicas[0]
            self.sleeper.pause(True)
            self.report.count("stops past a lease")
        for replica in self.replicas:
            if replica is not self.sleeper:
                replica.kill()
        self.ended = time.monotonic()

    def spell(self) -> None:
        """Lasts a few seconds, in which new users arrive, since a trouble may hold up all who were there."""
        racing = self.tenants[0]
        for _ in range(self.spell_steps):
            self.clients.append(THREADS.submit(self.client(racing, racing.replicas).visit))
            time.sleep(0.3)

    def await_messages(self, count: int) -> None:
        """Until that many sessions of the first scope have a message, and a few of the second."""

        def reached(tenant: Tenant, wanted: int) -> bool:
            records = list(tenant.history.sessions.values())
            return sum(bool(record.messages) and record.deletion == "none" for record in records) >= wanted

        eventually(lambda: reached(self.tenants[0], count) and reached(self.tenants[1], 2), PATIENCE_SECS)

    def serve(self, seconds: float) -> None:
        for replica in self.replicas:
            replica.start()
        time.sleep(seconds)

    def strike(self) -> None:
        """Kills one process, most often in the middle of its work, and sometimes stops one for a moment first."""
        while True:
            victim = self.dice.choice(self.replicas)
            if self.dice.random() < 0.9:
                eventually(victim.is_at_work, 2)
            self.serve(self.dice.uniform(0, 0.1))
            if self.dice.random() < 0.15:
                sleeper = self.dice.choice(self.replicas)
                sleeper.pause(True)
                time.sleep(self.dice.uniform(0.01, 0.2))
                sleeper.pause(False)
                self.report.count("short stops")
            at_work = bool(victim.open_requests)
            if victim.kill():
                self.report.count("kills")
                self.report.count("kills with a request open", at_work)
                return victim.start()

    def settle(self) -> None:
        lapsed = self.ended + self.backend.lease_secs
        time.sleep(max(0, lapsed - time.monotonic()))
        for tenant in self.tenants:
            client = self.client(tenant, [fresh := tenant.replica()])
            assert eventually(fresh.serves, PATIENCE_SECS), fresh.log.read_text()[-2000:]
            verdict.revive(client, lapsed + 5)
            if self.sleeper in tenant.replicas:
                self.sleeper.pause(False)
            for work in self.clients:
                work.result(PATIENCE_SECS)
            if self.sleeper in tenant.replicas:
                time.sleep(0.1)
                self.sleeper.kill()
            # The verdict is on what is stored, and not on what a process remembers.
            fresh.kill()
            assert eventually(fresh.serves, PATIENCE_SECS)
            verdict.judge(client)
            fresh.kill()


def troubles(backend: Backend) -> "itertools.cycle[tuple[str, Trouble | None]]":
    common = itertools.cycle([*backend.common.items(), ("none", None)])
    return itertools.cycle(itertools.islice(itertools.chain(backend.rare.items(), common), RARE_EVERY))


def run(options: argparse.Namespace, root: Path, report: Report) -> None:
    backend, model = BACKENDS[options.store](root, random.Random(options.seed), report), serve_model()
    binary = options.binary.resolve()
    if options.plant:
        only = Round(0, binary, backend, model, options.seed)
        setting = backend.in_mood("dropped writes") if isinstance(backend, DynamoDB) else lambda wait: wait()
        only.play(options.round, lambda _: setting(lambda: only.await_messages(5)))
        if isinstance(backend, Files):
            plants.spoil(backend, *only.tenants)
        return only.settle()
    rounds = []
    for number, (name, trouble) in zip(range(-(-options.kills // options.round)), troubles(backend), strict=False):
        rounds.append(Round(number, binary, backend, model, options.seed))
        rounds[-1].play(options.round, trouble)
        report.count(f"rounds with trouble: {name}")
    list(ThreadPoolExecutor(3).map(Round.settle, rounds))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("store", choices=BACKENDS)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--round", type=int, default=25, help="the kills in one round")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 20))
    parser.add_argument("--plant", action="store_true", help="plant faults, and pass only if each is found")
    options = parser.parse_args()
    if options.plant and options.store not in plants.EXPECTED:
        parser.error(f"faults are planted only on {' and '.join(plants.EXPECTED)}")
    return options


def main(options: argparse.Namespace) -> int:
    began, report = time.monotonic(), Report()
    with scratch() as root:
        run(options, root, report)
    kinds = Counter(kind for kind, _ in report.findings)
    passed = plants.EXPECTED[options.store] <= set(kinds) if options.plant else not kinds
    title = f"{options.store}{', with planted faults' * options.plant}, seed {options.seed}"
    lines = [f"{'ok' if passed else 'FAILED'}: {title}, {time.monotonic() - began:.0f} s"]
    lines += [f"{times:>9,} {what}" for what, times in sorted(report.counts.items()) if not options.plant]
    for kind, times in kinds.items():
        examples = [what for found, what in report.findings if found == kind][: 1 if passed else 8]
        lines += [f"{times:>9,} found {kind}", *(f"{'':10}{example[:600]}" for example in examples)]
    print("\n".join(lines), flush=True)
    return not passed


if __name__ == "__main__":
    # At once, without waiting for threads: a client may be waiting on a process that is stopped.
    status, options = 1, arguments()
    try:
        status = main(options)
    except Exception:
        traceback.print_exc()
        raise
    finally:
        os._exit(status)
