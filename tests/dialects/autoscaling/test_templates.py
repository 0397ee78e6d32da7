"""A placeholder's spec must suit just the nodes that its pod would."""

import msgspec
import pytest

from gangline.dialects.autoscaling.models import ModelLabels
from gangline.dialects.autoscaling.templates import pod_sets, speaks_for_itself
from gangline.model.reasons import NeverFits
from tests.support.manifests import GPU, gang, label_is, node, pod
from tests.support.world import World

GKE, PRODUCT, MEMORY = "cloud.google.com/gke-accelerator", f"{GPU}.product", f"{GPU}.memory"


def wanted(*manifests):
    world = World(*manifests)
    world.decide()
    (request,) = world.engine.node_requests()
    return request.pods


def templates(*manifests):
    return pod_sets(wanted(*manifests), ModelLabels([]), "label")


def fits(template, labels):
    """Whether a pod with nothing but the template's spec could run on a node with these labels."""
    spec = msgspec.to_builtins(template["spec"]) | {"schedulerName": "gangline"}
    world = World(node("n", labels=labels), pod("p") | {"spec": spec})
    return bool(world.decide()) or not isinstance(world.reason("p"), NeverFits)


@pytest.mark.parametrize(
    ("notes", "suits", "does_not"),
    [
        ({"gpu-models": "H100"}, {GKE: "nvidia-h100-80gb"}, {GKE: "nvidia-l4"}),
        ({"gpu-models": "H100"}, {PRODUCT: "NVIDIA-H100-80GB-HBM3"}, {PRODUCT: "NVIDIA-L4"}),
        ({"gpu-models": "X900"}, {PRODUCT: "X900"}, {}),
        ({"min-gpu-memory": "40Gi"}, {GKE: "nvidia-a100-80gb"}, {GKE: "nvidia-tesla-t4"}),
        ({"min-gpu-memory": "40Gi"}, {MEMORY: "40960"}, {MEMORY: "40959"}),
    ],
)
def test_a_choice_of_gpus_becomes_node_affinity(notes, suits, does_not):
    choosy = pod("p", 1, annotations={f"gangline.dev/{key}": v for key, v in notes.items()})
    assert not speaks_for_itself(*wanted(choosy))
    ((template, _),) = templates(choosy)
    assert (fits(template, suits), fits(template, does_not)) == (True, False)


def test_a_selector_and_affinity_hold_together_with_the_model():
    terms = {"nodeSelectorTerms": [label_is("zone", "a"), label_is("zone", "b")]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    notes = {"gangline.dev/gpu-models": "L4"}
    choosy = pod("p", 1, annotations=notes, nodeSelector={"pool": "p"}, affinity=affinity)
    ((template, _),) = templates(choosy)
    labels = {"zone": "b", "pool": "p", GKE: "nvidia-l4"}
    assert fits(template, labels)
    assert not any(fits(template, labels | {key: "other"}) for key in labels)


def test_pods_that_share_a_card_ask_for_it_once():
    sharers = gang("g", 5, cpu=2, annotations={"gangline.dev/gpu-fraction": "0.5"})
    asked = [
        (template["spec"]["containers"][0]["resources"]["requests"], count)
        for template, count in templates(*sharers)
    ]
    assert asked == [({"cpu": "4000m", GPU: "1"}, 2), ({"cpu": "2000m", GPU: "1"}, 1)]


def test_a_plain_pod_speaks_for_itself():
    assert all(map(speaks_for_itself, wanted(*gang("g", 2, 8, nodeSelector={"pool": "p"}))))
