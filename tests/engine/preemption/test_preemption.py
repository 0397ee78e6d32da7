import random
from itertools import permutations

import pytest

from gangline.model.decisions import Phase
from gangline.model.explanation import Restraint
from gangline.model.facts import (
    Budget,
    Count,
    GangGone,
    QueueGone,
    Stage,
    StopRefused,
    Tenure,
    Terms,
)
from gangline.model.policy import Ground, Order, Policy
from gangline.model.quota import JOBS
from gangline.model.reasons import AwaitingExits, NoRoom
from gangline.model.shape import HostPort
from gangline.model.stops import Evicted
from gangline.sim.simulation import Simulation
from gangline.sim.traces import TraceJob
from tests.engine import recount
from tests.support.facts import Scene, apart, key, near, node, queue, selecting, shape


def full(*sizes, **policy):
    """One node of 8 GPUs, with a gang of each size started a minute apart."""
    scene = Scene(node("n"), **policy)
    for index, gpus in enumerate(sizes):
        scene.gang(f"low{index}", [shape(gpus)])
        scene.decide(now=60 * index)
    return scene


def test_the_victim_is_the_one_that_loses_least():
    scene = full(4, 4)
    scene.gang("high", [shape(4)], priority=1)
    assert scene.decide(now=600) == {}
    assert scene.stopped == {"low1-0": Evicted("ns/high", Ground.PRIORITY)}


def test_the_order_in_which_pods_were_learned_does_not_choose_the_victim():
    def victims(order):
        scene = Scene(node("n"))
        for name in "xy":
            scene.gang(name, [], minimum=2)
        for name, gpus in order:
            scene.pod(name, shape(gpus), name[0], node="n", tenure=Tenure(0))
        scene.gang("high", [shape(2)], priority=1)
        scene.decide(now=600)
        return frozenset(scene.stopped)

    pods = [("x-0", 1), ("x-1", 3), ("y-0", 2), ("y-1", 2)]
    (only,) = set(map(victims, permutations(pods)))
    assert len(only) == 2


def test_nothing_is_evicted_unless_the_whole_gang_would_then_fit():
    scene = Scene(node("a"), node("b"))
    scene.gang("low", [shape(8)])
    scene.gang("equal", [shape(8)], priority=1)
    scene.decide()
    scene.gang("high", [shape(8)] * 2, priority=1)
    scene.decide(now=60)
    assert (scene.stopped, type(scene.reason("high"))) == ({}, NoRoom)


def test_a_rigid_gang_goes_whole_and_an_elastic_one_shrinks_first():
    scene = Scene(node("n"))
    scene.gang("elastic", [shape(1)] * 4, minimum=2)
    scene.decide()
    scene.gang("rigid", [shape(1)] * 4)
    scene.decide(now=5000)

    scene.gang("small", [shape(2)], priority=1)
    scene.decide(now=5001)
    assert sorted(scene.stopped) == ["elastic-2", "elastic-3"]
    assert scene.settle(now=5002) == {"small-0": "n"}
    assert scene.phase("elastic") is Phase.RUNNING

    scene.gang("one", [shape(1)], priority=1)
    scene.decide(now=5003)
    assert sorted(scene.stopped) == [f"rigid-{i}" for i in range(4)]


def test_priority_evicts_when_it_is_the_cap_that_is_full():
    scene = Scene(node("a"), node("b"), queue("q", cap=8), queue("other"))
    scene.gang("low", [shape(8)], queue="q")
    scene.gang("bystander", [shape(1)], queue="other")
    scene.decide()
    scene.gang("high", [shape(4)], queue="q", priority=1)
    assert scene.decide(now=60) == {}
    assert list(scene.stopped) == ["low-0"]
    assert list(scene.settle(now=61)) == ["high-0"]


@pytest.mark.parametrize(
    ("victim", "taker", "policy"),
    [
        ({"preemptible": False}, {}, {}),
        ({}, {"grounds": frozenset()}, {}),
        ({}, {}, {"eviction": False}),
        ({"queue": "guaranteed"}, {}, {}),
    ],
)
def test_what_protects_a_job_from_a_higher_priority(victim, taker, policy):
    scene = Scene(node("n"), queue("guaranteed", guarantee=8), **policy)
    scene.gang("low", [shape(8)], **victim)
    scene.decide()
    scene.gang("high", [shape(8)], priority=1, **taker)
    scene.decide(now=10**6)
    assert scene.stopped == {}


def test_fair_share_waits_for_the_minimum_run_time_and_takes_only_the_willing():
    scene = Scene(node("n"), queue("p"), queue("q"))
    scene.gang("unmarked", [shape(4)], queue="p")
    scene.gang("willing", [shape(4)], queue="p", preemptible=True)
    scene.decide()
    scene.gang("new", [shape(4)], queue="q")
    scene.decide(now=599)
    assert (scene.stopped, scene.engine.next_alarm) == ({}, 600)
    scene.decide(now=600)
    assert scene.stopped == {"willing-0": Evicted("ns/new", Ground.FAIR_SHARE)}


def test_the_hourly_ceiling_delays_an_eviction_even_across_a_restart():
    scene = full(4, 4, evictions_per_hour=1)
    for name in ("first", "second"):
        scene.gang(name, [shape(4)], priority=1)
    assert scene.settle(now=100) == {"first-0": "n"}
    scene.restart(now=200)
    assert scene.settle(now=3699) == {}
    assert scene.explain("second").restraint is Restraint.CEILING
    assert scene.settle(now=3700) == {"second-0": "n"}


def test_a_budget_is_counted_over_all_victims():
    scene = full(2, 2, 4)
    for name in ("low0-0", "low1-0", "low2-0"):
        scene.change(name, stage=Stage.READY, labels={"app": "x"})
    scene.learn(Budget("ns", "b", selecting("app", "x").labels, Count(2)))
    scene.gang("high", [shape(6)], priority=1)
    scene.decide(now=600)
    assert (scene.stopped, scene.explain("high").restraint) == ({}, Restraint.BUDGET)

    scene.learn(Budget("ns", "b", selecting("app", "x").labels, Count(1)))
    scene.decide(now=601)
    assert sorted(scene.stopped) == ["low1-0", "low2-0"]


def test_a_refused_stop_leads_to_another_plan():
    scene = full(4, 4)
    scene.gang("high", [shape(4)], priority=1)
    scene.decide(now=600)
    scene.stopped.clear()
    scene.learn(StopRefused(("low1-0",), at=600))
    scene.decide(now=601)
    assert (list(scene.stopped), scene.phase("low1")) == (["low0-0"], Phase.RUNNING)


def test_a_victim_that_never_exits_is_given_up_on():
    scene = full(4, 4)
    scene.gang("high", [shape(4)], priority=1)
    scene.decide(now=600)
    scene.change("low1-0", terminating=True)
    scene.decide(now=899)
    assert scene.reason("high") == AwaitingExits(1)
    scene.decide(now=900)
    assert sorted(scene.stopped) == ["low0-0", "low1-0"]


def test_a_restart_finishes_an_eviction_and_keeps_the_room_for_the_taker():
    scene = Scene(node("n"), queue("a", guarantee=8), queue("b", priority=1))
    scene.gang("victim", [shape(4)] * 2, queue="b")
    scene.decide()
    scene.gang("taker", [shape(8)], queue="a")
    scene.gang("next", [shape(4)], queue="b", preemptible=True)
    scene.change("victim-0", terminating=True, tenure=Tenure(evicted_for="ns/taker"))
    scene.restart(now=10)

    scene.decide(now=10)
    assert list(scene.stopped) == ["victim-1"]
    scene.delete("victim-0")
    assert scene.decide(now=11) == {}
    assert scene.settle(now=12) == {"taker-0": "n"}


def test_a_gang_is_not_bound_only_to_be_evicted_in_the_same_pass():
    scene = Scene(node("n"), queue("a"), queue("b", priority=1))
    scene.gang("low", [shape(8)], queue="b")
    scene.gang("high", [shape(8)], queue="a", priority=1)
    assert (scene.decide(), scene.stopped) == ({"high-0": "n"}, {})


@pytest.mark.parametrize("rule", [{"ports": (HostPort(80),)}, {"terms": (apart("high"),)}])
def test_a_pod_that_is_in_the_way_by_a_rule_alone_is_found(rule):
    scene = full(1, 1)
    scene.gang("blocker", [shape(**rule)])
    scene.decide(now=100)
    scene.gang("high", [shape(1, ports=(HostPort(80),))], priority=1)
    scene.decide(now=200)
    assert list(scene.stopped) == ["blocker-0"]


def test_victims_are_all_in_the_rack_that_the_gang_will_use():
    scene = Scene(*(node(f"{rack}{i}", labels={"rack": rack}) for rack in "xy" for i in range(2)))
    for now, name in enumerate(["x0", "y0", "y1", "x1"]):
        scene.gang(f"on-{name}", [shape(8, on={"host": name})], preemptible=name != "x0")
        scene.decide(now=now)
    scene.gang("high", [shape(8, terms=(near("high", "rack"),))] * 2, priority=1)
    scene.decide(now=100)
    assert sorted(scene.stopped) == ["on-y0-0", "on-y1-0"]


def test_brute_force_agrees_on_when_to_evict_and_that_no_victim_could_be_spared():
    evictions = 0
    for seed in range(300):
        draw = random.Random(seed)
        nodes = {f"n{i}": node(f"n{i}", draw.choice([4, 8]), 16) for i in range(3)}
        scene = Scene(*nodes.values(), order=Order.GREEDY)

        def some_shape(draw=draw):
            return shape(draw.choice([0, 1, 2, 4]), draw.choice([1, 4, 8]))

        for index in range(10):
            shapes = [some_shape()] * draw.randint(1, 3)
            scene.gang(f"g{index}", shapes, preemptible=draw.choice([None, None, None, False]))
            scene.decide(now=index)
        running = [(pod, pod.node, pod.devices) for pod in scene.pods.values() if pod.node]
        protected = [each for each in running if scene.terms(each[0]) == Terms(preemptible=False)]
        scene.gang("high", [some_shape() for _ in range(draw.randint(1, 3))], priority=1)
        pods = [pod for pod in scene.pods.values() if pod.gang.name == "high"]

        started = "high-0" in scene.decide(now=100)

        assert (started or bool(scene.stopped)) == recount.could_fit(pods, nodes, protected), seed
        staying = [each for each in running if each[0].name not in scene.stopped]
        for victim in {scene.pods[name].gang for name in scene.stopped}:
            spared = [each for each in running if each[0].gang == victim]
            assert not recount.could_fit(pods, nodes, staying + spared), seed
            evictions += 1
    assert evictions > 200


def test_a_guarantee_is_reclaimed_from_a_sibling_and_an_outsider_together():
    family = queue("org"), queue("a", guarantee=8, parent="org"), queue("b", parent="org")
    scene = Scene(node("n"), *family, queue("c"))
    for name in "bc":
        scene.gang(name, [shape(4)], queue=name)
    scene.decide()
    scene.gang("owed", [shape(8)], queue="a")
    assert scene.settle(now=60) == {"owed-0": "n"}


def test_a_queues_spare_gpus_are_not_spent_on_victims_that_do_not_help():
    scene = Scene(node("n"), queue("b", guarantee=4))
    for now, (name, gpus, cpus) in enumerate(
        [("w", 2, 1), ("heavy", 2, 48), ("x", 1, 1), ("y", 2, 1)]
    ):
        scene.gang(name, [shape(gpus, cpus)], queue="b")
        scene.decide(now=100 * now)
    scene.gang("high", [shape(4, 32)], priority=1)
    assert (scene.settle(now=9000), sorted(scene.evicted)) == ({"high-0": "n"}, ["heavy-0", "x-0"])


def test_under_a_ceiling_one_old_victim_is_taken_for_four_young_ones():
    scene = Scene(node("a"), node("b"), evictions_per_hour=3)
    scene.gang("old", [shape(8)])
    scene.decide()
    for index in range(4):
        scene.gang(f"young{index}", [shape(2)])
    scene.decide(now=5000)
    scene.gang("high", [shape(8)], priority=1)
    assert (scene.settle(now=5001), scene.evicted) == ({"high-0": "a"}, ["old-0"])


def test_a_job_whose_object_is_gone_keeps_its_protection():
    scene = Scene(node("n"))
    scene.gang("safe", [shape(8)], preemptible=False)
    scene.decide()
    scene.learn(GangGone(key("safe")))
    scene.gang("high", [shape(8)], priority=1)
    assert (scene.settle(now=60), scene.evicted) == ({}, [])


def test_deleting_queues_harms_no_protected_job():
    scene = Scene(node("n"), *map(queue, "abq"))
    scene.gang("safe", [shape(8)], queue="q", preemptible=False)
    scene.gang("low", [shape(cpus=1)], queue="q")
    scene.decide()
    scene.gang("high", [shape(8)], priority=1)
    scene.decide(now=1)
    scene.learn(*map(QueueGone, "abq"))
    assert (scene.settle(now=2), scene.evicted) == ({}, [])


def test_no_gang_evicts_its_way_in_as_a_guest_and_so_starts_a_cycle():
    queues = [
        queue("o", 4, {JOBS: 2}),
        queue("b", 4, {JOBS: 2}, parent="o"),
        queue("a", 4, weight=3),
        queue("c", 8, {JOBS: 2}, weight=3),
    ]
    simulation = Simulation([*(node(f"n{i}") for i in range(3)), *queues], Policy())
    rows = [  # submitted, seconds, GPUs, pods, priority, minimum, terms
        (420, 4e4, 8, 2, 1, 0, Terms("a", time_limit=4e4, preemptible=True)),
        (1243, 5000, 1, 1, 0, 1, Terms("c", time_limit=5000)),
        (1319, 5000, 1, 1, 0, 0, Terms("b", preemptible=True)),
        (1398, 4e4, 1, 3, 0, 1, Terms("b", time_limit=4e4, preemptible=True)),
        (1474, 600, 8, 2, 1, 1, Terms("c", preemptible=True)),
        (2708, 1e6, 4, 1, 1, 1, Terms("c")),
    ]
    simulation.replay(
        TraceJob(f"j{line}", line, at, seconds, [(shape(gpus), pods)], *rest)
        for line, (at, seconds, gpus, pods, *rest) in enumerate(rows)
    )
    assert 0 < sum(job.evictions for job in simulation.jobs.values()) < 5


def test_three_grounds_that_would_undo_each_other_for_ever_come_to_rest():
    scene = Scene(node("n"), queue("org", cap={JOBS: 1}), queue("q", guarantee=4, parent="org"))
    scene.gang("covered", [shape(1)], queue="q")
    scene.gang("no-gpu", [shape(cpus=1)], queue="q", priority=1)
    scene.gang("outsider", [shape(1)], queue="org", priority=2)
    scene.engine.decide(0, limit=100)
    assert not scene.engine.unfinished
    assert scene.status("org").running_jobs == 1
