"""The `search` tool beside `rg`, on the same files."""

import json
import shutil
from functools import partial

from measure import Bench, Case, by_turns, launch, number, table, within
from stores import FILES

# None is found, since the tool stops once its result is full and `rg` does not.
PATTERNS = {
    "A word": "not_anywhere_in_it",
    "A pattern with a literal": r"fn \w+_that_is_not_there\(",
    "A pattern with none": r"[A-Z]{7}[0-9]{9}[g-z]{11}[!?]{3}",
}


def run(bench: Bench) -> None:
    ripgrep, tree, rows = shutil.which("rg"), bench.tree, []
    if not tree:
        print("\n`search` was not measured: it needs `--tree`.")
        return
    assert ripgrep, "rg is not on PATH"
    with FILES.install(bench.binary) as home, home.gateway() as gateway:
        session = json.loads(gateway.request("POST", "/api/sessions", {"working_dir": str(tree)}))["id"]
        reference = partial(
            launch, home, "/bin/sh", "-c", '"$@"; [ $? = 1 ]', "sh", ripgrep, "--hidden", "--no-require-git"
        )
        # Once unmeasured, which brings the files into memory.
        reference("not_anywhere_in_it", str(tree))
        for label, pattern in PATTERNS.items():
            with bench.case("search", label):
                turn = within(gateway.pid, partial(gateway.turn, f"/api/sessions/{session}", "search", pattern=pattern))
                own, other = by_turns(Case(label, turn), Case(label, partial(reference, pattern, str(tree))), 0.6)
                rows.append([label, *(f"{number(cost.ms)} ms, {number(cost.mb)} MB" for cost in (own, other))])
                bench.goal(f"`search`, times `rg`: {label.lower()}", FILES, own.ms / other.ms, 1.5)
    sizes = [path.stat().st_size for path in tree.rglob("*") if path.is_file()]
    table(
        f"Searching {len(sizes):,} files of {number(sum(sizes) / 1e6)} MB", ["", "A turn with `search`", "`rg`"], rows
    )
