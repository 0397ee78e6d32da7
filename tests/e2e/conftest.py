"""Gangline as the chart installs it, on the cluster that cluster.sh has made."""

import json
import os
import subprocess
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from gangline.sandbox import crds
from tests.support.cluster import Cluster
from tests.support.commands import eventually
from tests.support.manifests import GPU

CHART = Path(__file__).parents[2] / "chart"
VALUES = {
    "image": "localhost/gangline:1",
    "imagePullPolicy": "Never",
    "config": {"schedulerNames": ["gangline", "volcano"]},
    "fakeGpus": {"enabled": True, "gpus": 2},
    "forbidBypass": {"enabled": True},
    "resources": {"requests": {"cpu": "50m", "memory": "200Mi"}},
}

_numbers = count()


@pytest.fixture(scope="session")
def system():
    folder = SimpleNamespace(kubeconfig=Path(os.environ["KUBECONFIG"]))
    system = Cluster(folder, "gangline-system")
    system.create(*(crd for crd in crds.definitions() if "volcano" in crd["spec"]["group"]))
    command = ["helm", "install", "gangline", CHART, "-n", system.namespace, "--create-namespace"]
    subprocess.run(
        [*command, "--wait", "--timeout=3m", "-f", "-"],
        input=json.dumps(VALUES).encode(),
        check=True,
    )
    nodes = "/api/v1/nodes"
    eventually(
        lambda: all(
            n["status"]["allocatable"].get(GPU) == "2" for n in system.call("GET", nodes)["items"]
        )
    )
    return system


@pytest.fixture
def cluster(system):
    cluster = Cluster(system.folder, f"test-{next(_numbers)}")
    cluster.add_namespace(cluster.namespace)
    yield cluster
    subprocess.run(["kubectl", "get", "pods,events", "-o", "wide", "-n", cluster.namespace])
    for name in cluster.list("pods"):  # pytest shows all this if the test has failed.
        subprocess.run(["kubectl", "logs", "--prefix", "--tail=25", "-n", cluster.namespace, name])
    for name in system.list("pods"):
        command = ["kubectl", "logs", "-n", system.namespace, name]
        log = subprocess.run(command, capture_output=True, text=True).stdout
        assert "forbidden" not in log and "Traceback" not in log, log
    cluster.call("DELETE", f"/api/v1/namespaces/{cluster.namespace}")
    eventually(
        lambda: not cluster.list("pods") and not any("card" in n for n in system.list("pods"))
    )
