"""What a process pays for its first connection to a model that speaks TLS."""

from statistics import median

from measure import MOST, Bench, number, started, table
from rig import Install, tls_model
from stores import FILES, Relay

DELAYS_MS = (0, 10)


def wake(home: Install, scheme: str, address: str, delay_ms: int) -> str:
    home.set_model(f"{scheme}://{Relay(address, delay_ms).address if delay_ms else address}")
    costs = [started(home, lambda gateway: gateway.turn(gateway.session()))() for _ in range(MOST)]
    return f"{number(median(cost.ms for cost in costs))} ms, {number(max(cost.mb for cost in costs))} MB"


def run(bench: Bench) -> None:
    with FILES.install(bench.binary) as home, tls_model(home) as port:
        models = {"http": home.model_url.removeprefix("http://"), "https": f"127.0.0.1:{port}"}
        rows = [[scheme, *(wake(home, scheme, models[scheme], delay) for delay in DELAYS_MS)] for scheme in models]
    table("A start and a turn, by how the model is reached", ["", *(f"{delay} ms away" for delay in DELAYS_MS)], rows)
