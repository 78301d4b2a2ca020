"""Counts the database's round trips that come one after another, by making each far longer than all else."""

import os
from collections.abc import Callable

import seeds
from measure import Bench, started, table
from rig import timed
from stores import DYNAMODB, MONGODB, Relay, Store

from groups.history import ROOMY

DELAY_MS = 100
MOST = {"Start to an answered `/readyz`": 3, "A session's first turn": 6, "A turn after 5,000 messages": 6}


def count(bench: Bench, store: Store) -> dict[str, int]:
    def trips(take: Callable[[], float]) -> int:
        """From what the delay adds. The shorter of two counts, since a busy machine can only add."""
        times = []
        for delay_ms in (0, DELAY_MS):
            relay.delay_ms = delay_ms
            times.append(min(take(), take()))
        relay.delay_ms = 0
        return round((times[1] - times[0]) / DELAY_MS)

    relay = Relay(os.environ[store.server], 0)
    with store.install(bench.binary, relay) as home:
        home.run("import", seeds.sessions(home, 1, 1250))
        home.set_model(home.model_url, *ROOMY)
        start = trips(lambda: started(home)().ms)
        with home.gateway() as gateway:
            new, long = [gateway.session() for _ in range(4)], f"/api/sessions/{seeds.session_id(0)}"
            first = trips(lambda: timed(lambda: gateway.turn(new.pop()), 1))
            later = trips(lambda: timed(lambda: gateway.turn(long), 1))
        return dict(zip(MOST, [start, first, later], strict=True))


def run(bench: Bench) -> None:
    counts = {}
    for store in bench.among(MONGODB, DYNAMODB):
        with bench.case("trips", store.title):
            counts[store] = count(bench, store)
            for label, trips in counts[store].items():
                bench.goal(f"{label}: round trips", store, trips, MOST[label])
    rows = ([label, *(str(trips[label]) for trips in counts.values())] for label in MOST)
    table("Round trips in sequence", ["", *(store.title for store in counts)], rows)
