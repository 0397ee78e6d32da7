"""Faults of order, eviction and quota that other schedulers have had."""

import random
from collections import Counter

import pytest

from gangline.model.facts import Terms
from gangline.model.policy import Order, Policy
from gangline.model.quantity import CPU, GPU
from gangline.model.quota import model_meter
from gangline.model.reasons import Behind, OverQuota, Scattered
from gangline.sim.simulation import Simulation
from gangline.sim.traces import TraceJob
from tests.support.facts import Scene, node, queue, shape


def starts(facts, *jobs):
    """Each job is (name, minute, shape, minutes), and runs exactly to its limit."""
    simulation = Simulation(facts, Policy())
    simulation.replay(
        TraceJob(name, line, 60 * at, 60 * lasts, [(pod, 1)], terms=Terms(time_limit=60 * lasts))
        for line, (name, at, pod, lasts) in enumerate(jobs)
    )
    assert not any(job.evictions for job in simulation.jobs.values())
    return {job.name: job.started / 60 for job in simulation.jobs.values()}


def test_c5_small_jobs_do_not_keep_a_large_one_out():
    began = starts(
        [node("n")],
        *((f"first-{i}", 0, shape(1), 10 * i) for i in range(1, 9)),
        ("big", 1, shape(8), 10),
        *((f"stream-{at}", at, shape(1), 80) for at in range(5, 200, 5)),
        ("short", 12, shape(1), 30),
    )
    assert (began["big"], began["short"]) == (80, 12)
    assert min(minute for name, minute in began.items() if name.startswith("stream")) == 90


def two_models(**fields):
    cap = {model_meter("H100"): 8000, model_meter("A100"): 8000}
    return [
        node("h", gpu_model="H100"),
        node("a", gpu_model="A100"),
        queue("default", cap=cap, **fields),
    ]


H100, A100 = ({"on": {"host": name}} for name in "ha")


@pytest.mark.parametrize("order", [Order.BACKFILL, Order.STRICT])
def test_c6_a_wait_for_one_model_does_not_block_another(order):
    began = starts(
        two_models(order=order),
        ("r", 0, shape(4, **H100), 60),
        ("g", 0, shape(8, **H100), 30),
        ("p", 0, shape(1, **A100), 30),
        ("q", 0, shape(1, **H100), 120),
    )
    assert began == {"r": 0, "p": 0, "g": 60, "q": 90}


def test_c6_an_imported_fifo_queue_blocks_every_model():
    scene = Scene(*two_models(order=Order.SINGLE_FILE))
    for name, pod in {"r": shape(4, **H100), "g": shape(8, **H100), "p": shape(1, **A100)}.items():
        scene.gang(name, [pod])
    assert list(scene.decide()) == ["r-0"]
    assert scene.reason("p") == Behind("default", "g")


def test_c8_a_job_that_cannot_be_placed_takes_no_quota():
    scene = Scene(*map(node, "abc"), queue("default", cap=24))
    for name in "ab":
        scene.gang(name, [shape(1, on={"host": name})], time_limit=36000)
    scene.decide()
    scene.gang("g", [shape(8)] * 2)
    scene.gang("s", [shape(8)], time_limit=3600)

    assert scene.decide() == {"s-0": "c"}
    reason = scene.reason("g")
    assert (type(reason), reason.free_gpus, reason.fitting, reason.needed) == (Scattered, 22, 1, 2)
    assert scene.status("default").used[GPU] == 10_000


def test_c9_free_nodes_and_victims_are_combined():
    scene = Scene(node("a"), node("b"))
    scene.gang("l", [shape(8)], priority=10)
    scene.decide()
    scene.gang("h", [shape(8)] * 2, priority=100)

    assert scene.decide(now=1) == {}
    scene.change("l-0", terminating=True)
    assert scene.decide(now=2) == {}
    assert sorted(scene.settle(now=3)) == ["h-0", "h-1"]
    assert scene.evicted == ["l-0"]


def test_c10_fair_sharing_evicts_at_a_tie_and_then_settles():
    scene = Scene(node("n"), queue("p"), queue("q"), order=Order.GREEDY, min_run_time=0)
    for index in range(4):
        scene.gang(f"p{index}", [shape(1)] * 2, queue="p", preemptible=True)
    scene.decide()
    outcomes = {}
    for now, pods in enumerate((6, 5, 4, 3), 1):
        scene.gang(f"q{pods}", [shape(1)] * pods, queue="q", preemptible=True)
        outcomes[pods] = len(scene.settle(now=now)), len(scene.evicted)

    assert outcomes == {6: (0, 0), 5: (0, 0), 4: (4, 4), 3: (0, 4)}
    assert not any(scene.settle(now=3600 * hour) for hour in range(1, 200))
    assert [scene.status(name).used[GPU] for name in "pq"] == [4000, 4000]


def test_c11_reclaimed_gpus_do_not_go_back_to_the_borrower():
    nodes = [node(f"n{i}", 4) for i in range(75)]
    scene = Scene(*nodes, queue("a", guarantee=100, cap=300), queue("b", cap=300))
    for index in range(600):
        scene.gang(f"b{index}", [shape(1)], queue="b")
    assert len(scene.decide()) == 300
    for index in range(100):
        scene.gang(f"a{index}", [shape(1)], queue="a")

    bound, draw = scene.decide(now=100), random.Random(11)
    exits = {name: 100 + draw.randint(1, 30) for name in scene.stopped}
    for now in range(101, 151):
        scene.obey(*(name for name, time in exits.items() if time == now))
        bound |= scene.decide(now=now)

    assert (len(scene.evicted), scene.stopped) == (100, {})
    assert Counter(name[0] for name in bound) == {"a": 100}
    assert [scene.status(name).running_jobs for name in "ab"] == [100, 200]


def test_c12_a_protected_bystander_does_not_cancel_a_reclaim():
    org = queue("org", guarantee=4, priority=110)
    family = queue("owner", guarantee=4, parent="org"), queue("batch", parent="org")
    scene = Scene(node("n"), org, *family, queue("safe", guarantee=4, priority=100))
    for name, jobs in (("batch", 4), ("safe", 3)):
        for index in range(jobs):
            scene.gang(f"{name}{index}", [shape(1)], queue=name)
    scene.decide()
    scene.gang("job", [shape(4)], queue="owner")

    assert scene.settle(now=60) == {"job-0": "n"}
    assert [name[:5] for name in scene.evicted] == ["batch"] * 3


def test_c13_a_gang_is_charged_once_while_its_binds_are_in_flight():
    scene = Scene(node("n", cpus=16), queue("default", cap={CPU: 4000}))
    scene.gang("a", [shape(cpus=1)] * 3)
    in_flight = scene.decide(confirm=False)
    assert scene.status("default").used[CPU] == 3000
    for name in "bc":
        scene.gang(name, [shape(cpus=1)])

    assert list(scene.decide()) == ["b-0"]
    for name, where in in_flight.items():
        scene.change(name, node=where)
    assert scene.decide() == {}
    assert scene.reason("c") == OverQuota("default", CPU, 1000, 4000, 4000)
    assert scene.status("default").used[CPU] == 4000
