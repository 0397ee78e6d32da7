"""Shares under the GPU operator's CDI, and keepers in a namespace that restricts its pods."""

from tests.live.bind.test_keepers import DEVICES, HALF, answer, create, keeper
from tests.support.commands import eventually
from tests.support.manifests import node, pod, priority_class, resource

ENFORCE = "pod-security.kubernetes.io/enforce"


def test_a_sharer_gets_the_class_and_a_qualified_name_from_a_restricted_keeper(cluster, serve):
    home = resource("v1", "Namespace", "kube-system")
    cluster.patch(home, {"metadata": {"labels": {ENFORCE: "restricted"}}})
    try:
        serve()
        create(cluster, pod("early", annotations=HALF))
        overhead = {"podFixed": {"cpu": "10m"}}
        cluster.create(
            priority_class("top", 5000),
            resource("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="n", overhead=overhead),
            resource("nvidia.com/v1", "ClusterPolicy", "gpus", spec={"cdi": {"enabled": True}}),
        )
        sharer = pod("p", annotations=HALF)
        eventually(lambda: "runtimeClassName" in str(cluster.admits(sharer)))
        cluster.create(sharer, node("n", gpus=1))
        made = keeper(cluster)
        assert (made["spec"]["priority"], made["status"]["qosClass"]) == (5000, "Burstable")
        answer(cluster, "Running", "GPU-abc")
        cluster.await_bound("p")
        shown = cluster.get(sharer)
        name = shown["metadata"]["annotations"][DEVICES]
        assert name == "k8s.device-plugin.nvidia.com/gpu=GPU-abc"
        assert shown["spec"]["overhead"] == {"cpu": "10m"}
        cluster.await_message("early", "lacks the runtime class nvidia")
    finally:
        cluster.patch(home, {"metadata": {"labels": {ENFORCE: None}}})
