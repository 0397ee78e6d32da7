"""Shares of a GPU, and GPUs that are asked for by resource claim."""

import random

from bench.cliffs.objects import (
    bystanders_node,
    fillers,
    manifest,
    nodes,
    owned,
    pod,
    relabelled,
)
from bench.cliffs.scene import Scene, at_once, case, each_comes, each_goes

_DRA, _DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"


def _sharers(count):
    """Nearly every pod asks for a different amount of GPU memory."""
    rng = random.Random(1)
    amounts = (f"{rng.randrange(2000, 60000)}Mi" for _ in range(count))
    return [
        pod(f"share-{index}", 0, annotations={"gangline.dev/gpu-memory": amount})
        for index, amount in enumerate(amounts)
    ]


@case(1000, "shares")
def shares(n):
    pods = _sharers(n + 10)
    return Scene(
        nodes(500),
        [
            at_once("the pods come", pods[:n], bound=n),
            each_comes("one more comes", pods[n:], bound=10),
        ],
    )


@case(1000, "shares")
def shares_wait(n):
    """The nodes are full. Each of the 24 cards that are then freed takes at least one share."""
    running = fillers(range(500), each=1, gpus=8)
    rest = range(n - 24 + 1)
    return Scene(
        nodes(500) + running,
        [
            at_once("the pods come", _sharers(n), waiting=n),
            each_goes("a job ends", running[:3], bound=range(24, n + 1), waiting=rest),
            each_comes("a node's label changes", relabelled(1), waiting=rest),
        ],
    )


def _selectors(expression):
    return [{"cel": {"expression": expression}}]


def _slice(node_name):
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "type": {"string": "gpu"},
                "uuid": {"string": f"GPU-{node_name}-{index}"},
                "productName": {"string": "H100"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for index in range(8)
    ]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": _DRIVER, "nodeName": node_name, "pool": pool, "devices": devices}
    return manifest(_DRA, "ResourceSlice", node_name, spec=spec)


def _device_nodes(count):
    is_gpu = f"device.driver == '{_DRIVER}' && device.attributes['{_DRIVER}'].type == 'gpu'"
    return [
        *nodes(count, gpus=0),
        *(_slice(f"n{index}") for index in range(count)),
        manifest(_DRA, "DeviceClass", _DRIVER, spec={"selectors": _selectors(is_gpu)}),
    ]


def _one_gpu_of(gib):
    is_large = f"device.capacity['{_DRIVER}'].memory.compareTo(quantity('{gib}Gi')) >= 0"
    exactly = {"deviceClassName": _DRIVER, "count": 1, "selectors": _selectors(is_large)}
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}


def _claimants(prefix, gibs):
    """For each amount of memory, a claim and a pod that names it."""
    wanted = {f"{prefix}-{index}": gib for index, gib in enumerate(gibs)}
    claims = [
        manifest(_DRA, "ResourceClaim", n, spec=_one_gpu_of(gib)) for n, gib in wanted.items()
    ]
    pods = [pod(n, 0, resourceClaims=[{"name": "gpu", "resourceClaimName": n}]) for n in wanted]
    return claims + pods


def _wait_for_cpu(objects, waiting):
    """The pods would find devices on each of 200 nodes, but no CPU."""
    busy = fillers(range(200), each=1, gpus=0, cpu="96")
    return Scene(
        [*_device_nodes(200), *busy, bystanders_node(200)],
        [
            at_once("the claims come", objects, waiting=waiting),
            each_comes("a node's label changes", relabelled(1, gpus=0), waiting=waiting),
        ],
    )


@case(100, "nodes")
def dra(n):
    return Scene(
        _device_nodes(n),
        [
            at_once("20 claims with new selectors", _claimants("a", range(10, 30)), bound=20),
            at_once("20 with the same selectors", _claimants("b", range(10, 30)), bound=20),
            at_once("20 with one selector", _claimants("c", [10] * 20), bound=20),
        ],
    )


@case(200, "claims")
def dra_waits(n):
    return _wait_for_cpu(_claimants("a", [10] * n), waiting=n)


@case(200, "claims")
def dra_templates(n):
    """Kubernetes has made each pod's claim from one template."""
    spec = _one_gpu_of(10)
    template = manifest(_DRA, "ResourceClaimTemplate", "gpu", spec={"spec": spec})
    pods, claims = [], []
    for name in (f"a-{index}" for index in range(n)):
        user = pod(name, 0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
        user["status"] = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
        pods.append(user)
        claims.append(owned(manifest(_DRA, "ResourceClaim", name, spec=spec), user))
    return _wait_for_cpu([template, *pods, *claims], waiting=n)
