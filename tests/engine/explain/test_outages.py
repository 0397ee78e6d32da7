"""A reason calls a node that is out of service what `gangline nodes` calls it."""

import pytest

from gangline.model.reasons import NeverFits, NoRoom
from gangline.model.selectors import FAILING, Effect, Taint
from tests.support.facts import Scene, node, shape

K8S = "node.kubernetes.io/"


@pytest.mark.parametrize(
    ("keys", "cordoned", "state", "kind", "words"),
    [
        ([K8S + "not-ready"], False, "not-ready", NoRoom, "not ready"),
        ([K8S + "unreachable"], False, "not-ready", NoRoom, "not ready"),
        ([FAILING, K8S + "unreachable"], True, "not-ready", NoRoom, "not ready"),
        ([K8S + "disk-pressure"], False, "not-ready", NoRoom, f"not ready ({K8S}disk-pressure)"),
        ([K8S + "unschedulable"], False, "cordoned", NoRoom, "cordoned"),
        (["karpenter.sh/disrupted"], False, "draining", NeverFits, "draining for an autoscaler"),
        (["team"], False, "free", NeverFits, "with the untolerated taint team"),
    ],
)
def test_a_reason_names_the_nodes_state(keys, cordoned, state, kind, words):
    taints = tuple(Taint(key, "", Effect.NO_SCHEDULE) for key in keys)
    scene = Scene(node("a"), node("b", taints=taints, cordoned=cordoned))
    scene.gang("g", [shape(8)] * 2)
    scene.decide()
    assert scene.engine.nodes()[1].state == state
    assert type(scene.reason("g")) is kind
    assert str(scene.reason("g")).endswith(f": 1 node {words}")
