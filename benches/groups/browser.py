"""The UI in Chromium, which `ui.js` drives."""

import subprocess
from pathlib import Path

from measure import Bench, table

ROOT = Path(__file__).parents[2]


def run(bench: Bench) -> None:
    command = [str(ROOT / "scripts/with-browser"), str(bench.binary), "node", "benches/ui.js"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = (line.split(": ") if ": " in line else [f"**{line}**", ""] for line in lines if line)
    table("The browser UI", ["", "Measured"], rows)
