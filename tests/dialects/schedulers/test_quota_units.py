"""A limit that is written in another project's units binds in those units."""

import pytest

from gangline.dialects.core.store import Store
from gangline.dialects.webhook.mutation import mutated
from gangline.model.quota import REQUESTED_GPUS
from tests.support.jobs import KUEUE, cluster_queue, flavor, kai_queue, quota
from tests.support.manifests import GPU, container, node, pod, queue, resource, volcano_queue
from tests.support.world import World

G, N, V = "gangline.dev/", "nvidia.com/", "volcano.sh/"
PRODUCT, MIG = N + "gpu.product", N + "mig-1g.5gb"


def host(product="H100", gpus=8, labels=(), name="n", mib=80000, **fields):
    own = {PRODUCT: product, N + "gpu.memory": str(mib), G + "fake": "true", **dict(labels)}
    return node(name, gpus, labels=own, **fields)


SLICED = {
    "mig": host("A100-MIG-1g.5gb", 14),
    "time": host("T4-SHARED", 16, {N + "gpu.replicas": "4"}),
}


def pods(requests, labels, count=8, prefix="p", notes=()):
    containers = [container(requests=requests)]
    notes = {G + "gpu-slices": "true", **dict(notes)}
    return [
        pod(f"{prefix}{i}", labels=labels, annotations=notes, containers=containers)
        for i in range(count)
    ]


def yunikorn(**resources):
    queues = ", ".join(f"{{name: {name}, resources: {each}}}" for name, each in resources.items())
    text = f"partitions: [{{name: default, queues: [{{name: root, queues: [{queues}]}}]}}]"
    made = resource("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": text})
    made["metadata"]["namespace"] = "yunikorn"
    return made


def limited(project, name, most):
    """The objects that limit queue `q` to so much of a resource, and the labels of its pods."""
    return {
        "kueue": (
            [flavor("f"), *cluster_queue("q", quota({"f": most}, (name,)))],
            {KUEUE + "queue-name": "q"},
        ),
        "volcano": ([volcano_queue("q", capability={name: most})], {G + "queue": "q"}),
        "yunikorn": ([yunikorn(q={"max": {name: most}})], {"yunikorn.apache.org/queue": "root.q"}),
        "kai": ([kai_queue("q", limit=most)], {"kai.scheduler/queue": "q"}),
        "own": ([queue("q", cap={name: most})], {G + "queue": "q"}),
    }[project]


@pytest.mark.parametrize("form", SLICED)
@pytest.mark.parametrize(
    ("project", "running"), [("kueue", 2), ("volcano", 2), ("yunikorn", 2), ("kai", 2), ("own", 8)]
)
def test_an_imported_limit_counts_requests_and_our_own_counts_cards(form, project, running):
    objects, labels = limited(project, GPU, 2)
    assert len(World(SLICED[form], *objects, *pods({GPU: 1}, labels)).decide()) == running


@pytest.mark.parametrize("project", ["kueue", "volcano", "yunikorn"])
def test_a_limit_on_a_mig_profile_counts_its_requests(project):
    objects, labels = limited(project, MIG, 3)
    world = World(host(gpus=0, resources={MIG: 14}), *objects, *pods({MIG: 1}, labels))
    assert len(world.decide()) == 3


def test_a_mig_profile_does_not_count_against_an_imported_limit_on_gpus():
    objects, labels = limited("volcano", GPU, 0)
    world = World(host(gpus=0, resources={MIG: 14}), *objects, *pods({MIG: 1}, labels))
    assert len(world.decide()) == 8


@pytest.mark.parametrize(("named", "running"), [("A100-MIG-1g.5gb", 1), (None, 0)])
def test_a_flavor_that_names_a_sliced_product_accepts_slices(named, running):
    world = World(
        SLICED["mig"],
        flavor("f", {PRODUCT: named} if named else {}),
        *cluster_queue("q", quota({"f": 2})),
        pod("p", 1, labels={KUEUE + "queue-name": "q"}),
    )
    assert len(world.decide()) == running


VGPU = {V + "vgpu-number": 2, V + "vgpu-memory": 1000, V + "vgpu-cores": 10}
HAMI = {GPU: 2, N + "gpumem": 1000, N + "gpucores": 10}


@pytest.mark.parametrize("has_webhook", [False, True])
@pytest.mark.parametrize(
    ("project", "requests", "name", "most", "running"),
    [
        ("volcano", VGPU, V + "vgpu-number", 6, 3),
        ("volcano", VGPU, V + "vgpu-memory", 4000, 2),  # On each of two cards.
        ("volcano", VGPU, V + "vgpu-cores", 100, 5),
        ("volcano", {V + "vgpu-number": 1}, V + "vgpu-number", 3, 3),
        ("volcano", {V + "vgpu-number": 1}, V + "vgpu-memory", 160000, 2),
        ("volcano", {V + "vgpu-memory-percentage": 10}, V + "vgpu-memory", 24000, 3),
        ("volcano", {V + "vgpu-memory-percentage": 50}, GPU, 2, 4),
        ("kueue", VGPU, V + "vgpu-number", 6, 3),
        ("kueue", VGPU, V + "vgpu-memory", 4000, 4),  # As the pod wrote it.
        ("kueue", HAMI, N + "gpumem", 3000, 3),
        ("kueue", HAMI, GPU, 4, 2),
        ("yunikorn", HAMI, N + "gpucores", 50, 5),
        ("own", HAMI, GPU, 1, 8),
    ],
)
def test_sharing_resources_bind_in_their_own_units(
    project, requests, name, most, running, has_webhook
):
    objects, labels = limited(project, name, most)
    made = pods(requests, labels)
    if has_webhook:
        made = [mutated(each, Store(), ["gangline"]) for each in made]
    world = World(host(), *objects, *made)
    assert len(world.decide()) == running
    assert not [each.problem for each in world.engine.queues() if each.problem]


def test_a_percentage_that_fits_the_limit_on_the_smaller_card_runs_there():
    objects, labels = limited("volcano", V + "vgpu-memory", 10000)
    made = pods({V + "vgpu-memory-percentage": 50}, labels, 1, notes={G + "gpu-models": "T4"})
    world = World(host(), host("T4", name="small", mib=16000), *objects, *made)
    assert world.decide() == {"p0": "small"}


def test_a_spoilt_record_of_requests_leaves_the_pod_its_share():
    notes = {G + "gpu-fraction": "0.5", G + "gpu-requests": '[{"nvidia.com/gpu": -1}]'}
    world = World(host(), pod("p", annotations=notes))
    assert (world.decide(), world.used("default")[GPU]) == ({"p": "n"}, 500)


def test_a_record_that_understates_the_gpus_is_no_way_round_their_quota():
    groups = quota({"f": 1}), quota({"v": 9}, (V + "vgpu-number",))
    notes = {G + "gpu-requests": '[{"volcano.sh/vgpu-number": 1}]'}
    made = pod("p", 8, labels={KUEUE + "queue-name": "q"}, annotations=notes)
    world = World(host(), flavor("f"), flavor("v"), *cluster_queue("q", *groups), made)
    assert (world.decide(), world.reason("p").code) == ({}, "NeverInQuota")


@pytest.mark.parametrize("project", ["volcano", "yunikorn"])
def test_a_guarantee_reclaims_as_many_slices_as_it_names(project):
    if project == "volcano":
        objects, prefix = [volcano_queue("a", deserved={GPU: 5}), volcano_queue("b")], ""
    else:
        objects, prefix = [yunikorn(a={"guaranteed": {GPU: 5}}, b={})], "root."
    world = World(SLICED["mig"], *objects, *pods({GPU: 1}, {G + "queue": prefix + "b"}, 14, "b"))
    assert len(world.decide()) == 14
    world.apply(*pods({GPU: 1}, {G + "queue": prefix + "a"}, 8, "a"))
    world.decide(1)
    assert len(world.stopped) == 5


def test_a_guarantee_of_vgpu_memory_stands_though_no_node_offers_it():
    world = World(host(), volcano_queue("q", deserved={V + "vgpu-memory": 100000}))
    world.decide()
    (status,) = (each for each in world.engine.queues() if each.name == "q")
    assert (status.guarantee, status.problem) == ({V + "vgpu-memory": 100000}, "")


@pytest.mark.parametrize(
    ("where", "used", "cap"),
    [
        (host(), {GPU: 2000}, {GPU: 2000}),
        (SLICED["time"], {GPU: 500, REQUESTED_GPUS: 2000}, {GPU: 2000, REQUESTED_GPUS: 2000}),
    ],
)
def test_requests_are_shown_apart_only_where_they_are_not_cards(where, used, cap):
    objects, labels = limited("volcano", GPU, 2)
    world = World(where, *objects, *pods({GPU: 1}, labels))
    world.decide()
    (status,) = (each for each in world.engine.queues() if each.name == "q")
    shown = {meter: n for meter, n in status.used.items() if meter.endswith(GPU)}
    assert (shown, status.cap) == (used, cap)
    assert "2 of its 2 GPUs" in str(world.reason("p7"))
