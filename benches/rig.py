"""What the benchmarks and the other checks in Python share: a scripted model, and a gateway in a throwaway home."""

import http.client
import json
import socket
import ssl
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

TOKEN = "the-token-of-the-benchmarks"
SYSTEM_CERTIFICATES = Path("/etc/ssl/certs")
HEADERS = {
    "Authorization": f"Bearer {TOKEN}",
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
}


class Model(BaseHTTPRequestHandler):
    """Makes the call that the user's message spells as JSON, if it spells one, then says that it is done."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        reply = self.reply(self.rfile.read(int(self.headers["content-length"])))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))

    def reply(self, body: bytes) -> bytes:
        last, _ = json.JSONDecoder().raw_decode(body[body.rindex(b'{"role"') :].decode())
        asked = last["role"] == "user" and last["content"].startswith("{")
        delta: object = {"tool_calls": [{"function": json.loads(last["content"])}]} if asked else {"content": "done"}
        chunk = {"choices": [{"delta": delta}], "usage": {"prompt_tokens": 100}}
        return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()


class Gateway:
    def __init__(self, port: int, pid: int, start_ms: float) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)
        self.port, self.pid, self.start_ms = port, pid, start_ms

    def request(self, method: str, path: str, body: object = None) -> bytes:
        return self.exchange(method, path, body, {})[0]

    def exchange(self, method: str, path: str, body: object, headers: dict[str, str]) -> tuple[bytes, Message]:
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        try:
            self.connection.request(method, path, content, HEADERS | headers)
            response = self.connection.getresponse()
            answer = response.read()
        except OSError:
            self.connection.close()
            raise
        assert response.status < 300, answer
        return answer, response.headers

    def session(self) -> str:
        return f"/api/sessions/{json.loads(self.request('POST', '/api/sessions'))['id']}"

    def turn(self, session: str, tool: str = "read_file", **arguments: Any) -> None:
        call = {"name": tool, "arguments": arguments or {"path": "small.txt"}}
        events = self.request("POST", f"{session}/messages", {"text": json.dumps(call)})
        assert b'"is_error":false' in events and events.rstrip().endswith(b'"completed"}'), events[-500:]


class Install:
    model_url = ""

    def __init__(self, binary: Path, root: Path, variables: Mapping[str, str]) -> None:
        self.binary, self.root, self.work = binary.resolve(), root, root / "work"
        self.variables = {"PATH": "/usr/bin:/bin", "HOME": str(root), "MUAZ_GATEWAY_TOKEN": TOKEN, **variables}
        self.work.mkdir()
        (self.work / "small.txt").write_text("a small file\n")

    def run(self, *arguments: str) -> None:
        command = [str(self.binary), *arguments]
        subprocess.run(command, env=self.variables, cwd=self.work, input=b"", capture_output=True, check=True)

    def set_model(self, url: str, *options: str) -> None:
        self.model_url = url
        self.run("models", "set", "m", "--type", "openai-compatible", "--model", "m", "--base-url", url, *options)

    @contextmanager
    def gateway(self) -> Iterator[Gateway]:
        began = time.perf_counter()
        command = [str(self.binary), "gateway", "--port", "0"]
        with subprocess.Popen(command, env=self.variables, cwd=self.work, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                gateway = Gateway(int(process.stdout.readline().rsplit(b":")[-1]), process.pid, 0)
                gateway.request("GET", "/readyz")
                gateway.start_ms = (time.perf_counter() - began) * 1000
                yield gateway
            finally:
                process.terminate()


@contextmanager
def install(binary: Path, variables: Mapping[str, str] = {}) -> Iterator[Install]:
    with tempfile.TemporaryDirectory() as root, ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, args=(0.05,), daemon=True).start()
        made = Install(binary, Path(root), variables)
        try:
            made.set_model(f"http://127.0.0.1:{model.server_port}")
            yield made
        finally:
            model.shutdown()


@contextmanager
def tls_model(home: Install, handler: type[Model] = Model) -> Iterator[int]:
    """The port of a model that speaks TLS. `home` trusts its certificate, and the system's as well."""
    key, certificate, bundle = (home.root / name for name in ("key.pem", "certificate.pem", "bundle.pem"))
    kind = ["-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj", "/CN=model"]
    uses = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(
        ["openssl", "req", *kind, *uses, "-keyout", key, "-out", certificate], capture_output=True, check=True
    )
    bundle.write_bytes((SYSTEM_CERTIFICATES / "ca-certificates.crt").read_bytes() + certificate.read_bytes())
    home.variables |= {"SSL_CERT_FILE": str(bundle), "SSL_CERT_DIR": str(SYSTEM_CERTIFICATES)}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as model:
        model.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        model.socket = context.wrap_socket(model.socket, server_side=True)
        threading.Thread(target=model.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield model.server_port
        finally:
            model.shutdown()


def create_table(address: str, name: str) -> None:
    def keys(first: str, second: str) -> list[dict[str, str]]:
        return [{"AttributeName": first, "KeyType": "HASH"}, {"AttributeName": second, "KeyType": "RANGE"}]

    index = {"IndexName": "gsi1", "KeySchema": keys("GSI1PK", "GSI1SK"), "Projection": {"ProjectionType": "ALL"}}
    table = {
        "TableName": name,
        "BillingMode": "PAY_PER_REQUEST",
        "AttributeDefinitions": [{"AttributeName": n, "AttributeType": "S"} for n in ("PK", "SK", "GSI1PK", "GSI1SK")],
        "KeySchema": keys("PK", "SK"),
        "GlobalSecondaryIndexes": [index],
    }
    headers = {"X-Amz-Target": "DynamoDB_20120810.CreateTable", "Content-Type": "application/x-amz-json-1.0"}
    urllib.request.urlopen(urllib.request.Request(f"http://{address}/", json.dumps(table).encode(), headers))


def timed(action: Callable[[], object], times: int = 21) -> float:
    """The median, in milliseconds."""

    def once() -> float:
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1000

    return median(once() for _ in range(times))
