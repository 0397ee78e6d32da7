"""docs/moving.md, followed with a real Kueue, and Kueue's own kubectl plugin against Gangline."""

import json
import os
import re
import subprocess
import time
from base64 import b64encode
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from gangline.kube.certificates import Authority
from gangline.sandbox import crds
from gangline.sandbox.children import reserve_port
from tests.support.commands import eventually, running_beside
from tests.support.jobs import KUEUE, cluster_queue, flavor, kueue_job, queued, quota
from tests.support.kueue import (
    API,
    FAKE,
    await_running,
    await_webhook,
    await_workload,
    is_suspended,
)
from tests.support.manifests import node, pod

PROGRAMS = Path(os.environ.get("GANGLINE_OPERATORS_DIR", "/nowhere"))
MANUAL = Path(__file__).parents[2] / "docs" / "moving.md"

pytestmark = pytest.mark.skipif(
    not (PROGRAMS / "kueue").exists(), reason="GANGLINE_OPERATORS_DIR has no kueue"
)


class Kueue:
    """Kueue's controller on loopback. Running it stands for scaling its Deployment to one."""

    def __init__(self, cluster, home):
        self._cluster, self._home, self._running = cluster, home, ExitStack()
        authority, self._port = Authority("kueue"), reserve_port()
        for name, text in zip(("tls.crt", "tls.key"), authority.server("127.0.0.1"), strict=True):
            (home / name).write_bytes(text)
        self._trusted = b64encode(authority.certificate).decode()
        self.webhooks = []
        cluster.add_namespace("kueue-system")
        for path in sorted((PROGRAMS / "manifests" / "kueue").iterdir()):
            for each in filter(None, yaml.load_all(path.read_text(), yaml.CSafeLoader)):
                (self._keep_webhooks if "webhooks" in each else self._install)(each)

    def _client(self, path):
        return {"url": f"https://127.0.0.1:{self._port}{path}", "caBundle": self._trusted}

    def _install(self, crd):
        if crd["spec"]["names"]["kind"] in ("ClusterQueue", "LocalQueue", "Workload"):
            hook = {"clientConfig": self._client("/convert"), "conversionReviewVersions": ["v1"]}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": hook}
        self._cluster.delete(crd)
        eventually(lambda: not self._cluster.get(crd))
        self._cluster.call("POST", crds.PATH, crd)
        served = f"/{API}/{crd['spec']['names']['plural']}"
        if "v1beta2" in (each["name"] for each in crd["spec"]["versions"]):
            eventually(lambda: self._cluster.call("GET", served, allow=[404, 429]))

    def _keep_webhooks(self, item):
        item["metadata"]["name"] = f"kueue-{item['metadata']['name']}"
        for each in item["webhooks"]:
            each["clientConfig"] = self._client(each["clientConfig"]["service"]["path"])
        self.webhooks.append(item)

    def start(self):
        settings = {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "namespace": "kueue-system",
            "internalCertManagement": {"enable": False},
            "webhook": {"host": "127.0.0.1", "port": self._port, "certDir": str(self._home)},
            "metrics": {"bindAddress": "0"},
            "health": {"healthProbeBindAddress": f"127.0.0.1:{reserve_port()}"},
            "leaderElection": {"leaderElect": True, "resourceNamespace": "kueue-system"},
            "integrations": {"frameworks": ["batch/job", "pod"]},
            "featureGates": {"VisibilityOnDemand": False},
        }
        (self._home / "config.yaml").write_text(yaml.safe_dump(settings))
        # Kueue wants a certificate at a fixed path, so it gets an /etc of its own.
        certificate = "mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics"
        certificate += f" && ln -s {self._home} /etc/kueue/metrics/certs"
        kueue = f"exec {PROGRAMS}/kueue --config={self._home}/config.yaml"
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", f"{certificate} && {kueue}"]
        log = self._running.enter_context((self._home / "kueue.log").open("ab"))
        variables = {
            "KUBECONFIG": str(self._cluster.folder.kubeconfig),
            "NAMESPACE": "kueue-system",
        }
        runs = []

        def is_up():
            if not runs or runs[-1].poll() is not None:  # It exits until it discovers its CRDs.
                process = running_beside(command, env=os.environ | variables, stderr=log)
                runs.append(self._running.enter_context(process))
            probe = kueue_job("probe", 1)
            made = self._cluster.call(
                "POST", f"{self._cluster.path(probe)}?dryRun=All", probe, allow=[500]
            )
            return made and made["spec"]["suspend"]

        eventually(is_up, pause=0.5)

    def stop(self):
        self._running.close()


@pytest.fixture
def shell(cluster, binaries):
    variables = os.environ | {"KUBECONFIG": str(cluster.folder.kubeconfig)}
    variables["PATH"] = os.pathsep.join(map(str, (binaries, PROGRAMS, variables["PATH"])))

    def shell(command, **more):
        done = subprocess.run(
            command, shell=True, env=variables | more, capture_output=True, text=True
        )
        assert done.returncode == 0, (command, done.stderr)
        return done.stdout

    return shell


def commands_under(heading):
    section = MANUAL.read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return re.findall("`(kubectl [^`]+)`", section)


def plain(name, gpus, **more):
    made = pod(name, gpus, annotations={"gangline.dev/fake-duration": "1h"}, restartPolicy="Never")
    del made["spec"]["schedulerName"]
    return queued(made, **more)


def test_kueuectl_works_with_no_kueue(cluster, serve, shell):
    serve()
    await_webhook(cluster, kueue_job("probe", 1), lambda made: made["spec"]["suspend"])
    cluster.create(node("n", labels=FAKE))

    def kueuectl(words, **more):
        return shell(f"kueuectl {words} -n {cluster.namespace}", **more)

    kueuectl("version")
    kueuectl("create resourceflavor any")
    kueuectl("create clusterqueue team --nominal-quota any:nvidia.com/gpu=8")
    kueuectl("create localqueue team -c team")
    cluster.create(job := kueue_job("job", 2, 4), kueue_job("next", 1, 8))
    name = await_workload(cluster, "job", Admitted=True)["metadata"]["name"]
    waiting = await_workload(cluster, "next", QuotaReserved=False)["metadata"]["name"]
    pods = await_running(cluster, "job", 2)
    assert pods[0]["metadata"]["name"] in kueuectl("list pods --for job/job")
    rows = {row.split()[0]: row.split()[1:] for row in kueuectl("list workload").splitlines()}
    assert rows[name][:5] == ["job", "job", "team", "team", "ADMITTED"]
    assert "PENDING" in rows[waiting]
    assert waiting not in kueuectl("list workload --for job/job")

    objects = {
        "resourceflavor": "any",
        "clusterqueue": "team",
        "localqueue": "team",
        "workload": name,
    }
    for kind, own in objects.items():
        assert own in kueuectl(f"list {kind}") and own in kueuectl(f"describe {kind} {own}")
        patch = json.dumps({"metadata": {"labels": {"try": "patched"}}})
        kueuectl(f"patch {kind} {own} --type merge -p '{patch}'")
        kueuectl(f"edit {kind} {own}", KUBE_EDITOR="sed -i s/patched/edited/")
        assert "try: edited" in kueuectl(f"get {kind} {own} -o yaml")

    shell(f"kubectl delete job next -n {cluster.namespace}")
    for kind in ("workload", "localqueue", "clusterqueue"):
        kueuectl(f"stop {kind} {objects[kind]}")
        eventually(lambda: is_suspended(cluster, job))
        kueuectl(f"resume {kind} {objects[kind]}")
        eventually(lambda: not is_suspended(cluster, job))
        await_running(cluster, "job", 2)
    kueuectl(f"delete workload {name} --yes")
    eventually(lambda: not cluster.get(job))
    for kind in ("localqueue", "clusterqueue", "resourceflavor"):
        kueuectl(f"delete {kind} {objects[kind]}")


def test_kueue_is_replaced_and_brought_back(
    cluster, serve, kube_scheduler, shell, tmp_path, request
):
    kube_scheduler()
    kueue = Kueue(cluster, tmp_path)
    request.addfinalizer(kueue.stop)
    cluster.create(*kueue.webhooks)
    kueue.start()
    cluster.create(*(node(f"n-{i}", labels=FAKE | {"kind": "a"}) for i in range(4)))
    cluster.create(flavor("a", {"kind": "a"}), *cluster_queue("team", quota({"a": 24})))
    pair = {KUEUE + "pod-group-total-count": "2"}

    def group(name):
        return [plain(f"{name}-{i}", 4, pod_group_name=name, annotations=pair) for i in "ab"]

    def running():
        pods = cluster.list("pods").values()
        live = (p["metadata"] for p in pods if p["status"]["phase"] == "Running")
        return {meta["name"]: meta["uid"] for meta in live if "deletionTimestamp" not in meta}

    def jobs():
        return {name.rpartition("-")[0] for name in running()}

    def submit(*waves):
        """Jobs of one second go by their names, so each name here sorts after the last."""
        for wave in waves:
            cluster.create(*wave)
            name = wave[0]["metadata"]["labels"].get(KUEUE + "pod-group-name")
            eventually(lambda n=name or wave[0]["metadata"]["name"]: await_workload(cluster, n))

    def end(job, then):
        """End a job, and see that just the next in line takes its quota, and all others run on."""
        staying = {name: uid for name, uid in running().items() if not name.startswith(f"{job}-")}
        for name in running().keys() - staying.keys():
            cluster.finish(name)
        wanted = {name.rpartition("-")[0] for name in staying} | {then}
        eventually(lambda: jobs() == wanted and len(running()) == len(staying) + 2)
        assert staying.items() <= running().items()

    submit([kueue_job("old", 2, 4)], group("oldpods"), [kueue_job("lasting", 2, 4)])
    eventually(lambda: len(running()) == 6)
    submit([kueue_job("first", 2, 4)], group("second"), [kueue_job("third", 2, 4)])
    before = running()

    see_versions, rewrite, scale, *handover = commands_under("Leaving Kueue")
    assert "v1beta2" in shell(see_versions) and "--replicas=0" in scale
    shell(rewrite)
    scheduler = serve()
    eventually(lambda: "kueue is alive" in scheduler.log.read_text())
    kueue.stop()
    for command in handover:
        shell(f"cd {tmp_path} && {command}")
    # While Kueue's lease lasts, no webhook would queue a new job.
    assert "kueue.x-k8s.io" not in shell("kubectl get leases -n kueue-system -o name")
    await_webhook(cluster, kueue_job("probe", 1), lambda made: made["spec"]["suspend"])
    assert "kueue is gone" in scheduler.log.read_text()
    assert running() == before

    end("old", then="first")
    end("oldpods", then="second")
    end("first", then="third")
    submit([kueue_job("new", 2, 4)], group("newpods"), [kueue_job("next", 2, 4)])
    time.sleep(1)  # Kueue orders the Workloads of one second by their UIDs.
    submit(group("nextpods"))
    end("second", then="new")
    end("third", then="newpods")
    await_workload(cluster, "newpods", Admitted=True)
    await_workload(cluster, "oldpods", Finished=True)
    assert not any(cluster.list("pods")[f"oldpods-{i}"]["metadata"].get("finalizers") for i in "ab")
    before = running()

    restore, list_ours = commands_under("Going back to Kueue")
    assert "gangline" in shell(list_ours)
    shell(f"cd {tmp_path} && {restore}")
    eventually(lambda: scheduler.log.read_text().count("kueue is alive") == 2)
    kueue.start()
    cluster.create(kueue_job("proof", 1, 0))  # Once this runs, Kueue has seen all the others.
    (proof,) = await_running(cluster, "proof", 1)
    cluster.finish(proof["metadata"]["name"])
    eventually(lambda: running() == before)
    end("new", then="next")
    end("newpods", then="nextpods")
    assert {name: before[name] for name in before if "lasting" in name}.items() <= running().items()
    for each in kueue.webhooks:
        cluster.delete(each)
