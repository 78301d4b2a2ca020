"""Has each binary take a turn, and serve its UI with all that the page loads. Usage: installed.py MUAZ…"""

import re
import sys
from pathlib import Path

from rig import install

for binary in sys.argv[1:]:
    with install(Path(binary)) as home, home.gateway() as gateway:
        session = gateway.session()
        gateway.turn(session)
        page = gateway.request("GET", session.removeprefix("/api")).decode()
        assets = set(re.findall(r'"[^"]*(static/[^"]+)"', page))
        assert "small.txt" in page and assets, page
        assert all(gateway.request("GET", f"/{asset}") for asset in assets)
        print(f"{binary}: took a turn, and served its page and {len(assets)} files")
