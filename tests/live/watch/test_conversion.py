"""Kueue has been stopped, and the conversion webhook of its CRDs with it."""

import pytest
import yaml

from tests.support.commands import eventually, gangline, gangline_json
from tests.support.jobs import cluster_queue, quota
from tests.support.manifests import node, pod, resource

pytestmark = pytest.mark.slow

CRD = resource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "clusterqueues.kueue.x-k8s.io"
)


def test_the_stored_version_is_read_and_scheduling_goes_on(cluster, serve, uninstall, shared):
    case = shared / "cases" / "real-clusters" / "conversion-webhook-down.yaml"
    spec = cluster.get(CRD)["spec"]
    for version in spec["versions"]:
        version["storage"] = version["name"] == "v1beta1"
    uninstall(CRD["metadata"]["name"])
    cluster.call("POST", cluster.path(CRD), CRD | {"spec": spec})
    stored, _ = cluster_queue("team", quota({"any": 8}), version="v1beta1")
    eventually(lambda: cluster.call("POST", cluster.path(stored), stored, allow=[404, 405]))
    cluster.patch(CRD, yaml.safe_load(case.read_text()))
    try:
        newer = "/apis/kueue.x-k8s.io/v1beta2/clusterqueues?limit=9"
        eventually(lambda: not cluster.call("GET", newer, allow=[429, 500]))
        scheduler = serve()
        cluster.create(node("n"), pod("plain", 1))
        cluster.await_bound("plain")
        assert scheduler.fetch("/readyz") and scheduler.fetch("/healthz")
        metrics = eventually(lambda: 'queue="team"' in (m := scheduler.fetch("/metrics")) and m)
        assert "gangline_unlisted{" not in metrics
        queues = gangline_json("queues", "--kubeconfig", cluster.folder.kubeconfig)["queues"]
        assert "team" in [each["name"] for each in queues]
        report = gangline("doctor", "--kubeconfig", cluster.folder.kubeconfig).stdout
        assert "clusterqueues.kueue.x-k8s.io cannot be converted" in report
        cluster.await_status(stored, pendingWorkloads=0)
        assert "cannot write" not in scheduler.log.read_text()
    finally:
        cluster.patch(CRD, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
