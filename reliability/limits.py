"""Tries each stated limit just below and far above, under caps on memory and CPU time.

Below a limit the input must be taken, and four times the input may cost at most eight times as much. Above, it must be
refused or cut with words that name the limit, at no more cost than the largest input that is allowed.
"""

import argparse
import re
import sys
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from limit_bed import Bed
from limit_table import LIMITS, Limit
from rig import install

# Below these, the costs of starting and the machine's noise outweigh those of the input.
FLOOR_SECONDS, FLOOR_MIB = 1.0, 256


class Outcome(NamedTuple):
    said: str
    seconds: float
    peak_mib: float

    def exceeds(self, other: "Outcome", times: int) -> bool:
        slower = self.seconds > max(FLOOR_SECONDS, times * other.seconds)
        return slower or self.peak_mib > max(FLOOR_MIB, times * other.peak_mib)


def attempt(binary: Path, limit: Limit, size: int) -> Outcome:
    with install(binary, {"DBUS_SESSION_BUS_ADDRESS": "unix:path=/nonexistent"}) as home:
        bed = Bed(home)
        try:
            said = limit.trial(bed, size)
        except (OSError, HTTPException) as error:
            said = f"the gateway is gone: {error!r}"
        bed.close()
        return Outcome(said, bed.seconds, bed.peak_mib)


def check(binary: Path, limit: Limit) -> bool:
    below, above = (attempt(binary, limit, size) for size in (limit.below, limit.above))
    faults = [
        f"{side}: expected /{words}/ in {outcome.said[:300]!r} … {outcome.said[300:][-200:]!r}"
        for side, outcome, words in [("below", below, limit.taken), ("above", above, limit.refused)]
        if not re.search(words, outcome.said)
    ]
    if above.exceeds(below, 2):
        faults.append("the refusal costs more than twice the job")
    if below.seconds > FLOOR_SECONDS and below.exceeds(quarter := attempt(binary, limit, limit.below // 4), 8):
        faults.append(f"a quarter of the input takes only {quarter.seconds:.2f} s")
    costs = "".join(f"{outcome.seconds:>8.2f} s{outcome.peak_mib:>5.0f} MiB" for outcome in (below, above))
    print(f"{limit.name:<36}{costs}", *(f"\n  FAILED, {fault}" for fault in faults), flush=True)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build")
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the limits' names")
    options = parser.parse_args()
    print(f"{'CPU time and peak memory':<36}{'just below':>19}{'far above':>19}")
    held = [check(options.binary, limit) for limit in LIMITS if re.search(options.only, limit.name)]
    print(f"{sum(held)} of {len(held)} limits held")
    return not (held and all(held))


if __name__ == "__main__":
    sys.exit(main())
