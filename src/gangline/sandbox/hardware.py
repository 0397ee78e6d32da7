"""Publishes each fake node's health and its working GPUs, as its annotations dictate."""

import time
from collections.abc import Iterator

from gangline.dialects.core import keys
from gangline.dialects.core.objects import NODE, Json, NodeObject
from gangline.dialects.dra.objects import SLICE
from gangline.dialects.fake.gpus import FakeGpus
from gangline.sandbox import statuses
from gangline.sandbox.mirror import owned

_NOT_READY = "node.kubernetes.io/not-ready"
_OUR_VALUE = "fake"


def has_failed(node: NodeObject) -> bool:
    return node.metadata.annotations.get(keys.FAKE_FAIL) == "true"


def corrections(
    node: NodeObject, gpus: FakeGpus, was: FakeGpus | None
) -> Iterator[tuple[str, Json]]:
    """The patches that make a node show its fake health, each after its path.

    A ResourceSlice comes whole, for server-side apply. `was` is the node's GPUs as last seen.
    """
    path = NODE.path("", node.metadata.name)
    if gpus.uses_dra and (not was or (was.units, was.failed) != (gpus.units, gpus.failed)):
        wanted = owned(gpus.resource_slice(), NODE, node)
        yield SLICE.path("", wanted["metadata"]["name"]), wanted
    if gpus.failed != (was.failed if was else set()):
        yield f"{path}/status", {"status": {"allocatable": gpus.allocatable()}}
    others = [t for t in node.spec.taints if (t.key, t.value) != (_NOT_READY, _OUR_VALUE)]
    is_down = has_failed(node)
    has_our_taint = len(others) < len(node.spec.taints)
    if is_down != has_our_taint:
        # A sandbox has no node lifecycle controller to set this taint.
        taint = {"key": _NOT_READY, "value": _OUR_VALUE, "effect": "NoSchedule"}
        kept = [each for each in others if (each.key, each.effect) != (_NOT_READY, "NoSchedule")]
        yield path, {"spec": {"taints": [*kept, taint] if is_down else kept}}
        ready = statuses.readiness(not is_down, time.time())
        yield f"{path}/status", {"status": {"conditions": [ready]}}
