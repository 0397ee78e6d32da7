"""Workloads as Kueue's clients read and write them."""

import pytest

from tests.support.commands import eventually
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
from tests.support.kueue import (
    API,
    FAKE,
    await_event,
    await_running,
    await_workload,
    conditions,
    is_suspended,
    pods_of,
    workloads_of,
)
from tests.support.manifests import GPU, node, pod, resource

TAINT = {"key": "spot", "effect": "NoSchedule"}
PREEMPTS = {"withinClusterQueue": "LowerPriority"}


def two_flavors(cluster):
    cluster.create(
        node("dear", labels=FAKE | {"kind": "dear"}),
        node("spot", labels=FAKE | {"kind": "spot"}, taints=[TAINT]),
        flavor("dear", {"kind": "dear"}),
        flavor("spot", {"kind": "spot"}, tolerations=[TAINT | {"operator": "Exists"}]),
        kueue("WorkloadPriorityClass", "high", value=9),
        *(queues := cluster_queue("team", quota({"dear": 8, "spot": 8}), preemption=PREEMPTS)),
    )
    return queues


def one_node(cluster, **flavor_spec):
    queues = cluster_queue("team", quota({"any": 8}), preemption=PREEMPTS)
    high = kueue("WorkloadPriorityClass", "high", value=9)
    cluster.create(node("n", labels=FAKE), flavor("any", **flavor_spec), high, *queues)


def plain(name, gpus, **more):
    return queued(pod(name, gpus, schedulerName="default-scheduler", restartPolicy="Never"), **more)


def test_a_workload_tells_its_jobs_whole_story(cluster, as_installed, install):
    for name in ("workloads", "localqueues"):
        install(f"kueue/kueue.x-k8s.io_{name}.yaml")
    scheduler = as_installed("--kueue-metrics")
    _, local_queue = two_flavors(cluster)
    cluster.create(low := kueue_job("low", 2, 4))

    workload = await_workload(cluster, "low", Admitted=True, QuotaReserved=True)
    assert workload["metadata"]["labels"] == {
        KUEUE + "job-uid": cluster.get(low)["metadata"]["uid"]
    }
    assert workload["status"]["admission"] == {
        "clusterQueue": "team",
        "podSetAssignments": [
            {"name": "main", "count": 2, "flavors": {GPU: "dear"}, "resourceUsage": {GPU: "8"}}
        ],
    }
    assert "nodeSelector" not in workload["spec"]["podSets"][0]["template"]["spec"]
    for each in await_running(cluster, "low", 2):
        assert each["spec"]["nodeSelector"] == {"kind": "dear"}
        assert each["metadata"]["labels"][KUEUE + "local-queue-name"] == "team"
    used = [
        {"name": name, "resources": [{"name": GPU, "total": total}]}
        for name, total in (("dear", "8"), ("spot", "0"))
    ]
    cluster.await_status(local_queue, flavorsUsage=used, flavorsReservation=used)

    picky = {"nodeSelector": {"kind": "dear"}}
    cluster.create(kueue_job("high", 1, 8, priority="high", template=picky))
    assert "makes room for" in await_event(cluster, "Job", "low", "Stopped")
    workload = await_workload(cluster, "low", Admitted=True, Evicted=False, Preempted=False)
    assert workload["status"]["admission"]["podSetAssignments"][0]["flavors"] == {GPU: "spot"}
    first, second = await_running(cluster, "low", 2)
    assert first["spec"]["nodeSelector"] == {"kind": "spot"}
    assert "spot" in [each.get("key") for each in first["spec"]["tolerations"]]

    cluster.finish(first["metadata"]["name"])
    reclaimable = [{"name": "main", "count": 1}]
    cluster.await_status(workload, reclaimablePods=reclaimable)
    cluster.finish(second["metadata"]["name"])
    await_workload(cluster, "low", Finished=(True, "Succeeded"))
    await_event(cluster, "Job", "low", "FinishedWorkload")
    series = (
        "kueue_evicted_workloads_total"
        '{cluster_queue="team",priority_class="",reason="Preempted"} 1.0',
        'kueue_admitted_workloads_total{cluster_queue="team",priority_class=""} 2.0',
        'kueue_admitted_active_workloads{cluster_queue="team"} 1.0',
    )
    cluster.await_status(cluster_queue("team")[0], admittedWorkloads=1)
    assert set(series) - set(scheduler.fetch("/metrics").splitlines()) == set()


@pytest.mark.slow
def test_a_workload_is_obeyed_and_may_be_there_before_its_job(cluster, as_installed):
    scheduler = as_installed()
    one_node(cluster)
    pods = {"name": "all", "count": 1, "template": template(8)}
    ahead = kueue("Workload", "ahead", spec={"queueName": "team", "podSets": [pods]})
    ahead["metadata"]["finalizers"] = [KUEUE + "resource-in-use"]
    cluster.create(ahead)
    await_workload(cluster, "ahead", Admitted=True)
    cluster.create(other := kueue_job("other", 1, 8))
    await_workload(cluster, "other", QuotaReserved=(False, "Pending"))

    cluster.create(own := kueue_job("own", 1, 8, prebuilt_workload_name="ahead"))
    await_running(cluster, "own", 1)
    assert [each["metadata"]["name"] for each in workloads_of(cluster, "own")] == ["ahead"]
    assert is_suspended(cluster, other)

    cluster.patch(ahead, {"spec": {"active": False}})
    await_workload(cluster, "own", Evicted=(True, "Deactivated"), Admitted=False)
    (running,) = await_running(cluster, "other", 1)
    eventually(
        lambda: (
            "labels" not in (meta := cluster.get(own)["spec"]["template"]["metadata"])
            or KUEUE + "podset" not in meta["labels"]
        )
    )
    cluster.finish(running["metadata"]["name"])
    await_workload(cluster, "other", Finished=True)
    assert is_suspended(cluster, own)

    cluster.patch(ahead, {"spec": {"active": True}})
    await_running(cluster, "own", 1)
    await_workload(cluster, "own", Admitted=True, Requeued=(True, "Reactivated"))
    cluster.call("DELETE", cluster.address(own), {"propagationPolicy": "Orphan"})
    await_workload(cluster, "ahead", Finished=(True, "OwnerNotFound"))
    eventually(lambda: "finalizers" not in cluster.get(ahead)["metadata"])
    assert "kueue_" not in scheduler.fetch("/metrics")


def test_plain_pods_wait_at_the_gate_and_are_told_of_their_eviction(cluster, as_installed):
    as_installed()
    levels = [{"nodeLabel": "kubernetes.io/hostname"}]
    cluster.create(kueue("Topology", "hosts", spec={"levels": levels}))
    one_node(cluster, topologyName="hosts")
    size = {KUEUE + "pod-group-total-count": "2"}
    group = [plain(f"p-{gpus}", gpus, pod_group_name="group", annotations=size) for gpus in (2, 4)]
    group[0]["metadata"]["finalizers"] = ["test/stay"]
    cluster.create(group[0])
    cluster.await_message("p-2", "1 missing")
    assert cluster.get(group[0])["spec"]["schedulingGates"] == [{"name": KUEUE + "admission"}]
    assert not workloads_of(cluster, "group")

    cluster.create(group[1])
    cluster.await_bound("p-2", "p-4")
    assert cluster.get(group[0])["spec"]["nodeSelector"] == {"kubernetes.io/hostname": "n"}
    sets = await_workload(cluster, "group", Admitted=True)["status"]["admission"][
        "podSetAssignments"
    ]
    assert sorted(each["resourceUsage"][GPU] for each in sets) == ["2", "4"]
    assert sets[0]["topologyAssignment"]["slices"][0]["valuesPerLevel"] == [{"universal": "n"}]

    cluster.create(plain("high", 8, priority="high"))
    assert "Preempted" in await_event(cluster, "Pod", "p-2", "Stopped")
    told = conditions(cluster.get(group[0]))["TerminationTarget"]
    cluster.patch(group[0], {"metadata": {"finalizers": None}})
    assert told == (True, "WorkloadEvictedDueToPreempted")
    await_workload(cluster, "high", Admitted=True)
    cluster.finish("high")
    await_workload(cluster, "high", Finished=(True, "Succeeded"))


@pytest.mark.slow
def test_a_service_has_workloads_that_follow_its_queue_and_its_size(cluster, as_installed):
    as_installed()
    one_node(cluster)

    def service(kind, name):
        pods = template(2, duration="", scheduler=None)
        pods["metadata"]["labels"] = {"app": name}
        spec = {"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": pods}
        return queued(resource("apps/v1", kind, name, spec=spec), "mistyped")

    services = [service("StatefulSet", "set"), service("Deployment", "web")]
    cluster.create(*services)
    await_workload(cluster, "set", QuotaReserved=(False, "Inadmissible"))
    for each in services:
        cluster.patch(each, {"metadata": {"labels": {KUEUE + "queue-name": "team"}}})
    for each in services:
        cluster.await_status(each, readyReplicas=2)

    def shown():
        return sorted(
            (each["metadata"]["ownerReferences"][0]["kind"], each["spec"]["podSets"][0]["count"])
            for each in cluster.list("workloads", API).values()
            if each["spec"]["queueName"] == "team" and conditions(each).get("Admitted", [0])[0]
        )

    eventually(lambda: shown() == [("Pod", 1), ("Pod", 1), ("StatefulSet", 2)])
    cluster.patch(services[0], {"spec": {"replicas": 0}})
    await_workload(cluster, "set", QuotaReserved=(False, "OnHold"))
    cluster.patch(services[0], {"spec": {"replicas": 1}})
    eventually(lambda: ("StatefulSet", 1) in shown())


@pytest.mark.slow
def test_an_elastic_job_gets_a_new_workload_as_it_grows_and_keeps_its_class(cluster, as_installed):
    as_installed()
    one_node(cluster)
    elastic = {KUEUE + "elastic-job": "true"}
    job = kueue_job("job", 2, 1, spec={"completions": 9}, priority="high", annotations=elastic)
    cluster.create(job)
    old = await_workload(cluster, "job", Admitted=True)
    assert (old["spec"]["priority"], old["spec"]["priorityClassRef"]["name"]) == (9, "high")
    cluster.patch(job, {"spec": {"parallelism": 3}})
    await_workload(cluster, "job", Finished=(True, "WorkloadSliceReplaced"))
    new = await_workload(cluster, "job", Admitted=True, Finished=None)
    assert new["status"]["admission"]["podSetAssignments"][0]["count"] == 3
    assert len(pods_of(cluster, "job")) == 3

    dropped = {"metadata": {"labels": {KUEUE + "priority-class": None}}}
    merge = "application/merge-patch+json"
    assert cluster.call("PATCH", cluster.address(job), dropped, merge, allow=[403]) is None


@pytest.mark.slow
def test_with_concurrent_admission_the_variant_of_the_jobs_flavor_is_admitted(
    cluster, as_installed
):
    as_installed()
    policy = {"migration": {"mode": "TryPreferredFlavors"}}
    queues = cluster_queue("team", quota({"full": 0, "free": 8}), concurrentAdmissionPolicy=policy)
    cluster.create(node("n", labels=FAKE), flavor("full"), flavor("free"), *queues)
    cluster.create(kueue_job("job", 1, 8))
    parent = await_workload(cluster, "job", Admitted=True)["metadata"]["name"]

    def variants():
        return {
            each["metadata"]["annotations"].get(
                KUEUE + "workload-allowed-resource-flavors"
            ): "Admitted" in conditions(each)
            for each in workloads_of(cluster, parent)
        }

    eventually(lambda: variants() == {None: True, "full": False, "free": True})
