"""The checks of deploy/test-helm: it plays the kubelet for what the API server has stored, with Docker."""

import base64
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

NAME, SCRATCH = sys.argv[1], Path(sys.argv[2])
CHART = str(Path(__file__).with_name("helm"))
PATIENCE_SECONDS = 120
Json = dict[str, Any]


def run(*words: str) -> str:
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def succeeds(*words: str) -> bool:
    return subprocess.run(words, capture_output=True, timeout=PATIENCE_SECONDS).returncode == 0


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.2)


def stored(kind: str, name: str) -> Json:
    found: Json = json.loads(run("kubectl", "get", kind, name, "-o", "json"))
    return found


def secret(name: str, key: str) -> str:
    return base64.b64decode(stored("secret", name)["data"][key]).decode()


class Pod:
    """A container that only waits holds its address, as in Kubernetes."""

    def __init__(self, name: str, template: Json, *aliases: str) -> None:
        self.name, self.spec, self.id = name, template["spec"], f"{NAME}-{name}"
        self.container = self.spec["containers"][0]
        network = ["--network", NAME, "--hostname", name, *(f"--network-alias={one}" for one in aliases)]
        run("docker", "run", "-d", f"--name={self.id}-net", *network, f"{NAME}:mr", "sleep", "infinity")
        addresses = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        self.ip = run("docker", "inspect", "--format", addresses, f"{self.id}-net")
        for container in self.spec.get("initContainers", []):
            run("docker", "run", "--rm", *self.arguments(container))
        run("docker", "run", "-d", f"--name={self.id}", *self.arguments(self.container))

    def variable(self, variable: Json) -> str:
        match variable.get("valueFrom"):
            case {"secretKeyRef": reference}:
                return secret(reference["name"], reference["key"])
            case {"fieldRef": {"fieldPath": path}}:
                return {"metadata.name": self.name, "status.podIP": self.ip}[path]
        return str(variable["value"])

    def folder(self, name: str) -> Path:
        volume: Json = next((one for one in self.spec["volumes"] if one["name"] == name), {})
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = SCRATCH / "volumes" / (claim or f"{self.name}-{name}")
        folder.mkdir(parents=True, exist_ok=True)
        if "configMap" in volume:
            for file, text in stored("configmap", volume["configMap"]["name"])["data"].items():
                (folder / file).write_text(text)
        return folder

    def arguments(self, container: Json) -> list[str]:
        variables = {one["name"]: self.variable(one) for one in container.get("env", [])}
        rights, limits = container["securityContext"], container["resources"].get("limits", {})
        words = [f"--network=container:{self.id}-net", "--security-opt=no-new-privileges"]
        words += [f"--user={rights['runAsUser']}:{rights.get('runAsGroup', 0)}"]
        words += [
            f"--cap-{how}={one}" for how, many in rights.get("capabilities", {}).items() for one in many
        ]
        words += [f"--env={name}={value}" for name, value in variables.items()]
        words += [
            f"--volume={self.folder(one['name'])}:{one['mountPath']}" for one in container["volumeMounts"]
        ]
        words += (
            [f"--memory={limits['memory'].removesuffix('i')}", f"--cpus={limits['cpu']}"] if limits else []
        )
        expanded = [
            re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), word)
            for word in container["command"]
        ]
        return [*words, container["image"], *expanded]

    def is_ready(self) -> bool:
        probes = [probe for name, probe in self.container.items() if name.endswith("Probe")]
        return all(succeeds("docker", "exec", self.id, *probe["exec"]["command"]) for probe in probes)

    def client(self, *words: str) -> str:
        return run("docker", "exec", self.id, "mr-client", *words)

    def nodes(self) -> dict[str, Json]:
        return {node["id"]: node for node in json.loads(self.client("nodes", "--json"))}


def install(release: str, *settings: str) -> tuple[list[Pod], list[Pod]]:
    values = [f"image={NAME}:mr", "nodes.replicas=2", "nodes.resources.limits.cpu=1", *settings]
    flags = [f"--set={value}" for value in values]
    run("helm", "lint", "--strict", CHART, *flags)
    run("helm", "install", release, CHART, *flags)
    token = secret(f"{release}-token", "token")
    run("helm", "upgrade", release, CHART, *flags, "--set=rm.config=[queues.etl]\nweight = 2")
    assert secret(f"{release}-token", "token") == token
    of_rms, of_nodes = (
        stored("statefulset", f"{release}-rm")["spec"],
        stored("deployment", f"{release}-nm")["spec"],
    )
    names = [f"{release}-rm-{number}" for number in range(of_rms["replicas"])]
    rms = [Pod(name, of_rms["template"], f"{name}.{of_rms['serviceName']}.default.svc") for name in names]
    nodes = [Pod(f"{release}-nm-{number}", of_nodes["template"]) for number in range(2)]
    for pod in rms + nodes:
        wait_until(pod.name, pod.is_ready)
    assert "etl" in rms[0].client("queues")
    return rms, nodes


def start_job(pod: Pod) -> str:
    """Each of its two maps waits for the file `go` in the store."""
    fill = "for n in 1 2; do echo a b | mr-client fs put - in/$n; done; mr-client token create ana >/tmp/ana"
    run("docker", "exec", pod.id, "sh", "-ec", fill)
    mapper = "until [ -e /var/lib/mr/store/go ]; do sleep 0.1; done; tr ' ' '\\n'"
    paths = ["-i", "cluster:///in", "-o", "cluster:///out", "--token-file", "/tmp/ana"]
    job = pod.client("submit", "--detach", "--mapper", mapper, "--reducer", "uniq -c", *paths)
    wait_until(
        "the maps", lambda: json.loads(pod.client("status", "--json", job))["map_tasks"]["assigned"] == 2
    )
    return job


def finish_job(pod: Pod, job: str) -> None:
    run("docker", "exec", pod.id, "touch", "/var/lib/mr/store/go")
    pod.client("wait", job)
    assert pod.client("fs", "cat", "out").split() == ["2", "a", "2", "b"]
    assert "retr" not in pod.client("status", job).lower()


def a_node_drains_before_it_stops() -> None:
    (rm,), nodes = install("one")
    assert [(node["memory_mb"], node["vcores"]) for node in rm.nodes().values()] == [(5530, 2)] * 2
    job, leaving = start_job(rm), nodes[0]
    with subprocess.Popen(
        ["docker", "exec", leaving.id, *leaving.container["lifecycle"]["preStop"]["exec"]["command"]]
    ) as hook:
        try:
            wait_until("the drain", lambda: rm.nodes()[f"{leaving.ip}:8041"]["state"] == "draining")
            assert hook.poll() is None
            finish_job(rm, job)
            assert hook.wait(PATIENCE_SECONDS) == 0
        finally:
            hook.kill()
    run("docker", "restart", leaving.id)
    wait_until("its return", lambda: rm.nodes()[f"{leaving.ip}:8041"]["state"] == "running")


def a_job_outlives_the_leader() -> None:
    start = "initdb -U mr -A scram-sha-256 --pwfile=<(echo hush)"
    start += " && echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf"
    database = ["--network", NAME, "--network-alias=db", "--user=postgres", f"{NAME}:postgres"]
    run("docker", "run", "-d", *database, "bash", "-c", f"{start} && exec postgres -h '*' -k /tmp")
    run("kubectl", "create", "secret", "generic", "database", "--from-literal=password=hush")
    settings = ["database.url=postgres://mr@db/postgres?sslmode=disable", "database.passwordSecret=database"]
    rms, _ = install("two", *settings, "nodes.autoscaling.enabled=true")
    assert stored("hpa", "two-nm")["spec"]["metrics"][0]["external"]["metric"]["name"] == "mr_rm_demand"
    logs = [subprocess.run(["docker", "logs", rm.id], capture_output=True, text=True).stderr for rm in rms]
    leader, standby = rms if "leading" in logs[0] else rms[::-1]
    job = start_job(standby)
    run("docker", "rm", "--force", leader.id, f"{leader.id}-net")
    finish_job(standby, job)


def a_store_on_s3_needs_no_volume() -> None:
    flags = [f"--set=image={NAME}:mr", "--set=store.url=s3://bucket/mr", "--set=environmentSecrets={keys}"]
    run("helm", "install", "three", CHART, *flags)
    container = stored("statefulset", "three-rm")["spec"]["template"]["spec"]["containers"][0]
    assert "s3://bucket/mr" in container["command"] and container["envFrom"] == [
        {"secretRef": {"name": "keys"}}
    ]
    assert not succeeds("kubectl", "get", "pvc", "three-store")
    assert not succeeds(
        "helm", "install", "four", CHART, *flags, "--set=database.url=postgres://mr:hush@db/mr"
    )


for check in a_node_drains_before_it_stops, a_job_outlives_the_leader, a_store_on_s3_needs_no_volume:
    print("==", check.__name__.replace("_", " "), flush=True)
    try:
        check()
    except AssertionError:
        for one in run("docker", "ps", "-aq", f"--filter=name={NAME}").split():
            subprocess.run(["docker", "logs", "--tail=20", one], check=False)
        raise
