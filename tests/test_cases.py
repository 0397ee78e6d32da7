"""Faults that other schedulers have had. The live ones are in live/watch/ too."""

import msgspec
import pytest

from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.requests import pod_requests
from gangline.model.blockers import ClaimMissing
from gangline.model.reasons import NeverFits, PodsMissing, Scattered
from tests.support import facts
from tests.support.manifests import GPU, claim, container, gang, mounts, node, pod, volume
from tests.support.world import World


def test_c1_two_gangs_never_split_the_cluster():
    world = World(*(node(f"n{i}", gpus=1) for i in range(100)))
    bound = {}
    for pair in zip(gang("a", 100, 1), gang("b", 100, 1), strict=True):
        for each in pair:
            world.apply(each)
            bound |= world.decide()
    assert sorted(bound) == sorted(f"a-{i}" for i in range(100))

    for name in bound:
        world.edit("Pod", name, status={"phase": "Succeeded"})
    assert sorted(world.decide()) == sorted(f"b-{i}" for i in range(100))


def test_c2_a_gang_that_cannot_start_holds_nothing():
    world = World(*(node(f"n{i}", gpus=1) for i in range(9)), *gang("g", 10, 1))
    assert world.decide() == {}

    world.apply(pod("s", 1), *gang("rest", 8, 1))

    assert len(world.decide()) == 9
    reason = world.reason("g")
    assert (type(reason), reason.needed, reason.fitting) == (NeverFits, 10, 9)
    assert "10 pods" in str(reason)
    assert "9 in all" in str(reason)


def test_c3_control_a_group_short_of_a_pod_binds_nothing():
    world = World(node("a"), node("b"), *gang("g", 2, 8, minimum=3))
    assert world.decide() == {}
    assert world.reason("g") == PodsMissing(present=2, needed=3)


def test_c8_free_gpus_on_the_wrong_nodes_are_reported_as_such():
    world = World(node("a"), node("b"), node("c"))
    world.apply(pod("x", 1, nodeName="a"), pod("y", 1, nodeName="b"), *gang("g", 2, 8), pod("s", 8))

    assert world.decide() == {"s": "c"}
    reason = world.reason("g")
    assert (type(reason), reason.free_gpus, reason.fitting, reason.needed) == (Scattered, 22, 1, 2)


def test_c13_a_pod_is_counted_once_while_its_bind_is_in_flight():
    scene = facts.Scene(facts.node("n", cpus=4))
    one_cpu = facts.shape(cpus=1)
    scene.gang("a", [one_cpu] * 3)
    in_flight = scene.decide(confirm=False)
    scene.change("a-0", labels={"touched": "meanwhile"})
    scene.gang("b", [one_cpu])
    scene.gang("c", [one_cpu])

    assert list(scene.decide()) == ["b-0"]
    for name, where in in_flight.items():
        scene.change(name, node=where)
    assert scene.decide() == {}
    scene.delete("b-0")
    assert list(scene.decide()) == ["c-0"]


def test_c16_an_overfull_node_has_nothing_free():
    world = World(node("n", gpus=3), pod("big", 4, nodeName="n"))
    world.restart()
    world.apply(pod("small", 1))
    assert world.decide() == {}
    assert world.reason("small").free_gpus == 0

    world.edit("Node", "n", metadata={"labels": {"new": "label"}})
    assert world.decide() == {}

    world.edit("Pod", "big", status={"phase": "Succeeded"})
    world.apply(pod("three", 3))
    assert world.decide() == {"small": "n"}
    assert world.reason("three").free_gpus == 2


def test_c17_after_a_restart_one_exit_frees_one_pod():
    world = World(node("n", gpus=4), *(pod(f"a{i}", 1) for i in range(4)))
    assert len(world.decide()) == 4

    world.restart()
    assert world.decide() == {}
    world.delete("Pod", "a0")
    world.apply(pod("x", 1), pod("y", 1))

    assert world.decide() == {"x": "n"}
    assert world.decide(now=10_000) == {}


SIDECAR = container("sidecar", {"cpu": "250m"}, restartPolicy="Always")
SETUP = container("setup", {"cpu": 6})


def test_c18_a_sidecar_counts_beside_the_main_container():
    world = World(node("n", cpu=8), *(pod(name, cpu=4, initContainers=[SIDECAR]) for name in "ab"))
    assert world.decide() == {"a": "n"}


@pytest.mark.parametrize(
    ("fields", "millicores"),
    [
        ({"initContainers": [SIDECAR]}, 4250),
        ({"initContainers": [SIDECAR, SETUP]}, 6250),
        ({"initContainers": [SETUP, SIDECAR]}, 6000),
        ({"initContainers": [SETUP, SIDECAR], "overhead": {"cpu": "100m"}}, 6100),
    ],
)
def test_c18_an_init_container_runs_beside_the_sidecars_before_it(fields, millicores):
    item = msgspec.convert(pod("p", cpu=4, **fields), PodObject)
    assert dict(pod_requests(item))["cpu"] == millicores


@pytest.mark.parametrize("heir", ["q", "p"])
def test_c20_a_deleted_pod_gives_its_cards_back(heir):
    world = World(node("n", labels={f"{GPU}.memory": "81559"}), pod("p", 8))
    assert world.decide() == {"p": "n"}
    world.delete("Pod", "p")
    world.apply(pod(heir, 8))
    assert world.decide() == {heir: "n"}


def test_c21_a_missing_claim_is_named_and_takes_no_room():
    world = World(
        node("a"), node("b"), *gang("g", 2, 1, volumes=mounts("data")), *gang("all", 2, 8)
    )
    assert sorted(world.decide()) == ["all-0", "all-1"]
    assert world.reason("g") == ClaimMissing("data")

    world.delete("Pod", "all-0")
    world.delete("Pod", "all-1")
    world.apply(volume("pv"), claim("data", "pv", status={"phase": "Bound"}))

    assert sorted(world.decide(now=60)) == ["g-0", "g-1"]
    assert world.reason("g") is None
