import pytest

from gangline.model.policy import Ground, Order
from gangline.model.quantity import GPU
from gangline.model.queue_rules import ANY_USER, UserLimits
from gangline.model.quota import JOBS
from gangline.model.rule_reasons import NeverInUserLimit, OverUserLimit, PriorityTooHigh
from tests.support.facts import Scene, node, queue, shape


def gpus(count):
    return UserLimits({GPU: 1000 * count})


def team(limits, **fields):
    return queue("team", per_user={ANY_USER: limits}, **fields)


def submit(scene, name, size, to="team", **fields):
    """The job's user is the first letter of its name."""
    scene.gang(name, [shape(size)], queue=to, submitter=name[0], **fields)


@pytest.mark.parametrize("order", Order)
@pytest.mark.parametrize("limits", [gpus(2), UserLimits({JOBS: 1})])
@pytest.mark.parametrize("cap", [(), 6])
def test_a_user_at_a_limit_holds_up_no_teammate(order, limits, cap):
    scene = Scene(node("n"), team(limits, order=order, cap=cap))
    for name in ("a1", "a2", "a3", "b1", "c1"):
        submit(scene, name, 2, time_limit=3600)
    assert set(scene.decide()) == {"a1-0", "b1-0", "c1-0"}
    assert isinstance(scene.reason("a2"), OverUserLimit)
    assert [holder.name for holder in scene.explain("a2").holders] == ["a1"]
    assert scene.explain("a2").estimated_start == 3600
    scene.finish("a1")
    assert set(scene.decide(now=10)) == {"a2-0"}


def test_a_strict_queue_keeps_its_order_among_users_who_are_within_their_limits():
    scene = Scene(node("n"), team(gpus(16), order=Order.STRICT))
    submit(scene, "a1", 6)
    scene.decide()
    submit(scene, "a2", 4)
    submit(scene, "b1", 2)
    assert not scene.decide(now=1000)


def test_the_reason_names_the_user_and_a_job_over_the_limit_is_told_so():
    scene = Scene(node("n"), team(gpus(4)))
    for name, size in (("a1", 3), ("a2", 2), ("b1", 5)):
        submit(scene, name, size)
    scene.decide()
    assert str(scene.reason("a2")) == (
        "user a may have 4 GPUs in queue team: it has 3 GPUs, and this job needs 2 GPUs"
    )
    assert scene.reason("b1") == NeverInUserLimit("team", GPU, 5000, 4000, "b")


def test_a_parents_limit_counts_a_user_in_all_queues_below_it_through_edits_and_restarts():
    below = [queue(name, parent="team") for name in ("x", "y")]
    scene = Scene(node("n"), team(gpus(4)), *below)
    submit(scene, "a1", 3, "x")
    scene.decide()
    submit(scene, "a2", 2, "y")
    assert not scene.decide()
    scene.learn(queue("x", parent="team", weight=2))
    assert not scene.decide(now=1)
    scene.restart(2)
    assert not scene.decide(now=2)
    scene.finish("a1")
    assert set(scene.decide(now=3)) == {"a2-0"}


def test_raising_the_limit_starts_what_waited():
    scene = Scene(node("n"), team(gpus(1)))
    submit(scene, "a1", 2)
    assert not scene.decide()
    scene.learn(team(gpus(2)))
    assert scene.decide(now=1)


def test_elastic_pods_stop_at_the_limit():
    scene = Scene(node("n"), team(gpus(3)))
    scene.gang("a", [shape(1)] * 6, minimum=2, queue="team", submitter="a")
    assert len(scene.decide()) == 3


def test_a_users_urgent_job_evicts_that_users_own_and_no_teammates():
    scene = Scene(node("n"), team(gpus(4)))
    submit(scene, "a1", 4)
    submit(scene, "b1", 2)
    scene.decide()
    submit(scene, "a2", 2, priority=5)
    scene.decide(now=1)
    assert {name: reason.ground for name, reason in scene.stopped.items()} == {
        "a1-0": Ground.PRIORITY
    }


def test_a_users_large_job_is_not_starved_by_the_same_users_small_ones():
    scene = Scene(node("n"), team(gpus(4)))
    submit(scene, "a1", 2, time_limit=100)
    scene.decide()
    submit(scene, "a2", 4)
    submit(scene, "a3", 2, time_limit=500)
    submit(scene, "b1", 2, time_limit=500)
    assert set(scene.decide(now=1)) == {"b1-0"}


def test_a_users_own_limit_binds_beside_the_one_that_a_group_shares():
    limits = {"a": gpus(4), "group:lab": gpus(5), ANY_USER: gpus(2)}
    scene = Scene(node("n", 16), queue("team", per_user=limits))
    for name, size in (("a1", 4), ("b1", 2), ("c1", 1)):
        submit(scene, name, size, groups=("staff", "lab"))
    submit(scene, "d1", 2)
    submit(scene, "d2", 1)
    assert set(scene.decide()) == {"a1-0", "c1-0", "d1-0"}
    assert str(scene.reason("b1")).startswith("group lab may have 5 GPUs")


def test_one_person_has_one_limit_through_all_of_kueues_local_queues():
    scene = Scene(node("n"), team(gpus(2)))
    for local in ("x", "y"):
        scene.gang(local, [shape(2)], queue="team", submitter=f"ns/{local}/ann")
    assert set(scene.decide()) == {"x-0"}


@pytest.mark.parametrize("limits", [{}, {ANY_USER: gpus(8), "group:lab": gpus(8)}])
def test_a_users_past_use_survives_a_restart(limits):
    scene = Scene(node("n"), queue("team", per_user=limits))
    submit(scene, "a1", 8, groups=("lab",))
    scene.decide()
    scene.finish("a1")
    scene.decide(now=3600)
    scene.restart(3600)
    for name in ("a2", "b1"):
        submit(scene, name, 8, groups=("lab",))
    assert set(scene.decide(now=3601)) == {"b1-0"}


def test_a_priority_above_the_most_of_a_queue_or_its_parent_is_refused():
    scene = Scene(node("n"), queue("org", max_priority=10), queue("team", parent="org"))
    submit(scene, "a1", 8, priority=10)
    submit(scene, "b1", 8, priority=11)
    assert set(scene.settle(0)) == {"a1-0"}
    assert scene.reason("b1") == PriorityTooHigh("org", 11, 10)
    scene.learn(queue("org", max_priority=11))
    assert set(scene.settle(1)) == {"b1-0"}
