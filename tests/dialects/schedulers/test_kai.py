import pytest

from tests.support.jobs import kai_queue, labelled
from tests.support.manifests import job, node, pod, resource
from tests.support.world import World

K = "kai.scheduler/"


def kai_pod(name, gpus, queue="a", priority="train", **labels):
    return pod(name, gpus, labels={K + "queue": queue, "priorityClassName": priority, **labels})


def test_only_preemptible_jobs_may_go_over_quota_and_none_over_the_limit():
    world = World(node("n"), kai_queue("a", gpus=2, limit=5))
    world.apply(*(kai_pod(f"build-{i}", 1, priority="build") for i in range(3)))
    assert sorted(world.decide()) == ["build-0", "build-1"]
    world.apply(*(kai_pod(f"train-{i}", 1) for i in range(4)))
    assert (sorted(world.decide()), world.stopped) == (["train-0", "train-1", "train-2"], [])


def test_a_limit_that_is_left_out_is_zero():
    world = World(
        node("n"), resource("scheduling.run.ai/v2", "Queue", "a", spec={}), kai_pod("p", 1)
    )
    assert (world.decide(), world.reason("p").code) == ({}, "NeverInQuota")


@pytest.mark.parametrize(
    ("victim", "preemptor", "evicts"),
    [
        (kai_pod("victim", 8), kai_pod("preemptor", 8, priority="build"), True),
        (
            kai_pod("victim", 8, priority="build"),
            kai_pod("preemptor", 8, priority="inference"),
            False,
        ),
        (kai_pod("victim", 8, "b"), kai_pod("preemptor", 8), True),
        (kai_pod("victim", 8), kai_pod("preemptor", 8, "b", "build-preemptible"), False),
    ],
)
def test_priority_counts_in_a_queue_and_quota_between_queues(victim, preemptor, evicts):
    world = World(node("n"), kai_queue("a", gpus=8), kai_queue("b", gpus=0), victim)
    world.decide()
    world.apply(preemptor)
    world.decide()
    assert world.stopped == (["victim"] if evicts else [])


def test_a_job_is_no_gang_unless_it_says_so(files):
    def kai_job(name, notes):
        return labelled(
            job(name, 6, 1, template={"schedulerName": "kai-scheduler"}), annotations=notes
        )

    found = files.check(kai_job("plain", {}), kai_job("gang", {K + "batch-min-member": "4"}))
    assert [(gang.queue, gang.minimum) for gang in found.gangs] == [
        ("default-queue", 1),
        ("default-queue", 4),
    ]


def test_a_group_needs_the_minimum_of_each_subgroup():
    parts = [{"name": "all"}, *({"name": name, "parent": "all", "minMember": 1} for name in "xy")]
    group = resource(
        "scheduling.run.ai/v2alpha2", "PodGroup", "g", spec={"queue": "a", "subGroups": parts}
    )

    def member(name):
        return pod(
            name, 1, labels={K + "subgroup-name": name[0]}, annotations={"pod-group-name": "g"}
        )

    world = World(node("n"), kai_queue("a"), group, member("x1"), member("x2"))
    assert world.decide() == {}
    world.apply(member("y1"))
    assert sorted(world.decide()) == ["x1", "x2", "y1"]
