"""Drains, failing nodes and cards, pods deleted by force, and binds that land late."""

import pytest

from gangline.live.process.log import DecisionLog
from gangline.model import replace
from gangline.model.explanation import ShorterLimit
from gangline.model.facts import Budget, Count, Ending, PodGone, Stage, Tenure
from gangline.model.memory import Memory, Suspicion
from gangline.model.policy import FailingNodes
from gangline.model.shape import Share
from gangline.model.stops import Drained, GpuFailed, Misplaced
from tests.support.facts import Scene, key, node, queue, shape

OURS = Tenure(queue="default")


def test_a_draining_node_backfills_until_its_deadline_and_is_then_emptied():
    scene = Scene(node("n"))
    scene.gang("old", [shape(2)])
    scene.decide(0)
    scene.learn(node("n", closes=1000))
    scene.gang("endless", [shape(2)])
    scene.gang("long", [shape(2)], time_limit=991)
    scene.gang("short", [shape(2)], time_limit=990)
    assert scene.decide(10).keys() == {"short-0"}
    assert "1 node to be drained before the job would end" in str(scene.reason("long"))
    assert next(scene.engine.explain([key("long")])).suggestions == (ShorterLimit(960),)
    scene.finish("short")
    scene.decide(999)
    assert (scene.stopped, scene.engine.next_alarm) == ({}, 1000)
    scene.decide(1000)
    assert scene.stopped == {"old-0": Drained("n")}
    scene.learn(node("n"))
    assert scene.decide(1001).keys() == {"endless-0", "long-0"}


def test_a_drain_counts_the_whole_gang_against_a_disruption_budget():
    scene = Scene(node("a"), node("b"))
    scene.gang("pair", [shape(8)] * 2)
    for name in scene.decide(0):
        scene.change(name, stage=Stage.READY)
    scene.learn(Budget("ns", "all", (), Count(1)), node("a", closes=5))
    scene.decide(5)
    assert not scene.stopped
    scene.learn(Budget("ns", "all", (), Count(0)))
    scene.decide(35)
    assert scene.stopped.keys() == {"pair-0", "pair-1"}


def test_a_drain_takes_only_the_elastic_pods_on_its_node():
    scene = Scene(node("a"), node("b"))
    scene.gang("elastic", [shape(8)] * 2, minimum=1)
    where = scene.decide(0)["elastic-1"]
    scene.learn(node(where, closes=5))
    scene.decide(5)
    assert scene.stopped.keys() == {"elastic-1"}


def test_a_replacement_may_use_a_draining_node_that_outlasts_its_gang():
    scene = Scene(node("n", closes=1000))
    scene.gang("g", [shape(2)] * 2, time_limit=900)
    scene.decide(0)
    scene.delete("g-1")
    scene.pod("g-2", shape(2), "g")
    assert scene.decide(800) == {"g-2": "n"}


def fail(scene, name, now, code=1, **terms):
    scene.gang(name, [shape(1)], **terms)
    (where,) = scene.decide(now).values()
    scene.change(f"{name}-0", stage=Stage.FAILED, ending=Ending(now, code), tenure=OURS)
    return where


def test_a_node_that_fails_one_persons_jobs_becomes_the_last_choice():
    scene = Scene(node("a"), node("b"))
    assert [fail(scene, name, 0) for name in "wxyz"] == ["a", "a", "a", "b"]
    scene.gang("both", [shape(8)] * 2)
    assert len(scene.decide(1)) == 2


def test_jobs_that_fail_anywhere_take_no_node_out_of_service():
    scene = Scene(node("a"), node("b"))
    for number in range(8):
        fail(scene, f"j{number}", 0, submitter=str(number))
    scene.gang("both", [shape(8)] * 2)
    assert len(scene.decide(1)) == 2


def test_a_node_rests_once_the_jobs_that_failed_on_it_have_succeeded_elsewhere():
    scene = Scene(node("a"), node("b"))
    for name in "xyz":
        fail(scene, name, 0, submitter=name)
    for name, rests in (("x", False), ("y", True)):
        scene.pod(f"{name}-1", shape(1), name, created=1)
        assert scene.decide(1) == {f"{name}-1": "b"}
        scene.change(f"{name}-1", stage=Stage.SUCCEEDED, ending=Ending(1))
        scene.decide(1)
        assert [(s.node, s.rests) for s in scene.engine.memory(1).suspicions] == [("a", rests)]


def test_a_command_that_cannot_be_run_is_not_held_against_its_node():
    scene = Scene(node("a"), node("b"), failing_nodes=FailingNodes.REST)
    assert {fail(scene, f"j{n}", 0, 126 + n % 2, submitter=str(n)) for n in range(8)} == {"a"}


def test_failures_can_be_ignored():
    scene = Scene(node("a"), node("b"), failing_nodes=FailingNodes.IGNORE)
    assert {fail(scene, name, 0, submitter=name) for name in "vwxyz"} == {"a"}


def test_the_log_tells_once_of_each_turn_in_a_nodes_standing(caplog):
    caplog.set_level("INFO")
    log = DecisionLog()
    for rests in ([False], [False], [True], []):
        log.note_suspicions(Memory(suspicions=tuple(Suspicion("a", 600, each) for each in rests)))
    assert caplog.messages == [
        "pods keep failing on node a, so it is the last choice for 10m",
        "pods keep failing on node a, so it gets no pods for 10m",
        "node a is used as any other again",
    ]


def test_a_node_that_fails_several_peoples_jobs_rests_even_over_a_restart():
    scene = Scene(node("a"), node("b"), failing_nodes=FailingNodes.REST)
    for name in "xyz":
        fail(scene, name, 0, submitter=name)
    scene.gang("both", [shape(8)] * 2)
    scene.decide(0)
    scene.restart(1)
    assert scene.decide(1) == {}
    assert "1 node suspended because pods kept failing there" in str(scene.reason("both"))
    assert scene.engine.next_alarm <= 600
    assert len(scene.decide(600)) == 2


def test_failing_jobs_cannot_rest_the_whole_cluster_and_a_success_clears_the_record():
    scene = Scene(node("a"), node("b"), failing_nodes=FailingNodes.REST)
    assert "".join(fail(scene, f"j{n}", 0, submitter=str(n)) for n in range(8)) == "aaabbbbb"
    scene = Scene(node("a"), node("b"))
    for number in range(6):
        assert fail(scene, f"j{number}", 0, submitter=str(number)) == "a"
        scene.gang(f"good{number}", [shape(1)])
        scene.decide(0)
        scene.change(f"good{number}-0", stage=Stage.SUCCEEDED, ending=Ending(0))


def test_a_rejected_pods_replacement_goes_elsewhere():
    scene = Scene(node("a"), node("b"))
    scene.gang("g", [shape(2)] * 2)
    assert set(scene.decide(0).values()) == {"a"}
    rejection = Ending(0, cause="UnexpectedAdmissionError", rejected=True)
    scene.change("g-1", stage=Stage.FAILED, ending=rejection, tenure=OURS)
    scene.pod("g-2", shape(2), "g")
    assert scene.decide(1) == {"g-2": "b"}


def test_a_gang_with_a_failed_card_is_released_whole():
    scene = Scene(node("a"), node("b"))
    scene.gang("g", [shape(8)] * 2)
    scene.decide(0)
    scene.change("g-1", has_failed_gpu=True)
    scene.decide(1)
    assert scene.stopped == dict.fromkeys(("g-0", "g-1"), GpuFailed("g-1"))


@pytest.mark.parametrize(("has_kubelet", "free_at"), [(True, 43), (False, 10)])
def test_a_pod_deleted_by_force_keeps_its_gpus_for_its_grace_period(has_kubelet, free_at):
    scene = Scene(node("n", has_kubelet=has_kubelet))
    scene.pod("old", shape(8), node="n", stage=Stage.RUNNING, tenure=Tenure(grace=30))
    scene.gang("new", [shape(8)])
    scene.decide(0)
    scene.learn(PodGone(scene.pods.pop("old").uid, abruptly=True))
    assert next(now for now in range(10, 99) if scene.decide(now)) == free_at
    assert scene.engine.audit(scene.pods.values()) == []


@pytest.mark.parametrize(
    ("facts", "needs", "where", "is_repaired"),
    [
        ([node("a")], shape(8), {"node": "a"}, True),
        ([node("a", 1)], shape(share=Share(600)), {"node": "a", "devices": (0,)}, True),
        ([node("a"), node("b"), queue("default", cap=8)], shape(8), {"node": "b"}, True),
        ([node("a"), node("b", cordoned=True)], shape(8), {"node": "b"}, False),
    ],
)
def test_a_late_bind_is_undone_only_if_it_overbooks(facts, needs, where, is_repaired):
    scene = Scene(*facts)
    scene.gang("first", [needs])
    scene.gang("late", [needs])
    assert scene.decide(0).keys() == {"first-0"}
    scene.change("late-0", tenure=OURS, **where)
    scene.decide(1)
    assert scene.stopped == ({"late-0": Misplaced("late-0")} if is_repaired else {})


def test_the_audit_finds_books_that_have_drifted():
    scene = Scene(node("n"))
    scene.gang("g", [shape(2)])
    scene.decide(0)
    (pod,) = scene.pods.values()
    assert scene.engine.audit([pod]) == []
    assert scene.engine.audit([]) == ["pod ns/g-0 is booked, and has gone"]
    assert scene.engine.audit([replace(pod, node="m")]) == ["pod ns/g-0 is not booked on m"]
    scene.engine._state.queues.accounts["default"].used["cpu"] += 1
    scene.engine._state.cluster.node("n")._left["cpu"] += 1
    assert len(scene.engine.audit([pod])) == 2
