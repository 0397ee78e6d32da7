"""The real TorchX, with its own `kubernetes` scheduler."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.commands import eventually
from tests.support.manifests import node

TORCHX = Path(__file__).parents[3] / ".venv" / "torchx" / "bin" / "torchx"


@pytest.fixture
def cluster(folder):
    """`torchx list` looks only in the namespace that the sandbox's kubeconfig names."""
    cluster = Cluster(folder)
    yield cluster
    cluster.clean()


@pytest.fixture
def torchx(cluster, tmp_path):
    if not TORCHX.exists():
        pytest.skip(f"there is no {TORCHX}; `make test` installs it")
    environment = os.environ | {"KUBECONFIG": str(cluster.folder.kubeconfig), "HOME": str(tmp_path)}

    def torchx(*arguments):
        result = subprocess.run(
            [TORCHX, *arguments],
            capture_output=True,
            text=True,
            env=environment,
            cwd=tmp_path,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    def run(*arguments):
        options = f"queue=default,namespace={cluster.namespace}"
        said = torchx("run", "-s", "kubernetes", "-cfg", options, "--workspace", "", *arguments)
        return next(line for line in said.splitlines() if line.startswith("kubernetes://"))

    torchx.run = run
    return torchx


def test_torchx_submits_describes_lists_waits_reads_logs_and_cancels(cluster, serve, torchx):
    serve("--scheduler-name=volcano")
    cluster.create(*(node(name, labels={"gangline.dev/fake": "true"}) for name in "ab"))
    ddp = ("dist.ddp", "-j", "2x8", "--gpu", "8", "--script", "train.py")
    first = torchx.run(*ddp)
    eventually(lambda: len(cluster.bound()) == 2)
    for pod in cluster.bound():
        cluster.annotate(pod, "fake-duration", "1h")
    second = torchx.run(*ddp)

    listed = {
        line.split()[0]: line.split()[1]
        for line in torchx("list", "-s", "kubernetes").splitlines()
        if "://" in line
    }
    assert listed == {first: "RUNNING", second: "PENDING"}
    assert "'num_replicas': 2" in torchx("describe", first)
    assert torchx("log", first).count("a fake node") == 2

    torchx("cancel", first)
    eventually(
        lambda: (
            cluster.list("pods")
            and all(second.rpartition(":")[2] in pod for pod in cluster.bound())
        )
    )
    assert "SUCCEEDED" in torchx.run("--wait", *ddp) + torchx("status", second)
    jobs = cluster.list("jobs", "apis/batch.volcano.sh/v1alpha1").values()
    assert [job["status"]["state"]["phase"] for job in jobs] == ["Completed"] * 2
    cluster.made += jobs
