"""Nodes, with the GPU facts that NVIDIA's GPU operator, or else a cloud, publishes as labels."""

import math
import re
from contextlib import suppress
from sys import intern

from gangline.dialects.core import keys
from gangline.dialects.core.objects import (
    NodeObject,
    NodeStatus,
    Quantities,
    TaintSpec,
    parse_timestamp,
)
from gangline.dialects.core.parsing import choose
from gangline.dialects.core.requests import foremost
from gangline.dialects.gpus import clouds
from gangline.errors import InputError
from gangline.model.accelerators import MIG_PREFIX, other_cards, unit_of
from gangline.model.facts import Node
from gangline.model.quantity import GPU, parse_amount
from gangline.model.selectors import Effect, Labels, Taint
from gangline.model.shape import resources

GPU_PRODUCT = "nvidia.com/gpu.product"
GPU_MEMORY = "nvidia.com/gpu.memory"
SLICING_LABELS = (
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/gpu.replicas",
    "nvidia.com/mig.strategy",
    "nvidia.com/mig.config",
    "nvidia.com/device-plugin.config",
    clouds.PARTITION,
    clouds.STRATEGY,
    clouds.CLIENTS,
)

_SLICE_SUFFIX = re.compile("(-MIG-.*)?(-SHARED)?$")
_NEVER = 2e11
# A MIG instance has a little less memory than its name says: `1g.5gb` has 4,864 MiB.
_MIG_MIB_PER_GB = 972.8
_MOST_RESOURCES = 1024
_RENAMED = ".shared"
_REPLICAS = "nvidia.com/gpu.replicas"
_COUNT = "nvidia.com/gpu.count"
SLICE_RESOURCES = GPU + _RENAMED, MIG_PREFIX


def read_node(node: NodeObject) -> Node:
    labels = {intern(key): intern(value) for key, value in node.metadata.labels.items()}
    allocatable = _amounts(node.status.allocatable or node.status.capacity)
    unhealthy = _unhealthy(node.status, allocatable)
    installed = allocatable | {name: allocatable.get(name, 0) + n for name, n in unhealthy.items()}
    told = _as_discovered(labels, installed)
    product = intern(told.get(GPU_PRODUCT, ""))
    implied = {GPU_PRODUCT: product} if product and GPU_PRODUCT not in labels else {}
    slices = {name: part for name in installed if (part := _part_of_card(name, told))}
    return Node(
        node.metadata.name,
        allocatable,
        labels | implied,
        tuple(map(read_taint, node.spec.taints)),
        cordoned=node.spec.unschedulable,
        gpu_model=intern(model_in(product)),
        gpu_mib=label_number(told, GPU_MEMORY),
        shares_gpus=GPU not in slices,
        slices=resources(slices),
        closes=_closing(node.metadata.annotations.get(keys.DRAIN_BY)),
        has_kubelet=bool(node.status.node_info.container_runtime_version) and not _is_fake(node),
        implied=tuple(implied),
        features=node.status.declared_features,
        cards=_labelled_cards(told, installed),
        unhealthy=resources(unhealthy),
        mig_profile=intern(product.partition("-MIG-")[2].removesuffix("-SHARED")),
    )


def _amounts(quantities: Quantities) -> dict[str, int]:
    amounts = {}
    for resource in foremost(quantities, _MOST_RESOURCES):
        with suppress(InputError):  # An amount that cannot be read offers nothing.
            amounts[intern(resource)] = parse_amount(resource, quantities[resource])
    return amounts


def _unhealthy(status: NodeStatus, allocatable: dict[str, int]) -> dict[str, int]:
    """A kubelet keeps a failed device in the node's capacity, and takes it out of allocatable."""
    differing = {
        name: amount
        for name, amount in status.capacity.items()
        if status.allocatable.get(name) != amount and (_is_nvidias(name) or unit_of(name))
    }
    lacking = ((name, n - allocatable.get(name, 0)) for name, n in _amounts(differing).items())
    return {name: count for name, count in lacking if count > 0}


def _is_nvidias(resource: str) -> bool:
    return resource == GPU or resource.startswith(SLICE_RESOURCES)


def _labelled_cards(labels: Labels, installed: dict[str, int]) -> int:
    """The node's physical NVIDIA GPUs, by its labels. 0 if they do not tell."""
    if not any(n and _is_nvidias(name) for name, n in installed.items()) and other_cards(installed):
        return 0  # A cloud's label counts other vendors' GPUs too.
    if cards := max(label_number(labels, key) for key in (keys.FAKE_CARDS, *clouds.COUNT_LABELS)):
        return cards
    product, replicas = labels.get(GPU_PRODUCT, ""), max(1, label_number(labels, _REPLICAS))
    units = installed.get(GPU + _RENAMED) or installed.get(GPU, 0)
    # Under MIG's `single` strategy, feature discovery counts instances in the place of cards.
    if size := re.search(r"-MIG-([1-7])g\.([1-9][0-9]{0,2})gb", product):
        per_card = _mig_parts(product) // int(size[1])
        card_mib = clouds.mib_of(model_in(product))
        # Memory can run out before compute does: 80 GB holds only four of `1g.20gb`.
        per_card = min(per_card, round(card_mib / 1024 / int(size[2])) or per_card)
        return math.ceil(units / replicas / max(1, per_card))
    has_mig = any(name.startswith(MIG_PREFIX) for name in installed)
    by_replicas = math.ceil(units / replicas) if replicas > 1 and not has_mig else 0
    return label_number(labels, _COUNT) or by_replicas


def _as_discovered(labels: Labels, allocatable: dict[str, int]) -> Labels:
    """The labels, with those that feature discovery would add, as far as a cloud's own tell."""
    found = dict(labels)
    if not labels.get(GPU_PRODUCT):
        mib = max(label_number(labels, key) for key in clouds.MEMORY_LABELS)
        model = clouds.model_named_by(labels, mib)
        if not allocatable.get(GPU) and (others := other_cards(allocatable)):
            model = (
                clouds.other_model_named_by(labels) or model or clouds.KnownModel(min(others), 0)
            )
        if model:
            found = {GPU_MEMORY: str(model.mib), **found, GPU_PRODUCT: model.product}
        # Time slices that a node's image sets up have no label, and only outnumber the cards.
        if cards := max(label_number(labels, key) for key in clouds.COUNT_LABELS):
            units = max(allocatable.get(name, 0) for name in (GPU, GPU + _RENAMED))
            found.setdefault(_REPLICAS, str(math.ceil(units / cards)))
    size = re.fullmatch(r"[1-7]g\.([0-9]{1,3})gb", labels.get(clouds.PARTITION, ""))
    if size and "-MIG-" not in (product := found.get(GPU_PRODUCT, "")):
        found[GPU_PRODUCT] = f"{model_in(product)}-MIG-{size[0]}"
        found[GPU_MEMORY] = str(round(_MIG_MIB_PER_GB * int(size[1])))
        found[_REPLICAS] = labels.get(_REPLICAS, "1")
    if clouds.STRATEGY in labels and label_number(labels, clouds.CLIENTS) > 1:
        found[_REPLICAS] = labels[clouds.CLIENTS]
    return found


def _closing(text: str | None) -> float:
    """When a draining node is to be empty, from its drain-by annotation.

    A time that cannot be read counts as far off: it keeps off jobs with no limit, and stops none.
    """
    if text is None:
        return math.inf
    return _NEVER if (moment := parse_timestamp(text)) is None else min(moment, _NEVER)


def _is_fake(node: NodeObject) -> bool:
    return keys.FAKE in node.metadata.labels or "kwok.x-k8s.io/node" in node.metadata.annotations


def model_in(product: str) -> str:
    return _SLICE_SUFFIX.sub("", product)


def is_sliced_product(product: str) -> bool:
    return model_in(product) != product


def _part_of_card(resource: str, labels: Labels) -> int:
    """The thousandths of a card in one unit of the resource: 0 for a whole GPU, or for no GPU."""
    name = resource.removesuffix(_RENAMED)
    product = labels.get(GPU_PRODUCT, "")
    if not _is_nvidias(resource):
        return 0
    replicas = max(1, label_number(labels, f"{name}.replicas"))
    mig = re.search(r"mig-(?:[0-9]c\.)?([1-7])g\.", product if name == GPU else name, re.I)
    if not mig and replicas == 1 and name == resource:
        return 0
    whole = _mig_parts(product)
    return max(1, (1000 * min(int(mig[1]), whole) // whole if mig else 1000) // replicas)


def _mig_parts(product: str) -> int:
    return 4 if "A30" in product or "RTX" in product else 7


def label_number(labels: Labels, key: str) -> int:
    text = labels.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def read_taint(taint: TaintSpec) -> Taint:
    return Taint(taint.key, taint.value, choose(Effect, taint.effect))
