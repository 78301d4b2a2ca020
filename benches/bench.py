"""Times every feature through each interface, on each store, at two sizes. It prints Markdown, and exits 1 if a case
fails, a cost grows faster than it should, or a goal is missed."""

import argparse
import os
import resource
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from groups import browser, history, hub, journals, results, search, sessions, skills, streams, tls, tools, trips
from measure import PATIENCE_SECS, Bench
from stores import STORES

GROUPS: dict[str, Callable[[Bench], None]] = {
    "growth": sessions.growth,
    "sessions": sessions.run,
    "retention": sessions.retention,
    "history": history.run,
    "results": results.run,
    "tools": tools.run,
    "connectors": tools.connectors,
    "skills": skills.run,
    "journals": journals.run,
    "search": search.run,
    "streams": streams.run,
    "tls": tls.run,
    "trips": trips.run,
    "hub": hub.run,
    "browser": browser.run,
}
# It installs Chromium.
ONLY_BY_NAME = {"browser"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build; the databases need one with all features")
    parser.add_argument(
        "groups", nargs="*", metavar="group", help=f"of {', '.join(GROUPS)}; without any, all but browser"
    )
    parser.add_argument("--store", action="append", choices=[store.key for store in STORES], help="only this one")
    parser.add_argument("--tree", type=Path, help="a large directory to search")
    options = parser.parse_intermixed_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(unknown)}")

    socket.setdefaulttimeout(PATIENCE_SECS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    stores = [store for store in STORES if not options.store or store.key in options.store]
    bench = Bench(options.binary.resolve(), stores, options.tree and options.tree.resolve())
    for name in options.groups or [name for name in GROUPS if name not in ONLY_BY_NAME]:
        began = time.monotonic()
        with bench.case(name):
            GROUPS[name](bench)
        # So that one group's unwritten pages do not slow the next one's syncs.
        os.sync()
        print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
    return int(not bench.conclude())


if __name__ == "__main__":
    sys.exit(main())
