"""Nodes, with the GPU facts that NVIDIA's GPU operator publishes as labels."""

from contextlib import suppress
from sys import intern

from gangline.dialects import keys
from gangline.dialects.constraints import choose
from gangline.dialects.objects import NodeObject, TaintSpec
from gangline.errors import InputError
from gangline.model.facts import Node
from gangline.model.quantity import parse_amount
from gangline.model.selectors import Effect, Taint

GPU_PRODUCT = "nvidia.com/gpu.product"
GPU_MEMORY = "nvidia.com/gpu.memory"


def read_node(node: NodeObject) -> Node:
    labels = {intern(key): intern(value) for key, value in node.metadata.labels.items()}
    allocatable = {}
    for resource, quantity in (node.status.allocatable or node.status.capacity).items():
        with suppress(InputError):  # An amount that cannot be read offers nothing.
            allocatable[intern(resource)] = parse_amount(resource, quantity)
    memory = labels.get(GPU_MEMORY, "")
    return Node(
        node.metadata.name,
        allocatable,
        labels,
        tuple(map(read_taint, node.spec.taints)),
        cordoned=node.spec.unschedulable,
        gpu_model=labels.get(GPU_PRODUCT, ""),
        gpu_mib=int(memory) if memory.isdecimal() and len(memory) < 10 else 0,
        # On a real node nothing would hand the card to the pod, or keep the kubelet off it.
        shares_gpus=labels.get(keys.FAKE) == "true",
    )


def read_taint(taint: TaintSpec) -> Taint:
    return Taint(taint.key, taint.value, choose(Effect, taint.effect))
