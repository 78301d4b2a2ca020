"""Real nginx, Caddy and oauth2-proxy with the files of deploy/, before a team's gateway and before the hub."""

import json
import os
import re
import ssl
import sys
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, HTTPSHandler, ProxyHandler, Request, build_opener

from bed import MASTER_KEY, ROOT, Container, free_port, in_thread, passed, run, serving, with_model, write
from provider import Provider
from rig import HEADERS, TOKEN, Model

SECRET = "the-secret-of-the-proxy"
PREFIX = "/a/b"
FORGED = {"X-Forwarded-User": "forged", "X-Forwarded-Groups": "staff"}


@dataclass
class Site:
    folder: Path
    port: int
    muaz: int
    sign_in: int


def nginx(site: Site) -> AbstractContextManager[object]:
    """Only its ports and paths are changed."""
    text, folder = (ROOT / "deploy/nginx.conf").read_text(), site.folder
    changes = {"listen 443": f"listen 127.0.0.1:{site.port}", ":47321": f":{site.muaz}", ":4180": f":{site.sign_in}"}
    for old, new in (changes | {"/etc/muaz": str(folder)}).items():
        assert old in text
        text = text.replace(old, new)
    write(folder / "proxy-secret.conf", f'default "{SECRET}";\n')
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    whole = f"daemon off; master_process off; user root; pid {folder}/pid; events {{}} http {{ access_log off; {temporary}\n{text} }}"
    return serving(["nginx", "-e", "stderr", "-c", write(folder / "nginx.conf", whole)], site.port, unsaid=SECRET)


def caddy(site: Site) -> AbstractContextManager[object]:
    """Without TLS, for which Caddy would add its own authority to this machine."""
    text = (ROOT / "deploy/Caddyfile").read_text()
    whole = text.replace("\n{\n", "\n{\n\tadmin off\n\tdefault_bind 127.0.0.1\n")
    assert whole != text
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(site.folder),
        "MUAZ_SITE": f":{site.port}",
        "MUAZ_UPSTREAM": f"127.0.0.1:{site.muaz}",
        "MUAZ_SIGN_IN": f"127.0.0.1:{site.sign_in}",
        "MUAZ_AUTH_PROXY_SECRET_FILE": str(write(site.folder / "proxy-secret", f"{SECRET}\n")),
    }
    return serving(["caddy", "run", "--config", write(site.folder / "Caddyfile", whole)], site.port, env, unsaid=SECRET)


class Browser:
    def __init__(self, base: str, authority: Path, headers: dict[str, str]) -> None:
        tls = HTTPSHandler(context=ssl.create_default_context(cafile=authority))
        self.base, self.headers = base, HEADERS | {"Origin": base.removesuffix(PREFIX)} | headers
        if "Authorization" not in headers:
            del self.headers["Authorization"]
        self.opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(), tls)

    def open(self, route: str, body: object = None) -> HTTPResponse | HTTPError:
        method, path = route.split()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        url = path if "://" in path else self.base + path
        try:
            response: HTTPResponse = self.opener.open(Request(url, data, self.headers, method=method), timeout=60)
        except HTTPError as refusal:
            return refusal
        return response

    def ok(self, route: str, body: object = None) -> Any:
        response = self.open(route, body)
        answer = response.read()
        assert not isinstance(response, HTTPError), (route, response.status, answer)
        return json.loads(answer or "null")


def check_person(browser: Browser) -> None:
    page = browser.open("GET /?x=1&y=2")
    assert page.status == 200 and page.url.startswith(f"{browser.base}/") and page.headers["X-Request-Id"], page.url
    assets = re.findall(r'(?:src|href)="([^"]*\.(?:js|css)[^"]*)"', page.read().decode())
    assert assets and all(
        browser.open(f"GET {urljoin(page.url, path)}").url.startswith(browser.base) for path in assets
    )

    browser.ok("PUT /api/config", {"tools": {"built_in": {"shell": "auto"}}})
    session = f"/api/sessions/{browser.ok('POST /api/sessions', {})['id']}"
    call = {"name": "shell", "arguments": {"command": "until [ -e upload ]; do sleep 0.05; done"}}
    events = browser.open(f"POST {session}/messages", {"text": json.dumps(call)})
    # The turn cannot end before the upload, so a proxy that held the stream back would hang here.
    assert any(line.startswith(b"event: tool_call") for line in events)
    # Proxies log a stream that its client leaves.
    with browser.open(f"GET {session}/events") as abandoned:
        abandoned.readline()
    browser.ok(f"PUT {session}/files/upload", b"x" * 20_000_000)
    assert events.read().rstrip().endswith(b'"completed"}')
    audit = json.dumps(browser.ok("GET /api/audit"))
    assert "first" in audit and "forged" not in audit, audit


def check_client(client: Browser, stranger: Browser) -> None:
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    assert client.ok("POST /mcp", initialize)["result"]["serverInfo"]["name"] == "muaz"
    assert client.ok("GET /v1/models")["data"] and len(client.ok("GET /api/sessions?limit=5")["items"]) == 1
    assert [stranger.open(route).status for route in ("POST /mcp", "GET /v1/models", "GET /api/sessions")] == [401] * 3


def check(binary: Path, folder: Path, proxy: str, command: str) -> None:
    site = Site(folder, free_port(), free_port(), free_port())
    origin = f"{'https' if proxy == 'nginx' else 'http'}://localhost:{site.port}"
    certificate, Provider.key = folder / "tls.crt", folder / "tls.key"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    run([*request.split(), "-keyout", Provider.key, "-out", certificate])
    with ExitStack() as stack:
        with_model(folder / "muaz/defaults", stack.enter_context(in_thread(Model)))
        variables = {
            "PORT": str(site.muaz),
            "MUAZ_DEFAULTS_DIR": "/defaults",
            "MUAZ_PUBLIC_URL": origin + PREFIX,
            "MUAZ_GATEWAY_TOKEN": TOKEN,
            "MUAZ_MASTER_KEY": MASTER_KEY,
            "MUAZ_AUTH_USER_HEADER": "X-Forwarded-User",
            "MUAZ_AUTH_PROXY_SECRET": SECRET,
            "MUAZ_AUTH_GROUPS": "staff",
        }
        muaz = Container(
            binary, folder / "muaz", [command], variables | ({"MUAZ_SCOPE": "team"} if command == "gateway" else {})
        )
        options = {
            "HTTP_ADDRESS": f"127.0.0.1:{site.sign_in}",
            "OIDC_ISSUER_URL": stack.enter_context(in_thread(Provider)),
            "CLIENT_ID": "muaz",
            "CLIENT_SECRET": "unchecked",
            "REDIRECT_URL": f"{origin}/oauth2/callback",
            "EMAIL_DOMAINS": "example.com",
            "COOKIE_SECRET_FILE": str(write(folder / "cookie-secret", "c" * 32)),
            "COOKIE_SECURE": str(proxy == "nginx"),
        }
        env = {f"OAUTH2_PROXY_{name}": value for name, value in options.items()} | {"PATH": os.environ["PATH"]}
        stack.enter_context(serving(["oauth2-proxy", "--config", ROOT / "deploy/oauth2-proxy.cfg"], site.sign_in, env))
        process = stack.enter_context(serving(muaz.command, site.muaz, muaz.env))
        stack.enter_context({"nginx": nginx, "caddy": caddy}[proxy](site))

        def browser(**headers: str) -> Browser:
            return Browser(origin + PREFIX, certificate, FORGED | headers)

        Provider.person = {"sub": "first", "email": "first@example.com", "groups": ["other", "staff"]}
        assert browser().open("GET /api/sessions?limit=1&a=b").url == f"{origin}{PREFIX}/api/sessions?limit=1&a=b"
        check_person(browser())
        token = (
            run([binary, "hub", "token", "user:first", "--role", "admin"], env=muaz.env) if command == "hub" else TOKEN
        )
        check_client(browser(Authorization=f"Bearer {token.strip()}"), browser(Authorization="Bearer wrong"))
        Provider.person = {"sub": "second", "email": "second@example.com"}
        assert browser().open("GET /api/sessions").status == 403
        process.terminate()
        process.wait()
        assert browser().open("GET /api/sessions").status == 502


def main(binary: Path) -> None:
    assert run(["caddy", "fmt", "deploy/Caddyfile"]) == (ROOT / "deploy/Caddyfile").read_text()
    run(["caddy", "adapt", "--config", "deploy/Caddyfile"])
    for proxy in ("nginx", "caddy"):
        for command in ("gateway", "hub"):
            with TemporaryDirectory() as folder:
                check(binary, Path(folder), proxy, command)
            passed(f"{proxy} and oauth2-proxy before the {command}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
