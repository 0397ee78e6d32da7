"""One real control plane for all of these tests. Its fake kubelet runs pods only on fake nodes."""

import re
from itertools import count
from pathlib import Path

import pytest
import yaml

from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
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


@pytest.fixture
def serve(cluster, tmp_path):
    started = []

    def start(*flags, kubeconfig=cluster.folder.kubeconfig):
        started.append(Serve(kubeconfig, tmp_path / f"serve-{len(started)}.log", *flags))
        eventually(lambda: started[-1].fetch("/readyz"))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        assert "Traceback" not in each.log.read_text(), each.log.read_text()


@pytest.fixture
def install(cluster, shared):
    installed = []

    def install(name, loosen=False):
        crd = yaml.safe_load((shared / "corpus" / "crds" / name).read_text())
        version = crd["spec"]["versions"][0]
        if loosen:
            version["schema"]["openAPIV3Schema"]["properties"]["spec"] = {
                "x-kubernetes-preserve-unknown-fields": True
            }
        cluster.call("POST", cluster.path(crd), crd)
        installed.append(crd)
        path = f"/apis/{crd['spec']['group']}/{version['name']}/{crd['spec']['names']['plural']}"
        eventually(lambda: cluster.call("GET", path, allow=[404]))

    yield install
    for crd in installed:
        cluster.delete(crd)
        eventually(lambda crd=crd: not cluster.get(crd))


@pytest.fixture
def token(cluster):
    path = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/default/token"
    return cluster.call("POST", path, {"spec": {}})["status"]["token"]


@pytest.fixture
def documented_rights(cluster):
    manual = (Path(__file__).parents[2] / "docs" / "serve.md").read_text()
    for role in yaml.safe_load_all(
        re.search(r"```yaml\n(apiVersion: rbac.*?)```", manual, re.S)[1]
    ):
        cluster.grant(role)
