"""The checker can fail: it finds each kind of violation, and passes that one's near neighbour."""

import pytest

from tests.faults import workload
from tests.faults.checker import Checker, Setting

SETTING = Setting(
    nodes=("n",),
    node=workload.SEEN.node,
    caps={"capped": 2},
    guarantees={"owed": 4, "other": 4},
    reclaiming=("owed",),
)
PROTECTED = {"gangline.dev/preemptible": "false"}
FOR_B = {"gangline.dev/evicted-for": "default/b"}


def pod(job, queue="default", gpus=1, node="n", notes=(), kind="gang", pods=1, **fields):
    made = workload.make(job, kind, queue, pods, gpus, "1s", nodeName=node, **fields)
    made = made["spec"]["template"]
    made["metadata"] |= {"uid": job, "name": f"{job}-0"}
    made["metadata"]["annotations"] |= {"gangline.dev/devices": "0", **dict(notes)}
    return made | {"status": {"phase": "Running" if node else "Pending"}}


def found(pods, seconds=31, told=()):
    checker = Checker("", None, SETTING, patience=30)
    checker.see(pods, 100)
    checker.see(pods, 100 + seconds)
    checker.finish(told)
    return checker.violations


@pytest.mark.parametrize(
    ("pods", "violation"),
    [
        ([pod("a", gpus=8), pod("b")], "n is overbooked in nvidia.com/gpu"),
        ([pod("a", cpu=64), pod("b", cpu="1m")], "n is overbooked in cpu"),
        ([pod("a", memory="512Gi"), pod("b", memory="1Mi")], "n is overbooked in memory"),
        ([pod(name, kind="shares") for name in "abc"], "the card ('n', '0') is overbooked"),
        ([pod("a", "capped", 2), pod("b", "capped")], "queue capped is over its cap"),
        ([pod("a"), pod("b", pods=2)], "b has stayed partial"),
    ],
)
def test_the_last_pod_is_one_too_many(pods, violation):
    assert (found(pods[:-1]), found(pods)) == ([], [violation])


@pytest.mark.parametrize(
    ("running", "gpus", "is_denied"),
    [
        ([pod("a", gpus=8)], 4, True),
        ([pod("a", cpu=64)], 4, True),
        ([pod("a", "other", 8)], 4, True),
        ([pod("a", gpus=8)], 5, False),
        ([pod("a", gpus=7), pod("c", "owed")], 4, False),
        ([pod("a", gpus=8, notes=PROTECTED)], 4, False),
        ([pod("a", "other", cpu=64)], 4, False),
    ],
)
def test_a_job_within_its_guarantee_must_not_wait_behind_borrowed_work(running, gpus, is_denied):
    pods = [*running, pod("b", "owed", gpus, node="")]
    assert found(pods, seconds=29) == []
    assert found(pods) == ["b is denied its guarantee"] * is_denied


@pytest.mark.parametrize(
    ("victim", "taker", "is_sound"),
    [
        (pod("a", notes=FOR_B), {"priority": 1}, True),
        (pod("a", notes=FOR_B), {}, False),
        (pod("a", notes=FOR_B | PROTECTED), {"priority": 1}, False),
        (pod("a", "other", 4, notes=FOR_B), {"priority": 1}, False),
        (pod("a", "other", 5, notes=FOR_B), {"queue": "owed", "gpus": 4}, True),
        (pod("a", "other", 5, notes=FOR_B), {"queue": "owed", "gpus": 5}, False),
        (pod("a", "other", 4, notes=FOR_B), {"queue": "owed", "gpus": 4}, False),
        (pod("a", "owed", notes=FOR_B), {"queue": "owed"}, False),
    ],
)
def test_an_eviction_needs_a_ground(victim, taker, is_sound):
    violations = found([pod("b", node="", **taker), victim], seconds=1)
    assert violations == ([] if is_sound else ["a was evicted for b on no ground"])


@pytest.mark.parametrize(
    ("claim", "is_true"),
    [("is within its queue's guarantee", True), ("has a higher priority", False)],
)
def test_an_event_must_name_a_ground_that_held(claim, is_true):
    pods = [pod("b", "owed", node=""), pod("a", notes=FOR_B)]
    told = [f"a is being stopped: it makes room for default/b, which {claim}"]
    assert found(pods, 1, told) == ([] if is_true else [f"a was wrongly told that b {claim}"])
