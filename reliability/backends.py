"""Each store, on real servers, with the troubles that can befall it."""

import http.client
import os
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from fleet import PORTS, eventually, listens
from history import Report
from pymongo import MongoClient
from pymongo.errors import PyMongoError
from rig import create_table

# It is given a function that waits for a while, and returns once the store is well again.
Trouble = Callable[[Callable[[], None]], None]


class Backend:
    variables: dict[str, str]
    # These take seconds, and so come only once in a while.
    rare: dict[str, Trouble]
    common: dict[str, Trouble]
    lease_secs = 20

    def __init__(self, root: Path, dice: random.Random, report: Report) -> None:
        self.root, self.dice, self.report = root, dice, report
        self.open()

    def open(self) -> None:
        raise NotImplementedError


def mount_memory(path: Path, size: str) -> Path:
    path.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=True)
    return path


@contextmanager
def scratch() -> Iterator[Path]:
    """A directory in memory."""
    root = mount_memory(Path(tempfile.mkdtemp()), "8g")
    try:
        yield root
    finally:
        subprocess.run(["umount", "--lazy", root], check=True)
        root.rmdir()


class Server:
    def __init__(self, port: int, command: list[str], log: Path, variables: dict[str, str] | None = None) -> None:
        self.port, self.command, self.log, self.variables = port, command, log, variables
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, env=self.variables, stdout=log, stderr=log)

    def wait(self) -> None:
        assert eventually(lambda: listens(self.port), 120, 0.05), self.log.read_text()[-2000:]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Files(Backend):
    lease_secs = 0

    def open(self) -> None:
        self.disk = mount_memory(self.root / "disk", "2g")
        self.variables = {"MUAZ_STORE": str(self.disk / "state")}
        self.rare, self.common = {}, {"full disk": self.fill}

    def fill(self, wait: Callable[[], None]) -> None:
        """A file can still grow to the end of its last page, so the write that fails leaves a torn line."""

        def resize(size: object) -> bool:
            command = ["mount", "-o", f"remount,size={size}", str(self.disk)]
            return subprocess.run(command, capture_output=True, check=False).returncode == 0

        def used() -> int:
            disk = os.statvfs(self.disk)
            return (disk.f_blocks - disk.f_bfree) * disk.f_frsize

        assert eventually(lambda: resize(used()), 30)
        wait()
        assert resize("2g")


class MongoDB(Backend):
    """A replica set of three. Its troubles come from the server's own fail points."""

    def open(self) -> None:
        self.members = [self.member(next(PORTS)) for _ in range(3)]
        for member in self.members:
            member.wait()
        hosts = [f"127.0.0.1:{member.port}" for member in self.members]
        members = [{"_id": number, "host": host} for number, host in enumerate(hosts)]
        settings = {"heartbeatIntervalMillis": 200, "electionTimeoutMillis": 2500, "catchUpTimeoutMillis": 200}
        self.tell(self.members[0], {"replSetInitiate": {"_id": "set", "members": members, "settings": settings}})
        self.heal()
        self.variables = {"MUAZ_STORE": f"mongodb://{','.join(hosts)}/chaos?replicaSet=set"}
        self.rare = {"failover": self.fail_over, "restart": self.restart}
        self.common = {"lost replies": self.lose_replies, "throttling": self.throttle}

    def member(self, port: int) -> Server:
        (data := self.root / f"mongodb-{port}").mkdir()
        options = "--replSet set --bind_ip 127.0.0.1 --nounixsocket --wiredTigerCacheSizeGB 0.25 --oplogSize 200"
        parameters = ["--setParameter=enableTestCommands=1", "--setParameter=diagnosticDataCollectionEnabled=false"]
        command = [os.environ["MONGOD"], "--dbpath", str(data), "--port", str(port), *options.split(), *parameters]
        return Server(port, command, data.with_suffix(".out"))

    @staticmethod
    def tell(member: Server, command: dict[str, Any]) -> dict[str, Any]:
        client: MongoClient[dict[str, Any]] = MongoClient("127.0.0.1", member.port, directConnection=True)
        with client:
            return client.admin.command(command)

    def primary(self) -> Server:
        while True:
            for member in self.members:
                if self.tell(member, {"hello": 1})["isWritablePrimary"]:
                    return member
            time.sleep(0.1)

    def heal(self) -> None:
        def healthy() -> bool:
            with suppress(PyMongoError):
                states = [self.tell(member, {"hello": 1}) for member in self.members]
                return sorted((s["isWritablePrimary"], s["secondary"]) for s in states) == [(0, 1), (0, 1), (1, 0)]
            return False

        assert eventually(healthy, 120, 0.2), "the replica set did not recover"

    @contextmanager
    def failing(self, member: Server, point: str, mode: object, **data: object) -> Iterator[None]:
        self.tell(member, {"configureFailPoint": point, "mode": mode, "data": data})
        yield
        self.tell(member, {"configureFailPoint": point, "mode": "off"})

    def fail_over(self, wait: Callable[[], None]) -> None:
        """The primary dies with writes that no other member has, so they are rolled back."""
        primary = self.primary()
        one, other = (member for member in self.members if member is not primary)
        with self.failing(one, "stopReplProducer", "alwaysOn"), self.failing(other, "stopReplProducer", "alwaysOn"):
            wait()
            primary.kill()
        eventually(lambda: any(self.tell(m, {"hello": 1})["isWritablePrimary"] for m in (one, other)), 60, 0.1)
        primary.start()
        self.heal()

    def restart(self, _: Callable[[], None]) -> None:
        for member in self.members:
            member.kill()
        for member in self.members:
            member.start()
        self.heal()

    def lose_replies(self, wait: Callable[[], None]) -> None:
        """The server commits a write, and then hangs up."""
        with self.failing(self.primary(), "onPrimaryTransactionalWrite", {"activationProbability": 0.05}):
            wait()

    def throttle(self, wait: Callable[[], None]) -> None:
        """Some commands are held up, and then refused as over their time."""
        refusal = {"errorCode": 262, "blockConnection": True, "blockTimeMS": 100, "appName": "muaz"}
        commands = ["find", "insert", "update", "delete"]
        often = {"activationProbability": 0.15}
        with self.failing(self.primary(), "failCommand", often, failCommands=commands, **refusal):
            wait()


class DynamoDB(Backend):
    """An emulator, behind a proxy that makes the troubles."""

    def open(self) -> None:
        port, proxy_port = next(PORTS), next(PORTS)
        variables = {"BIND_HOST": "127.0.0.1", "GATEWAY_PORT": str(port), "LOG_LEVEL": "WARNING", "PERSIST_STATE": "1"}
        variables |= {"STATE_DIR": str(self.root / "dynamodb"), "TMPDIR": str(self.root), "PATH": os.environ["PATH"]}
        self.server = Server(port, [os.environ["MINISTACK"]], self.root / "dynamodb.out", variables)
        self.server.wait()
        create_table(f"127.0.0.1:{port}", "chaos")
        self.mood = "calm"
        self.gate = threading.Lock()
        backend = self

        class Proxy(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with closing(http.client.HTTPConnection("127.0.0.1", port)) as self.onward, suppress(OSError):
                    super().handle()

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["content-length"]))
                reply = backend.answer(self.headers["x-amz-target"], body, lambda: self.pass_on(body))
                if reply is None:
                    self.close_connection = True
                    return
                head = b"HTTP/1.1 %d -\r\nContent-Type: application/x-amz-json-1.0\r\nContent-Length: %d\r\n\r\n"
                self.wfile.write(head % (reply[0], len(reply[1])) + reply[1])

            def pass_on(self, body: bytes) -> tuple[int, bytes]:
                headers = {name: self.headers[name] for name in ("authorization", "content-type", "x-amz-target")}
                self.onward.request("POST", "/", body, headers)
                response = self.onward.getresponse()
                return response.status, response.read()

        ThreadingHTTPServer.request_queue_size = 256
        threading.Thread(
            target=ThreadingHTTPServer(("127.0.0.1", proxy_port), Proxy).serve_forever, daemon=True
        ).start()
        self.variables = {
            "MUAZ_STORE": "dynamodb://chaos",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy_port}",
            "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.rare = {"restart": self.restart}
        self.common = {mood: self.in_mood(mood) for mood in ("lost replies", "throttling")}

    def in_mood(self, mood: str) -> Trouble:
        def trouble(wait: Callable[[], None]) -> None:
            self.mood = mood
            wait()
            self.mood = "calm"

        return trouble

    def answer(self, target: str, body: bytes, pass_on: Callable[[], tuple[int, bytes]]) -> tuple[int, bytes] | None:
        """`None` hangs up."""
        # A document is where writers meet, so more of its replies are lost.
        odds = 0.5 if self.mood == "lost replies" and b'"doc/' in body else 0.15
        mood = self.mood if self.dice.random() < odds else "calm"
        if mood == "throttling":
            self.report.count("requests throttled")
            return 400, b'{"__type": "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}'
        if mood == "dropped writes" and target.endswith("PutItem") and b'"event/' in body:
            return 200, b"{}"
        with self.gate:
            reply = pass_on()
        if mood == "lost replies" and target.endswith(("PutItem", "DeleteItem", "BatchWriteItem")):
            self.report.count("replies lost")
            # Long enough for another process to write the same row before the retry.
            time.sleep(self.dice.uniform(0, 0.3))
            return None
        return reply

    def restart(self, wait: Callable[[], None]) -> None:
        """The emulator saves its tables only when it is asked to stop, so it is given no write meanwhile."""
        with self.gate:
            self.server.process.terminate()
            self.server.process.wait()
        wait()
        with self.gate:
            self.server.start()
            self.server.wait()


BACKENDS: dict[str, type[Backend]] = {"files": Files, "mongodb": MongoDB, "dynamodb": DynamoDB}
