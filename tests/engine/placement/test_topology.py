from collections import Counter

from gangline.model.facts import Admission, Gang, Late, Locality, Role
from gangline.model.reasons import NeverFits
from tests.support.facts import Scene, key, node, shape

RACK, NEAR = Locality("rack"), (Locality("rack", False), Locality("block", False))


def racks(**sizes):
    """Node a0 is in rack a. Racks a to c are one block, and the rest another."""
    return Scene(
        *(
            node(f"{rack}{i}", labels={"rack": rack, "block": str(rack > "c")})
            for rack, count in sizes.items()
            for i in range(count)
        )
    )


def by_rack(bound):
    return Counter(name[0] for name in bound.values())


def test_a_gang_takes_the_tightest_domain_that_fits():
    scene = racks(a=4, b=2, c=3)
    scene.gang("g", [shape(8)] * 2 + [shape(4)] * 2, localities=(RACK,))
    assert by_rack(scene.decide()) == {"c": 4}


def test_a_required_domain_that_is_too_small_says_so():
    scene = racks(a=2, b=2)
    scene.gang("g", [shape(8)] * 3, localities=(RACK,))
    assert (scene.decide(), type(scene.reason("g"))) == ({}, NeverFits)
    assert "limited to one value of rack" in str(scene.reason("g"))


def test_a_preference_widens_to_the_fewest_racks_of_one_block_and_then_beyond():
    scene = racks(a=1, b=2, c=1, d=4, e=3, f=2, g=1)
    scene.gang("block", [shape(8)] * 6, localities=NEAR)
    assert by_rack(scene.decide()) == {"d": 4, "f": 2}
    scene.gang("wide", [shape(8)] * 7, localities=NEAR)
    assert len(scene.decide()) == 7


def test_neighbouring_ranks_sit_together_and_each_slice_is_in_one_rack():
    scene = racks(a=3, b=3, c=2)
    scene.learn(Gang(key("g"), 12, localities=(Locality("rack", size=4),)))
    for name, rank in enumerate([7, 2, 11, 0, 5, 9, 1, 4, 10, 3, 8, 6]):
        scene.pod(str(name), shape(4), "g", rank=rank)
    scene.decide()
    nodes = [pod.node for pod in sorted(scene.pods.values(), key=lambda pod: pod.rank)]
    assert nodes[::2] == nodes[1::2]
    assert [len({name[0] for name in nodes[i : i + 4]}) for i in (0, 4, 8)] == [1, 1, 1]


def test_roles_have_their_own_racks_inside_the_gangs_block():
    scene = racks(a=2, b=1, c=1, d=2, e=2)
    own = [Locality("rack", roles=(role,)) for role in "xy"]
    scene.learn(Gang(key("g"), 4, localities=(Locality("block"), *own)))
    for name in ("x0", "x1", "y0", "y1"):
        scene.pod(name, shape(8), "g", role=name[0])
    assert sorted({(pod[0], at[0]) for pod, at in scene.decide().items()}) in (
        [("x", "d"), ("y", "e")],
        [("x", "e"), ("y", "d")],
    )


def test_holds_are_in_the_domain_and_go_to_their_own_ranks():
    scene, roles = racks(a=1, b=3), (Role("", 4, Late(shape(4))),)
    scene.learn(Gang(key("g"), 4, roles, admission=Admission.WANTED, localities=(RACK,)))
    scene.decide()
    scene.learn(Gang(key("g"), 4, roles, admission=Admission.GRANTED, localities=(RACK,)))
    for rank in (3, 0, 2, 1):
        scene.pod(str(rank), shape(4), "g", rank=rank)
        scene.decide()
    assert [scene.pods[rank].node for rank in "0123"] == ["b0", "b0", "b1", "b1"]


def test_a_replacement_stays_in_the_domain_even_after_a_restart():
    scene = racks(a=3, b=1)
    scene.gang("g", [shape(4)] * 4, localities=(RACK,))
    lost = scene.decide()["g-3"]
    scene.pod("tempting", shape(4), node="b0")
    scene.delete("g-3")
    scene.pod("intruder", shape(4), node=lost)
    scene.restart(0)
    scene.pod("again", shape(4), "g")
    assert scene.decide() == {"again": "a2"}


def test_victims_are_taken_in_one_domain():
    scene = racks(a=2, b=2)
    for name in ("a0", "b0", "a1", "b1"):
        scene.gang(name, [shape(8, on={"host": name})], preemptible=name != "a1" and None)
    scene.decide()
    scene.gang("g", [shape(8)] * 2, priority=5, localities=(RACK,))
    assert (by_rack(scene.settle(1)), sorted(scene.evicted)) == ({"b": 2}, ["b0-0", "b1-0"])


def test_a_reservation_is_in_one_domain():
    scene = racks(a=2, b=2)
    for name, limit in {"a0": 100, "b0": 200, "b1": 300, "a1": 900}.items():
        scene.gang(name, [shape(8, on={"host": name})], time_limit=limit)
    scene.decide()
    scene.gang("g", [shape(8)] * 2, localities=(RACK,))
    scene.decide(1)
    for name in ("a0", "b0"):
        scene.finish(name)
    scene.decide(2)
    scene.gang("small", [shape(4)] * 2)
    scene.gang("other", [shape(8)])
    assert by_rack(scene.decide(3)) == {"a": 2}


def test_exclusive_groups_share_no_domain():
    scene = racks(a=2, b=2)
    for name in "xyz":
        scene.gang(name, [shape(1)] * 2, localities=(Locality("rack", exclusive=True),))
    assert (by_rack(scene.decide()), bool(scene.reason("z"))) == ({"a": 2, "b": 2}, True)
