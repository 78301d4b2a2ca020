"""Runs schemathesis over a gateway's OpenAPI document. Options after the binary are passed on to it.

Generated URLs and commands are acted on, so the gateway is pinned to `network: none` and a throwaway workspace, and
this refuses to run where there is any interface but loopback.
"""

import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from rig import TOKEN, install
from workload import MASTER_KEY

CONFIG = Path(__file__).resolve().with_name("schemathesis.toml")


def main() -> int:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("error: run this through scripts/reliability, which takes the network away")
    with tempfile.TemporaryDirectory() as work, tempfile.NamedTemporaryFile("w") as pins:
        allowed = {"models": {"allowed_base_urls": ["http://127.0.0.1:*"]}, "mcp": {"allowed_commands": ["true"]}}
        print(json.dumps({"network": "none", "workspace_root": work, **allowed}), file=pins, flush=True)
        variables = {"MUAZ_CONFIG_FILE": pins.name, "MUAZ_MASTER_KEY": MASTER_KEY}
        with install(Path(sys.argv[1]), variables) as home, home.gateway() as gateway:
            # Things that exist, so that generated requests get past "not found".
            sessions = [gateway.session()[-36:] for _ in range(20)]
            run = json.loads(gateway.request("POST", "/api/pipelines/code-review/runs?wait=true", {"input": "a diff"}))
            gateway.request("POST", "/api/plugins", {"source": "auto-sde"})
            for name in "ab":
                gateway.request("POST", "/api/connectors", {"name": name, "command": "true"})
            ids = json.dumps([*sessions, *[run["id"]] * 5])
            (config := home.root / CONFIG.name).write_text(
                f"{CONFIG.read_text()}\n[dictionaries.ids]\nvalues = {ids}\n"
            )
            gateway.connection.close()

            program = [str(Path(sys.executable).with_name("schemathesis")), "--config-file", str(config), "run"]
            target = [f"http://127.0.0.1:{gateway.port}/api/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"]
            status = subprocess.run([*program, *target, *sys.argv[2:]], cwd=home.root, check=False).returncode
            gateway.request("GET", "/readyz")
            return status


if __name__ == "__main__":
    sys.exit(main())
