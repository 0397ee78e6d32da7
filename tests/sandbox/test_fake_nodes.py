"""Fake nodes, through the real kubectl. Pods name their node, so no scheduler takes part."""

import subprocess

import pytest

from gangline.sandbox.folder import Folder
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.manifests import container, node, pod


@pytest.fixture(scope="module")
def cluster(binaries, tmp_path_factory):
    path = tmp_path_factory.mktemp("sandbox")
    gangline_json("sandbox", "up", "--instant", "--dir", path, "--nodes", 10, "--no-scheduler")
    yield Cluster(Folder(path))
    gangline("sandbox", "down", "--dir", path)


@pytest.fixture
def kubectl(cluster, binaries, tmp_path):
    flags = [f"--kubeconfig={cluster.folder.kubeconfig}", f"--cache-dir={tmp_path}"]
    return lambda *words: subprocess.check_output([binaries / "kubectl", *flags, *words], text=True)


def await_phase(cluster, manifest, phase):
    return eventually(lambda: (s := cluster.get(manifest)["status"])["phase"] == phase and s)


def test_nodes_are_ready_and_labelled_as_by_the_gpu_operator(kubectl):
    labels = "nvidia.com/gpu.product,nvidia.com/gpu.memory,gangline.dev/rack"
    rows = [
        row.split() for row in kubectl("get", "nodes", "--no-headers", "-L", labels).splitlines()
    ]
    assert [row[1] for row in rows] == ["Ready"] * 10
    assert rows[9][-3:] == ["NVIDIA-H100-80GB-HBM3", "81559", "h100-rack-1"]


def test_a_pod_gets_ready_logs_that_it_is_fake_and_ends_after_its_sleep(cluster, kubectl):
    sleeper = container(command=["sleep", "4"])
    manifest = pod("sleeper", nodeName="h100-0", restartPolicy="Never", containers=[sleeper])
    cluster.create(manifest)
    await_phase(cluster, manifest, "Running")

    lines = kubectl("logs", "--follow", "sleeper").splitlines()
    assert "no container really runs" in lines[0]
    assert lines[1:] == ["[fake] exited with code 0"]
    await_phase(cluster, manifest, "Succeeded")


def test_a_pod_fails_at_its_end_or_on_request(cluster, kubectl):
    notes = {"gangline.dev/fake-duration": "100ms", "gangline.dev/fake-exit-code": "3"}
    doomed, service = (
        pod("doomed", annotations=notes, nodeName="h100-1"),
        pod("svc", nodeName="h100-1"),
    )
    cluster.create(doomed, service)
    (status,) = await_phase(cluster, doomed, "Failed")["containerStatuses"]
    assert status["state"]["terminated"]["exitCode"] == 3

    kubectl("wait", "--for=condition=Ready", "pod/svc")
    kubectl("annotate", "pod", "svc", "gangline.dev/fake-fail=true")
    await_phase(cluster, service, "Failed")


def test_a_pod_that_does_not_fit_is_rejected_until_room_is_freed(cluster, kubectl):
    first = pod("first", 8, nodeName="h100-2")
    cluster.create(first)
    misfits = {
        "UnexpectedAdmissionError": pod("gpu", 1, nodeName="h100-2"),
        "OutOfcpu": pod("cpu", cpu=1000, nodeName="h100-2"),
        "NodeAffinity": pod("selector", nodeName="h100-2", nodeSelector={"no": "where"}),
    }
    for reason, manifest in misfits.items():
        cluster.create(manifest)
        assert await_phase(cluster, manifest, "Failed")["reason"] == reason

    kubectl("delete", "pod", "first", "--timeout=20s")
    cluster.create(second := pod("second", 8, nodeName="h100-2"))
    await_phase(cluster, second, "Running")


def test_a_node_that_a_user_adds_comes_alive(cluster, kubectl):
    waiting = pod("early", nodeName="added")
    cluster.create(waiting, node("added", labels={"gangline.dev/fake": "true"}))
    kubectl("wait", "--for=condition=Ready", "node/added", "pod/early")
    assert "[fake]" in kubectl("logs", "early")
    cluster.delete(node("added"))
