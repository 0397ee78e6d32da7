"""The sandbox's stand-ins for an autoscaler and for NVIDIA's ComputeDomain controller."""

import json

import pytest

from gangline.sandbox.folder import Folder
from tests.support.claims import compute_domain, in_domain
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline, gangline_json, one_line_error
from tests.support.manifests import GPU, job, node, pod

pytestmark = pytest.mark.slow

POOLS = [
    {"name": "fixed", "nodes": 2, "gpus": 4},
    {"name": "big", "minNodes": 1, "maxNodes": 4, "scaleUpDelay": 1, "scaleDownDelay": "1s"},
]
KEEP = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


@pytest.fixture(scope="module")
def cluster(binaries, tmp_path_factory):
    path, pools = tmp_path_factory.mktemp("sandbox"), tmp_path_factory.mktemp("pools") / "c.json"
    pools.write_text(json.dumps({"pools": POOLS}))
    gangline_json("sandbox", "up", "--instant", "--dir", path, "--cluster", pools)
    yield Cluster(Folder(path))
    gangline("sandbox", "down", "--dir", path)


def big_nodes(cluster):
    names = (each["metadata"]["name"] for each in cluster.call("GET", "/api/v1/nodes")["items"])
    return [name for name in names if name.startswith("big")]


def waiting(cluster, name, gpus, reason="Unschedulable"):
    cluster.create(made := pod(name, gpus, schedulerName="nobody"))
    condition = {"type": "PodScheduled", "status": "False", "reason": reason}
    cluster.patch(made, {"status": {"conditions": [condition]}}, "/status")
    return made


def running(cluster):
    pods = cluster.list("pods").values()
    return sorted(p["spec"]["nodeName"] for p in pods if p["status"]["phase"] == "Running")


def empty(cluster):
    cluster.call("DELETE", "/apis/batch/v1/namespaces/default/jobs")
    cluster.call("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")


def test_a_pool_grows_for_unschedulable_pods_and_shrinks_but_for_a_kept_node(cluster):
    waiting(cluster, "over-quota", 8, "OverQuota")
    waiting(cluster, "too-large", 9)
    for name in "abc":
        waiting(cluster, name, 8)
    eventually(lambda: big_nodes(cluster) == ["big-0", "big-1", "big-2"])

    cluster.patch(node("big-2"), {"metadata": {"annotations": {KEEP: "true"}}})
    cluster.create(pod("busy", 8, nodeName="big-1"))
    eventually(lambda: running(cluster) == ["big-1"])
    for name in "abc":
        cluster.delete(pod(name))
    eventually(lambda: big_nodes(cluster) == ["big-1", "big-2"])

    cluster.patch(node("big-2"), {"metadata": {"annotations": {KEEP: None}}})
    empty(cluster)
    eventually(lambda: len(big_nodes(cluster)) == 1)


def test_a_gang_starts_whole_on_new_nodes(cluster):
    cluster.create(job("train", 3, 8))
    eventually(lambda: len(running(cluster)) == 3)
    assert running(cluster) == big_nodes(cluster)
    empty(cluster)
    eventually(lambda: len(big_nodes(cluster)) == 1)


def test_a_job_in_a_compute_domain_runs_with_a_channel_on_each_node(cluster):
    domain = compute_domain("domain", "channel")
    cluster.create(domain, in_domain(job("linked", 2, 1), "channel"))
    eventually(lambda: len(set(running(cluster))) == 2)
    claims = cluster.list("resourceclaims", "apis/resource.k8s.io/v1").values()
    results = (each["status"]["allocation"]["devices"]["results"][0] for each in claims)
    assert sorted(each["pool"] for each in results) == running(cluster)

    empty(cluster)
    cluster.delete(domain)
    eventually(lambda: not cluster.list("resourceclaimtemplates", "apis/resource.k8s.io/v1"))


def test_a_copy_of_an_autoscalers_template_gets_a_kubelet(cluster):
    copy = node("group-x1", 2, labels={"kubernetes.io/hostname": "template"})
    copy["metadata"]["labels"]["gangline.dev/fake"] = "true"
    copy["metadata"]["annotations"] = {"cluster-autoscaler.kwok.nodegroup/name": "group"}
    copy["status"]["addresses"] = [{"type": "Hostname", "address": "template"}]
    cluster.create(copy, pod("p", 2, nodeSelector={"kubernetes.io/hostname": "group-x1"}))
    eventually(lambda: running(cluster) == ["group-x1"])
    status = cluster.get(copy)["status"]
    assert {c["type"]: c["status"] for c in status["conditions"]}["Ready"] == "True"
    assert status["allocatable"][GPU] == "2"
    empty(cluster)


def test_a_pool_of_claimed_gpus_cannot_grow(tmp_path):
    (pools := tmp_path / "c.yaml").write_text("pools: [{maxNodes: 2, dra: true}]")
    result = gangline("sandbox", "up", "--dir", tmp_path, "--cluster", pools)
    assert "both dra and maxNodes" in one_line_error(result)
