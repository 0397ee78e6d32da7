"""Where the sandbox's autoscaler thinks that pending pods would go."""

import msgspec
import pytest

from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import NodeObject
from gangline.dialects.core.pod_objects import PodObject
from gangline.sandbox.scale_up import Rehearsal, Tenant
from tests.support.manifests import container, node, pod

OWN = {"labelSelector": {"matchLabels": {"app": "a"}}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
APART = {"podAntiAffinity": {REQUIRED: [OWN | {"topologyKey": "kubernetes.io/hostname"}]}}
TOGETHER = {"podAffinity": {REQUIRED: [OWN | {"topologyKey": "rack"}]}}
NODES = (
    node("old", labels={"rack": "1"}),
    node("tainted", labels={"rack": "2"}, taints=[{"key": "k", "effect": "NoSchedule"}]),
    node("new", labels={"rack": "2"}),
    node("last", labels={"rack": "1"}),
)


def seats(*pods):
    old, *candidates = (read_node(msgspec.convert(each, NodeObject)) for each in NODES)
    rehearsal = Rehearsal([old], candidates, {})
    return [rehearsal.seat(Tenant.of(msgspec.convert(each, PodObject))) for each in pods]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"gpus": 4}, ["old", "old", "new"]),
        ({"gpus": 9}, [None, None, None]),
        ({"gpus": 8, "tolerations": [{"operator": "Exists"}]}, ["old", "tainted", "new"]),
        ({"gpus": 8, "nodeSelector": {"rack": "2"}}, ["new", None, None]),
        ({"containers": [container(ports=[{"hostPort": 80}])]}, ["old", "new", "last"]),
        ({"affinity": APART}, ["old", "new", "last"]),
        ({"gpus": 8, "affinity": TOGETHER}, ["old", "last", None]),
        (
            {
                "topologySpreadConstraints": [
                    OWN | {"topologyKey": "rack", "maxSkew": 1, "minDomains": 2}
                ]
            },
            ["old", "new", "old"],
        ),
        ({"gpus": 1, "annotations": {"gangline.dev/gpu-models": "B200"}}, ["old", "old", "old"]),
    ],
)
def test_pods_take_the_first_node_that_their_specs_allow(fields, expected):
    assert seats(*[pod("p", labels={"app": "a"}, **fields)] * 3) == expected


def test_a_pod_keeps_away_from_one_that_shuns_it():
    assert seats(pod("shy", affinity=APART), pod("a", labels={"app": "a"})) == ["old", "new"]
