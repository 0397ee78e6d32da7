"""A Job's pod gets its finalizer back, though the API server refuses that for a while."""

import pytest

from tests.support.commands import eventually
from tests.support.manifests import job, node, resource

pytestmark = pytest.mark.slow

_ADMISSION = "admissionregistration.k8s.io/v1"


def test_a_failed_restoring_is_tried_again_and_holds_up_nobody(cluster, serve):
    scheduler = serve()
    cluster.create(node("a"), job("low", 1, 1))
    (name,) = eventually(cluster.bound)
    scheduler.kill()
    victim = resource("v1", "Pod", name)
    marked = {"finalizers": None, "annotations": {"gangline.dev/evicted-for": "ns/gone"}}
    cluster.patch(victim, {"metadata": marked})
    # A webhook whose Service does not exist makes each update of these pods an error 500.
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    down = {
        "name": "down.example.com",
        "rules": [rule | {"operations": ["UPDATE"]}],
        "objectSelector": {"matchLabels": {"job-name": "low"}},
        "clientConfig": {"service": {"namespace": cluster.namespace, "name": "absent"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    outage = resource(_ADMISSION, "ValidatingWebhookConfiguration", "down", webhooks=[down])
    cluster.create(outage)
    probe = f"{cluster.address(victim)}?dryRun=All", {}, "application/merge-patch+json"
    eventually(lambda: not cluster.call("PATCH", *probe, allow=[500]))

    scheduler = serve()
    eventually(lambda: "down.example.com" in scheduler.log.read_text())
    cluster.create(job("other", 1, 1))
    eventually(lambda: len(cluster.bound()) == 2)
    assert "finalizers" not in cluster.get(victim)["metadata"]
    cluster.delete(outage)
    eventually(lambda: cluster.get(victim)["metadata"].get("finalizers"))
