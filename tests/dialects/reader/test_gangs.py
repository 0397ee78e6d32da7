import pytest

from gangline.dialects.core.objects import timestamp
from gangline.model.blockers import ClaimUnusable, Inactive, OwnerMissing, Unsupported
from gangline.model.reasons import PodsMissing
from tests.support.manifests import (
    claim,
    gang,
    job,
    label_is,
    mounts,
    node,
    pod,
    resource,
    volcano_group,
    volcano_pod,
    volume,
)
from tests.support.world import World

BOUND = {"phase": "Bound"}


def with_job(manifest, pods):
    world = World(node("n"), manifest)
    for index in range(pods):
        world.add_job_pod("j", f"j-{index}")
    return world


@pytest.mark.parametrize(
    ("manifest", "pods", "bound"),
    [
        pytest.param(job("j", 3, 4), 3, 0, id="all or nothing"),
        pytest.param(job("j", 9, 4, completions=2), 2, 2, id="no more than its completions"),
        pytest.param(job("j", 3, 4, completions=None), 3, 0, id="a work queue"),
        pytest.param(job("j", 3, 4, completions=4), 3, 2, id="a sweep"),
        pytest.param(
            job("j", 3, 4, annotations={"gangline.dev/min-pods": "2"}), 3, 2, id="elastic"
        ),
    ],
)
def test_the_size_of_a_jobs_gang(manifest, pods, bound):
    assert len(with_job(manifest, pods).decide()) == bound


@pytest.mark.parametrize("status", [{"succeeded": 3}, {"succeeded": 1, "failedIndexes": "0-1"}])
def test_a_jobs_last_retry_does_not_wait_for_pods_that_will_never_come(status):
    assert with_job(job("j", 4, 1) | {"status": status}, 1).decide() == {"j-0": "n"}


def test_a_suspended_job_starts_nothing():
    world = with_job(job("j", 1, suspend=True), 1)
    assert (world.decide(), world.reason("j")) == ({}, Inactive("suspended"))


def test_a_job_made_again_does_not_adopt_the_old_ones_pods():
    world = with_job(job("j", 2), 1)
    world.delete("Job", "j")
    world.apply(job("j", 2))
    world.add_job_pod("j", "new")
    assert world.decide() == {}
    assert set(world.engine.reasons().values()) == {OwnerMissing("Job", "j"), PodsMissing(1, 2)}


def test_a_sweep_is_recognised_when_its_job_is_seen_after_its_pods():
    world = with_job(job("j", 3, 4, completions=4), 3)
    manifest = world.objects["Job", "j"]
    world.delete("Job", "j")
    assert world.decide() == {}
    world.apply(manifest)
    assert len(world.decide()) == 2


def test_a_label_with_no_size_waits_and_says_what_to_add():
    world = World(node("n"), pod("p", labels={"gangline.dev/gang": "g"}))
    assert world.decide() == {}
    assert "annotate them with gangline.dev/min-pods" in str(world.reason("g"))


def test_a_label_used_again_starts_a_new_whole_gang():
    world = World(node("n"), *gang("g", 2, 4))
    ended = {"name": "main", "state": {"terminated": {"finishedAt": timestamp(3)}}}
    for name in world.decide():
        world.edit("Pod", name, status={"phase": "Succeeded", "containerStatuses": [ended]})
    *first, second = gang("g", 5, 2, minimum=3)[2:]

    world.apply(*first)
    assert world.decide() == {}
    world.apply(second)
    assert len(world.decide()) == 3


@pytest.mark.parametrize(("minimum", "bound"), [(3, []), (2, ["w0", "w1", "w2"])])
def test_volcanos_task_minimums_count_unless_the_groups_is_below_their_sum(minimum, bound):
    group = volcano_group("g", minMember=minimum, minTaskMember={"ps": 1, "worker": 2})
    world = World(node("n"), group, *(volcano_pod(f"w{i}", "g", "worker") for i in range(3)))
    assert sorted(world.decide()) == bound


def test_a_volcano_groups_priority_class_orders_it():
    world = World(node("n"), pod("older", 8), volcano_group("g", priorityClassName="high"))
    world.apply(volcano_pod("newer", "g", gpus=8))
    world.apply(resource("scheduling.k8s.io/v1", "PriorityClass", "high", value=1))
    assert world.decide() == {"newer": "n"}


@pytest.mark.parametrize(
    ("manifests", "constraint"),
    [
        (
            [pod("g", annotations={"nvidia.com/use-gpuuuid": "GPU-1"})],
            "nvidia.com/use-gpuuuid",
        ),
    ],
)
def test_a_hard_constraint_that_cannot_be_honoured_is_named(manifests, constraint):
    world = World(node("n"), *manifests)
    assert world.decide() == {}
    assert isinstance(world.reason("g"), Unsupported)
    assert world.reason("g").constraint == constraint


def test_a_bound_pod_with_a_bad_annotation_still_takes_its_room():
    bad = pod("bad", 8, annotations={"gangline.dev/gpu-memory": "lots"}, nodeName="n")
    assert World(node("n"), bad, pod("next", 1)).decide() == {}


def test_an_unbound_claim_is_waited_for():
    world = World(node("n"), claim("data"), pod("p", volumes=mounts("data")))
    assert world.decide() == {}
    assert isinstance(world.reason("p"), ClaimUnusable)


def test_a_claim_for_one_pod_is_given_to_one_pod_at_a_time():
    world = World(node("n"), volume("pv"), claim("data", "pv", ["ReadWriteOncePod"], status=BOUND))
    world.apply(pod("too-big", 9, volumes=mounts("data")))
    world.apply(*(pod(name, volumes=mounts("data")) for name in "ab"))
    assert world.decide() == {"a": "n"}
    assert "the ReadWriteOncePod claim data" in str(world.reason("b"))
    world.edit("Pod", "a", status={"phase": "Succeeded"})
    assert world.decide() == {"b": "n"}


def test_a_volumes_zone_label_confines_its_pod():
    zone = "topology.kubernetes.io/zone"
    disk = volume("pv")
    disk["metadata"]["labels"] = {zone: "y__z"}
    world = World(node("a", labels={zone: "x"}), node("b", labels={zone: "z"}), disk)
    world.apply(claim("data", "pv", status=BOUND), pod("p", volumes=mounts("data")))
    assert world.decide() == {"p": "b"}


def test_relabelling_a_namespace_changes_what_its_pods_repel():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    term["namespaceSelector"] = {"matchLabels": {"noisy": "yes"}}
    shy = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    world = World(node("n"), resource("v1", "Namespace", "default"), pod("there", nodeName="n"))
    world.edit("Namespace", "default", metadata={"labels": {"noisy": "yes"}})
    world.apply(pod("p", affinity=shy))
    assert world.decide() == {}
    world.edit("Namespace", "default", metadata={"labels": {}})
    assert world.decide() == {"p": "n"}


def test_a_success_counts_though_it_is_cleaned_up_before_the_next_pass():
    world = World(node("n"), *gang("g", 2, 4))
    world.decide()
    world.decide()
    world.edit("Pod", "g-0", status={"phase": "Succeeded"})
    world.edit("Pod", "g-0", metadata={"deletionTimestamp": timestamp(9)})
    world.delete("Pod", "g-0")
    world.apply(pod("next", 4))
    assert world.decide() == {"next": "n"}


def test_a_lost_pods_room_is_held_where_its_volume_can_be_reached():
    disk = volume("pv", [label_is("kubernetes.io/hostname", "a")])
    world = World(node("a", gpus=16), node("b"), disk, claim("data", "pv", status=BOUND))
    world.apply(*gang("g", 2, 8, volumes=mounts("data")))
    world.decide()
    world.restart()
    world.decide()
    world.edit("Pod", "g-1", metadata={"deletionTimestamp": timestamp(9)})
    world.decide()
    world.delete("Pod", "g-1")
    world.apply(pod("x", 8), pod("y", 8))
    assert world.decide() == {"x": "b"}
