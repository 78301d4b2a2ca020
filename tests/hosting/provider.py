"""An OpenID provider that signs in whoever the test names."""

import base64
import json
import subprocess
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from bed import run


def encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Provider(BaseHTTPRequestHandler):
    key: ClassVar[Path]
    person: ClassVar[dict[str, Any]]

    def answer(self, body: object, status: int = 200, location: str = "") -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self) -> None:
        issuer, target = f"http://{self.headers['Host']}", urlsplit(self.path)
        if target.path == "/authorize":
            query = dict(parse_qsl(target.query))
            self.answer({}, 302, f"{query['redirect_uri']}?{urlencode({'code': 'code', 'state': query['state']})}")
        elif target.path == "/keys":
            modulus = bytes.fromhex(run(["openssl", "rsa", "-in", self.key, "-noout", "-modulus"]).split("=")[1])
            self.answer({"keys": [{"kty": "RSA", "alg": "RS256", "kid": "1", "n": encoded(modulus), "e": "AQAB"}]})
        else:
            paths = {
                "issuer": "",
                "authorization_endpoint": "/authorize",
                "token_endpoint": "/token",
                "jwks_uri": "/keys",
            }
            self.answer({name: issuer + path for name, path in paths.items()})

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        claims = {"iss": f"http://{self.headers['Host']}", "aud": "muaz", "exp": int(time.time()) + 600, **self.person}
        signed = ".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims))
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self.key], input=signed.encode())
        self.answer({"access_token": "unused", "token_type": "Bearer", "id_token": f"{signed}.{encoded(signature)}"})
