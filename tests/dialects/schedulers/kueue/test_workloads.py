"""What a Workload decides for its gang, and how a gang holds quota and no room."""

from copy import deepcopy

import msgspec
import pytest

from gangline.dialects.core.objects import Malformed, timestamp
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.jobs.job import JOB
from gangline.dialects.pods.marks import Marks, Toleration, as_submitted, set_marks
from gangline.dialects.schedulers.kueue.objects import ClusterQueueObject
from gangline.dialects.schedulers.kueue.status import fair_sharing
from gangline.dialects.schedulers.kueue.workload import workload_name
from gangline.errors import InputError
from gangline.live.kueue.mirror import Mirrored
from gangline.model.blockers import AwaitingChecks, OwnerMissing
from gangline.model.reasons import OverQuota
from gangline.model.stops import TimeUp
from tests.support.jobs import (
    KUEUE,
    cluster_queue,
    flavor,
    kueue,
    kueue_job,
    queued,
    quota,
    template,
)
from tests.support.manifests import GPU, node, pod, resource, volcano_group, volcano_pod
from tests.support.world import World

SUSPENDED = {"suspend": True}
ACTIVE = kueue(
    "AdmissionCheck", "check", status={"conditions": [{"type": "Active", "status": "True"}]}
)


def checked(*more, nodes=1):
    spec = {"admissionChecks": ["check"], "preemption": {"withinClusterQueue": "LowerPriority"}}
    queues = cluster_queue("team", quota({"a": 8, "b": 8}), **spec)
    flavors = [flavor(name, {"kind": name}) for name in "ab"]
    gpu_nodes = [node(f"{k}-{i}", labels={"kind": k}) for k in "ab" for i in range(nodes)]
    high = kueue("WorkloadPriorityClass", "high", value=9)
    return World(node("system", gpus=0), *gpu_nodes, *flavors, high, ACTIVE, *queues, *more)


def give_workload(world, kind, name, flavor=None, state="Pending", **spec):
    (job,) = (world.reader.queued(key) for key in world.reader.queued_jobs() if key.name == name)
    status = flavor and {
        "conditions": [{"type": "QuotaReserved", "status": "True"}],
        "admission": {"clusterQueue": "team", "podSetAssignments": [{"flavors": {GPU: flavor}}]},
        "admissionChecks": [{"name": "check", "state": state}],
    }
    world.apply(world.owned(kind, name, kueue("Workload", job.workload, spec=spec, status=status)))


def test_a_workload_has_the_name_that_kueue_gives_it():
    assert workload_name(JOB, "train", "1234") == "job-train-199b9"
    assert len(workload_name(JOB, "x" * 253, "1234")) == 253


def test_a_job_that_cannot_be_read_has_no_pod_sets_and_that_is_its_own_fault():
    world = checked(kueue_job("x", 2, 4, spec=SUSPENDED))
    world.decide()
    (key,) = world.reader.queued_jobs()
    meta = world.reader.owner(key).metadata
    world.reader.update(JOB, Malformed(metadata=meta, problem="parallelism is not a number"))
    with pytest.raises(InputError, match="parallelism"):
        Mirrored.of(key, world.reader, world.engine)


def test_the_pod_sets_of_a_job_whose_runtime_has_no_pods_are_not_known():
    api, spec = "trainer.kubeflow.org/v1alpha1", {"runtimeRef": {"name": "empty"}, **SUSPENDED}
    runtime = resource(api, "ClusterTrainingRuntime", "empty", spec={})
    world = checked(runtime, queued(resource(api, "TrainJob", "x", spec=spec)))
    world.decide()
    (key,) = world.reader.queued_jobs()
    assert not Mirrored.of(key, world.reader, world.engine).layout.is_complete


def test_the_pod_sets_of_a_group_whose_last_pod_has_gone_are_not_known():
    world = checked(queued(volcano_group("g", minMember=1)), queued(volcano_pod("p", "g")))
    world.decide()
    (key,) = world.reader.queued_jobs()
    assert Mirrored.of(key, world.reader, world.engine).layout.is_complete
    world.delete("Pod", "p")
    layout = Mirrored.of(key, world.reader, world.engine).layout
    assert (layout.parts, layout.is_complete) == ((), False)


@pytest.mark.parametrize("nodes", [0, 1])
def test_a_job_that_awaits_a_check_holds_quota_with_or_without_nodes_and_has_no_deadline(nodes):
    jobs = [kueue_job(name, 2, 4, spec=SUSPENDED, max_exec_time_seconds="60") for name in "xyz"]
    world = checked(*jobs, pod("outsider", 8 * nodes), nodes=nodes)
    assert [*world.decide()] == ["outsider"]
    world.decide(10**6)
    assert (world.admitted, world.stopped) == ({}, [])
    assert world.reason("x") == world.reason("y") == AwaitingChecks(("check",))
    assert isinstance(world.reason("z"), OverQuota)
    assert world.engine.node_requests() == [] and world.engine.kept_nodes() == set()


def test_a_time_limit_runs_from_when_the_checks_are_ready():
    world = checked(queued(pod("p", 8), max_exec_time_seconds="60"))
    assert world.decide() == {}
    give_workload(world, "Pod", "p", "a", "Ready")
    assert world.decide(1000) == {"p": "a-0"}
    world.decide(1059)
    assert not world.stopped
    world.decide(1060)
    assert world.reason("p") == TimeUp(60)


def test_after_a_restart_the_quota_and_the_flavor_stay_with_the_job_that_had_them():
    world = checked(kueue_job("had", 1, 8, spec=SUSPENDED))
    world.decide()
    give_workload(world, "Job", "had", "b")
    for name in "xy":
        world.apply(kueue_job(name, 1, 8, spec=SUSPENDED))
        world.edit("Job", name, metadata={"creationTimestamp": timestamp(0)})
    world.restart()
    world.decide()
    (key,) = (key for key in world.reader.queued_jobs() if key.name == "had")
    assert [seat.flavors for seat in world.engine.assignment(key).seats] == [((GPU, "b"),)]
    assert isinstance(world.reason("y"), OverQuota)


def test_quota_that_is_held_for_a_check_is_taken_by_a_higher_priority():
    world = checked(*(kueue_job(name, 1, 8, spec=SUSPENDED) for name in "xy"), nodes=0)
    world.decide()
    world.apply(kueue_job("urgent", 1, 8, spec=SUSPENDED, priority="high"))
    world.decide(1000)
    world.decide(1001)
    assert len(world.stopped) == 1
    assert world.reason("urgent") == AwaitingChecks(("check",))


def test_a_priority_that_another_has_put_in_a_workload_decides_the_line():
    jobs = [kueue_job(name, 1, 8, spec=SUSPENDED) for name in "xy"]
    world = World(flavor("a"), *cluster_queue("team", quota({"a": 8})), *jobs)
    world.decide()
    give_workload(world, "Job", "y", priority=5)
    world.apply(node("n"), kueue_job("z", 1, spec=SUSPENDED, prebuilt_workload_name="absent"))
    world.decide()
    assert [*world.admitted] == ["y"]
    assert world.reason("z") == OwnerMissing("Workload", "absent")


def test_pods_that_kueue_queued_for_kube_scheduler_count_and_wait_in_their_queue():
    def left(name, **spec):
        return queued(pod(name, 8, schedulerName="default-scheduler", **spec), managed="true")

    gate = [{"name": KUEUE + "admission"}]
    pods = left("runs", nodeName="n-1"), left("waits", schedulingGates=gate), left("let-go")
    world = World(
        node("n-1"), node("n-2"), flavor("a"), *cluster_queue("team", quota({"a": 8})), *pods
    )
    world.reader.stand_aside_for(frozenset(["kueue"]))
    assert (world.decide(), world.engine.reasons()) == ({}, {})
    world.reader.stand_aside_for(frozenset())
    assert not world.decide() and isinstance(world.reason("waits"), OverQuota)
    world.delete("Pod", "runs")
    assert [*world.decide()] == ["waits"]


def test_the_share_is_what_is_borrowed_of_what_can_be_lent_by_weight():
    mine = cluster_queue("team", quota({"a": 2}), cohortName="c", fairSharing={"weight": 2})
    other = cluster_queue(
        "other", quota({"a": {"nominalQuota": 9, "lendingLimit": 5}}), cohortName="c"
    )
    world = World(node("n", gpus=16), flavor("a"), *mine, *other, queued(pod("p", 5)))
    world.decide()
    (status,) = (each for each in world.engine.queues() if each.name == "team")
    spec = msgspec.convert(mine[0], ClusterQueueObject).spec
    assert fair_sharing(spec, status) == {"fairSharing": {"weightedShare": 215}}  # 3 of 7, halved.


def test_marks_replace_each_other_and_leave_the_users_own_choices():
    own = {"key": "own", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    submitted = template(1, nodeSelector={"zone": "z"}, tolerations=[own])
    whole = deepcopy(submitted)
    for kind in "ab":
        tolerations = Toleration(key=kind), msgspec.convert(own, Toleration)
        set_marks(whole, Marks(node_selector={"kind": kind, "zone": "z"}, tolerations=tolerations))
    assert whole["spec"]["nodeSelector"] == {"zone": "z", "kind": "b"}
    assert whole["spec"]["tolerations"] == [own, {"key": "b"}]
    assert as_submitted(msgspec.convert(whole, Template)) == msgspec.convert(submitted, Template)
    set_marks(whole, None)
    assert whole == submitted
