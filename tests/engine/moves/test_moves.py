"""Moving jobs for a blocked gang: when, which, and what is held for them on the way."""

import pytest

from gangline.model import replace
from gangline.model.decisions import Admit, Phase
from gangline.model.explanation import MovableJobs
from gangline.model.facts import (
    Admission,
    Budget,
    Count,
    Gang,
    GangGone,
    Late,
    NodeGone,
    Role,
    Stage,
    StopRefused,
    Terms,
)
from gangline.model.memory import Memory
from gangline.model.moves import Moved, Moving
from gangline.model.policy import Order, State
from gangline.model.quantity import GPU
from gangline.model.queue_rules import ANY_USER, AdvanceReservation, GpuBudget, Period, UserLimits
from gangline.model.quota import JOBS, model_meter
from gangline.model.shape import Share
from gangline.records import codec
from tests.support import facts
from tests.support.facts import key, node, queue, selecting, shape


class Scene(facts.Scene):
    def obey(self, *names):
        """Stopped pods exit, and are made again with new UIDs."""
        for name in names:
            old = self.pods[name]
            del self.stopped[name]
            self.delete(name)
            self.pod(f"{name}+", old.shape, old.gang.name)


def running(scene, name, host, gpus, pods=1, **fields):
    scene.gang(name, [shape(gpus)] * pods, **fields)
    for index in range(pods):
        scene.change(f"{name}-{index}", node=host, stage=Stage.READY)


def fragmented(*facts, policy=(), **fields):
    """Half of each node is taken. Only `b` may move, unless the fields say otherwise."""
    scene = Scene(node("n0"), node("n1"), *facts, **dict(policy))
    running(scene, "a", "n0", 4)
    running(scene, "b", "n1", 4, **{"movable": True} | fields)
    scene.decide(0)
    scene.gang("big", [shape(8)])
    return scene


def moved(scene, now=100):
    scene.decide(now)
    assert all(isinstance(reason, Moved) for reason in scene.stopped.values())
    return sorted(scene.stopped)


@pytest.mark.parametrize("order", [Order.GREEDY, Order.BACKFILL, Order.STRICT])
def test_a_job_moves_and_both_start_once_its_pod_has_gone(order):
    scene = fragmented(policy={"order": order})
    assert scene.decide(100) == {}
    assert scene.stopped == {"b-0": Moved("ns/big")}
    assert scene.settle(101) == {"big-0": "n1", "b-0+": "n0"}
    assert scene.engine.audit(scene.pods.values()) == []


def test_a_queue_gives_the_default_and_a_job_may_refuse():
    movable = queue("q", movable=True)
    assert moved(fragmented(movable, queue="q", movable=None)) == ["b-0"]
    assert moved(fragmented(movable, queue="q", movable=False)) == []
    assert moved(fragmented(movable, queue="q", movable=None, preemptible=False)) == []
    assert moved(fragmented(preemptible=False)) == ["b-0"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: fragmented(movable=None),
        lambda: fragmented(comes_back=False),
        lambda: fragmented(time_limit=150),
        lambda: fragmented(policy={"eviction": False}),
        lambda: fragmented(policy={"evictions_per_hour": 0}),
        lambda: fragmented(queue("q", state=State.HOLD), queue="q"),
        lambda: fragmented(queue("q", cap=2), queue="q"),
        lambda: fragmented(queue("q", budget=GpuBudget(0, Period.WEEK)), queue="q"),
        lambda: fragmented(Budget("ns", "all", selecting("job", "b").labels, Count(1))),
    ],
)
def test_what_forbids_a_move(make):
    assert moved(make()) == []


def test_a_job_is_moved_as_soon_as_it_has_run_for_its_minimum():
    scene = fragmented(queue("q", min_run_time=600), queue="q")
    assert moved(scene) == []
    assert scene.engine.next_alarm == 600
    assert moved(scene, 600) == ["b-0"]


def test_nothing_moves_until_every_moved_job_has_a_place():
    scene = Scene(node("n0"), node("n1"), node("n2"), order=Order.GREEDY)
    for name, host, gpus in ("a", "n0", 5), ("b", "n1", 3), ("c", "n1", 1), ("d", "n2", 5):
        running(scene, name, host, gpus, movable=name == "d")
    scene.gang("big", [shape(8)])
    assert moved(scene) == []
    scene.finish("c")
    assert moved(scene, 200) == ["d-0"]


def test_the_search_passes_over_a_node_whose_jobs_do_not_all_fit_elsewhere():
    scene = Scene(*(node(f"n{number}") for number in range(4)))
    running(scene, "pinned", "n0", 0, movable=True)
    scene.change("pinned-0", shape=shape(1, on={"host": "n0"}))
    running(scene, "b", "n1", 2, movable=True)
    running(scene, "c", "n1", 2, movable=True)
    running(scene, "d", "n2", 7)
    running(scene, "e", "n3", 7)
    scene.gang("big", [shape(8)])
    assert moved(scene) == ["b-0", "c-0"]


def test_no_job_moves_that_could_stay():
    scene = Scene(node("n0"), node("n1"))
    running(scene, "a", "n0", 5)
    for name in "bcde":
        running(scene, name, "n1", 1, movable=True)
    scene.gang("big", [shape(6)])
    assert len(moved(scene)) == 2


def test_nothing_moves_for_room_that_a_leaving_pod_is_about_to_free():
    scene = fragmented()
    scene.change("a-0", terminating=True)
    assert moved(scene) == []


@pytest.mark.parametrize("restarts", [False, True])
def test_both_places_are_held_while_the_job_has_no_pod_and_no_declaration(restarts):
    scene = fragmented(queue("q", cap=4), queue="q")
    assert moved(scene) == ["b-0"]
    assert scene.status("q").used[GPU] == 4000
    declared = scene.gangs.pop(key("b"))
    scene.delete("b-0")
    scene.engine.learn(GangGone(key("b")))
    scene.gang("urgent", [shape(4)], priority=0)
    if restarts:
        memory = scene.engine.memory(101)
        assert codec.decode(codec.encode(memory), Memory) == memory
        scene.restart(101)
    assert scene.decide(102) == {"big-0": "n1"}
    assert scene.status("q").used[GPU] == 4000
    scene.learn(queue("q", cap=2, state=State.HOLD), declared)
    scene.pod("b-new", shape(4), "b")
    assert scene.decide(103) == {"b-new": "n0"}


def test_a_higher_priority_does_not_take_the_held_place():
    scene = fragmented()
    scene.change_terms("a", preemptible=False)
    scene.learn(replace(scene.gangs[key("big")], priority=9))
    assert moved(scene) == ["b-0"]
    scene.gang("urgent", [shape(4)], priority=5)
    assert scene.decide(101) == {}
    assert scene.engine.kept_nodes() == {"n0", "n1"}
    assert list(scene.stopped) == ["b-0"]


def test_a_replacement_in_a_new_gang_takes_the_place_and_the_count_after_the_old_pod_exits():
    scene = fragmented(lineage="replicas")
    assert moved(scene) == ["b-0"]
    scene.change("b-0", terminating=True)
    scene.gang("other", [shape(4)])
    scene.gang("heir", [shape(4)], lineage="replicas", movable=True)
    assert scene.decide(101) == {}
    told = scene.explain("heir")
    assert (told.reason, told.reserved, told.estimated_start) == (Moving(), ("n0",), 101)
    scene.delete("b-0")
    scene.engine.learn(GangGone(key("b")))
    assert scene.decide(102) == {"big-0": "n1", "heir-0": "n0"}
    assert [(each.gang, each.moves) for each in scene.engine.memory(102).moved] == [
        (key("heir"), 1)
    ]
    assert scene.engine.progress(key("b")) is None


def test_a_queued_job_is_admitted_again_on_its_new_place():
    roles = (Role("", 1, Late(shape(4))),)
    scene = fragmented(roles=roles, admission=Admission.GRANTED)
    assert moved(scene) == ["b-0"]
    scene.learn(Gang(key("b"), 1, roles, terms=Terms(movable=True), admission=Admission.WANTED))
    scene.delete("b-0")
    assert Admit(key("b"), 1) in scene.engine.decide(101)
    assert [seat.node.name for seat in scene.engine.assignment(key("b")).seats] == ["n0"]


def test_an_elastic_job_comes_back_with_all_of_its_pods():
    scene = Scene(node("n0"), node("n1"))
    running(scene, "a", "n0", 4)
    running(scene, "b", "n1", 2, pods=2, minimum=1, movable=True)
    scene.gang("big", [shape(8)])
    assert moved(scene) == ["b-0", "b-1"]
    scene.gang("other", [shape(2)])
    assert scene.settle(101) == {"big-0": "n1", "b-0+": "n0", "b-1+": "n0"}


def test_shares_move_to_free_a_whole_card():
    scene = Scene(node("n0", 2, gpu_mib=1000))
    for card, name in enumerate("ab"):
        scene.gang(name, [shape(share=Share(milli=500))], movable=name == "b")
        scene.change(f"{name}-0", node="n0", devices=(card,))
    scene.gang("big", [shape(1)])
    assert moved(scene) == ["b-0"]
    assert scene.settle(101) == {"big-0": "n0", "b-0+": "n0"}
    assert scene.pods["b-0+"].devices == (0,)


@pytest.mark.parametrize(("cap", "expected"), [(8000, ["b-0"]), (4000, [])])
def test_a_job_goes_to_another_model_only_within_that_models_cap(cap, expected):
    nodes = node("n0", gpu_model="X"), node("n1", gpu_model="Y")
    scene = Scene(*nodes, queue("q", cap={model_meter("Y"): cap}))
    running(scene, "b", "n0", 8, movable=True, queue="q")
    scene.gang("big", [shape(8, on={"host": "n0"})])
    assert moved(scene) == expected


def test_a_moved_job_keeps_off_the_nodes_reserved_for_another():
    scene = Scene(*(node(f"n{number}") for number in range(3)))
    running(scene, "a", "n0", 4, time_limit=1000)
    running(scene, "c", "n2", 6)
    scene.gang("first", [shape(8, on={"host": "n0"})])
    running(scene, "b", "n1", 4, movable=True)
    scene.decide(0)
    scene.gang("big", [shape(8)])
    assert moved(scene) == []


def test_a_user_at_their_limits_is_moved_and_starts_again():
    limits = {ANY_USER: UserLimits({GPU: 4000, JOBS: 1})}
    scene = fragmented(queue("q", per_user=limits), queue="q", submitter="ann")
    scene.gang("more", [shape(1)], queue="q", submitter="ann")
    assert moved(scene) == ["b-0"]
    assert scene.settle(101) == {"big-0": "n1", "b-0+": "n0"}


@pytest.mark.parametrize(("limit", "expected"), [(None, []), (3600, ["b-0"])])
def test_a_job_is_not_moved_onto_nodes_that_it_would_have_to_leave(limit, expected):
    booked = queue("q", reservations=(AdvanceReservation(10**6, 2 * 10**6, 4, "Y"),))
    scene = Scene(node("n0", 4, gpu_model="Y"), node("n1", gpu_model="X"), booked)
    running(scene, "b", "n1", 4, movable=True, time_limit=limit)
    scene.gang("big", [shape(8)])
    assert moved(scene) == expected


def test_the_place_is_given_up_if_the_pods_never_come():
    scene = fragmented()
    assert moved(scene) == ["b-0"]
    scene.delete("b-0")
    scene.gang("other", [shape(4)])
    assert scene.decide(101) == {"big-0": "n1"}
    assert scene.decide(399) == {}
    assert scene.engine.next_alarm == 400
    assert scene.decide(400) == {"other-0": "n0"}


def test_a_job_whose_new_node_is_lost_waits_in_line():
    scene = fragmented()
    assert moved(scene) == ["b-0"]
    scene.learn(NodeGone("n0"))
    assert scene.settle(101) == {"big-0": "n1"}
    assert scene.reason("b").code == "NoRoom"


def test_a_refused_stop_frees_the_place_and_is_not_counted():
    scene = fragmented(policy={"order": Order.GREEDY})
    assert moved(scene) == ["b-0"]
    scene.stopped.clear()
    scene.engine.learn(StopRefused(("b-0",), 100, key("b")))
    assert moved(scene, 101) == []
    assert scene.phase("b") is Phase.RUNNING
    assert not scene.engine.memory(101).moved and not scene.engine.kept_nodes()
    assert moved(scene, 130) == ["b-0"]


def test_a_job_moves_twice_at_most_even_over_restarts():
    scene = Scene(node("n0"), node("n1"))
    running(scene, "b", "n0", 4, movable=True)
    for number, host in enumerate(["n0", "n1", "n0"]):
        scene.restart(100 * number)
        scene.gang(f"big{number}", [shape(8, on={"host": host})])
        assert (f"big{number}-0" in scene.settle(100 * number)) == (number < 2)
        scene.finish(f"big{number}")


def test_why_names_the_job_to_mark():
    scene = fragmented(movable=None)
    scene.change_terms("a", movable=False)
    scene.decide(100)
    (suggestion,) = scene.explain("big").suggestions
    assert suggestion == MovableJobs(("b",))
    assert str(suggestion) == "if b, which would fit elsewhere, were marked movable"
    scene.change_terms("b", movable=True)
    assert moved(scene) == ["b-0"]


def test_hopeless_searches_are_rationed_and_the_last_gang_still_gets_its_move():
    scene = Scene(*(node(f"n{number}") for number in range(40)), order=Order.GREEDY)
    for number in range(40):
        scene.gang(f"r{number}", [shape(4, on={"host": f"n{number}"})], movable=True)
    scene.decide(0)
    for number in range(60):
        scene.gang(f"big{number}", [shape(8, cpus=number + 1)])
    work = scene.engine._state.cluster.work
    before = work.steps
    assert moved(scene) == []
    assert work.steps - before < 30_000
    scene.change("r7-0", shape=shape(4))
    assert any(moved(scene, now) for now in range(101, 130))
