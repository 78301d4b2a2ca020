"""The stores that are measured. `scripts/with-servers` provides the databases."""

import asyncio
import base64
import os
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rig import Install, create_table, install


class Relay:
    """An address that leads to another, with everything sent to it held back."""

    def __init__(self, target: str, delay_ms: float) -> None:
        self.target, self.delay_ms, self.loop = target, delay_ms, asyncio.new_event_loop()
        self.links: set[object] = set()
        server = self.loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0))
        self.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(*self.target.split(":"))
        both = asyncio.gather(self.pump(reader, far_writer, True), self.pump(far_reader, writer, False))
        # The loop holds tasks only weakly.
        self.links.add(both)
        await both
        self.links.remove(both)

    async def pump(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, delayed: bool) -> None:
        def pass_on(data: bytes) -> None:
            if not sink.is_closing():
                sink.write(data)

        with suppress(OSError):
            while data := await source.read(1 << 20):
                self.loop.call_later(delayed * self.delay_ms / 1000, pass_on, data)
        self.loop.call_later(delayed * self.delay_ms / 1000, sink.close)


def empty(root: Path) -> None:
    """Some disks take a millisecond to free each file, and a hub leaves 100,000, so many go at once."""
    levels: dict[int, list[str]] = {}
    with ThreadPoolExecutor(32) as pool:
        for folder, _, names in os.walk(root):
            levels.setdefault(folder.count("/"), []).append(folder)
            for name in names:
                pool.submit(os.unlink, f"{folder}/{name}")
    for depth in sorted(levels, reverse=True)[:-1]:
        with ThreadPoolExecutor(32) as pool:
            pool.map(os.rmdir, levels[depth])


class Store(NamedTuple):
    key: str
    title: str
    # The variable in which `scripts/with-servers` gives its address.
    server: str = ""
    delay_ms: float = 0
    # What counts of stored records are divided by, where filling it would take too long.
    shrink: int = 1
    # The server sorts a whole scope for each query, so its times grow whatever muaz does.
    scans: bool = False

    @contextmanager
    def install(self, binary: Path, relay: Relay | None = None) -> Iterator[Install]:
        """An empty scope, in a database or a table of its own."""
        variables, name = {"MUAZ_MASTER_KEY": base64.b64encode(os.urandom(32)).decode()}, f"bench{uuid.uuid4().hex}"
        if self.server:
            relay = relay or (Relay(os.environ[self.server], self.delay_ms) if self.delay_ms else None)
            address = relay.address if relay else os.environ[self.server]
            variables["MUAZ_STORE"] = f"mongodb://{address}/{name}"
        if self.server == DYNAMODB.server:
            create_table(os.environ[self.server], name)
            variables |= {key: value for key, value in os.environ.items() if key.startswith("AWS_")}
            variables |= {"MUAZ_STORE": f"dynamodb://{name}", "AWS_ENDPOINT_URL_DYNAMODB": f"http://{address}"}
        with install(binary, variables) as home:
            if self.server:
                home.variables["MUAZ_WORKSPACE_ROOT"] = str(home.work)
                # Where a gateway leaves its address for the bridge.
                (home.root / ".muaz").mkdir(exist_ok=True)
            try:
                yield home
            finally:
                empty(home.root)


FILES = Store("files", "Files")
MONGODB = Store("mongodb", "MongoDB", "TEST_MONGODB")
DISTANT = Store("distant", "MongoDB, 5 ms away", "TEST_MONGODB", delay_ms=5, shrink=10)
DYNAMODB = Store("dynamodb", "DynamoDB emulator", "TEST_DYNAMODB", shrink=50, scans=True)
STORES = [FILES, MONGODB, DISTANT, DYNAMODB]
