"""A node's `status.declaredFeatures`."""

import pytest

from tests.support.manifests import container, node, pod
from tests.support.world import World

RESTARTS = {"containers": [container(restartPolicyRules=[{"action": "RestartAllContainers"}])]}


def declaring(name, *features):
    manifest = node(name)
    manifest["status"]["declaredFeatures"] = features
    return manifest


@pytest.mark.parametrize(
    ("spec", "feature"),
    [
        (RESTARTS, "RestartAllContainersOnContainerExits"),
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
    ],
)
def test_a_pod_waits_for_a_node_that_declares_what_it_needs(spec, feature):
    world = World(node("a"), declaring("b", "Other"), pod("p", **spec), pod("plain"))
    assert list(world.decide()) == ["plain"]
    assert feature in str(world.reason("p"))
    world.apply(declaring("c", feature))
    assert world.decide(1) == {"p": "c"}


def test_a_cluster_in_which_no_node_declares_anything_is_not_judged():
    assert World(node("a"), pod("p", **RESTARTS)).decide() == {"p": "a"}
