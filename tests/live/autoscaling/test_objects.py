"""What an autoscaler would see. The tests play its part."""

import pytest

from bench.arena import open_crd
from tests.live.autoscaling.asking import HOME, placeholders, reasons
from tests.support.commands import eventually
from tests.support.jobs import cluster_queue, flavor, kueue_job, quota
from tests.support.manifests import GPU, gang, node, pod

pytestmark = pytest.mark.slow

REQUESTS = f"/apis/autoscaling.x-k8s.io/v1/{HOME}/provisioningrequests"
KEEPING = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")


def test_a_suspended_job_asks_by_placeholders_which_a_stopping_leader_takes_back(cluster, serve):
    cluster.create(flavor("any", {"pool": "p"}), *cluster_queue("team", quota({"any": 16})))
    first = serve()
    cluster.create(kueue_job("first", 2, 8), kueue_job("second", 2, 8))
    one, other = eventually(lambda: len(found := placeholders(cluster)) == 2 and found)
    assert one["metadata"]["annotations"]["gangline.dev/asks-nodes-for"].endswith("/first")
    assert other["spec"]["containers"][0]["resources"]["limits"] == {GPU: "8"}
    assert "'key': 'pool', 'operator': 'In', 'values': ['p']" in str(one["spec"]["affinity"])
    first.process.terminate()
    first.process.wait()
    assert not placeholders(cluster)
    serve()
    eventually(lambda: len(placeholders(cluster)) == 2)
    cluster.create(*(node(name, labels={"pool": "p"}) for name in "ab"))
    eventually(lambda: len(cluster.bound()) == 2 and not placeholders(cluster))


def test_a_gang_that_gets_only_part_of_its_nodes_lets_them_go_for_a_while(cluster, serve):
    cluster.create(node("n"))
    serve("--provision-timeout=1s")
    cluster.create(*gang("g", 2, 8))
    for reason in ("Unschedulable", "NeverFits", "Unschedulable"):
        eventually(lambda reason=reason: set(reasons(cluster, 2).values()) == {reason})


def test_a_gang_asks_by_a_request_where_that_is_served_and_by_its_pods_if_it_fails(cluster, serve):
    crd = open_crd(
        "autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests", "Namespaced"
    )
    crd |= {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    cluster.create(crd)
    eventually(lambda: cluster.call("GET", REQUESTS, allow=[404]))
    serve()
    cluster.create(*gang("g", 3, 8))
    (request,) = eventually(lambda: cluster.call("GET", REQUESTS)["items"])
    (pod_set,) = request["spec"]["podSets"]
    name = pod_set["podTemplateRef"]["name"]
    spec = cluster.call("GET", f"/api/v1/{HOME}/podtemplates/{name}")["template"]["spec"]
    assert (pod_set["count"], spec["containers"][0]["resources"]["limits"]) == (3, {GPU: "8"})
    eventually(lambda: set(reasons(cluster, 3).values()) == {"NeverFits"})
    failed = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}
    path = f"{REQUESTS}/{request['metadata']['name']}"
    cluster.call("PATCH", path, failed, "application/merge-patch+json")
    eventually(lambda: set(reasons(cluster, 3).values()) == {"Unschedulable"})
    eventually(lambda: not cluster.call("GET", f"/api/v1/{HOME}/podtemplates")["items"])
    assert not cluster.call("GET", REQUESTS)["items"]


def test_reserved_nodes_are_annotated_and_an_operators_own_annotation_stays(cluster, serve):
    own, other = node("own"), node("other")
    own["metadata"]["annotations"] = {KEEPING[0]: "true"}
    cluster.create(own, other, pod("runs", 8, annotations={"gangline.dev/time-limit": "1h"}))
    serve()
    cluster.await_bound("runs")
    cluster.create(*(waiting := gang("g", 2, 8)))

    def kept():
        notes = (cluster.get(each)["metadata"].get("annotations", {}) for each in (own, other))
        return [tuple(key for key in KEEPING if each.get(key) == "true") for each in notes]

    eventually(lambda: kept() == [KEEPING, KEEPING])
    cluster.each(cluster.delete, waiting)
    eventually(lambda: kept() == [KEEPING[:1], ()])


def test_the_api_server_accepts_the_placeholders_of_a_choosy_gang(cluster, serve):
    serve()
    notes = {"gangline.dev/gpu-models": "B200", "gangline.dev/required-topology": "rack"}
    toleration = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
    cluster.create(*gang("g", 2, 1, annotations=notes, tolerations=[toleration]))
    one, _ = eventually(lambda: len(found := placeholders(cluster)) == 2 and found)
    assert toleration in one["spec"]["tolerations"]
    assert "nvidia-b200" in str(one["spec"]["affinity"]["nodeAffinity"])
    (term,) = one["spec"]["affinity"]["podAffinity"].popitem()[1]
    assert term["topologyKey"] == "rack"
    assert term["labelSelector"]["matchLabels"].items() <= one["metadata"]["labels"].items()
    assert set(reasons(cluster, 2).values()) == {"NeverFits"}
