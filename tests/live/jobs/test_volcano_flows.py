"""Volcano's CronJobs and JobFlows under its own CRDs, with no part of Volcano running."""

import time

import pytest

from gangline.dialects.core.objects import timestamp
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually
from tests.support.flows import cron_job, job_flow, job_template
from tests.support.manifests import node, resource

AS_VOLCANO = "--scheduler-name=volcano"

pytestmark = pytest.mark.slow


def jobs(cluster):
    return cluster.list("jobs", "apis/batch.volcano.sh/v1alpha1")


def said(cluster, manifest, reason):
    events = cluster.events(manifest["kind"], manifest["metadata"]["name"])
    return [message for each, message in events if each == reason]


@pytest.mark.usefixtures("charts_rights")
def test_a_flow_runs_in_order_across_a_restart_and_cleans_up(
    cluster, serve, install, token, tmp_path
):
    install("volcano/flow.volcano.sh_jobflows.yaml")
    config = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    flow, cycle = job_flow("f", "delete", a="", b="a"), job_flow("cycle", a="a")
    cluster.create(cycle)  # While the webhook, which would refuse it, is away.
    scheduler = serve(AS_VOLCANO, kubeconfig=config)
    first = job_template("a", "0s", ttlSecondsAfterFinished=0)
    cluster.create(node("n-1", labels={"gangline.dev/fake": "true"}), flow, first)
    eventually(lambda: said(cluster, flow, "TemplateMissing") and not jobs(cluster))
    assert "wait for each other" in said(cluster, cycle, "InvalidFlow")[0]
    scheduler.process.terminate()
    scheduler.process.wait()

    serve(AS_VOLCANO, kubeconfig=config)
    cluster.create(second := job_template("b"))
    cluster.await_status(flow, runningJobs=["f-b"], completedJobs=["f-a"])
    cluster.await_status(second, jobDependsOnList=["f-b"])
    meta = jobs(cluster)["f-b"]["metadata"]
    assert meta["labels"]["volcano.sh/createdByJobFlow"] == f"{cluster.namespace}.f"
    assert meta["ownerReferences"][0]["uid"] == cluster.get(flow)["metadata"]["uid"]
    cluster.finish("f-b-w-0")
    cluster.await_status(flow, state={"phase": "Succeed"}, completedJobs=["f-a", "f-b"])
    eventually(lambda: not jobs(cluster))
    assert sorted(said(cluster, flow, "Created")) == ["Created job f-a", "Created job f-b"]


def test_a_cron_job_waits_for_volcanos_controller_to_go_and_then_replaces_its_job(cluster, serve):
    held = {"holderIdentity": "it", "leaseDurationSeconds": 600}
    held["renewTime"] = timestamp(time.time()).replace("Z", ".000000Z")
    lease = resource("coordination.k8s.io/v1", "Lease", "vc-controller-manager", spec=held)
    lease["metadata"]["namespace"] = "kube-system"
    cron = cron_job("c", "@every 24h", concurrencyPolicy="Replace")
    broken = cron_job("broken", 5)
    cluster.create(lease, cron, broken)
    cluster.patch(cron, {"status": {"lastScheduleTime": "2016-01-01T00:00:00Z"}}, "/status")
    scheduler = serve(AS_VOLCANO)
    assert "volcano-controller is alive" in scheduler.log.read_text()
    assert not jobs(cluster)

    cluster.delete(lease)
    (old,) = eventually(lambda: cluster.get(cron)["status"].get("active"))
    assert jobs(cluster)[old["name"]]["metadata"]["uid"] == old["uid"]
    assert "schedule" in eventually(lambda: said(cluster, broken, "Invalid"))[0]
    cluster.patch(cron, {"spec": {"schedule": "* * * * *"}})
    eventually(lambda: said(cluster, cron, "SuccessfulDelete"), seconds=120)
    assert old["name"] not in jobs(cluster)
    assert old not in cluster.get(cron)["status"]["active"]
