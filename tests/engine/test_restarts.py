"""A restart keeps deadlines, reservations and the guard against cycles of eviction."""

import pytest

from gangline.model.facts import QueueGone
from tests.support.facts import Scene, node, queue, shape


def test_a_damaged_gang_is_released_on_time_however_often_the_scheduler_restarts():
    scene = Scene(node("a"), node("b"), repair_deadline=300)
    scene.gang("g", [shape(8)] * 2)
    lost = scene.decide()["g-1"]
    scene.learn(node(lost, cordoned=True))
    scene.delete("g-1")
    scene.pod("heir", shape(8), "g")
    scene.decide(1000)
    for now in (1100, 1200, 1299):
        scene.restart(now)
        assert (scene.decide(now), scene.stopped) == ({}, {})
    scene.decide(1300)
    assert list(scene.stopped) == ["g-0"]


def test_a_reservation_keeps_its_nodes():
    """One better node is too little to move nine, but a fresh choice would take it."""
    names = [f"n{index}" for index in range(10)]
    scene = Scene(*map(node, names))
    for index, name in enumerate(names):
        scene.gang(name, [shape(4, on={"host": name})], time_limit=1000 + index)
    scene.decide()
    scene.gang("big", [shape(8)] * 9)
    scene.gang("small", [shape(4, on={"host": "n8"})])
    assert scene.decide(10) == {}
    scene.finish("n9")
    kept = {}, tuple(names[:9])
    assert (scene.decide(20), scene.explain("big").reserved) == kept
    scene.restart(30)
    assert (scene.decide(30), scene.explain("big").reserved) == kept


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_that_keeps_evicting_and_being_evicted_loses_the_ground_of_priority(restarts):
    scene = Scene(node("n"))
    scene.gang("low", [shape(8)])
    scene.decide()
    scene.gang("middle", [shape(8)], priority=1)
    evicts = []
    for turn in range(4):
        now = 1000 * (turn + 1)
        evicts.append(scene.settle(now) == {"middle-0": "n"})
        scene.gang(f"high{turn}", [shape(8)], priority=2)
        assert scene.settle(now + 100) == {f"high{turn}-0": "n"}
        if restarts:
            scene.restart(now + 200)
        scene.delete(f"high{turn}-0")
        scene.change("low-0", node="n")  # It slips in before the others are looked at.
    assert evicts == [True, True, True, False]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("limits", "asked"),
    [
        ({"max_time_limit": 100}, None),
        ({"max_time_limit": 100}, 100),
        ({"default_time_limit": 100}, None),
    ],
)
def test_a_deleted_queues_time_limit_still_binds_its_running_job(limits, asked, restart):
    scene = Scene(node("n"), queue("team", **limits))
    scene.gang("g", [shape(8)], queue="team", time_limit=asked)
    scene.decide(1000)
    scene.learn(QueueGone("team"))
    if asked:
        scene.change_terms("g", time_limit=5000)
    scene.decide(1010)
    if restart:
        scene.restart(1020)
    scene.decide(1099)
    assert not scene.stopped
    scene.decide(1100)
    assert list(scene.stopped) == ["g-0"]
