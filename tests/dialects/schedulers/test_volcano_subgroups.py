"""A PodGroup's subgroups, a Job's partitions past its minimum, and a Queue's node groups."""

import json
from collections import Counter

import pytest

from gangline.model.blockers import Invalid
from gangline.model.reasons import PodsMissing
from tests.support.jobs import mpi_job, task, volcano_job
from tests.support.manifests import (
    gang,
    label_is,
    node,
    pod,
    resource,
    volcano_group,
    volcano_pod,
    volcano_queue,
)
from tests.support.world import World

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ONE_RACK = {"mode": "hard", "highestTierAllowed": 1}


def policy(role, size, least=0, **fields):
    selector = {"labelSelector": {"matchLabels": {"role": role}}, "matchLabelKeys": ["replica"]}
    return {"name": role, "subGroupSize": size, "minSubGroups": least, **selector, **fields}


def replicas(role, count, size, gpus=8, task=""):
    """The pods are made in turns, so that age alone would mix the replicas."""
    return [
        volcano_pod(
            f"{role}{r}-{i}", "g", task, gpus=gpus, labels={"role": role, "replica": str(r)}
        )
        for i in range(size)
        for r in range(count)
    ]


def racks(**sizes):
    for rack, count in sizes.items():
        yield from (node(f"{rack}{i}") for i in range(count))
        members = [{"type": "Node", "selector": {"regexMatch": {"pattern": f"^{rack}"}}}]
        spec = {"tier": 1, "members": members}
        yield resource("topology.volcano.sh/v1alpha1", "HyperNode", rack, spec=spec)


def started(bound):
    return Counter(name.partition("-")[0] for name in bound)


def test_each_policy_gets_its_minimum_and_further_subgroups_start_whole():
    group = volcano_group("g", subGroupPolicy=[policy("prefill", 2, 1), policy("decode", 2, 1)])
    world = World(*racks(a=3), group, *replicas("prefill", 2, 2), *replicas("decode", 2, 2))
    assert world.decide() == {}
    world.apply(node("b"), node("c"))
    assert started(world.decide()) == {"prefill0": 2, "decode0": 2}
    assert "room" in str(world.reason("g"))
    world.restart()
    assert world.decide() == {}
    world.apply(node("d"))
    assert list(started(world.decide()).values()) == [2]


def test_each_subgroup_keeps_to_a_domain_of_its_own_and_so_does_a_replacement():
    group = volcano_group("g", subGroupPolicy=[policy("p", 2, 1, networkTopology=ONE_RACK)])
    world = World(*racks(a=3, b=3), *replicas("p", 3, 2), group)
    bound = world.decide()
    assert started(bound) == {"p0": 2, "p1": 2}
    assert len({(name[:2], where[0]) for name, where in bound.items()}) == 2
    for lost in replicas("p", 2, 1):
        world.delete("Pod", name := lost["metadata"]["name"])
        world.apply(lost)
        assert world.decide()[name][0] == bound[name][0]


def test_of_two_domains_with_room_for_as_many_pods_the_fuller_is_taken():
    group = volcano_group("g", subGroupPolicy=[policy("p", 2, 1, networkTopology=ONE_RACK)])
    world = World(*racks(a=1, b=1), pod("other", 1, nodeName="b0"), *replicas("p", 1, 2, 3), group)
    assert set(world.decide().values()) == {"b0"}


def test_a_gang_waits_for_subgroups_that_are_not_whole_and_says_so():
    group = volcano_group("g", subGroupPolicy=[policy("p", 2, 2)])
    first, second, third, fourth = replicas("p", 2, 2)
    world = World(*racks(a=8), group, first, third)
    assert world.decide() == {}
    assert world.reason("g") == PodsMissing(0, 2, "p/*")
    world.apply(second)
    assert world.decide() == {}
    assert world.reason("g") == PodsMissing(1, 2, "p/1")
    world.apply(fourth, replicas("p", 3, 1)[2])
    assert started(world.decide()) == {"p0": 2, "p1": 2}
    assert world.reason("g") == PodsMissing(1, 2, "p/2")


@pytest.mark.parametrize("minimum", [{"minMember": 4}, {"minMember": 4, "minTaskMember": {"w": 3}}])
def test_the_other_minimums_are_met_with_whole_subgroups(minimum):
    group = volcano_group("g", subGroupPolicy=[policy("p", 2, 1)], **minimum)
    router = volcano_pod("router-0", "g")
    world = World(*racks(a=3), group, *replicas("p", 3, 2, task="w"), router)
    assert world.decide() == {}
    world.apply(node("b"), node("c"))
    assert started(world.decide()) == {"p0": 2, "p1": 2, "router": 1}


def test_the_minimum_moves_to_a_subgroup_that_runs_when_another_is_removed():
    group = volcano_group("g", subGroupPolicy=[policy("p", 2, 1)])
    world = World(*racks(a=4), group, *replicas("p", 2, 2))
    assert len(world.decide()) == 4
    world.delete("Pod", "p0-0")
    world.delete("Pod", "p0-1")
    world.apply(*gang("next", 2, 8))
    assert len(world.decide(1)) == 2
    world.decide(10_000)
    assert (world.stopped, world.reason("g")) == ([], None)


def test_a_policy_that_is_added_later_sorts_the_pods_again():
    world = World(volcano_group("g"), *replicas("p", 2, 2))
    world.decide()
    chosen = policy("p", 2, labelSelector=label_is("role", "p"))
    world.edit("PodGroup", "g", spec={"subGroupPolicy": [chosen]})
    world.apply(*racks(a=3))
    assert started(world.decide()) == {"p0": 2}


@pytest.mark.parametrize(
    "bad",
    [
        policy("p", 0),
        policy("p", 2, -1),
        policy("p", 10**6, 10**6),
        policy("p", 2, networkTopology={"mode": "firm"}),
    ],
)
def test_a_policy_that_makes_no_sense_is_the_gangs_reason(bad):
    world = World(*racks(a=2), volcano_group("g", subGroupPolicy=[bad]), *replicas("p", 1, 2))
    assert world.decide() == {}
    assert isinstance(world.reason("g"), Invalid)


def test_a_jobs_partitions_past_its_minimum_start_whole(files):
    parts = {"totalPartitions": 3, "partitionSize": 2, "minPartitions": 1}
    runs = files.runs(
        [node(name) for name in "abcde"], volcano_job("j", task("w", 6, 8, partitionPolicy=parts))
    )
    assert Counter(start for start, _ in runs) == {0: 4, 3600: 2}


def grouped_nodes():
    labels = {name: {"volcano.sh/nodegroup-name": name} for name in "abc"}
    return [node("plain"), *(node(name, labels=own) for name, own in labels.items())]


def affinity(required=(), preferred=(), barred=(), disliked=()):
    return {
        "nodeGroupAffinity": {REQUIRED: list(required), PREFERRED: list(preferred)},
        "nodeGroupAntiAffinity": {REQUIRED: list(barred), PREFERRED: list(disliked)},
    }


def settings(**plugin):
    text = json.dumps({"tiers": [{"plugins": [{"name": "nodegroup", **plugin}]}]})
    made = resource("v1", "ConfigMap", "volcano-scheduler-configmap", data={"conf": text})
    made["metadata"]["namespace"] = "volcano-system"
    return made


def nodes_taken(*manifests):
    """The nodes that the queue q's pods get, in the order in which they get them."""
    world, taken = World(*grouped_nodes(), *manifests), []
    for number in range(4):
        world.apply(pod(f"p{number}", 8, labels={"gangline.dev/queue": "q"}))
        taken += world.decide().values()
    return taken


@pytest.mark.parametrize(
    ("rules", "taken"),
    [
        (affinity("b"), ["b"]),
        (affinity("bc", "c"), ["c", "b"]),
        (affinity("c", "b", disliked="a"), ["c", "b", "a"]),
        (affinity("ab", barred="a", disliked="a"), ["b"]),
        (affinity(barred="ab", disliked="c"), ["plain", "c"]),
        (affinity(preferred="c", disliked="ab", barred="b"), ["c", "plain", "a"]),
    ],
)
def test_a_queues_affinity_chooses_its_nodes(rules, taken):
    assert nodes_taken(volcano_queue("q", affinity=rules)) == taken


def test_affinity_is_inherited_unless_volcanos_plugin_is_set_not_to():
    tree = [volcano_queue("root", affinity=affinity("c")), volcano_queue("top")]
    child = volcano_queue("q", parent="top")
    assert nodes_taken(*tree, child) == ["c"]
    assert nodes_taken(*tree, child, volcano_queue("top", affinity=affinity("b"))) == ["b"]
    assert nodes_taken(*tree, child, settings(enableHierarchy=True)) == ["c"]
    assert nodes_taken(*tree, child, settings()) == ["plain"]


def test_under_volcanos_plugin_a_queue_has_only_the_groups_that_it_names():
    ordered = settings(arguments={"enablePreferredOrder": True})
    assert nodes_taken(volcano_queue("q", affinity=affinity(preferred="cb")), ordered) == ["c", "b"]


def test_affinity_holds_for_elastic_and_replacement_pods_and_is_named():
    pods = gang("g", 3, 8, minimum=1, annotations={"gangline.dev/queue": "q"})
    world = World(*grouped_nodes(), volcano_queue("q", affinity=affinity("bc")), *pods)
    assert sorted(world.decide().values()) == ["b", "c"]
    said = "2 nodes outside its queue's affinity (volcano.sh/nodegroup-name In b, c)"
    assert said in str(world.reason("g"))
    world.edit("Queue", "q", spec={"affinity": affinity("a")})
    world.delete("Pod", "g-0")
    world.delete("Pod", "g-1")
    assert world.decide() == {"g-2": "a"}


def test_affinity_holds_for_late_pods_in_a_simulation(files):
    """The launcher comes last, and its only node has no CPU left for it."""
    job = mpi_job("j", 1, cpu=64)
    job["metadata"]["labels"] = {"gangline.dev/queue": "q"}
    for groups, start in (("a", None), ("ab", 0)):
        queue = volcano_queue("q", affinity=affinity(groups))
        assert files.starts(grouped_nodes(), queue, job) == {"j": start}
