"""A pod that follows a similar one is read as it would be alone."""

from itertools import permutations

import msgspec

from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.pods.shape import Shapes
from tests.support.manifests import pod

APART = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["run"]}
AFFINITY = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
RESIZED = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}
REFUSED = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}
UNLIKE = [
    pod("p", 1, cpu=2),
    pod("p", 2, cpu=2),
    pod("p", 1, cpu=2, status=RESIZED | REFUSED),
    pod("p", 1, cpu=2, nodeSelector={"zone": "a"}),
    pod("p", 1, cpu=2, annotations={"gangline.dev/gpu-models": "H100"}),
    pod("p", 1, cpu=2, labels={"run": "a"}, affinity=AFFINITY),
    pod("p", 1, cpu=2, labels={"run": "b"}, affinity=AFFINITY),
    pod("p", cpu=2, annotations={"gpu-fraction": "0.5"}),
    pod("p", cpu=2, annotations={"gpu-fraction": "half"}),
]


def read(shapes, manifest):
    return shapes.read(msgspec.convert(manifest, PodObject))


def test_no_difference_that_matters_is_overlooked():
    for one, other in permutations(UNLIKE, 2):
        shapes = Shapes()
        assert read(shapes, one).shape != read(shapes, other).shape


def test_siblings_are_read_once():
    shapes = Shapes()
    first, second = (
        pod(name, 1, labels={"index": name}, annotations={"ip": name}, nodeName=name)
        for name in "ab"
    )
    assert read(shapes, first) is read(shapes, second)
