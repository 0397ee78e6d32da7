"""A guarantee is delivered through every API, to every kind of pod, and with the least harm."""

import pytest

from tests.support.dialects import (
    SCHEDULER_NAMES,
    gpu_queues,
    in_queue,
    volcano_settings,
    yunikorn_config,
)
from tests.support.jobs import cluster_queue, flavor, labelled, queued, quota
from tests.support.manifests import (
    GPU,
    job,
    node,
    pod,
    priority_class,
    volcano_group,
    volcano_pod,
    volcano_queue,
)
from tests.support.world import World

DIALECTS = "native", "Volcano", "YuniKorn", "KAI"
GO_LAST = {"yunikorn.apache.org/allow-preemption": "false"}


def running(*manifests):
    world = World(*manifests, charges=True, names=SCHEDULER_NAMES)
    assert len(world.decide()) == sum(each["kind"] == "Pod" for each in manifests)
    return world


def submit(world, dialect, queue, name, pods, minimum):
    """A Job of one-GPU pods, with its pods. A minimum of 1 is what YuniKorn and KAI assume."""
    is_implied = minimum == 1 and dialect in ("YuniKorn", "KAI")
    notes = {} if is_implied else {"gangline.dev/min-pods": str(minimum)}
    world.apply(in_queue(dialect, queue, job(name, pods, 1, annotations=notes)))
    for index in range(pods):
        world.add_job_pod(name, f"{name}-{index}")


def reclaim(world, now=10):
    """Returns the pods that were evicted, and those that were bound."""
    evicted, bound = [], []
    for second in range(10):
        bound += world.decide(now + second)
        evicted += world.obey()
    return sorted(evicted), sorted(bound)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("pods", [4, 6])
def test_elastic_pods_reclaim_up_to_the_guarantee_and_no_further(dialect, pods):
    world = running(node("n", gpus=6), *gpu_queues(dialect, {"owner": 4, "guest": 1}))
    submit(world, dialect, "guest", "borrower", pods=6, minimum=1)
    assert len(world.decide(1)) == 6
    submit(world, dialect, "owner", "train", pods, minimum=1)
    evicted, bound = reclaim(world)
    assert [name[:-2] for name in evicted + bound] == ["borrower"] * 4 + ["train"] * 4


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("minimum", [1, 2])
def test_a_replacement_reclaims_room_for_a_pod_whose_node_was_lost(dialect, minimum):
    world = running(node("a", 1), node("b", 1), *gpu_queues(dialect, {"owner": 2, "guest": 0}))
    submit(world, dialect, "owner", "train", 2, minimum)
    lost = world.decide(1)["train-1"]
    world.apply(node("c", gpus=1), in_queue(dialect, "guest", pod("borrower", 1)))
    assert world.decide(2) == {"borrower": "c"}
    world.delete("Node", lost)
    world.delete("Pod", "train-1")
    world.add_job_pod("train", "heir")
    assert reclaim(world) == (["borrower"], ["heir"])


def cohort(**cpus_and_gpus):
    made = [flavor("f")]
    for name, (cpus, gpus) in cpus_and_gpus.items():
        group = quota({"f": cpus}, covered=("cpu", GPU))
        group["flavors"][0]["resources"][1]["nominalQuota"] = gpus
        rights = {"reclaimWithinCohort": "Any"}
        made += cluster_queue(name, group, cohortName="all", preemption=rights)
    return made


def test_a_job_that_borrows_cpus_still_reclaims_its_gpus():
    world = running(node("n"), *cohort(a=(4, 8), b=(60, 0)), queued(pod("borrower", 8, 4), "b"))
    world.apply(queued(pod("owner", 8, 10), "a"))
    assert reclaim(world) == (["borrower"], ["owner"])


def test_a_job_within_its_gpus_does_not_lose_them_for_borrowing_cpus():
    world = running(node("n"), *cohort(a=(4, 8), b=(60, 8)), queued(pod("first", 8, 10), "a"))
    world.apply(queued(pod("second", 8, 4), "b"))
    assert reclaim(world) == ([], [])


def test_borrowed_cpus_are_reclaimed_from_a_job_that_is_within_its_gpus():
    world = running(node("n"), *cohort(a=(4, 8), b=(60, 0)), queued(pod("trainer", 8, 10), "a"))
    world.apply(queued(pod("owner", 0, 60), "b"))
    assert reclaim(world) == (["trainer"], ["owner"])


def volcano_gang(name, queue, pods, minimum, **spec):
    members = (volcano_pod(f"{name}-{index}", name, gpus=1) for index in range(pods))
    return volcano_group(name, minMember=minimum, queue=queue, **spec), *members


@pytest.mark.parametrize(("actions", "shed"), [("allocate, reclaim", 2), ("allocate", 0)])
def test_volcanos_weights_reclaim_only_the_spare_pods_that_are_needed(actions, shed):
    queues = volcano_queue("small", weight=1), volcano_queue("large", weight=3)
    settings = volcano_settings(actions, "{name: proportion}")
    world = running(node("n"), settings, *queues, *volcano_gang("hog", "small", 8, minimum=3))
    world.apply(*volcano_gang("late", "large", 2, minimum=2))
    evicted, bound = reclaim(world)
    assert [name[:-2] for name in evicted + bound] == ["hog"] * shed + ["late"] * shed


def test_priority_takes_nothing_from_another_volcano_queue():
    queues = volcano_queue("a"), volcano_queue("b"), priority_class("high", 100)
    halves = *volcano_gang("ours", "a", 4, 4), *volcano_gang("theirs", "b", 4, 4)
    world = running(node("n"), *queues, *halves)
    world.apply(*volcano_gang("all", "a", 8, 8, priorityClassName="high"))
    assert reclaim(world) == ([], [])
    world.apply(*volcano_gang("half", "a", 4, 4, priorityClassName="high"))
    evicted, bound = reclaim(world, now=30)
    assert [name[:-2] for name in evicted + bound] == ["ours"] * 4 + ["half"] * 4


@pytest.mark.parametrize("driver_is_newest", [False, True])
def test_a_spark_job_loses_executors_and_keeps_its_driver(driver_is_newest):
    def spark(name, role):
        return volcano_pod(name, name.partition("-")[0], cpu=1, labels={"spark-role": role})

    def group(name):
        return volcano_group(name, minMember=1, queue=name, minResources={"cpu": "2"})

    pods = [spark("one-driver", "driver"), *(spark(f"one-{i}", "executor") for i in range(7))]
    queues = (volcano_queue(name, deserved={"cpu": 4}) for name in ("one", "two"))
    world = running(node("n", 0, 8), *queues, group("one"), *pods[:: -1 if driver_is_newest else 1])
    world.apply(group("two"), spark("two-driver", "driver"))
    evicted, bound = reclaim(world)
    assert (len(evicted), bound) == (1, ["two-driver"])
    assert "one-driver" not in evicted


@pytest.mark.parametrize("dialect", [*DIALECTS, "Kueue"])
def test_a_guarantee_above_the_clusters_size_shrinks_to_it(dialect):
    guests = (in_queue(dialect, "guest", pod(name, 7)) for name in ("x", "y"))
    queues = gpu_queues(dialect, {"owner": 16, "guest": 0})
    world = running(node("whole"), node("one-dead", gpus=7), *queues, *guests)
    world.apply(in_queue(dialect, "owner", pod("prod", 4)))
    assert reclaim(world) in ((["x"], ["prod"]), (["y"], ["prod"]))


def yunikorn_pair(marked):
    """Two borrowers fill the node, and the owner wants one GPU."""
    config = yunikorn_config({"name": "a", "resources": {"guaranteed": {GPU: 2}}}, {"name": "b"})
    keep = labelled(priority_class("keep", 0), annotations=GO_LAST)
    pods = (pod(name, 1, priorityClassName="keep" if name == marked else None) for name in "xy")
    world = running(node("n", 2), config, keep, *(in_queue("YuniKorn", "b", each) for each in pods))
    world.apply(in_queue("YuniKorn", "a", pod("owner", 1)))
    return world


@pytest.mark.parametrize(("marked", "plain"), ["xy", "yx"])
def test_a_priority_class_that_asks_not_to_be_preempted_goes_last(marked, plain):
    world = yunikorn_pair(marked)
    assert reclaim(world) == ([plain], ["owner"])
    world.apply(in_queue("YuniKorn", "a", pod("second", 1)))
    assert reclaim(world, now=30) == ([marked], ["second"])
