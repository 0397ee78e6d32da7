"""From zero GPU nodes and back, with real autoscalers and with the sandbox's own growing pools."""

import socket
from contextlib import contextmanager

import pytest

from gangline.dialects.core.objects import NODE
from tests.autoscaling import autoscalers
from tests.autoscaling.autoscalers import MODEL, POOLS, PROGRAMS
from tests.support.commands import eventually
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
    sweep = job("many", 6, 8, annotations={"gangline.dev/sweep": "true"}, queue="capped")
    jobs = [
        volcano_job("volcano", task("w", 2, 8), queue="v", schedulerName="volcano"),
        kueue_job("kueue", 2, 8),
        pod("model", 8, annotations={"gangline.dev/gpu-models": "L4"}),
        sweep,
        job("huge", 3, 8, queue="capped"),
    ]
    with nodes_ever_seen(cluster) as made:
        for manifest, pods in zip(jobs, (2, 2, 1, 2, 0), strict=True):
            cluster.create(manifest)
            if pods:
                await_bound(cluster, manifest["metadata"]["name"], pods)
        assert (
            nodes_of(cluster)[cluster.bound()["model"]]["metadata"]["labels"][MODEL] == POOLS["l4"]
        )
        assert len(cluster.bound()) == 7
        for manifest in jobs[::-1]:
            cluster.call("DELETE", cluster.address(manifest), {"propagationPolicy": "Foreground"})
        eventually(lambda: not nodes_of(cluster), _PATIENCE, pause=0.25)
    assert len(made) == 7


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
