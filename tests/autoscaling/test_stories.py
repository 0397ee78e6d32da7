"""From zero GPU nodes and back, with real autoscalers and with the sandbox's own growing pools."""

import json
import socket
from contextlib import contextmanager

import pytest

from gangline.dialects.core.objects import NODE
from gangline.sandbox.folder import Folder
from tests.autoscaling import autoscalers
from tests.autoscaling.autoscalers import MODEL, MOST_NODES, POOLS, PROGRAMS
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.jobs import cluster_queue, flavor, kueue_job, quota, task, volcano_job
from tests.support.manifests import GPU, job, pod, queue, volcano_queue

_PATIENCE = 180


def _supplied(start, program):
    has_network = any(name.startswith(("e", "w")) for _, name in socket.if_nameindex())
    marks = [
        pytest.mark.skipif(not (PROGRAMS / program).exists(), reason=f"there is no {program}"),
        pytest.mark.skipif(has_network, reason="this needs `make test-operators`"),
    ]
    return pytest.param(start, marks=marks, id=start.__name__)


@contextmanager
def nodes_ever_seen(cluster):
    """A list that has, after the block, each node that was there at any time in it."""
    listing, names = cluster.call("GET", "/api/v1/nodes"), []
    yield names
    since = listing["metadata"]["resourceVersion"]
    changed = [each["object"] for each in cluster.changes(NODE, since)]
    names += {each["metadata"]["name"] for each in listing["items"] + changed}


def nodes_of(cluster):
    return {
        each["metadata"]["name"]: each for each in cluster.call("GET", "/api/v1/nodes")["items"]
    }


def await_bound(cluster, prefix, count):
    def own():
        bound = {pod: node for pod, node in cluster.bound().items() if pod.startswith(prefix)}
        return len(bound) >= count and bound

    return eventually(own, _PATIENCE, pause=0.25)


def check_story(cluster):
    cluster.create(volcano_queue("v"), queue("capped", cap={GPU: 16}))
    cluster.create(flavor("any"), *cluster_queue("team", quota({"any": 16})))
    jobs = [
        volcano_job("volcano", task("w", 2, 8), queue="v", schedulerName="volcano"),
        kueue_job("kueue", 2, 8),
        pod("model", 8, annotations={"gangline.dev/gpu-models": "L4"}),
    ]
    cluster.create(*jobs)
    for name, pods in {"volcano": 2, "kueue": 2, "model": 1}.items():
        await_bound(cluster, name, pods)
    assert nodes_of(cluster)[cluster.bound()["model"]]["metadata"]["labels"][MODEL] == POOLS["l4"]
    eventually(lambda: len(nodes_of(cluster)) == 5, _PATIENCE, pause=0.25)

    with nodes_ever_seen(cluster) as seen:
        sweep = job("many", 6, 8, annotations={"gangline.dev/sweep": "true"}, queue="capped")
        cluster.create(*(capped := [sweep, job("huge", 3, 8, queue="capped")]))
        await_bound(cluster, "many", 2)
        for manifest in capped + jobs:
            cluster.call("DELETE", cluster.address(manifest), {"propagationPolicy": "Background"})
        eventually(lambda: not nodes_of(cluster), _PATIENCE, pause=0.25)
    assert len(seen) == 5 + 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "autoscaler",
    [
        _supplied(autoscalers.cluster_autoscaler, "cluster-autoscaler"),
        _supplied(autoscalers.cluster_autoscaler_with_requests, "cluster-autoscaler"),
        _supplied(autoscalers.karpenter, "karpenter-kwok"),
    ],
)
def test_a_real_autoscaler_makes_just_the_nodes_that_jobs_can_use(cluster, serve, autoscaler):
    with autoscaler(cluster):
        serve()
        check_story(cluster)


@pytest.mark.slow
def test_the_sandbox_makes_just_the_nodes_that_jobs_can_use(binaries, tmp_path):
    common = {"minNodes": 0, "maxNodes": MOST_NODES, "scaleUpDelay": 1, "scaleDownDelay": 2}
    pools = [
        {"name": name, "gpuModel": f"NVIDIA-{name.upper()}", "labels": {MODEL: label}, **common}
        for name, label in POOLS.items()
    ]
    (described := tmp_path / "cluster.json").write_text(json.dumps({"pools": pools}))
    folder = Folder(tmp_path / "sandbox")
    gangline_json("sandbox", "up", "--instant", "--dir", folder.path, "--cluster", described)
    try:
        check_story(Cluster(folder))
    finally:
        gangline("sandbox", "down", "--dir", folder.path)
