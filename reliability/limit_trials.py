"""Ways to give muaz input of a given size. Each gives what muaz said of it."""

import base64
import gzip
import io
import itertools
import json
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from limit_bed import GIB, MIB, Bed, exchange

Trial = Callable[[Bed, int], str]
MANIFEST = "name: p\nversion: 1\n"
PNG = b"\x89PNG\r\n\x1a\n"
SERVER = Path(__file__).resolve().parent.parent / "tests/servers/scripted.py"


def filled(size: int, start: str, item: str, end: str = "") -> str:
    """As many numbered items as fit, up to the largest size that any file may have."""
    count = (min(size, 16 * MIB) - len(start + end)) // len(item.replace("NUMBER", "000000"))
    return start + "".join(item.replace("NUMBER", f"{number:06}") for number in range(count)) + end


def listing(path: str, start: str, item: str, end: str, line: str, **variables: str) -> Trial:
    def trial(bed: Bed, size: int) -> str:
        bed.write(path, filled(size, start, item, end), size if size >= GIB else 0)
        return bed.run(line, variables)

    return trial


def written(path: str, content: Callable[[int], str], line: str) -> Trial:
    def trial(bed: Bed, size: int) -> str:
        bed.write(path, content(size))
        return bed.run(line)

    return trial


def zeros(size: int, byte: bytes = b"\0") -> Iterator[bytes]:
    yield from itertools.repeat(byte * MIB, size // MIB)
    yield byte * (size % MIB)


def nested(depth: int) -> str:
    return "[" * depth + "]" * depth


def laughs(levels: int) -> str:
    rows = (f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, levels))
    return "a0: &a0 [x]\n" + "".join(rows)


def repeated_text(count: int) -> str:
    return f"description: &a {'x' * 100_000}\nweb_tools: {{denied_urls: [{'*a,' * count}]}}"


def piped(line: str) -> Trial:
    return lambda bed, size: bed.run(line, piped=bed.write("piped", "x" * min(size, 4 * MIB), size))


def prompt_file(bed: Bed, size: int) -> str:
    bed.write("~/plugins/local/agents/starter.yaml", "prompt_file: prompt.md")
    bed.write("~/plugins/local/prompt.md", filled(size, "", "{{ word NUMBER "), size)
    return bed.run("run hello")


def instructions(bed: Bed, size: int) -> str:
    bed.write("AGENTS.md", "x" * min(size, MIB), size)
    return bed.run("run hello")


def key_file(bed: Bed, size: int) -> str:
    file = bed.write("key", base64.b64encode(bytes(32)), size)
    return bed.run("scope-key", {"MUAZ_MASTER_KEY_FILE": str(file)})


def zipped(bed: Bed, sizes: list[int], method: int = zipfile.ZIP_DEFLATED) -> str:
    with zipfile.ZipFile(bed.home.work / "p.zip", "w", method, compresslevel=1) as archive:
        archive.writestr("plugin.yaml", MANIFEST)
        for number, size in enumerate(sizes):
            with archive.open(f"f{number}", "w") as file:
                file.writelines(zeros(size))
    return bed.run("plugins install ./p.zip")


def archive_size(bed: Bed, size: int) -> str:
    if size < GIB:
        return zipped(bed, [size // 8] * 8, zipfile.ZIP_STORED)
    bed.write("p.zip", b"PK\3\4", size)
    return bed.run("plugins install ./p.zip")


def tar_header(bed: Bed, size: int) -> str:
    """A name as long as `size`, in the extra header that tar has for long names."""
    long, named, manifest = tarfile.TarInfo("@LongLink"), tarfile.TarInfo("f"), tarfile.TarInfo("plugin.yaml")
    long.type, long.size, manifest.size = tarfile.GNUTYPE_LONGNAME, size, len(MANIFEST)
    with gzip.open(bed.home.work / "p.tar.gz", "wb", 1) as archive:
        archive.write(manifest.tobuf() + MANIFEST.encode().ljust(512, b"\0") + long.tobuf(tarfile.GNU_FORMAT))
        archive.writelines(part.replace(b"x" * 100, b"x" * 99 + b"/", 4) for part in zeros(size, b"x"))
        archive.write(bytes(-size % 512) + named.tobuf() + bytes(1024))
    return bed.run("plugins install ./p.tar.gz")


def index(bed: Bed, size: int) -> str:
    offers = io.StringIO()
    for number in range(min(size, 17 * MIB) // 200 - 1):
        offers.write(
            json.dumps({"name": f"p{number}", "version": "1", "url": "p.zip", "sha256": "0" * 64}).ljust(199) + ","
        )
    bed.write("index.json", f'{{"serial": 1, "plugins": [{offers.getvalue()[:-1]}]}}', size if size >= GIB else 0)
    registry = {"name": "r", "index_url": f"{bed.site}/index.json", "require_signed": False, "allow_plaintext": True}
    bed.write(
        "~/config.yaml", json.dumps({"plugin_registries": [registry], "web_tools": {"allow_private_hosts": True}})
    )
    return bed.run("plugins search p1")


def steps(count: int) -> str:
    return (
        "steps:\n"
        + "".join(f"- {{id: s{n}, agent: starter, needs: [s{n + 1}]}}\n" for n in range(count - 1))
        + (f"- {{id: s{count - 1}, agent: starter}}\n")
    )


def export(bed: Bed, size: int) -> str:
    bed.write("~/memory/global.md", "x" * min(size, 16 * MIB), size)
    made = bed.run("export all")
    return bed.run("import all", {"MUAZ_HOME": str(bed.home.root / "other")}) if made.startswith("exit 0") else made


def wrong_import(bed: Bed, size: int) -> str:
    bed.run("export all")
    if size:
        bed.write("all", "", size)
    return bed.run("import all", {"MUAZ_HOME": str(bed.home.root / "other")})


def body(route: str, start: str, end: str, byte: bytes = b" ") -> Trial:
    def trial(bed: Bed, size: int) -> str:
        parts = [[start.encode()], zeros(size - len(start + end), byte), [end.encode()]]
        return bed.send(route, itertools.chain(*parts))

    return trial


def reply(bed: Bed, stream: str, size: int = 0) -> None:
    bed.write("chat/completions", stream, size)
    bed.home.run("models", "set", "m", "--type", "openai-compatible", "--model", "m", "--base-url", bed.site)


def saying(text: str, **more: str) -> str:
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}}], **more})}\n\ndata: [DONE]\n\n"


def images(bed: Bed, count: int, size: int) -> str:
    reply(bed, saying("seen"))
    image = base64.b64encode(PNG.ljust(size, b"\0")).decode()
    return bed.send("POST /SESSION/messages", json.dumps({"text": "see", "images": [image] * count}).encode())


HELLO = (
    '{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", '
    '"capabilities": {}, "clientInfo": {"name": "n", "version": "1"}'
)


def find_tool(bed: Bed, size: int) -> str:
    call = {"name": "find_tool", "arguments": {"task": filled(size, "", "wNUMBER ")}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    return bed.send("POST /mcp", json.dumps(message).encode())


def on_file(content: Callable[[int], str | bytes], tool: str, **arguments: object) -> Trial:
    """Past 100 MiB, the file is mostly a hole."""

    def trial(bed: Bed, size: int) -> str:
        bed.write("f", content(min(size, 100 * MIB)), size)
        return bed.tool(tool, path="f", **arguments)

    return trial


def image_file(bed: Bed, size: int) -> str:
    call = {"tool_calls": [{"function": {"name": "read_file", "arguments": {"path": "f"}}}]}
    reply(bed, f"data: {json.dumps({'choices': [{'delta': call}]})}\n\ndata: [DONE]\n\n")
    bed.write("~/plugins/local/agents/starter.yaml", "max_steps: 1")
    return on_file(lambda _: PNG, "read_file")(bed, size)


def lines(size: int, ends: tuple[str, str] = ("\n", "\n")) -> str:
    pair = f"{'x' * 62}{ends[0]}{'y' * 62}{ends[1]}"
    return ("first\n" + pair * (size // len(pair) + 1))[:size]


def page(content: Callable[[int], str]) -> Trial:
    def trial(bed: Bed, size: int) -> str:
        bed.write("page.html", content(min(size, 4 * MIB)), size)
        return bed.tool("fetch_webpage", url=f"{bed.site}/page.html")

    return trial


def model_event(bed: Bed, size: int) -> str:
    if size < GIB:
        reply(bed, saying("done", padding="x" * size))
    else:
        reply(bed, "data: ", size)
    return bed.run("run hello")


def connector_result(bed: Bed, size: int) -> str:
    bed.write("s.json", "{}")
    command = [sys.executable, str(bed.write("scripted.py", SERVER.read_text())), "s"]
    bed.write("~/mcp.json", json.dumps([{"name": "s", "command": command}]))
    bed.write("~/plugins/local/agents/starter.yaml", "tools: {mcp: {s: auto}}")
    call = json.dumps({"name": "s__act", "arguments": {"bytes": size}})
    return bed.send("POST /SESSION/messages", json.dumps({"text": call}).encode())


def shown(text: Callable[[int], str]) -> Trial:
    """The chat page of a session in which the model gave this reply."""

    def trial(bed: Bed, size: int) -> str:
        reply(bed, saying(text(size)))
        with bed.gateway() as gateway:
            session = gateway.session()
            gateway.request("POST", f"{session}/messages", {"text": "go"})
            return exchange(gateway, f"GET /sessions/{session[-36:]}", None)

    return trial
