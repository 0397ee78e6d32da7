"""Admission checks: another controller's, and our own that makes ProvisioningRequests."""

import pytest

from gangline.sandbox import crds
from tests.support.commands import eventually
from tests.support.jobs import KUEUE, cluster_queue, flavor, kueue, kueue_job, queued, quota
from tests.support.kueue import (
    FAKE,
    await_running,
    await_why,
    await_workload,
    conditions,
    is_suspended,
)
from tests.support.manifests import GPU, node, pod, resource

REQUESTS = "apis/autoscaling.x-k8s.io/v1"
NOW = "2026-01-01T00:00:00Z"


def holds(name):
    return {
        "type": name,
        "status": "True",
        "reason": name,
        "message": "",
        "lastTransitionTime": NOW,
    }


def answer(cluster, job, state, **more):
    checks = [{"name": "check", "state": state, "message": "", "lastTransitionTime": NOW, **more}]
    workload = await_workload(cluster, job, QuotaReserved=True)
    cluster.patch(workload, {"status": {"admissionChecks": checks}}, "/status")


def checked_queue(**spec):
    strategy = {"admissionChecks": [{"name": "check", "onFlavors": ["new"]}]}
    return cluster_queue("team", quota({"new": 8}), admissionChecksStrategy=strategy, **spec)


@pytest.fixture
def requests(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {
        "group": "autoscaling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "ProvisioningRequest", "plural": "provisioningrequests"},
        "versions": [version | {"subresources": {"status": {}}}],
    }
    name = "provisioningrequests.autoscaling.x-k8s.io"
    cluster.create(resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec))
    eventually(lambda: cluster.call("GET", f"/{REQUESTS}/provisioningrequests", allow=[404, 429]))

    def request(attempt):
        listed = cluster.list("provisioningrequests", REQUESTS)
        return next((each for name, each in listed.items() if name.endswith(attempt)), None)

    yield request
    cluster.delete(cluster.made[0])
    eventually(lambda: not cluster.call("GET", f"{crds.PATH}/{name}", allow=[404]))


def test_a_job_keeps_its_quota_and_no_room_until_another_controller_has_answered(
    cluster, as_installed
):
    scheduler = as_installed()
    check = kueue("AdmissionCheck", "check", spec={"controllerName": "budgets"})
    queues = checked_queue()
    cluster.create(node("n", labels=FAKE), flavor("new"), check, *queues)
    eventually(
        lambda: conditions(cluster.get(queues[0])) == {"Active": (False, "AdmissionCheckInactive")}
    )
    cluster.patch(check, {"status": {"conditions": [holds("Active")]}}, "/status")
    cluster.create(first := kueue_job("first", 2, 4))
    await_why(cluster, first, "waits for the admission check check")
    cluster.create(second := kueue_job("second", 1, 8), pod("outsider", 8))
    await_why(cluster, second, "queue team uses 8 of its 8 GPUs")
    cluster.await_bound("outsider")
    cluster.await_status(queues[0], reservingWorkloads=1, admittedWorkloads=0, pendingWorkloads=1)
    cluster.finish("outsider")

    answer(cluster, "first", "Retry", requeueAfterSeconds=1)
    workload = await_workload(cluster, "first", Evicted=(True, "AdmissionCheck"))
    assert workload["status"]["admissionChecks"][0]["retryCount"] == 1
    await_workload(cluster, "second", QuotaReserved=True)
    await_workload(cluster, "first", Requeued=True)
    scheduler.kill()
    as_installed()
    await_why(cluster, first, "queue team uses 8 of its 8 GPUs")
    assert is_suspended(cluster, second)

    answer(cluster, "second", "Ready", podSetUpdates=[{"name": "main", "labels": {"paid": "yes"}}])
    (running,) = await_running(cluster, "second", 1)
    assert running["metadata"]["labels"]["paid"] == "yes"
    answer(cluster, "second", "Rejected")
    workload = await_workload(cluster, "second", Evicted=(True, "Deactivated"))
    eventually(lambda: is_suspended(cluster, second))
    assert cluster.get(workload)["spec"]["active"] is False


@pytest.mark.slow
@pytest.mark.parametrize("form", ["job", "pod"])
def test_nodes_that_do_not_exist_are_asked_for_until_they_come(
    cluster, requests, as_installed, form
):
    as_installed()
    config = {
        "provisioningClassName": "queued.example.com",
        "managedResources": [GPU],
        "retryStrategy": {"backoffBaseSeconds": 1},
        "podSetUpdates": {
            "nodeSelector": [{"key": "batch", "valueFromProvisioningClassDetail": "id"}]
        },
    }
    parameters = {
        "apiGroup": "kueue.x-k8s.io",
        "kind": "ProvisioningRequestConfig",
        "name": "config",
    }
    check = {"controllerName": KUEUE + "provisioning-request", "parameters": parameters}
    notes = {f"provreq.{KUEUE}maxRunDurationSeconds": "600"}
    job = kueue_job("work", 1, 8, annotations=notes)
    if form == "pod":
        job = queued(pod("work", 8, restartPolicy="Never"), annotations=notes)
    cluster.create(
        node("system", gpus=0, labels=FAKE),
        flavor("new", {"pool": "gpus"}),
        kueue("ProvisioningRequestConfig", "config", spec=config),
        kueue("AdmissionCheck", "check", spec=check),
        *checked_queue(),
        job,
    )

    first = eventually(lambda: requests("-check-1"))
    assert first["spec"]["parameters"] == {"maxRunDurationSeconds": "600"}
    (pods,) = first["spec"]["podSets"]
    template = cluster.list("podtemplates")[pods["podTemplateRef"]["name"]]["template"]
    assert (pods["count"], template["spec"]["nodeSelector"]) == (1, {"pool": "gpus"})
    cluster.patch(first, {"status": {"conditions": [holds("Failed")]}}, "/status")
    second = eventually(lambda: requests("-check-2"))
    eventually(lambda: not requests("-check-1"))

    status = {"conditions": [holds("Provisioned")], "provisioningClassDetails": {"id": "b"}}
    cluster.patch(second, {"status": status}, "/status")
    await_workload(cluster, "work", Admitted=True)
    cluster.create(*(node(n, labels=FAKE | {"pool": "gpus", "batch": n}) for n in "abc"))
    ((name, where),) = eventually(cluster.bound).items()
    consumes = cluster.list("pods")[name]["metadata"]["annotations"]
    assert where == "b"
    assert (
        consumes["autoscaling.x-k8s.io/consume-provisioning-request"] == second["metadata"]["name"]
    )

    cluster.patch(second, {"status": {"conditions": [holds("CapacityRevoked")]}}, "/status")
    eventually(lambda: not cluster.bound() and not requests("-check-2"))
