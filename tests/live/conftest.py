"""One real control plane for all of these tests. Its fake kubelet runs pods only on fake nodes."""

import json
import subprocess
from itertools import count

import pytest
import yaml

from gangline.sandbox import crds
from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.support.chart import rendered
from tests.support.cluster import Cluster, Serve
from tests.support.commands import eventually

_numbers = count()


@pytest.fixture(scope="session")
def folder(binaries, tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("sandbox"))
    with sandbox(folder, binaries, Plan([], scheduler=False)):
        yield folder


@pytest.fixture
def cluster(folder):
    cluster = Cluster(folder, f"test-{next(_numbers)}")
    cluster.add_namespace(cluster.namespace)
    yield cluster
    cluster.clean()
    # A `serve` that is killed leaves its placeholders to the next.
    ours = "labelSelector=gangline.dev/asks-nodes-for"
    cluster.call("DELETE", f"/api/v1/namespaces/kube-system/pods?{ours}")


@pytest.fixture
def dra(cluster):
    if not cluster.call("GET", "/apis/resource.k8s.io/v1", allow=[404]):
        pytest.skip("this API server does not serve resource.k8s.io/v1")


@pytest.fixture
def serve(cluster, tmp_path):
    started = []

    def start(*flags, kubeconfig=cluster.folder.kubeconfig, address=None):
        log = tmp_path / f"serve-{len(started)}.log"
        started.append(Serve(kubeconfig, log, *flags, address=address))
        eventually(lambda: started[-1].fetch("/readyz"))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        assert "Traceback" not in each.log.read_text(), each.log.read_text()


@pytest.fixture
def uninstall(cluster):
    """Takes one of the sandbox's own CRDs away, for the length of the test."""
    own, removed = {crd["metadata"]["name"]: crd for crd in crds.definitions()}, {}

    def uninstall(name):
        removed[name] = own[name]
        cluster.delete(own[name])
        eventually(lambda: not cluster.get(own[name]))

    yield uninstall
    for name, crd in list(removed.items()):
        uninstall(name)
        _establish(cluster, crd)


@pytest.fixture
def install(cluster, uninstall, shared):
    """Puts a project's own CRD in the place of the sandbox's."""

    def install(name, loosen=False):
        crd = yaml.load((shared / "corpus" / "crds" / name).read_text(), yaml.CSafeLoader)
        if loosen:
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = {
                "x-kubernetes-preserve-unknown-fields": True
            }
        uninstall(crd["metadata"]["name"])
        _establish(cluster, crd)

    return install


def _establish(cluster, crd):
    cluster.call("POST", cluster.path(crd), crd)
    spec = crd["spec"]
    version = next(each["name"] for each in spec["versions"] if each["storage"])
    path = f"/apis/{spec['group']}/{version}/{spec['names']['plural']}"
    eventually(lambda: cluster.call("GET", path, allow=[404, 429]))


@pytest.fixture
def kube_scheduler(cluster, binaries, tmp_path):
    if not (binaries / "kube-scheduler").exists():
        pytest.skip(f"there is no kube-scheduler in {binaries}")
    connection = {"kubeconfig": str(cluster.folder.kubeconfig), "qps": 1e3, "burst": 999}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": connection,
        "leaderElection": {"leaderElect": False},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    command = [binaries / "kube-scheduler", f"--config={tmp_path}/config.json", "--secure-port=0"]
    started = []
    yield lambda: started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def token(cluster):
    return cluster.token()


@pytest.fixture
def charts_rights(cluster, binaries):
    """For the namespace's own service account."""
    for each in rendered("kube-system", volcanoJobs=True):
        if each["kind"].endswith("WebhookConfiguration"):
            cluster.create(each)
        elif each["kind"].endswith("Role") and not each["metadata"]["name"].endswith(
            ("finder", "caller")
        ):
            cluster.grant(each)
