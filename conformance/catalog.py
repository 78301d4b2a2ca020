"""Checks the catalog's core connectors against their real servers: `catalog.py BINARY [NAME...]`."""

import json
import os
import sys
import threading
import urllib.parse
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from rig import install
from user import Failure, User, finish


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path == "/page" else 404)
        self.end_headers()
        self.wfile.write(b"a small page")


def expect(wanted: str, found: str) -> None:
    if wanted not in found:
        raise Failure(f"expected `{wanted}` in: {found}")


def add(user: User, name: str, *arguments: str) -> None:
    user.run("mcp", "install", name, *arguments)
    user.run("mcp", "discover", name)


def filesystem(user: User) -> None:
    add(user, "filesystem", ".")
    expect("a small file", user.call("filesystem", "read_text_file", {"path": str(user.install.work / "small.txt")}))


def fetch(user: User) -> None:
    """The page is served here, and the server takes a loopback address only when told to."""
    add(user, "fetch", "--", "--allow-private-ips")
    with HTTPServer(("127.0.0.1", 0), Page) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        expect("a small page", user.call("fetch", "fetch", {"url": f"http://127.0.0.1:{site.server_port}/page"}))
        site.shutdown()


def memory(user: User) -> None:
    """What one process learns the next one knows, from a file that is in no package cache."""
    user.run("config", "set", "workspace_root", str(user.install.work))
    add(user, "memory")
    entity = {"name": "Ada", "entityType": "person", "observations": ["likes engines"]}
    user.call("memory", "create_entities", {"entities": [entity]})
    expect("likes engines", user.call("memory", "read_graph", {}))
    expect("likes engines", "".join(file.read_text() for file in user.install.work.glob(".muaz-*.jsonl")))


def github(user: User) -> None:
    add(user, "github")
    arguments = {"owner": "github", "repo": "github-mcp-server", "path": "LICENSE"}
    expect("MIT License", user.call("github", "get_file_contents", arguments))


def linear(user: User) -> None:
    """As far as it goes without a person: discovery, registration, and an address to sign in at."""
    user.run("mcp", "install", "linear")
    login = user.start("mcp", "login", "linear", "--callback-port", "0")
    assert login.stdout
    try:
        expect("Open this address", login.stdout.readline() or finish(login))
        query = urllib.parse.urlsplit(login.stdout.readline()).query
        expect("client_id=", query)
        expect("code_challenge_method=S256", query)
    finally:
        login.kill()


CHECKS: dict[str, Callable[[User], None]] = {
    check.__name__: check for check in (github, filesystem, fetch, memory, linear)
}


def main(binary: Path, names: list[str]) -> bool:
    # Proxies, certificates and mirrors are kept; a real home and store are not.
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in ("PATH", "GITHUB_TOKEN", "MUAZ_NODE_MIRROR", "MUAZ_UV_MIRROR", "MUAZ_RUNTIME_DIR")
        or name.upper().endswith(("_PROXY", "_CA_CERTS", "_CA_BUNDLE", "_CERT_FILE", "_CERT_DIR"))
    }
    passed = True
    with install(binary, kept) as made:
        user = User(made)
        core = [listing["name"] for listing in json.loads(user.run("mcp", "catalog", "--json")) if listing["core"]]
        for name in names or core:
            try:
                if name not in CHECKS:
                    raise Failure(f"it has no check; there are: {', '.join(CHECKS)}")
                CHECKS[name](user)
                print(f"ok      {name}", flush=True)
            except Failure as failure:
                print(f"FAILED  {name}: {failure}", flush=True)
                passed = False
    return passed


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), sys.argv[2:]))
