"""Writes link/hot.ld, which keeps the functions of ordinary work together in the binary. Usage: layout.py MUAZ…

Each MUAZ is a release build with its symbols: `cargo rustc --release --bin muaz -- -C strip=none`.
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import ordinary
from tracer import set_traps_again

SCRIPT = Path(__file__).parents[1] / "link/hot.ld"
HEAD = """\
/* Written by benches/layout.py. The kernel maps a binary in large pieces, so a process's memory is mostly the
   neighbours of the code that it runs. This puts that code together. A stale line does no harm. */
SECTIONS { .text.hot : {
*(.plt)
*crt*.o(.text)
*(.text.startup* .text.exit*)
"""
TAIL = "} } INSERT BEFORE .text;\n"
TRAP = 0xCC
# So that the option's code is reached too.
WITH_HOME = '[ "$1" = __supervise ] || set -- --home "$HOME/.muaz" "$@"'
# A shorter pattern outlasts more edits. It may take in this much code that was not reached.
SPARE_BYTES, SPARE_SHARE = 100, 0.1


def pattern_for(symbol: str) -> str:
    """Without what differs from build to build: crates' hashes, offsets within the name, and LLVM's suffix."""
    symbol = symbol.split(".llvm.")[0]
    unstable = r"(?<=Cs)[0-9A-Za-z]{9,11}(?=_)|(?<=B)[0-9A-Za-z]{1,2}(?=_)"
    return re.sub(unstable, lambda found: "?" * len(found[0]), symbol) if symbol.startswith("_R") else symbol


def functions(binary: Path) -> Iterator[tuple[int, int, str]]:
    """Each one's offset in the file, size and pattern."""
    output = subprocess.run(["readelf", "-SsW", binary], capture_output=True, text=True, check=True).stdout
    text = re.search(r"\] \.text +PROGBITS +(\w+) (\w+)", output)
    assert text and "_R" in output, "the binary has no symbols, or was built with RUSTFLAGS set"
    for address, size, name in re.findall(r"(?m)^ *\d+: (\w+) +(\w+) FUNC +\w+ +\w+ +\d+ (\S+)$", output):
        yield int(address, 16) - int(text[1], 16) + int(text[2], 16), int(size, 0), pattern_for(name)


def trace(binary: Path, sizes: Counter[str], reached: dict[str, set[str]]) -> None:
    """Adds the patterns that each kind of work reaches."""
    image, names = bytearray(binary.read_bytes()), dict[int, list[str]]()
    for offset, size, name in functions(binary):
        image[offset] = TRAP
        sizes[name] += 0 if offset in names else size
        names.setdefault(offset, []).append(name)
    with tempfile.TemporaryDirectory() as folder:
        trapped, log, traced = (Path(folder) / name for name in ("trapped", "log", "muaz"))
        trapped.write_bytes(image)
        tracer = Path(__file__).with_name("tracer.py")
        traced.write_text(
            f'#!/bin/sh\n{WITH_HOME}\nexec "{sys.executable}" "{tracer}" "{binary}" "{trapped}" "{log}" "$@"\n'
        )
        for program in (trapped, traced):
            program.chmod(0o755)
        for kind in ordinary.work(binary, traced, lambda pid: set_traps_again(pid, trapped)):
            found = (name for offset in log.read_text().split() for name in names[int(offset)])
            reached.setdefault(kind, set()).update(found)
            log.write_text("")


def prefixes(
    names: list[str], wanted: set[str], sizes: Counter[str], length: int = 0
) -> Iterator[tuple[str, list[str]]]:
    """The fewest that cover the wanted names, each with the names that it takes. `names` is sorted."""
    if wanted.isdisjoint(names):
        return
    useful, spare = (sum(sizes[name] for name in names if (name in wanted) == kind) for kind in (True, False))
    if len(names) == 1 or (length > 3 and spare <= max(SPARE_BYTES, useful * SPARE_SHARE)):
        yield names[0][:length], names
        return
    length = len(os.path.commonprefix([names[0], names[-1]])) + 1
    for _, group in itertools.groupby(names, lambda name: name[:length]):
        yield from prefixes(list(group), wanted, sizes, length)


def main() -> None:
    sizes, reached = Counter[str](), dict[str, set[str]]()
    for path in sys.argv[1:]:
        trace(Path(path).resolve(), sizes, reached)
    start, call, mcp, chat, other = (reached[kind] for kind in ("start", "call", "mcp", "chat", "other"))
    # So that a gateway that is idle, or does just one of its two jobs, needs few stretches of it.
    stretches = [reached["supervisor"], start - call, call, mcp & chat, mcp, reached["find"], chat, other]
    left, lines = set(sizes), list[str]()
    for stretch in stretches:
        lines.append("*(\n")
        for prefix, taken in prefixes(sorted(left), stretch, sizes):
            lines.append(f".text.{prefix}* .text.unlikely.{prefix}*\n")
            left.difference_update(taken)
        lines.append(")\n")
    SCRIPT.write_text(HEAD + "".join(lines) + TAIL)


if __name__ == "__main__":
    main()
