"""How a pod asks for each kind of GPU slice that a cluster has. That differs between clusters."""

from collections import defaultdict

from msgspec import Struct

from gangline.dialects.core.nodes import GPU_PRODUCT, is_sliced_product
from gangline.dialects.gpus import clouds
from gangline.model.accelerators import MIG_PREFIX
from gangline.model.facts import Node
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.quota import MILLI
from gangline.views.view import View

_TELLING_LABELS = (clouds.PARTITION, clouds.CLIENTS, "nvidia.com/gpu.replicas")
# The part of a node's CPU and memory that its slices' shares add up to. Daemons have the rest.
_PART_TAKEN = 0.9


class SliceOffer(Struct, frozen=True):
    """The slices of one GPU model that pods ask for in one way."""

    model: str
    profile: str
    """The MIG profile, or "" for time slices."""
    resource: str
    label: tuple[str, str] | None
    """The label of their nodes, if whole GPUs go by the same resource."""
    total: int
    cpu: int
    """One slice's share of its node's CPU, in millicores."""
    memory: int


def slice_offers(view: View) -> list[SliceOffer]:
    nodes: defaultdict[tuple[str, str, str, tuple[str, str] | None], list[Node]] = defaultdict(list)
    for node in (each for each in view.records if isinstance(each, Node)):
        for resource in (name for name, _ in node.slices if node.allocatable.get(name)):
            label = _label(node) if resource.startswith(GPU) else None
            nodes[node.gpu_model, _profile(node, resource), resource, label].append(node)
    return [
        SliceOffer(
            *kind,
            sum(node.allocatable[kind[2]] for node in own),
            min(_share(node, kind[2], CPU) for node in own),
            min(_share(node, kind[2], MEMORY) for node in own),
        )
        for kind, own in sorted(nodes.items(), key=lambda each: str(each[0]))
    ]


def _profile(node: Node, resource: str) -> str:
    if resource.startswith(MIG_PREFIX):
        return resource.removeprefix(MIG_PREFIX).removesuffix(".shared")
    return node.mig_profile


def _label(node: Node) -> tuple[str, str] | None:
    product = node.labels.get(GPU_PRODUCT, "")
    if is_sliced_product(product) and GPU_PRODUCT not in node.implied:
        return GPU_PRODUCT, product
    return next(((key, node.labels[key]) for key in _TELLING_LABELS if key in node.labels), None)


def _share(node: Node, resource: str, of: str) -> int:
    parts = {GPU: MILLI} | dict(node.slices)
    in_all = sum(milli * node.allocatable.get(name, 0) for name, milli in parts.items())
    return int(_PART_TAKEN * node.allocatable.get(of, 0) * parts[resource] / in_all)
