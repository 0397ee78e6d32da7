"""Models, slices and shares."""

import pytest

from gangline.dialects.core.store import Store
from gangline.dialects.webhook.mutation import mutated
from tests.support.jobs import kai_queue
from tests.support.manifests import GPU, container, gang, node, pod, queue
from tests.support.world import World

G, N = "gangline.dev/", "nvidia.com/"


def gpu_node(name, product="H100", mib=80000, gpus=8, labels=(), **fields):
    own = {N + "gpu.product": product, N + "gpu.memory": str(mib), G + "fake": "true"}
    return node(name, gpus, labels=own | dict(labels), **fields)


def asking(name, *requests, init=(), **fields):
    containers = [container(f"c{i}", each) for i, each in enumerate(requests)]
    return pod(name, containers=containers, initContainers=list(init), **fields)


FLEET = [
    gpu_node("a10", "NVIDIA-A10", 23028),
    gpu_node("a100", "NVIDIA-A100-SXM4-40GB", 40960),
    *(gpu_node(f"h{i}", "NVIDIA-H100-80GB-HBM3", 81559) for i in range(2)),
]


@pytest.mark.parametrize(
    ("notes", "pods", "expected"),
    [
        ({G + "gpu-models": "a100"}, 1, ["a100"]),
        ({G + "gpu-models": "A10"}, 2, []),
        ({G + "gpu-models": "A100, H100"}, 2, ["h0", "h1"]),
        ({G + "min-gpu-memory": "40Gi"}, 3, []),
        ({G + "min-gpu-memory": "40Gi", G + "mix-gpu-models": "true"}, 3, ["a100", "h0", "h1"]),
        ({N + "use-gputype": "a10"}, 2, ["a10", "a100"]),
        ({N + "nouse-gputype": "A10,T4"}, 2, ["h0", "h1"]),
    ],
)
def test_a_gang_gets_one_of_the_models_that_it_accepts(notes, pods, expected):
    world = World(*FLEET, *gang("g", pods, 8, annotations=notes))
    assert sorted(world.decide().values()) == expected


TIME_SLICED = gpu_node("n", "Tesla-T4-SHARED", gpus=8, labels={N + "gpu.replicas": "4"})


def test_a_job_that_wants_whole_gpus_gets_no_slices():
    world = World(TIME_SLICED, pod("p", 1))
    assert world.decide() == {}
    assert "1 node with slices in place of whole GPUs" in str(world.reason("p"))


@pytest.mark.parametrize(
    ("host", "resource", "fields", "milli"),
    [
        (TIME_SLICED, GPU, {"annotations": {G + "gpu-slices": "true"}}, 250),
        (TIME_SLICED, GPU, {"nodeSelector": {N + "gpu.product": "Tesla-T4-SHARED"}}, 250),
        (
            gpu_node("n", gpus=0, labels={N + "gpu.replicas": "5"}, resources={GPU + ".shared": 9}),
            GPU + ".shared",
            {},
            200,
        ),
        (gpu_node("n", resources={N + "mig-2g.20gb": 9}), N + "mig-2g.20gb", {}, 285),
        (gpu_node("n", "A30-MIG-1g.6gb"), GPU, {"annotations": {G + "gpu-slices": "true"}}, 250),
    ],
)
def test_quota_charges_a_slice_as_its_part_of_a_card(host, resource, fields, milli):
    pods = [asking(f"p{i}", {resource: 1}, **fields) for i in range(8)]
    world = World(host, queue("default", cap={GPU: 1}), *pods)
    assert (len(world.decide()), world.used("default")[GPU]) == (
        1000 // milli,
        1000 // milli * milli,
    )
    assert world.reason("p7").code == "OverQuota"


@pytest.mark.parametrize(
    ("manifest", "milli"),
    [
        (pod("p", annotations={G + "gpu-memory": "20000Mi", G + "gpu-count": "3"}), 750),
        (pod("p", annotations={"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2"}), 1000),
        (pod("p", annotations={"gpu-memory": "8000"}), 100),
        (asking("p", {GPU: 2, N + "gpumem": 4000, N + "gpucores": 30}), 100),
        (asking("p", {N + "gpumem-percentage": 30}), 300),
        (asking("p", {GPU: 2, N + "gpucores": 30}), 2000),
        (asking("p", {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 40000}), 500),
    ],
)
def test_each_spelling_is_charged_alike_with_and_without_the_webhook(manifest, milli):
    for each in (manifest, mutated(manifest, Store(), ["gangline"])):
        world = World(gpu_node("n"), each)
        assert (world.decide(), world.used("default")[GPU]) == ({"p": "n"}, milli)


@pytest.mark.parametrize(
    ("mib", "priority_class", "runs"),
    [(6000, "build", False), (6000, "train", True), (5000, "build", True)],
)
def test_c15_a_share_counts_on_each_of_its_cards(mib, priority_class, runs):
    notes = {"gpu-memory": str(mib), "gpu-fraction-num-devices": "2"}
    labels = {"kai.scheduler/queue": "a", "priorityClassName": priority_class}
    manifest = pod("p", labels=labels, annotations=notes)
    assert (
        bool(World(gpu_node("n", mib=10000, gpus=2), kai_queue("a", 1), manifest).decide()) == runs
    )


@pytest.mark.parametrize("init", [[], [container("init")]])
@pytest.mark.parametrize(("mib", "runs"), [(24000, False), (32000, True)])
def test_c19_every_container_counts_whatever_comes_before_it(init, mib, runs):
    manifest = asking("p", *[{GPU: 1, N + "gpumem-percentage": 40}] * 2, init=init)
    world = World(
        gpu_node("n", mib=40000, gpus=1), queue("default", cap={GPU: mib / 40000}), manifest
    )
    assert bool(world.decide()) == runs


def test_on_a_real_node_a_pod_that_missed_the_webhook_waits():
    sharer = pod("p", annotations={G + "gpu-fraction": "0.5"})
    world = World(node("real"), sharer)
    assert (world.decide(), "needs Gangline's webhook" in str(world.reason("p"))) == ({}, True)


def test_check_says_that_a_share_is_not_enforced(files):
    for manifest in (pod("p", annotations={"gpu-fraction": "0.5"}), asking("p", {N + "gpumem": 9})):
        assert "only booked" in files.said("approximated", manifest)
