"""The signals that an autoscaler would find."""

from tests.support.cluster import scheduled
from tests.support.commands import eventually

HOME = "namespaces/kube-system"
OURS = "labelSelector=gangline.dev/asks-nodes-for"


def asking(pods):
    return [each for each in pods if scheduled(each).get("reason") == "Unschedulable"]


def placeholders(cluster):
    return asking(cluster.call("GET", f"/api/v1/{HOME}/pods?{OURS}")["items"])


def reasons(cluster, count):
    """Each waiting pod's reason, once that many have one."""

    def shown():
        found = {name: scheduled(each) for name, each in cluster.list("pods").items()}
        found = {name: c["reason"] for name, c in found.items() if c.get("status") == "False"}
        return len(found) == count and found

    return eventually(shown)
