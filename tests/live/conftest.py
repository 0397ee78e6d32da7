"""One real control plane for all of these tests. Its fake kubelet runs pods only on fake nodes."""

from itertools import count

import pytest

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
