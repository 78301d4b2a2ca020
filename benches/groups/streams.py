"""Many turns streaming at once in one gateway."""

import asyncio
import json
import time
from typing import NamedTuple

import seeds
from measure import PATIENCE_SECS, Bench, number, status_mb, table
from rig import TOKEN, Gateway, Install
from stores import DYNAMODB

CHUNKS = b'data: {"choices": [{"delta": {"content": "word "}}]}\n\n' * 100


class Outcome(NamedTuple):
    seconds: float
    kilobytes_each: float
    # The last that each failed turn was told.
    failures: list[str]


async def crowd(home: Install, count: int) -> Outcome:
    """The model sends half of each reply, and the rest once every client has had its first token."""
    everyone, waiting = asyncio.Event(), count

    async def model(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + CHUNKS)
        await everyone.wait()
        writer.write(CHUNKS + b"data: [DONE]\n\n")
        writer.close()

    async def client(gateway: Gateway, session: str) -> str | None:
        nonlocal waiting
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
        body = json.dumps({"text": "hello"})
        head = f"Host: 127.0.0.1\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close\r\nContent-Length: {len(body)}"
        writer.write(f"POST /api/sessions/{session}/messages HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        heard = b""
        while (line := await reader.readline()) not in (b"event: text_delta\n", b""):
            heard += line
        waiting -= 1
        if not waiting:
            everyone.set()
        heard += await reader.read()
        writer.close()
        return None if b'"completed"' in heard else repr(heard[heard.rfind(b'"code"') :][:200])

    async with await asyncio.start_server(model, "127.0.0.1", 0, backlog=count) as server:
        home.set_model(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        home.run("import", seeds.sessions(home, count))
        with home.gateway() as gateway:
            gateway.request("GET", "/api/sessions")
            before, began = status_mb(gateway.pid, "VmRSS"), time.perf_counter()
            clients = asyncio.gather(*(client(gateway, seeds.session_id(each)) for each in range(count)))
            ends = await asyncio.wait_for(clients, PATIENCE_SECS)
            grown = status_mb(gateway.pid, "VmHWM") - before
            return Outcome(time.perf_counter() - began, grown * 1000 / count, [end for end in ends if end])


def run(bench: Bench) -> None:
    rows = []
    for store in bench.stores:
        # The emulator cannot answer a thousand turns in time.
        for count in (100, 1000) if store != DYNAMODB else (30, 300):
            with bench.case("streams", store.title, str(count)), store.install(bench.binary) as home:
                seconds, kilobytes, failures = asyncio.run(crowd(home, count))
                failed = len(failures)
                bench.problems += [f"{count} turns at once, {store.title}: {cause}" for cause in set(failures)]
                rows.append([store.title, f"{count:,}", number(seconds), number(kilobytes), str(failed)])
                if count == 1000:
                    bench.goal("1,000 turns at once: KB for each", store, kilobytes, 200)
                    bench.goal("1,000 turns at once: those that fail", store, failed, 0)
    table("Turns streaming at once", ["", "Turns", "Seconds for all", "Peak KB for each", "Failed"], rows)
