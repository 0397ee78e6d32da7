"""Kueue's manifests, unedited, with no part of Kueue running."""

import time

import pytest

from gangline.dialects.core.objects import timestamp
from tests.support.cluster import WEBHOOK, kubeconfig_as
from tests.support.commands import eventually, gangline_json
from tests.support.jobs import KUEUE, cluster_queue, flavor, kueue, kueue_job, quota
from tests.support.kueue import FAKE, await_running, await_webhook, await_why, is_suspended, pods_of
from tests.support.manifests import job, node, pod, resource


def test_jobs_stay_suspended_until_they_have_quota_and_a_place_beside_kube_scheduler(
    cluster, start, kube_scheduler, install
):
    for name in ("clusterqueues", "localqueues", "resourceflavors"):
        install(f"kueue/kueue.x-k8s.io_{name}.yaml")
    kube_scheduler()
    start()
    queues = cluster_queue("team", quota({"spot": 8, "dear": 8}))
    nodes = [
        node(f"{kind}-{i}", labels=FAKE | {"kind": kind}) for kind in ("spot", "dear") for i in "12"
    ]
    cluster.create(
        *nodes, flavor("spot", {"kind": "spot"}), flavor("dear", {"kind": "dear"}), *queues
    )
    jobs = [kueue_job(name, 2, 4) for name in "abc"]
    cluster.create(*jobs)

    for name, wanted in (("a", "spot-1"), ("b", "dear-1")):
        pods = await_running(cluster, name, 2)
        # kube-scheduler would have spread them.
        assert {(p["spec"]["schedulerName"], p["spec"]["nodeName"]) for p in pods} == {
            ("gangline", wanted)
        }
    await_why(cluster, jobs[2], "queue team uses 8 of its 8 GPUs (spot)")
    assert is_suspended(cluster, jobs[2]) and not pods_of(cluster, "c")
    answer = gangline_json(
        "why", "c", "-n", cluster.namespace, "--kubeconfig", cluster.folder.kubeconfig
    )
    assert (answer["reason"], answer["position"]) == ("OverQuota", 1)
    status = cluster.await_status(queues[0], admittedWorkloads=2, pendingWorkloads=1)
    assert [each["resources"][0]["total"] for each in status["flavorsUsage"]] == ["8", "8"]
    cluster.await_status(queues[1], admittedWorkloads=2, pendingWorkloads=1)

    cluster.call("DELETE", cluster.address(jobs[1]), {"propagationPolicy": "Background"})
    assert {each["spec"]["nodeName"] for each in await_running(cluster, "c", 2)} == {"dear-1"}


@pytest.mark.usefixtures("charts_rights")
def test_an_evicted_job_is_suspended_again_and_finishes_after_a_restart(
    cluster, start, token, tmp_path
):
    config = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    scheduler = start(kubeconfig=config)
    preemption = {"withinClusterQueue": "LowerPriority"}
    cluster.create(
        node("n", labels=FAKE), flavor("any"), kueue("WorkloadPriorityClass", "high", value=9)
    )
    cluster.create(
        *cluster_queue("team", quota({"any": 8}), version="v1beta1", preemption=preemption)
    )
    low, high = kueue_job("low", 8, 1), kueue_job("high", 1, 8, priority="high")
    cluster.create(low)
    await_running(cluster, "low", 8)

    cluster.create(high)
    (preemptor,) = await_running(cluster, "high", 1)
    assert is_suspended(cluster, low) and not pods_of(cluster, "low")
    assert "forbidden" not in scheduler.log.read_text()

    scheduler.kill()
    start()
    assert pods_of(cluster, "high")[0]["metadata"]["uid"] == preemptor["metadata"]["uid"]
    cluster.finish(preemptor["metadata"]["name"])
    await_running(cluster, "low", 8)
    assert "failed" not in cluster.get(low)["status"]


def test_partial_admission_shrinks_a_job_and_its_time_limit_ends_it(cluster, start):
    start()
    cluster.create(node("n", labels=FAKE), flavor("any"), *cluster_queue("team", quota({"any": 6})))
    fewest = {KUEUE + "job-min-parallelism": "2"}
    wide = kueue_job("wide", 20, 1, annotations=fewest, max_exec_time_seconds="4")
    cluster.create(wide)
    await_running(cluster, "wide", 6)
    assert cluster.get(wide)["spec"]["parallelism"] == 6

    eventually(lambda: is_suspended(cluster, wide) and not pods_of(cluster, "wide"))
    assert cluster.get(wide)["spec"]["parallelism"] == 20
    cluster.create(kueue_job("next", 6, 1))
    await_running(cluster, "next", 6)
    assert is_suspended(cluster, wide)


def test_jobs_from_before_the_move_are_adopted_without_a_pod_restarting(
    cluster, start, kube_scheduler
):
    kube_scheduler()
    cluster.create(node("n-1", labels=FAKE), node("n-2", labels=FAKE))
    running, waiting = (
        kueue_job("running", 1, 8),
        kueue_job("waiting", 2, 4, spec={"suspend": True}),
    )
    cluster.create(flavor("any"), *cluster_queue("team", quota({"any": 8})), running, waiting)
    (before,) = await_running(cluster, "running", 1)

    start()
    await_why(cluster, waiting, "queue team uses 8 of its 8 GPUs")
    assert [each["metadata"]["uid"] for each in pods_of(cluster, "running")] == [
        before["metadata"]["uid"]
    ]
    cluster.finish(before["metadata"]["name"])
    assert {each["spec"]["schedulerName"] for each in await_running(cluster, "waiting", 2)} == {
        "gangline"
    }


def test_the_webhook_fails_closed_only_for_what_has_opted_in(cluster, start):
    scheduler = start("--scheduler-name=gangline", "--scheduler-name=yunikorn")
    unnamed = pod("spark", labels={"applicationId": "pi"}, schedulerName="default-scheduler")
    await_webhook(cluster, unnamed, lambda made: made["spec"]["schedulerName"] == "yunikorn")
    cluster.create(kueue("LocalQueue", "default", spec={"clusterQueue": "team"}))
    await_webhook(cluster, job("plain", 1), lambda made: made["spec"]["suspend"])
    cluster.delete(cluster.made.pop())
    await_webhook(cluster, job("plain", 1), lambda made: not made["spec"]["suspend"])
    eventually(lambda: "default-queue" not in str(cluster.call("GET", WEBHOOK)["webhooks"]))

    scheduler.kill()
    await_webhook(cluster, job("plain", 1), bool)
    for manifest in (kueue_job("queued", 1), unnamed):
        assert cluster.call("POST", cluster.path(manifest), manifest, allow=[500]) is None
    cluster.create(job("plain", 1), pod("plain", schedulerName="default-scheduler"))


def test_kueues_jobs_are_left_to_it_while_it_is_alive(cluster, serve):
    spec = {"holderIdentity": "kueue", "leaseDurationSeconds": 600}
    spec["renewTime"] = timestamp(time.time()).replace("Z", ".000000Z")
    lease = resource("coordination.k8s.io/v1", "Lease", "c1f6bfd2.kueue.x-k8s.io", spec=spec)
    lease["metadata"]["namespace"] = "kube-system"
    theirs = kueue_job("theirs", 1, 1, spec={"suspend": True})
    cluster.create(
        lease,
        node("n", labels=FAKE),
        flavor("any"),
        *cluster_queue("team", quota({"any": 8})),
        theirs,
    )
    scheduler = serve()
    cluster.create(job("ours", 1))
    await_running(cluster, "ours", 1)
    assert is_suspended(cluster, theirs) and "kueue is alive" in scheduler.log.read_text()
    assert "kueue" not in str(cluster.call("GET", WEBHOOK)["webhooks"])

    cluster.delete(lease)
    eventually(lambda: not is_suspended(cluster, theirs))


def test_a_local_queue_says_that_its_cluster_queue_is_missing(cluster, serve):
    serve()
    cluster.create(orphan := cluster_queue("gone")[1])
    (active,) = eventually(lambda: cluster.get(orphan).get("status"))["conditions"]
    assert (active["status"], active["reason"]) == ("False", "ClusterQueueDoesNotExist")
