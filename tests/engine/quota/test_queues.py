from collections import Counter

import pytest

from gangline.model.blockers import QueueClosed, QueueMissing
from gangline.model.facts import GrowablePool, Namespace, QueueGone
from gangline.model.policy import Order, State
from gangline.model.quantity import CPU, GPU
from gangline.model.quota import JOBS, model_meter
from gangline.model.reasons import (
    Behind,
    BeyondPools,
    LimitTooLong,
    NeedsNodes,
    NeverInQuota,
    NotLent,
    OverQuota,
    QueueBroken,
    QueueForbidden,
)
from gangline.model.selectors import Scope
from gangline.model.shape import Share
from gangline.model.stops import TimeUp
from tests.support.facts import Scene, node, queue, shape


def flood(scene, name, jobs, **terms):
    for index in range(jobs):
        scene.gang(f"{name}{index}", [shape(1)], **terms)


def by_letter(bound):
    return Counter(name[0] for name in bound)


def test_shares_follow_the_weights_down_the_tree():
    tree = queue("org", weight=3), queue("a", parent="org"), queue("b", parent="org", weight=2)
    scene = Scene(node("n", 12), *tree, queue("c"))
    for name in "abc":
        flood(scene, name, 12, queue=name)
    assert by_letter(scene.decide()) == {"a": 3, "b": 6, "c": 3}


def test_a_share_is_not_a_cap():
    scene = Scene(node("n"), queue("a", guarantee=1), queue("idle", guarantee=7, weight=9))
    flood(scene, "a", 9, queue="a")
    assert len(scene.decide()) == 8
    status = scene.status("a")
    assert (status.used[GPU], status.borrowed[GPU], status.waiting[GPU]) == (8000, 7000, 1000)


def test_one_submitters_300_jobs_do_not_shut_out_a_teammates_10():
    scene = Scene(node("n"))
    flood(scene, "a", 300, submitter="ann", time_limit=3600)
    scene.decide()
    flood(scene, "b", 10, submitter="bo", time_limit=3600)
    scene.decide(now=10)
    for index in range(4):
        scene.finish(f"a{index}")
        assert list(scene.decide(now=20 + index)) == [f"b{index}-0"]


@pytest.mark.parametrize(("idle", "first"), [(0, "light-0"), (3600 * 40, "heavy-0")])
def test_past_use_counts_survives_a_restart_and_fades(idle, first):
    scene = Scene(node("n"), queue("heavy"), queue("light"), half_life=3600)
    scene.gang("earlier", [shape(8)], queue="heavy")
    scene.decide()
    scene.finish("earlier")
    scene.decide(now=3600)
    assert scene.status("heavy").past_share == pytest.approx(0.5)
    scene.restart(now=3600)
    for name in ("heavy", "light"):
        scene.gang(name, [shape(8)], queue=name)
    assert list(scene.decide(now=3600 + idle)) == [first]


@pytest.mark.parametrize(("name", "most"), [("a", 13), ("b", 14)])
def test_borrowing_and_lending_limits(name, most):
    limits = {"lending_limit": {GPU: 4000}, "borrowing_limit": {GPU: 3000}}
    scene = Scene(node("n", 20), queue("a", guarantee=10, **limits), queue("b", guarantee=10))
    flood(scene, name, 20, queue=name)
    assert len(scene.decide()) == most


def test_a_parents_cap_and_a_limit_on_jobs_bind():
    scene = Scene(node("n"), queue("org", cap=3), queue("a", parent="org", cap={JOBS: 1}))
    scene.learn(queue("b", parent="org"))
    flood(scene, "a", 2, queue="a")
    flood(scene, "b", 3, queue="b")
    assert by_letter(scene.decide()) == {"a": 1, "b": 2}
    assert scene.reason("b2") == OverQuota("org", GPU, 1000, 3000, 3000)
    scene.finish("b0")
    assert list(scene.decide()) == ["b2-0"]


def test_a_models_cap_sends_a_job_to_another_model():
    cap = {model_meter("H100"): 4000}
    scene = Scene(
        node("h", 8, gpu_model="H100"), node("t", 16, gpu_model="T4"), queue("q", cap=cap)
    )
    for name in "abcdef":
        scene.gang(name, [shape(4)], queue="q")
    assert Counter(scene.decide().values()) == {"h": 1, "t": 4}
    assert scene.reason("f") == OverQuota("q", model_meter("H100"), 4000, 4000, 4000)


def test_parts_of_gpus_and_elastic_pods_count_against_the_cap():
    scene = Scene(node("n", gpu_mib=10_000), queue("q", cap=4))
    scene.gang("part", [shape(share=Share(mib=6000))], queue="q")
    scene.gang("elastic", [shape(1)] * 8, minimum=1, queue="q")
    assert by_letter(scene.decide()) == {"p": 1, "e": 3}
    assert scene.status("q").used[GPU] == 3600


def test_binding_one_pod_by_hand_is_no_way_around_the_cap():
    scene = Scene(node("n"), queue("q", cap=2))
    scene.gang("g", [shape(1)] * 4, queue="q")
    scene.change("g-0", node="n")
    assert scene.decide() == {}


def test_other_schedulers_gpu_pods_are_charged_to_their_namespaces_queue():
    scene = Scene(node("n"), queue("q", cap=4), Namespace("ns", queue="q"))
    scene.pod("foreign", shape(3, cpus=1), node="n")
    scene.pod("service", shape(cpus=5), node="n")
    scene.gang("g", [shape(2)])
    assert scene.decide() == {}
    assert (scene.status("q").used[GPU], scene.status("q").used[CPU]) == (3000, 1000)
    scene.delete("foreign")
    assert scene.decide() == {"g-0": "n"}


@pytest.mark.parametrize(
    ("declared", "reason"),
    [
        (QueueGone("q"), QueueMissing("q")),
        (queue("q", namespaces=Scope(("other",))), QueueForbidden("q", "ns")),
        (queue("q", state=State.HOLD), QueueClosed("q", State.HOLD)),
        (queue("q", max_time_limit=60), LimitTooLong("q", 120, 60)),
        (queue("q", cap=1), NeverInQuota("q", GPU, 2000, 1000)),
        (queue("q", parent="q"), QueueBroken("q", "its parents form a cycle: q, q")),
        (queue("q", parent="x"), QueueBroken("q", "q's parent, x, does not exist")),
    ],
)
def test_a_job_that_its_queue_refuses_blocks_nobody_and_starts_once_that_is_mended(
    declared, reason
):
    scene = Scene(node("n"), declared, order=Order.STRICT)
    scene.gang("g", [shape(2)], queue="q", time_limit=120)
    scene.gang("other", [shape(1)])
    assert (list(scene.decide()), scene.reason("g")) == (["other-0"], reason)
    scene.learn(queue("q"))
    assert list(scene.decide()) == ["g-0"]


def test_a_guarantee_above_the_cluster_is_reported_and_takes_nothing_from_others():
    greedy = queue("greedy", guarantee=100, lending_limit={GPU: 0})
    scene = Scene(
        node("n"), queue("sound", guarantee=6), greedy, queue("late", guarantee=4, created=9)
    )
    flood(scene, "d", 8)
    assert len(scene.decide()) == 8
    scene.gang("g", [shape(8)], queue="greedy")
    scene.decide(now=60)
    assert scene.stopped == {}
    assert "above the cluster's 8 GPUs" in scene.status("greedy").problem
    assert (scene.status("sound").problem, scene.status("late").guarantee) == ("", {GPU: 2000})


def test_a_limit_on_what_no_node_has_is_pointed_out():
    scene = Scene(node("n", gpu_model="H100-80GB"), queue("q", cap={model_meter("H100"): 0}))
    scene.decide()
    assert scene.status("q").problem == "it limits GPUs of the model H100, which no node has"


def test_draining_stops_what_may_be_stopped():
    scene = Scene(node("n"), queue("org"), queue("q", parent="org"))
    scene.gang("plain", [shape(1)], queue="q")
    scene.gang("protected", [shape(1)], queue="q", preemptible=False)
    scene.decide()
    scene.learn(queue("org", state=State.DRAIN))
    scene.decide(now=1)
    assert scene.stopped == {"plain-0": QueueClosed("org", State.DRAIN)}
    assert scene.settle(now=2) == {}


def test_strict_order_lets_nothing_pass():
    scene = Scene(node("n"), order=Order.STRICT)
    for name, gpus in {"running": 4, "never": 9, "big": 8, "small": 1}.items():
        scene.gang(name, [shape(gpus)], time_limit=60 * gpus)
    assert list(scene.decide()) == ["running-0"]
    assert scene.reason("small") == Behind("default", "big")


def test_a_time_limit_is_enforced_across_a_restart_and_extends_up_to_the_maximum():
    scene = Scene(node("n"), queue("q", default_time_limit=100, max_time_limit=300))
    scene.gang("g", [shape(1)], queue="q")
    scene.decide(now=50)
    scene.restart(now=60)
    scene.decide(now=60)
    assert scene.engine.next_alarm == 150
    scene.change_terms("g", time_limit=9000)
    scene.decide(now=349)
    assert scene.stopped == {}
    scene.decide(now=350)
    assert scene.stopped == {"g-0": TimeUp(300)}


def test_pools_that_can_grow_decide_whether_a_new_node_would_help():
    template = node("pool", labels={"pool": "p"})
    template.labels.pop("host")
    scene = Scene(node("n", labels={"pool": "p"}), GrowablePool(template, most=3))
    scene.gang("three", [shape(8)] * 3)
    scene.gang("four", [shape(8)] * 4)
    scene.decide()
    three, four = scene.reason("three"), scene.reason("four")
    assert (three, three.more_nodes_would_help) == (NeedsNodes(3), True)
    assert (type(four), four.refusal.fitting, four.more_nodes_would_help) == (BeyondPools, 3, False)


def test_what_is_never_lent_counts_toward_never_and_a_full_cluster_is_no_matter_of_lending():
    scene = Scene(node("a"), node("b"), queue("own", guarantee=8, lending_limit={GPU: 0}))
    scene.gang("wide", [shape(8)] * 2)
    flood(scene, "s", 9)
    assert by_letter(scene.decide()) == {"s": 8}
    assert scene.reason("wide") == NeverInQuota("default", GPU, 16_000, 8000)
    assert scene.reason("s8") == NotLent(GPU, 1000, 0)
    scene.gang("owner", [shape(8)], queue="own")
    scene.decide()
    scene.gang("more", [shape(1)])
    scene.decide()
    assert scene.reason("more").code == "NoRoom"
