"""Runs a built image as a container engine would: a UID that it has never heard of, a read-only root, and as PID 1."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bed import MASTER_KEY, Variables, attempt, free_port, in_thread, passed, run, serving, with_model, write
from rig import HEADERS, TOKEN, Gateway, Model

UID = 1000680000
SANDBOX = {"MUAZ_WORKSPACE_ROOT": "/workspace", "MUAZ_SANDBOX": "external"}


class Image:
    def __init__(self, container: str, folder: Path) -> None:
        self.config = json.loads(run(["buildah", "inspect", container]))["Docker"]["config"]
        self.root, self.folder, self.port = Path(run(["buildah", "mount", container]).strip()), folder, free_port()
        # A new volume starts as a copy of the image's directory.
        for volume in ("data", "workspace"):
            shutil.copytree(self.root / volume, folder / volume)

    def command(self, variables: Variables, *argv: str) -> list[str]:
        env = dict(pair.split("=", 1) for pair in self.config["Env"]) | {"PORT": str(self.port), **variables}
        mounts = f"""--ro-bind {self.root} / --proc /proc --dev /dev --ro-bind {self.folder}/run /run
            --bind {self.folder}/data /data --bind {self.folder}/workspace /workspace"""
        engine = (
            f"bwrap --unshare-pid --as-pid-1 --die-with-parent --clearenv --chdir {self.config['WorkingDir']} {mounts}"
        )
        settings = [word for pair in env.items() for word in ("--setenv", *pair)]
        user = f"setpriv --reuid {UID} --regid {UID} --clear-groups --no-new-privs --inh-caps -all --bounding-set -all"
        return [*engine.split(), "--cap-add", "ALL", *settings, *user.split(), *argv]

    def muaz(self, variables: Variables, *arguments: str, given: str = "") -> str:
        return run(self.command(variables, *self.config["Entrypoint"], *arguments), given)

    @contextmanager
    def serving(self, variables: Variables, *arguments: str) -> Iterator[Gateway]:
        # It shares this machine's network, so it keeps to loopback.
        argv = [word.replace("0.0.0.0", "127.0.0.1") for word in arguments or self.config["Cmd"]]
        with serving(self.command(variables, *self.config["Entrypoint"], *argv), self.port) as engine:
            init = int(Path(f"/proc/{engine.pid}/task/{engine.pid}/children").read_text())
            try:
                assert self.is_healthy()
                yield Gateway(self.port, init, 0)
            finally:
                os.kill(init, signal.SIGTERM)
            assert engine.wait(10) == 0
        assert not self.is_healthy()

    def is_healthy(self) -> bool:
        return attempt(self.command({}, "sh", "-c", self.config["Healthcheck"]["Test"][1])).returncode == 0


def check_scope(image: Image, variables: Variables) -> None:
    """Chat, a restart, doctor, and a purge."""
    served = {**variables, "MUAZ_GATEWAY_TOKEN": TOKEN}
    image.muaz(variables, "config", "set", "tools.built_in.shell", "auto")
    image.muaz(variables, "secret", "set", "KEY", given="a secret value")
    with image.serving(served) as gateway:
        session = gateway.session()
        work = f"[ $(id -u) = {UID} ] && ! touch /etc/x && git init -q . && git status && mktemp && echo kept >kept"
        gateway.turn(session, "shell", command=f"{work} && npx --version && uvx --version && ! ls /data/muaz")
    with image.serving(served) as gateway:
        assert b"git init" in gateway.request("GET", session) and b"KEY" in gateway.request("GET", "/api/secrets")
        gateway.turn(session, path="kept")
    assert json.loads(image.muaz(variables, "doctor", "--offline", "--json"))["ok"]
    assert json.loads(image.muaz(variables, "purge-scope", "--yes", "--json"))["sessions"] == 1
    assert attempt(image.command(variables, "muaz", "purge-scope", "--yes")).returncode == 1


def check_hub(image: Image, variables: Variables) -> None:
    token = image.muaz(variables, "hub", "token", "user:first", "--role", "admin").strip()
    HEADERS["Authorization"] = f"Bearer {token}"
    with image.serving(variables, "hub", "--host", "0.0.0.0") as hub:
        hub.request("PUT", "/api/config", {"tools": {"built_in": {"shell": "auto"}}})
        session = hub.session()
        hub.turn(session, "shell", command="echo kept >kept")
    with image.serving(variables, "hub", "--host", "0.0.0.0") as hub:
        hub.turn(session, path="kept")
    HEADERS["Authorization"] = f"Bearer {TOKEN}"
    image.muaz({**variables, "MUAZ_SCOPE": "user:first"}, "purge-scope", "--yes")
    assert not list((image.folder / "workspace").glob("*/kept"))


def check(name: str, container: str, folder: Path, model: str) -> None:
    image = Image(container, folder)
    with_model(folder / "run/defaults", model)
    assert image.config["User"] == "10001:10001" and "/data" in image.config["Volumes"]
    assert str(UID) not in (image.root / "etc/passwd").read_text()
    assert all(runtime["installed"] for runtime in json.loads(image.muaz({}, "runtime", "list", "--json"))[:2])
    with image.serving({}):
        assert f":{image.port}/login?code=" in image.muaz({}, "gateway", "link")
    passed(f"{name}: starts with no variables, and gives a link")

    write(folder / "run/key", MASTER_KEY)
    files = {"MUAZ_DEFAULTS_DIR": "/run/defaults", "MUAZ_MASTER_KEY_FILE": "/run/key"}
    stores = {"files": files}
    if name.endswith("-db"):
        write(folder / "run/store", f"mongodb://{os.environ['TEST_MONGODB']}/images")
        stores["MongoDB"] = files | {"MUAZ_STORE_FILE": "/run/store"}
    else:
        assert (
            "built without" in attempt(image.command({"MUAZ_STORE": "mongodb://127.0.0.1:1"}, "muaz", "audit")).stderr
        )
    for store, variables in stores.items():
        check_scope(image, variables | SANDBOX | {"MUAZ_SCOPE": "local" if store == "files" else "team"})
        passed(f"{name} on {store}: chat, a restart, doctor and purge-scope")
        check_hub(image, variables | {"MUAZ_WORKSPACES": "/workspace"})
        passed(f"{name} on {store}: the hub")


def main(name: str) -> None:
    container = run(["buildah", "from", "--pull-never", name]).strip()
    try:
        with TemporaryDirectory() as folder, in_thread(Model) as model:
            check(name, container, Path(folder), model)
    finally:
        subprocess.run(["buildah", "rm", container], stdout=subprocess.DEVNULL, check=False)


if __name__ == "__main__":
    main(sys.argv[1])
