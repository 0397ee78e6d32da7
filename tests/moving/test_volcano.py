"""A real Volcano is replaced as docs/moving.md says, and then brought back."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from gangline.kube.certificates import new_secret
from gangline.sandbox.children import reserve_port
from gangline.sandbox.crds import read_definitions
from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.support.cluster import Cluster, Serve
from tests.support.commands import eventually
from tests.support.flows import job_flow, job_template
from tests.support.jobs import task, template, volcano_job
from tests.support.manifests import node, resource

FOLDER = Path(os.environ.get("GANGLINE_OPERATORS_DIR", "/nowhere"))
PROGRAMS = ("vc-webhook-manager", "vc-controller-manager", "vc-scheduler")
MANUAL = (Path(__file__).parents[2] / "docs" / "moving.md").read_text()
HOOKS = {"mutate": "MutatingWebhookConfiguration", "validate": "ValidatingWebhookConfiguration"}
JOBS = "apis/batch.volcano.sh/v1alpha1"

pytestmark = pytest.mark.skipif(
    not all((FOLDER / name).exists() for name in PROGRAMS),
    reason=f"GANGLINE_OPERATORS_DIR names no folder with {', '.join(PROGRAMS)}",
)


class Volcano:
    """Its three programs. Only the webhook listens, and on loopback."""

    def __init__(self, cluster, folder):
        self._cluster, self._folder, self._running = cluster, folder, []
        self._port = reserve_port()
        for name, data in new_secret("127.0.0.1").items():
            (folder / name).write_bytes(data)
        self.webhooks = [self._webhook(verb, kind) for verb, kind in HOOKS.items()]

    def start(self):
        self._cluster.create(*self.webhooks)
        lease = ["--leader-elect", "--leader-elect-lease-duration=6s"]
        lease += ["--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=1s"]
        serving = ["--listen-address=127.0.0.1", f"--port={self._port}", "--webhook-url=unused"]
        serving += ["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]
        serving += ["--ca-cert-file=ca.crt", "--enabled-admission=/jobs/mutate,/jobs/validate"]
        for name, flags in zip(PROGRAMS, (serving, lease, lease), strict=True):
            command = [FOLDER / name, f"--kubeconfig={self._cluster.folder.kubeconfig}", *flags]
            with (self._folder / f"{name}.log").open("ab") as log:
                options = {"env": {"DEBUG_SOCKET_DIR": "."}, "stdout": log, "stderr": log}
                self._running.append(subprocess.Popen(command, cwd=self._folder, **options))
        eventually(self.admits_jobs, pause=0.5)

    def admits_jobs(self):
        probe = job("probe", 1)
        path = f"{self._cluster.path(probe)}?dryRun=All"
        return self._cluster.call("POST", path, probe, allow=(400, 500))

    def stop(self):
        while self._running:
            (process := self._running.pop()).terminate()
            process.wait()

    def _webhook(self, verb, kind):
        rule = {"apiGroups": ["batch.volcano.sh"], "apiVersions": ["*"], "resources": ["jobs"]}
        hook = {
            "name": f"{verb}job.volcano.sh",
            "clientConfig": {"url": f"https://127.0.0.1:{self._port}/jobs/{verb}"},
            "rules": [rule | {"operations": ["CREATE"] + ["UPDATE"] * (verb == "validate")}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
        }
        name = f"volcano-admission-service-jobs-{verb}"
        return resource("admissionregistration.k8s.io/v1", kind, name, webhooks=[hook])


@pytest.fixture
def cluster(binaries, shared, tmp_path):
    nodes = [node(f"n-{i}", 24, labels={"gangline.dev/fake": "true"}) for i in range(2)]
    crds = read_definitions([shared / "corpus" / "crds" / "volcano"])
    folder = Folder(tmp_path / "sandbox")
    with sandbox(folder, binaries, Plan(nodes, scheduler=False, crds=crds)):
        cluster = Cluster(folder, "work")
        cluster.add_namespace("work")
        cluster.add_namespace("volcano-system")
        yield cluster


@pytest.fixture
def volcano(cluster, tmp_path):
    yield (volcano := Volcano(cluster, tmp_path))
    volcano.stop()


@pytest.fixture
def serve(cluster, tmp_path):
    started = []

    def start():
        names = "--scheduler-name=gangline", "--scheduler-name=volcano"
        started.append(Serve(cluster.folder.kubeconfig, tmp_path / "serve.log", *names))
        eventually(lambda: started[-1].fetch("/readyz"))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        assert "Traceback" not in each.log.read_text(), each.log.read_text()


def job(name, gpus):
    """Its task has no name and no minimum, and it restarts if it loses a pod."""
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    pods = task("", 2, gpus // 2)
    del pods["name"]
    return volcano_job(
        name,
        pods,
        plugins={"svc": [], "ssh": [], "env": []},
        policies=[{"event": "PodEvicted", "action": "RestartJob"}],
        volumes=[{"mountPath": "/data", "volumeClaim": claim}],
    )


def deployment(name):
    pods = template(duration=None, scheduler="volcano")
    pods["metadata"]["labels"] = labels = {"app": name}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": pods}
    return resource("apps/v1", "Deployment", name, spec=spec)


def volumes(count):
    for number in range(count):
        spec = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}}
        spec["hostPath"] = {"path": "/nowhere"}
        yield resource("v1", "PersistentVolume", f"v-{number}", spec=spec)


class Work:
    """Remembers each pod that has run, and what it was given, until its job is ended."""

    def __init__(self, cluster):
        self._cluster, self._seen = cluster, {}

    def await_running(self, **counts):
        """Exactly these jobs run, with so many pods, and none has lost or changed anything."""

        def running():
            pods = self._cluster.list("pods")
            phases = {name: pod["status"]["phase"] for name, pod in pods.items()}
            owners = [name.split("-")[0] for name, phase in phases.items() if phase == "Running"]
            return {name: owners.count(name) for name in owners} == counts

        eventually(running, pause=0.3)
        now = self._facts()
        assert {key: now.get(key) for key in self._seen} == self._seen
        self._seen = now

    def end(self, name):
        self._seen = {key: fact for key, fact in self._seen.items() if key[1].split("-")[0] != name}
        for pod in self._cluster.list("pods"):
            if pod.startswith(f"{name}-"):
                self._cluster.finish(pod)

    def phases(self):
        states = {name: e.get("status", {}) for name, e in self._cluster.list("jobs", JOBS).items()}
        assert not any(each.get("retryCount") for each in states.values())
        return {name: each.get("state", {}).get("phase") for name, each in states.items()}

    def _facts(self):
        facts, secrets = {}, self._cluster.list("secrets")
        for name, pod in self._cluster.list("pods").items():
            if pod["status"]["phase"] == "Running":
                meta = pod["metadata"]
                keys = secrets.get(f"{name.split('-')[0]}-ssh", {}).get("data", {}).get("id_rsa")
                facts["Pod", name] = meta["uid"], meta.get("deletionTimestamp"), keys
        return facts


def test_volcano_is_replaced_and_brought_back(cluster, volcano, serve, binaries, tmp_path):
    def kubectl(start):
        """Run the manual's command that starts so."""
        command = shlex.split(re.search(rf"(?m)(?:^|`)kubectl ({start}[^`\n]*)", MANUAL)[1])
        login = f"--kubeconfig={cluster.folder.kubeconfig}"
        return subprocess.check_output([binaries / "kubectl", login, *command], text=True)

    work, web = Work(cluster), deployment("web")
    volcano.start()
    cluster.create(*volumes(6), web, job("stays", 8), job("first", 32))
    work.await_running(web=2, stays=2, first=2)
    flow = job_flow("flow", a="", b="a")
    cluster.create(job("second", 32), job_template("a"), job_template("b"), flow)
    work.await_running(web=2, stays=2, first=2, flow=1)

    scheduler = serve()  # The manual installs Gangline first.
    assert volcano.webhooks[0]["metadata"]["name"] in kubectl("get mutating")
    volcano.stop()
    assert not volcano.admits_jobs()
    save_and_delete = " && ".join(re.findall(r"`(kubectl [^`]*volcano-webhooks.yaml)`", MANUAL))
    variables = {
        "KUBECONFIG": cluster.folder.kubeconfig,
        "PATH": f"{binaries}:{os.environ['PATH']}",
    }
    subprocess.run(save_and_delete, shell=True, check=True, cwd=tmp_path, env=variables)
    assert (tmp_path / "volcano-webhooks.yaml").read_text().count("clientConfig:") == 2
    eventually(volcano.admits_jobs)
    cluster.create(job("new", 8))  # While Volcano's lease lasts, no webhook gives it its defaults.
    eventually(lambda: "volcano-controller is gone" in scheduler.log.read_text())

    cluster.create(deployment("api"))
    cluster.patch(web, {"spec": {"replicas": 3}})
    work.await_running(web=3, api=2, stays=2, first=2, new=2, flow=1)
    work.end("first")
    work.end("flow")
    cluster.await_status(flow, runningJobs=["flow-b"])
    work.await_running(web=3, api=2, stays=2, second=2, new=2, flow=1)
    cluster.create(third := job("third", 32))
    eventually(lambda: sum(name.startswith("third") for name in cluster.list("pods")) == 2)

    scheduler.process.terminate()
    scheduler.process.wait()
    kubectl("delete --ignore-not-found")
    volcano.start()

    cluster.patch(deployment("api"), {"spec": {"replicas": 3}})
    work.await_running(web=3, api=3, stays=2, second=2, new=2, flow=1)
    work.end("second")
    work.end("flow")
    work.await_running(web=3, api=3, stays=2, third=2, new=2)
    cluster.await_status(flow, state={"phase": "Succeed"})
    cluster.await_status(third, running=2)
    ended = dict.fromkeys(("first", "second", "flow-a", "flow-b"), "Completed")
    eventually(lambda: work.phases() == ended | dict.fromkeys(("stays", "new", "third"), "Running"))
    work.await_running(web=3, api=3, stays=2, third=2, new=2)

    # Volcano must also be able to restart a job that Gangline began, on the same claim.
    claims, before = cluster.list("persistentvolumeclaims"), cluster.list("pods")["new-default0-0"]
    assert len(claims) == 5
    cluster.delete(before | {"apiVersion": "v1", "kind": "Pod"})
    cluster.await_status(job("new", 8), retryCount=1, running=2)
    (claim,) = (name for name in claims if name.startswith("new"))
    assert claim in json.dumps(cluster.list("pods")["new-default0-0"]["spec"]["volumes"])
