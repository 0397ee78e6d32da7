"""A pass in slices: the same decisions, short steps, and no long wait for a bystander."""

import math

import pytest

from gangline.engine import Engine
from gangline.engine.pending import preemption_retries
from gangline.model.decisions import Bind, Evict
from gangline.model.facts import Budget, BudgetGone, Count, Terms
from gangline.model.policy import Order, Policy
from gangline.model.reasons import OverQuota, Reserved
from tests.engine.effort import record_turns, run_on
from tests.engine.sharing_history import SharingHistory
from tests.support.facts import Scene, node, queue, shape


def whole_pass(engine, now, limit):
    decisions = engine.decide(now, limit=limit)
    while engine.unfinished:
        decisions += engine.decide(now, limit=limit)
    return decisions


def started(decisions):
    return [each.gang.name for each in decisions if isinstance(each, Bind)]


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 10))]
)
def test_slices_decide_as_one_pass_does(seed):
    """Eviction is off: a pass takes back its binds of victims, unless a slice has told them."""
    history = SharingHistory(seed)
    whole, sliced = (Engine(Policy(eviction=False)) for _ in range(2))
    facts, binds = history.begin(), 0
    for _ in range(10):
        facts += [fact for _ in range(12) for fact in history.step()]
        for fact in facts:
            whole.learn(fact)
            sliced.learn(fact)
        decisions, facts = whole_pass(whole, history.now, math.inf), []
        assert whole_pass(sliced, history.now, 1 + seed % 3) == decisions
        for bind in (each for each in decisions if isinstance(each, Bind)):
            history.in_flight |= {each.pod.uid: each for each in bind.placements}
            binds += 1
    assert binds


@pytest.mark.parametrize(("pods", "turns"), [(1, 3), (400, 1)])
def test_a_slice_has_several_light_turns_or_one_heavy_one(pods, turns):
    scene = Scene(*(node(f"n{index}") for index in range(4)))
    for index in range(5):
        scene.gang(f"g{index}", [shape()] * (1 if index else pods))
    assert len(started(scene.engine.decide(0, limit=3))) == turns
    assert scene.engine.unfinished


def test_idle_slices_bring_the_booking_table_up_to_date_bit_by_bit():
    scene = Scene(node("n"))
    for index in range(900):
        scene.pod(f"p{index}", shape(), node="n")
    sizes = []
    while not sizes or scene.engine.unfinished:
        scene.engine.decide(0, limit=1)
        sizes.append(len(scene.engine._state.booking_table.bookings))
    assert sizes == [256, 512, 768]


def in_a_long_pass(*facts, each=None, **policy):
    """A node that is half free, and a pass that has given 10 turns and has 140 to go."""
    scene = Scene(node("n"), *facts, **policy)
    run_on(scene, "n", "running", shape(4), Terms(time_limit=1000))
    scene.decide()
    for index in range(150):
        scene.gang(f"ahead{index}", [each or shape(16)], priority=1)
    turns = record_turns(scene)
    while len(turns) < 10:
        scene.engine.decide(0, limit=1)
    return scene


def next_slices(scene):
    """Who starts in 110 more turns, which is past the newcomers' patience and short of the end."""
    return started([each for _ in range(110) for each in scene.engine.decide(0, limit=1)])


def test_a_bystander_starts_during_a_pass_that_starts_nothing():
    scene = in_a_long_pass()
    scene.gang("late", [shape(1)])
    assert next_slices(scene) == ["late"]
    assert started(whole_pass(scene.engine, 0, 50)) == []


def test_a_bystander_lets_a_hundred_gangs_start_before_it_and_no_more():
    scene = in_a_long_pass(node("more", 0), each=shape())
    scene.gang("late", [shape(1)])
    assert next_slices(scene).index("late") == 100


def test_a_bystander_keeps_its_place_in_a_strict_queue():
    scene = in_a_long_pass(order=Order.STRICT)
    scene.gang("late", [shape(1)])
    assert next_slices(scene) == []
    assert started(whole_pass(scene.engine, 0, 50)) == ["late"]


def test_a_bystander_does_not_pass_its_quota():
    scene = in_a_long_pass(queue("default", cap=4))
    scene.gang("late", [shape(1)])
    assert started(whole_pass(scene.engine, 0, 5)) == []
    assert isinstance(scene.reason("late"), OverQuota)


def test_a_bystander_does_not_take_reserved_room():
    scene = in_a_long_pass(each=shape(8), eviction=False)
    scene.gang("late", [shape(1)])
    scene.gang("brief", [shape(1)], time_limit=10)
    assert next_slices(scene) == ["brief"]
    assert started(whole_pass(scene.engine, 0, 50)) == []
    assert isinstance(scene.reason("late"), Reserved)


def test_a_gang_backs_off_after_a_long_search_in_vain_and_then_tries_again(monkeypatch):
    monkeypatch.setattr(preemption_retries, "_LONG_SEARCH", 0)
    monkeypatch.setattr(preemption_retries, "_STEPS_PER_SECOND_OF_BACKOFF", 0.001)
    scene = Scene(node("a"), node("b"), Budget("ns", "all", (), max_unavailable=Count(3)))
    for index in range(8):
        run_on(scene, "ab"[index % 2], f"v{index}", shape(2))
    scene.gang("g", [shape(7)], priority=5)
    scene.learn(node("idle", 4))  # The free GPUs add up, so only a search shows that it is in vain.
    scene.decide(1000)
    scene.learn(BudgetGone("ns", "all"))
    scene.engine.reconsider(scene.gangs)
    scene.decide(1001)
    assert (scene.stopped, scene.engine.next_alarm) == ({}, 1030)
    assert [type(each) for each in scene.engine.decide(1030)].count(Evict) == 1


def test_of_two_bystanders_the_more_urgent_goes_first():
    scene = in_a_long_pass()
    scene.gang("calm", [shape(4)])
    scene.gang("urgent", [shape(4)], priority=1)
    assert next_slices(scene) == ["urgent"]
