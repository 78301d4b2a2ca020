"""The chart against a real kube-apiserver. No pod runs there, so each container is then started as a process."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from bed import MASTER_KEY, Container, attempt, free_port, models, passed, run, serving, wait_for, write

Json = dict[str, Any]

DATABASE: Json = {"store": {"secret": "store"}}
KEYS: Json = {"keysSecret": "keys"}
HUB: Json = {"mode": "hub", **KEYS}
SCOPES = ["user:alice@example.com", "user:Alice@example.com", 'ü $(HOME) "x": {y}', "::"]
TENANTS: Json = {"tenants": [{"scope": scope} for scope in SCOPES]}
POD_EACH: Json = {"hub": {"podEach": True}}
KNATIVE: Json = {"knative": {"enabled": True}}
SHARED: Json = {"persistence": {"accessMode": "ReadWriteMany"}}
SCALED: Json = {"hub": {"autoscaling": {"enabled": True}}}
INGRESS: Json = {"ingress": {"enabled": True, "tlsSecret": "tls"}}
PUBLIC: Json = {"publicUrl": "https://example.com/a/b", **INGRESS}
EXTRAS: Json = {
    "pins": {"budget": {"daily_tokens": 5_000_000}, "tools": {"blocked": ["shell"]}},
    "defaults": {"models": models("http://127.0.0.1:1")},
    "auth": {"MUAZ_AUTH_USER_HEADER": "X-Forwarded-User"},
    "envSecret": "vendors",
    "env": {"MUAZ_ALLOWED_URLS": ""},
    "podSpec": {"nodeSelector": {"pool": "agents"}},
    "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/run/ca"}],
}

ACCEPTED: dict[str, Json] = {
    "one gateway, by default": {},
    "a gateway with an assigned UID and no volumes": {"uid": None, "persistence": {"enabled": False}},
    "a team's gateway": {"store": {"url": "dynamodb://muaz"}, "scope": "team", **KEYS, **PUBLIC, **EXTRAS},
    "a pod for each tenant": {"mode": "tenants", "publicUrl": "https://{scope}.example.com", **TENANTS, **INGRESS},
    "tenants on Knative": {"mode": "tenants", **TENANTS, **KNATIVE, **DATABASE},
    "the hub on files": HUB,
    "the hub with an autoscaler": HUB | DATABASE | SCALED | SHARED | PUBLIC | EXTRAS,
    "the hub before tenants' pods": HUB
    | DATABASE
    | TENANTS
    | PUBLIC
    | EXTRAS
    | {"hub": {"replicas": 2, "podEach": True}},
    "the hub once its last tenant has gone": HUB | DATABASE | {"hub": {"replicas": 2, "podEach": True}},
    "the hub before Knative": HUB | DATABASE | TENANTS | POD_EACH | KNATIVE | {"persistence": {"enabled": False}},
}

REFUSED: list[tuple[Json, str]] = [
    (HUB | DATABASE | {"hub": {"replicas": 2}}, "ReadWriteMany"),
    (HUB | DATABASE | SCALED, "ReadWriteMany"),
    (HUB | DATABASE | SCALED | {"persistence": {"enabled": False, "accessMode": "ReadWriteMany"}}, "ReadWriteMany"),
    (HUB | SCALED | SHARED, "need a database"),
    (HUB | TENANTS | POD_EACH, "share a database"),
    (HUB | DATABASE | TENANTS, "hub.podEach"),
    (HUB | {"pins": {"workspace_root": "/workspace"}}, "own workspace"),
    (HUB | DATABASE | POD_EACH | {"tenants": [{"scope": "a", **KEYS}]}, "different Secrets"),
    (HUB | {"envSecret": "keys"}, "different Secrets"),
    ({"mode": "hub"}, "MUAZ_MASTER_KEY"),
    (DATABASE, "MUAZ_MASTER_KEY"),
    ({"mode": "tenants"}, "at least one"),
    ({"mode": "tenants", "tenants": [{"scope": "a"}] * 2}, "twice"),
    ({"mode": "tenants", **TENANTS, **KNATIVE}, "needs a database"),
    ({"mode": "tenants", **TENANTS, **PUBLIC}, "{scope}"),
    ({"mode": "tenants", **TENANTS, "auth": EXTRAS["auth"]}, "every pod"),
    ({"mode": "tenants", **TENANTS, "fullnameOverride": "n" * 22}, "21 characters"),
    (TENANTS, "need the mode"),
    (INGRESS, "publicUrl"),
    ({"job": {"command": "purge-scope", "scope": "a", "confirm": "b"}}, "job.confirm"),
    (HUB | {"job": {"command": "purge-scope"}}, "job.scope"),
    ({"mode": "cluster"}, "mode"),
    ({"scope": ""}, "scope"),
    ({"pins": {"tools": {"bloked": ["shell"]}}}, "bloked"),
    ({"store": {"url": "mongodb://me:password@db"}, **KEYS}, "url"),
    ({"env": {"MUAZ_MASTER_KEY": MASTER_KEY}}, "MUAZ_MASTER_KEY"),
]

# Knative's own definition comes with its controller. This one takes any Service, and its pod is checked as a Pod.
KNATIVE_SERVICE = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: services.serving.knative.dev}
spec:
  group: serving.knative.dev
  scope: Namespaced
  names: {plural: services, kind: Service}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
"""


@contextmanager
def api_server(folder: Path) -> Iterator[None]:
    client, peer, port = free_port(), free_port(), free_port()
    url, key = f"http://127.0.0.1:{client}", write(folder / "key.pem", run(["openssl", "genrsa", "2048"]))
    etcd = f"etcd --data-dir={folder}/etcd --unsafe-no-fsync --listen-client-urls={url} --advertise-client-urls={url}"
    tokens = write(folder / "tokens", "token,admin,admin,system:masters\n")
    server = f"""kube-apiserver --etcd-servers={url} --cert-dir={folder} --secure-port={port} --token-auth-file={tokens}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount --service-account-issuer=test
        --service-account-key-file={key} --service-account-signing-key-file={key}"""
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    os.environ |= {"KUBECONFIG": str(write(folder / "config", json.dumps(config))), "KUBECACHEDIR": str(folder)}
    with serving([*etcd.split(), f"--listen-peer-urls=http://127.0.0.1:{peer}"], client), serving(server.split(), port):
        wait_for("the API is ready", lambda: attempt(["kubectl", "get", "--raw", "/readyz"]).returncode == 0)
        run(["kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted"])
        run(["kubectl", "create", "-f", "-"], KNATIVE_SERVICE)
        run(["kubectl", "wait", "--for=condition=Established", "crd", "--all"])
        yield


TEMPLATE = ["helm", "template", "muaz", "helm", "--values", "-"]


def admitted(manifests: str) -> list[Json]:
    """The objects as the server would store them. A warning, as from the restricted pod standard, fails."""
    text = run(["kubectl", "create", "--dry-run=server", "--warnings-as-errors", "-o", "json", "-f", "-"], manifests)
    objects = []
    while text := text.lstrip():
        found, end = json.JSONDecoder().raw_decode(text)
        objects.append(found)
        text = text[end:]
    return objects


def container(binary: Path, folder: Path, pod: Json, objects: list[Json]) -> Container:
    """Does a kubelet's work: fills the volumes, and gives the variables their values."""
    root, [spec] = Path(mkdtemp(dir=folder)), pod["containers"]
    maps = {found["metadata"]["name"]: found["data"] for found in objects if found["kind"] == "ConfigMap"}
    volumes = {volume["name"]: volume.get("configMap", {}).get("name") for volume in pod["volumes"]}
    for mount in spec["volumeMounts"]:
        for name, text in maps.get(volumes[mount["name"]], {}).items():
            write(root / mount["mountPath"][1:] / name, text)
    variables = {
        item["name"]: "from a Secret" if "valueFrom" in item else item.get("value", "").replace("$$", "$")
        for item in spec["env"]
    }
    for source in (item["secretRef"]["name"] for item in spec.get("envFrom", [])):
        if source == "keys":
            variables["MUAZ_MASTER_KEY"] = MASTER_KEY
            variables |= {"MUAZ_AUTH_PROXY_SECRET": "s" * 16} if "MUAZ_AUTH_USER_HEADER" in variables else {}
        elif source != "vendors":
            variables["MUAZ_SCOPE_KEY"] = MASTER_KEY
    return Container(binary, root, spec["args"], variables)


def check_mode(binary: Path, folder: Path, values: Json) -> None:
    objects = admitted(run(TEMPLATE, json.dumps(values)))
    claims = {found["metadata"]["name"] for found in objects if found["kind"] == "PersistentVolumeClaim"}
    workloads = [found for found in objects if "template" in found.get("spec", {})]
    assert len(workloads) == len(values.get("tenants", [])) + (values.get("mode") != "tenants")
    for workload in workloads:
        pod, labels = workload["spec"]["template"]["spec"], workload["metadata"]["labels"]
        if workload["kind"] == "Service":
            # Knative's webhook refuses a longer time, and this field.
            assert 300 <= pod.pop("timeoutSeconds") <= 600
            assert "fsGroupChangePolicy" not in pod.get("securityContext", {})
            admitted(json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": pod}))
        else:
            assert pod["terminationGracePeriodSeconds"] > 300
        assert {
            volume["persistentVolumeClaim"]["claimName"]
            for volume in pod["volumes"]
            if "persistentVolumeClaim" in volume
        } <= claims
        started = container(binary, folder, pod, objects)
        assert values.get("env", {}).items() <= started.env.items()
        started.start_and_stop()
        if labels["app.kubernetes.io/component"] == "tenant":
            assert not any(name.startswith(("MUAZ_MASTER", "MUAZ_AUTH")) for name in started.env)
            listed = json.loads(run([binary, "scopes", "list", "--json"], env=started.env))
            names = {f"muaz-{found['dns_name']}": found["scope"] for found in listed}
            assert names[workload["metadata"]["name"]] == started.env["MUAZ_SCOPE"] in SCOPES


def check_jobs(binary: Path, folder: Path) -> None:
    for values in (ACCEPTED["the hub with an autoscaler"], ACCEPTED["tenants on Knative"], DATABASE | KEYS):

        def job(values: Json = values, **job: str) -> Container:
            objects = admitted(run(TEMPLATE, json.dumps(values | {"job": {"scope": SCOPES[0], **job}})))
            [pod] = (found["spec"]["template"]["spec"] for found in objects if found["kind"] == "Job")
            return container(binary, folder, pod, objects)

        doctor, count, purge = (
            job(command="doctor"),
            job(command="purge-scope"),
            job(command="purge-scope", confirm=SCOPES[0]),
        )
        run([binary, "config", "set", "network", "none"], env=doctor.env)
        assert SCOPES[0] in attempt([*doctor.command, "--offline"], env=doctor.env).stdout
        assert run(count.command, env=count.env).startswith("Would erase")
        assert not any("KEY" in name for name in purge.env)
        assert ("MUAZ_WORKSPACES" in purge.env) == (values.get("mode") == "hub")
    assert run(purge.command, env=purge.env).startswith("Erased")


def check_release() -> None:
    """An upgrade works, and one that still names a Job does not run it."""
    run(["helm", "install", "muaz", "helm"])
    run(["helm", "upgrade", "muaz", "helm", "--set", "pins.network=none"])
    purge = ["--set", "job.command=purge-scope,job.confirm=local"]
    assert "no part of a release" in attempt(["helm", "upgrade", "muaz", "helm", *purge]).stderr
    assert run(["kubectl", "get", "jobs", "-o", "name"]) == ""
    job = run(
        [*TEMPLATE, "--show-only", "templates/job.yaml", *purge], run(["helm", "get", "values", "muaz", "-o", "yaml"])
    )
    run(["kubectl", "create", "-f", "-"], job)
    run(["helm", "uninstall", "muaz"])
    assert "muaz-workspace" in run(["kubectl", "get", "pvc", "-o", "name"])


def main(binary: Path) -> None:
    run(["helm", "lint", "--strict", "helm"])
    for values, words in REFUSED:
        ran = attempt(TEMPLATE, json.dumps(values))
        assert ran.returncode != 0 and words in ran.stderr, f"{values}: {ran.stderr}"
    passed(f"the chart refuses {len(REFUSED)} mistakes")
    with TemporaryDirectory() as folder, api_server(Path(folder)):
        for name, values in ACCEPTED.items():
            check_mode(binary, Path(mkdtemp(dir=folder)), values)
            passed(f"chart: {name}")
        check_jobs(binary, Path(folder))
        passed("chart: the Jobs")
        check_release()
        passed("chart: install, upgrade and uninstall")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
