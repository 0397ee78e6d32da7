"""The finalizer that Kueue left on a pod, which nothing else will take off."""

import pytest

from gangline.client.doctor.examine import examine
from gangline.client.session import Access, run_in
from tests.support.commands import eventually
from tests.support.jobs import KUEUE, cluster_queue, flavor, queued, quota
from tests.support.kueue import FAKE, await_workload
from tests.support.manifests import node, pod, resource

pytestmark = pytest.mark.slow

_ADMISSION = "admissionregistration.k8s.io/v1"


def test_an_ended_pod_is_released_though_its_workload_cannot_be_written(cluster, as_installed):
    as_installed()
    cluster.create(node("n", labels=FAKE), flavor("any"), *cluster_queue("team", quota({"any": 8})))
    held = queued(pod("held", 1, schedulerName="default-scheduler", restartPolicy="Never"))
    held["metadata"]["finalizers"] = [KUEUE + "managed"]
    cluster.create(held)
    workload = await_workload(cluster, "held", Admitted=True)

    rule = {"apiGroups": ["kueue.x-k8s.io"], "apiVersions": ["*"], "operations": ["UPDATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["workloads/status"]}]},
        "validations": [{"expression": "false", "reason": "Forbidden"}],
    }
    binding = {"policyName": "frozen", "validationActions": ["Deny"]}
    cluster.create(
        resource(_ADMISSION, "ValidatingAdmissionPolicy", "frozen", spec=policy),
        resource(_ADMISSION, "ValidatingAdmissionPolicyBinding", "frozen", spec=binding),
    )
    probe = f"{cluster.address(workload)}/status?dryRun=All", {}, "application/merge-patch+json"
    eventually(lambda: not cluster.call("PATCH", *probe, allow=[403]))

    cluster.finish("held")
    eventually(lambda: "finalizers" not in cluster.get(held)["metadata"])


def test_the_doctor_reports_only_the_finalizers_that_serve_will_not_remove(cluster, as_installed):
    as_installed()
    kept = flavor("any")
    kept["metadata"]["finalizers"] = [KUEUE + "resource-in-use"]
    cluster.create(node("n", labels=FAKE), kept, *cluster_queue("team", quota({"any": 8})))
    held = queued(pod("held", 1, schedulerName="default-scheduler", restartPolicy="Never"))
    held["metadata"]["finalizers"] = [KUEUE + "managed"]
    cluster.create(held)
    workload = await_workload(cluster, "held", Admitted=True)
    cluster.patch(workload, {"metadata": {"finalizers": [KUEUE + "resource-in-use"]}})

    findings = run_in(Access(cluster.folder.kubeconfig, namespace=cluster.namespace), examine)
    cluster.patch(kept, {"metadata": {"finalizers": None}})
    cluster.finish("held")
    eventually(lambda: "finalizers" not in cluster.get(held)["metadata"])
    eventually(lambda: not (left := cluster.get(workload)) or "finalizers" not in left["metadata"])

    (message,) = (each.message for each in findings if each.topic == "finalizers")
    assert "resource-in-use is on ResourceFlavor any, and its controller" in message
