"""What it costs to put a pod on a node, in thousandths of a GPU. The cheapest node wins.

Three things cost: the GPUs that the node has left, so the tightest fit wins; breaking into an
untouched node; and stranding GPUs, by taking the CPU or memory that they would need.
"""

import numpy as np

from gangline.engine.host import Host
from gangline.engine.table import Ints, Table
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.shape import Shape

MAX_COST = 2**30

# A GPU counts as stranded when less than this fraction of its part of the node is left for it.
_USABLE_FRACTION = 2
_STRANDING_WEIGHT = 3
_TIE_STEPS = 1024


def cost(table: Table, shape: Shape, rows: Ints) -> Ints:
    cards = table.capacity(GPU)[rows]
    free = table.column(Host.free_gpu_milli)[rows]
    taken = _gpu_milli(table, shape, rows)
    left = free - taken
    total = left + (free == 1000 * cards) * (left > 0) * free
    if shape.share:
        in_gap = table.column(Host.gaps, shape.share)[rows] > 0
        total = np.where(in_gap, table.column(Host.tightest_gap, shape.share)[rows], 1000 + total)

    usable, usable_after = free, left
    for resource in (CPU, MEMORY):
        if request := shape.request(resource):
            supply, per_card = table.free(resource)[rows], _per_card(table, resource)[rows]
            usable = np.minimum(usable, 1000 * supply // per_card)
            usable_after = np.minimum(usable_after, 1000 * (supply - request) // per_card)
    total += _STRANDING_WEIGHT * np.maximum(usable - usable_after - taken, 0)

    # Among equals, spare the nodes with more cards, and then those with more CPU.
    cores = np.minimum(table.free(CPU)[rows] // 1000, _TIE_STEPS - 1)
    costs: Ints = np.minimum((total + cards) * _TIE_STEPS + cores, MAX_COST)
    return costs


def cheap_slots(table: Table, shape: Shape, rows: Ints, slots: Ints) -> Ints:
    """Cut a node's slots to those that cost no more than its first, where later ones would."""
    if shape.share:
        cheap = table.column(Host.gaps, shape.share)[rows]
    elif shape.request(GPU):
        return slots
    else:
        cheap = slots
        for resource in (CPU, MEMORY):
            if request := shape.request(resource):
                kept = table.free(GPU)[rows] * _per_card(table, resource)[rows]
                cheap = np.minimum(cheap, (table.free(resource)[rows] - kept) // request)
    return np.where(cheap > 0, np.minimum(cheap, slots), slots)


def _gpu_milli(table: Table, shape: Shape, rows: Ints) -> Ints | int:
    if not shape.share:
        return 1000 * shape.request(GPU)
    if shape.share.milli:
        return shape.share.milli
    return 1000 * table.capacity(GPU)[rows] // table.capacity(shape.share)[rows]


def _per_card(table: Table, resource: str) -> Ints:
    return table.column(_kept_per_card, resource)


def _kept_per_card(host: Host, resource: str) -> int:
    return max(1, host.capacity(resource) // max(1, _USABLE_FRACTION * host.capacity(GPU)))
