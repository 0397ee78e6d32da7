from collections import Counter

from gangline.model.facts import Tenure
from gangline.model.policy import Ground
from gangline.model.reasons import QuotaReserved, Reserved
from gangline.model.stops import Evicted
from tests.support.facts import Scene, node, queue, shape

DAY = 86400


def half_full(limit=None, **fields):
    scene = Scene(node("n"), **fields)
    scene.gang("running", [shape(4)], time_limit=limit)
    scene.decide()
    scene.gang("big", [shape(8)])
    return scene


def test_only_what_is_gone_in_time_may_use_reserved_room():
    scene = half_full(limit=1000)
    scene.gang("no-limit", [shape(1)])
    scene.gang("too-long", [shape(1)], time_limit=901)
    scene.gang("in-time", [shape(1)], time_limit=900)
    scene.gang("no-gpu", [shape(cpus=1)])
    assert sorted(scene.decide(now=100)) == ["in-time-0", "no-gpu-0"]
    assert scene.reason("too-long") == Reserved("big", nodes=1)


def test_an_extension_moves_the_reservation_and_lets_longer_jobs_in():
    scene = half_full(limit=1000)
    scene.gang("long", [shape(1)], time_limit=2000)
    assert scene.decide() == {}
    scene.change_terms("running", time_limit=3000)
    assert scene.decide(now=1) == {"long-0": "n"}


def test_the_nodes_that_free_soonest_are_reserved_and_an_early_end_moves_them():
    scene = Scene(*map(node, "abc"))
    for name, limit in zip("abc", (300, 100, 200), strict=True):
        scene.gang(name, [shape(7, on={"host": name})], time_limit=limit)
    scene.decide()
    scene.gang("big", [shape(8)] * 2)
    scene.decide()
    assert (scene.explain("big").reserved, scene.explain("big").free_by) == (("b", "c"), 200)
    scene.finish("a")
    scene.gang("rival", [shape(8)], time_limit=150)
    assert scene.decide(now=10) == {}
    assert (scene.explain("big").reserved, scene.explain("big").free_by) == (("a", "b"), 100)


def test_a_guest_runs_until_it_alone_is_in_the_way():
    scene = half_full()
    scene.gang("guest", [shape(4)], preemptible=True)
    assert scene.decide(now=1) == {"guest-0": "n"}
    scene.restart(now=2)
    scene.decide(now=2)
    assert scene.stopped == {}
    scene.finish("running")
    scene.decide(now=3)
    assert scene.stopped == {"guest-0": Evicted("ns/big", Ground.RESERVATION)}
    assert scene.settle(now=4) == {"big-0": "n"}


def test_with_eviction_off_there_are_no_guests():
    scene = half_full(limit=1000, eviction=False)
    scene.gang("willing", [shape(4)], preemptible=True)
    assert scene.decide() == {}


def test_a_stream_of_jobs_with_no_limits_does_not_starve_a_large_one():
    scene = half_full()
    for step in range(200):
        scene.gang(f"s{step}", [shape(4)])
        if "big-0" in scene.decide(now=600 * step + 1):
            break
        scene.finish(f"s{step - 1}" if step else "running")
    assert 1 < step < 20


def test_room_that_a_service_takes_is_not_waited_for():
    scene = Scene(node("n"))
    scene.pod("service", shape(1), node="n", tenure=Tenure(endless=True))
    scene.gang("running", [shape(4)], time_limit=100)
    scene.gang("big", [shape(8)])
    scene.gang("small", [shape(1)])
    assert sorted(scene.decide()) == ["running-0", "small-0"]


def test_a_reservation_lapses_if_a_job_with_no_limit_never_ends():
    scene = half_full()
    scene.decide()
    scene.gang("small", [shape(1)])
    assert scene.decide(now=5 * DAY) == {}
    assert scene.engine.next_alarm == 30 * DAY + 1
    assert scene.decide(now=30 * DAY + 1) == {"small-0": "n"}


def test_a_higher_priority_or_a_guarantee_passes_a_reservation():
    scene = half_full(limit=1000, eviction=False)
    scene.learn(queue("owner", guarantee=1), queue("borrower"))
    scene.decide()
    scene.gang("urgent", [shape(1)], priority=1)
    scene.gang("owed", [shape(1)], queue="owner")
    scene.gang("plain", [shape(1)], queue="borrower")
    assert sorted(scene.decide(now=1)) == ["owed-0", "urgent-0"]


def test_small_jobs_do_not_keep_a_large_one_out_of_their_queues_quota():
    scene = Scene(node("h", 16, gpu_model="H100"), node("t", gpu_model="T4"), queue("q", cap=8))
    on_h, on_t = ({"on": {"host": name}} for name in "ht")
    scene.gang("running", [shape(4, **on_h)], queue="q", time_limit=1000)
    scene.gang("big", [shape(8, **on_h)], queue="q")
    scene.gang("long", [shape(1, **on_h)], queue="q")
    scene.gang("short", [shape(1, **on_h)], queue="q", time_limit=10)
    scene.gang("other-model", [shape(1, **on_t)], queue="q")
    assert sorted(scene.decide()) == ["other-model-0", "running-0", "short-0"]
    assert isinstance(scene.reason("long"), QuotaReserved)


def test_each_pool_has_its_own_reservation_and_they_never_overlap():
    scene = Scene(node("a"), node("b"))
    for name, limit in (("a", 100), ("b", 200)):
        scene.gang(name, [shape(4, on={"host": name})], time_limit=limit)
    scene.gang("only-a", [shape(8, on={"host": "a"})])
    scene.gang("any", [shape(8)])
    scene.decide()
    assert [scene.explain(name).reserved for name in ("only-a", "any")] == [("a",), ("b",)]


def test_pools_whose_gangs_have_a_launcher_do_not_take_a_node_from_each_other_for_ever():
    scene = Scene(node("x"), node("y"))
    on_x, on_y = shape(8, on={"host": "x"}), shape(8, 64, on={"host": "y"})
    scene.gang("rx", [shape(6, on={"host": "x"})], time_limit=1000)
    scene.gang("ry", [on_y], time_limit=2000)
    scene.gang("a", [on_x])
    scene.gang("b", [on_y, shape(cpus=8)])
    scene.engine.decide(0, limit=100)
    assert not scene.engine.unfinished
    assert scene.explain("a").reserved == ("x",)


def test_a_covered_gang_and_an_older_one_of_its_lane_do_not_displace_each_other_for_ever():
    scene = Scene(node("n"), queue("q", guarantee=6), eviction=False)
    scene.gang("running", [shape(4)], time_limit=1000)
    scene.decide()
    scene.gang("older", [shape(8)], queue="q")
    scene.gang("covered", [shape(6)], queue="q")
    scene.engine.decide(0, limit=100)
    assert not scene.engine.unfinished
    assert scene.explain("covered").reserved == ("n",)


def test_editing_a_queue_costs_nobody_a_reservation():
    scene = half_full(limit=1000)
    scene.learn(queue("light"))
    scene.decide()
    scene.gang("long", [shape(1)], queue="light")
    scene.learn(queue("unrelated"))
    assert scene.decide(now=1) == {}


def test_a_pod_that_is_stuck_terminating_is_not_waited_for():
    scene = Scene(node("n"))
    scene.pod("stuck", shape(1), node="n", terminating=True, tenure=Tenure(due_out=30))
    scene.gang("big", [shape(8)])
    scene.gang("small", [shape(1)])
    assert (scene.decide(), scene.engine.next_alarm) == ({}, 330)
    assert scene.decide(now=330) == {"small-0": "n"}


def test_a_guest_that_has_come_within_its_guarantee_stays():
    scene = Scene(node("n"), queue("q", guarantee=4))
    scene.gang("running", [shape(4)], queue="q", time_limit=1000)
    scene.gang("big", [shape(8)])
    scene.decide()
    scene.gang("guest", [shape(4)], queue="q", preemptible=True)
    assert scene.decide(now=1) == {"guest-0": "n"}
    scene.finish("running")
    assert (scene.settle(now=900), scene.evicted) == ({}, [])


def test_each_card_is_used_held_reserved_stranded_or_free():
    scene = Scene(node("a"), node("b", cpus=64), node("c", gpus=2))
    scene.gang("runs", [shape(4, on={"host": "a"})], time_limit=100)
    scene.pod("greedy", shape(2, cpus=56), node="b")
    scene.decide()
    scene.gang("big", [shape(8, on={"host": "a"})])
    scene.gang("starting", [shape(1, on={"host": "c"})])
    scene.decide(1, confirm=False)
    assert [Counter(each.cards) for each in scene.engine.nodes()] == [
        {"used": 4, "reserved": 4},
        {"used": 2, "free": 2, "stranded": 4},
        {"held": 1, "free": 1},
    ]


def test_a_gang_behind_reserved_quota_wakes_once_its_guarantee_covers_it():
    scene = Scene(
        node("n", 16), queue("org", cap=8), queue("a", 2, parent="org"), queue("b", parent="org")
    )
    scene.gang("first", [shape(2)], queue="a", time_limit=3600)
    scene.gang("other", [shape(4)], queue="b", time_limit=3600)
    scene.decide()
    scene.gang("large", [shape(8)], queue="b")
    scene.decide(now=1)
    scene.gang("small", [shape(2)], queue="a")
    assert scene.decide(now=2) == {}
    assert scene.reason("small").code == "QuotaReserved"
    scene.finish("first")
    assert list(scene.decide(now=3)) == ["small-0"]
