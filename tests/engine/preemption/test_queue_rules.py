"""What a queue's `protection` and `idle` do to its jobs' safety."""

import pytest
from msgspec.structs import replace

from gangline.model.facts import GpusIdle, Protection
from gangline.model.policy import Ground
from gangline.model.queue_rules import AllowedProtection, IdleAction, IdleRule
from gangline.model.stops import Idle
from tests.support.facts import Scene, key, node, queue, shape

ANY, WITHIN, NONE = AllowedProtection
EVICT = IdleRule(600, IdleAction.EVICT)


def protected_pair(protection, by_pod):
    """Two protected jobs fill the node, and only one of them is within the guarantee."""
    org = queue("org", protection=protection)
    scene = Scene(node("n"), org, queue("team", 4, parent="org"), queue("owner", 4))
    for name in ("old", "new"):
        scene.gang(name, [shape(4)], queue="team", preemptible=None if by_pod else False)
        if by_pod:
            scene.change(f"{name}-0", protection=Protection.NEVER)
        scene.decide(now=len(scene.pods))
    return scene


@pytest.mark.parametrize("by_pod", [False, True])
@pytest.mark.parametrize(
    ("protection", "evicted"), [(ANY, []), (WITHIN, ["new-0"]), (NONE, ["new-0"])]
)
def test_what_is_borrowed_can_be_taken_back(protection, evicted, by_pod):
    scene = protected_pair(protection, by_pod)
    scene.gang("owed", [shape(4)], queue="owner")
    scene.settle(10)
    assert scene.evicted == evicted


@pytest.mark.parametrize("by_pod", [False, True])
@pytest.mark.parametrize(("protection", "evicted"), [(WITHIN, []), (NONE, ["old-0"])])
def test_within_the_guarantee_only_none_lifts_protection(protection, evicted, by_pod):
    scene = protected_pair(protection, by_pod)
    scene.finish("new")
    scene.gang("urgent", [shape(8)], queue="team", priority=1)
    scene.settle(10)
    assert scene.evicted == evicted


def test_of_two_borrowers_the_unprotected_one_goes():
    scene = Scene(node("n"), queue("team", 4, protection=WITHIN), queue("owner", 4))
    scene.gang("plain", [shape(4)], queue="team", priority=1)
    scene.decide()
    scene.gang("protected", [shape(4)], queue="team", preemptible=False)
    scene.decide(now=5)
    scene.gang("owed", [shape(4)], queue="owner")
    scene.settle(10)
    assert scene.evicted == ["plain-0"]


def notebook(rule=EVICT):
    scene = Scene(node("n"), queue("lab", 4, idle=rule), queue("owner", 4))
    scene.gang("notebook", [shape(4)], queue="lab", priority=100, preemptible=False)
    scene.gang("busy", [shape(4)], preemptible=True)
    scene.decide()
    scene.learn(GpusIdle(key("notebook"), 100))
    scene.decide(now=200)
    return scene


def test_an_idle_job_is_warned_and_stays_while_nobody_waits():
    scene = notebook()
    assert not scene.engine.risk(key("notebook"))
    assert scene.engine.next_alarm == 700
    scene.engine.take_warned()
    scene.settle(700)
    assert scene.engine.take_warned() == {key("notebook")}
    assert scene.engine.risk(key("notebook")) == Idle(100, may_be_evicted=True)
    assert not scene.evicted


@pytest.mark.parametrize("waiting_queue", ["owner", "default"])
def test_an_idle_job_goes_first_and_does_not_take_its_room_back(waiting_queue):
    scene = notebook()
    scene.gang("next", [shape(4)], queue=waiting_queue)
    scene.decide(now=700)
    assert {pod: why.ground for pod, why in scene.stopped.items()} == {"notebook-0": Ground.IDLE}
    assert set(scene.settle(701)) == {"next-0"}
    scene.restart(702)
    scene.settle(5000)
    assert scene.evicted == ["notebook-0"]
    scene.finish("busy")
    assert set(scene.settle(5001)) == {"notebook-0"}


def test_the_pod_that_a_deployment_makes_in_its_place_does_not_take_the_room_back_either():
    scene = notebook()
    scene.learn(replace(scene.gangs[key("notebook")], lineage="web"))
    scene.gang("next", [shape(4)])
    scene.decide(now=700)
    scene.delete(*scene.stopped)
    scene.stopped.clear()
    scene.gang("successor", [shape(4)], queue="lab", priority=100, lineage="web")
    assert set(scene.settle(701)) == {"next-0"}
    assert not scene.evicted


def test_a_job_that_waits_already_gets_the_room_when_the_time_is_up():
    scene = notebook()
    scene.gang("next", [shape(4)])
    assert not scene.settle(699)
    assert set(scene.settle(700)) == {"next-0"}


@pytest.mark.parametrize("case", ["reported", "busy again"])
def test_nothing_is_evicted_unless_the_rule_and_the_data_say_so(case):
    scene = notebook(IdleRule(600) if case == "reported" else EVICT)
    scene.decide(now=700)
    assert scene.engine.risk(key("notebook")).since == 100
    if case == "busy again":
        scene.learn(GpusIdle(key("notebook"), None))
    scene.gang("next", [shape(4)])
    assert not scene.settle(800)
