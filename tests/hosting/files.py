"""compose.yaml, the Dockerfiles and the files of deploy/ that need no server."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from bed import BARE, ROOT, Container, attempt, passed, run, write

PROFILES = {
    "": {"gateway"},
    "mongodb": {"gateway", "keys", "mongodb", "gateway-db"},
    "hub": {"gateway", "keys", "mongodb", "hub", "proxy"},
    "sso": {"gateway", "keys", "mongodb", "hub", "proxy", "sign-in"},
}


def make_keys(folder: Path) -> dict[str, str]:
    for name in ("muaz", "mongodb", "proxy"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    run(["sh", "deploy/compose/make-keys", folder])
    return {str(file.relative_to(folder)): file.read_text() for file in folder.glob("*/*")}


def check_compose(binary: Path, folder: Path) -> None:
    keys = make_keys(folder / "keys")
    assert make_keys(folder / "keys") == keys and not set(make_keys(folder / "other").values()) & set(keys.values())
    compose, env = ["docker-compose", "--env-file", os.devnull], {"PATH": os.environ["PATH"]}
    assert set(run([*compose, "config", "--profiles"], env=env).split()) == set(PROFILES) - {""}
    for profile, names in PROFILES.items():
        config = run([*compose, "config", "--format", "json"], env=env | {"COMPOSE_PROFILES": profile})
        services = json.loads(config)["services"]
        assert set(services) == names
        for name, service in services.items():
            assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
            root = Path(mkdtemp(dir=folder))
            for volume in service["volumes"]:
                assert volume["type"] != "bind" or Path(volume["source"]).is_file()
                if volume["type"] == "volume" and volume["source"].endswith("-keys"):
                    shutil.copytree(
                        folder / "keys" / volume["source"].removesuffix("-keys"), root / volume["target"][1:]
                    )
            variables = {key: value for key, value in service.get("environment", {}).items() if value}
            assert all((root / value[1:]).is_file() for key, value in variables.items() if key.endswith("_FILE"))
            if "build" in service and name != "keys":
                arguments = service.get("command") or ["gateway", "--host", "0.0.0.0"]
                Container(binary, root, arguments, variables).start_and_stop()
        passed(f"compose: {profile or 'no profile'}")


def check_dockerfiles() -> None:
    plain, db = ((ROOT / name).read_text().splitlines()[1:] for name in ("Dockerfile", "Dockerfile.db"))
    differing = [second for first, second in zip(plain, db, strict=True) if first != second]
    assert differing == ['ARG FEATURES="mongodb,dynamodb,kms"']
    crate = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    needed = {f"!{path[1:]}" for path in crate["include"] if not path.startswith(("/README", "/LICENSE"))}
    assert needed <= set((ROOT / ".dockerignore").read_text().split())
    assert f"ARG BUILD_IMAGE=rust:{crate['rust-version']}-" in "".join(plain)
    assert f"appVersion: {crate['version']}\n" in (ROOT / "helm/Chart.yaml").read_text()
    passed("the Dockerfiles agree with each other, and they and the chart with the crate")


def check_examples(binary: Path, folder: Path) -> None:
    env = BARE | {"MUAZ_HOME": str(folder / "home"), "MUAZ_CONFIG_FILE": str(ROOT / "deploy/pins.yaml")}
    assert "retention_days" in attempt([binary, "config", "set", "retention_days", "365"], env=env).stderr
    assert "90" in run([binary, "config", "show"], env=env)
    passed("the example pins bind")

    policy = json.loads((ROOT / "deploy/dynamodb/tenant-policy.json").read_text())
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    source = (ROOT / "src/store/table/dynamodb.rs").read_text()
    calls = set(re.findall(r"\bclient\s*\.(\w+)\(\)", source)) - {"clone", "config", "scan"}
    assert {f"dynamodb:{call.title().replace('_', '')}" for call in calls} == {a for a in allowed if "dynamodb" in a}, (
        calls
    )
    passed("the IAM policy allows the calls that muaz makes, less the operator's scan")

    if shutil.which("systemd-analyze"):
        unit = (ROOT / "deploy/muaz.service").read_text().replace("/usr/local/bin/muaz", str(binary))
        ran = attempt(["systemd-analyze", "verify", write(folder / "muaz.service", unit)])
        assert ran.returncode == 0 and "muaz.service" not in ran.stderr, ran.stderr
        passed("systemd accepts the unit")


def main(binary: Path) -> None:
    with TemporaryDirectory() as folder:
        check_dockerfiles()
        check_examples(binary, Path(folder))
        check_compose(binary, Path(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
