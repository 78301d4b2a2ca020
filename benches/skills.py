"""What 500 installed skills cost. Usage: skills.py MUAZ [--mongodb]

On MongoDB, which `scripts/with-servers` provides, every start has an empty disk.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from statistics import median

from rig import Install, install, timed

SKILLS = 500


def add_skills(home: Install) -> None:
    plugin = home.work / "many"
    for at in range(SKILLS):
        (plugin / f"skills/s{at}").mkdir(parents=True)
        (plugin / f"skills/s{at}/SKILL.md").write_text(f"---\ndescription: {'Does it. ' * 25}\n---\n{'Step. ' * 900}")
    (plugin / "plugin.yaml").write_text("{name: many, version: 1}")
    print(f"install {timed(lambda: home.run('plugins', 'install', './many'), 1):.0f} ms")
    print(f"skills list {timed(lambda: home.run('skills', 'list')):.0f} ms")


def first_turn(home: Install) -> float:
    if "MUAZ_STORE" in home.variables:
        shutil.rmtree(home.root / ".muaz", ignore_errors=True)
    with home.gateway() as gateway:
        return gateway.start_ms + timed(lambda: gateway.turn(gateway.session()), 1)


def allow(home: Install, count: int) -> None:
    agent = {"yaml": json.dumps({"skills": {"allow": [f"s{at}" for at in range(count)]}})}
    with home.gateway() as gateway:
        gateway.request("PUT", "/api/agents/starter", agent)


def store(name: str) -> dict[str, str]:
    if "--mongodb" not in sys.argv:
        return {}
    return {"MUAZ_STORE": f"mongodb://{os.environ['TEST_MONGODB']}/{name}"}


def main() -> None:
    with install(Path(sys.argv[1]), store("none")) as none, install(Path(sys.argv[1]), store("many")) as many:
        for home in (none, many):
            if home.variables.get("MUAZ_STORE"):
                home.variables["MUAZ_WORKSPACE_ROOT"] = str(home.work)
        add_skills(many)
        allow(none, 0)
        for count in (0, 5, SKILLS):
            allow(many, count)
            # By turns, so that both meet the same noise.
            without, with_them = map(
                median, zip(*[(first_turn(none), first_turn(many)) for _ in range(41)], strict=True)
            )
            print(
                f"the agent names {count}: start and first turn {with_them:.2f} ms, {with_them / without:.2f} of none"
            )


if __name__ == "__main__":
    main()
