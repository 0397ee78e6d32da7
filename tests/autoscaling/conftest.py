"""A control plane of its own, whose nodes come and go."""

import pytest

from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.support.cluster import Cluster, Serve
from tests.support.commands import eventually


@pytest.fixture
def cluster(binaries, tmp_path):
    folder = Folder(tmp_path / "sandbox")
    with sandbox(folder, binaries, Plan([], scheduler=False)):
        cluster = Cluster(folder, "work")
        cluster.add_namespace("work")
        yield cluster


@pytest.fixture
def serve(cluster, tmp_path):
    started = []

    def start(*flags):
        log = tmp_path / f"serve-{len(started)}.log"
        names = "--scheduler-name=gangline", "--scheduler-name=volcano"
        started.append(Serve(cluster.folder.kubeconfig, log, *names, *flags))
        eventually(lambda: started[-1].fetch("/readyz"))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        assert "Traceback" not in each.log.read_text(), each.log.read_text()
