"""Many skills. On a database each start has an empty disk, as a tenant's has on a new machine."""

import json
import shutil

from measure import Bench, Case, Cases, Cost, Growth, command, request, started, within
from rig import Install


def scene(home: Install, count: int) -> Cases:
    def first_turn() -> Cost:
        if "MUAZ_STORE" in home.variables:
            shutil.rmtree(home.root / ".muaz", ignore_errors=True)
        return started(home, lambda new: new.turn(new.session()))()

    plugin, linear = home.work / "many", Growth.LINEAR
    for at in range(count):
        (plugin / f"skills/s{at}").mkdir(parents=True)
        (plugin / f"skills/s{at}/SKILL.md").write_text(f"---\ndescription: {'Does it. ' * 25}\n---\n{'Step. ' * 900}")
    (plugin / "plugin.yaml").write_text("{name: many, version: 1}")
    yield Case("CLI: `plugins install`", command(home, "plugins", "install", "./many"), linear, repeats=False)
    yield Case("CLI: `skills list`", command(home, "skills", "list"), linear)
    with home.gateway() as gateway:
        yield Case("UI: the library", request(gateway, "GET", "/library"), linear)
        for named, word, growth in [(0, "none", Growth.FLAT), (5, "five", Growth.FLAT), (count, "all", linear)]:
            agent = {"skills": {"allow": [f"s{at}" for at in range(named)]}}
            gateway.request("PUT", "/api/agents/starter", {"yaml": json.dumps(agent)})
            yield Case(f"A start and a turn, where the agent names {word}", first_turn, growth)
        session = gateway.session()
        yield Case("A later turn, where it names all", within(gateway.pid, lambda: gateway.turn(session)), linear)


def run(bench: Bench) -> None:
    bench.compare("Installed skills", scene, lambda store: (50, 500) if store.shrink == 1 else (20, 200))
