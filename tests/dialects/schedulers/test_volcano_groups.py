"""Which of a Volcano group's pods start, when there is room for only some."""

import pytest

from tests.support.jobs import task, volcano_job
from tests.support.manifests import node, priority_class, volcano_group, volcano_pod
from tests.support.world import World


def members(*names, **fields):
    return [volcano_pod(name, "g", gpus=1, **fields) for name in names]


@pytest.mark.parametrize("restart", [False, True])
def test_a_raised_minimum_binds_all_of_the_new_pods_or_none(restart):
    world = World(node("n", 4), volcano_group("g", minMember=2), *members(*"ab"), charges=True)
    assert sorted(world.decide()) == ["a", "b"]
    world.edit("PodGroup", "g", spec={"minMember": 6})
    world.apply(*members(*"cdef"))
    assert world.decide(1) == {}
    if restart:
        world.restart(world.engine.memory(1))
    assert (world.decide(2), world.decide(1000), world.stopped) == ({}, {}, [])
    world.apply(node("more", gpus=2))
    assert sorted(world.decide(1001)) == list("cdef")


@pytest.mark.parametrize("minimum", [2, 4])
def test_a_groups_pods_of_high_priority_get_the_room(minimum):
    low, high = members(*"abcd", priority=1), members(*"wxyz", priority=9)
    world = World(node("n", gpus=4), volcano_group("g", minMember=minimum), *low, *high)
    assert sorted(world.decide()) == list("wxyz")


def test_a_jobs_tasks_of_high_priority_get_the_room(files):
    tasks = task("early", 4, 1, "1000s", minAvailable=0), task("late", 4, 1, "10s", minAvailable=0)
    tasks[1]["template"]["spec"]["priorityClassName"] = "high"
    job = volcano_job("j", *tasks, minAvailable=4, schedulerName="gangline")
    runs = files.runs([node("n", gpus=4)], job, priority_class("high", 9))
    assert runs == [(0, 10)] * 4 + [(10, 1010)] * 4
