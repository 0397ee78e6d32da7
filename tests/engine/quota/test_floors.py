"""A gang is charged at least its floor, so pods within the floor need no more quota."""

from gangline.model import replace
from gangline.model.quantity import GPU
from tests.support.facts import Scene, key, node, queue, shape


def at_its_cap(*nodes, **fields):
    scene = Scene(*nodes, queue("team", cap=8))
    scene.gang("g", [shape(4)], queue="team", floor=((GPU, 8),), **fields)
    assert scene.decide().keys() == {"g-0"}
    return scene


def raise_minimum(scene):
    scene.learn(replace(scene.gangs[key("g")], minimum=2))
    scene.pod("g-1", shape(4), "g", priority=scene.gangs[key("g")].priority)


def test_a_raised_minimum_is_paid_for_in_a_cluster_that_has_slices():
    scene = at_its_cap(node("n"), node("sliced", 1, slices=((GPU, 250),)))
    raise_minimum(scene)
    assert scene.decide(1).keys() == {"g-1"}


def test_a_gang_preempts_for_pods_that_its_floor_has_paid_for():
    scene = at_its_cap(node("n"), priority=1)
    scene.gang("low", [shape(4)])
    scene.decide(1)
    raise_minimum(scene)
    assert scene.settle(2).keys() == {"g-1"}
    assert scene.evicted == ["low-0"]
