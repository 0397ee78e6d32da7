"""What it costs to put a pod on a node, in thousandths of a GPU. The cheapest node wins.

Three things cost: the node's free GPUs, so the tightest fit wins; breaking into an untouched node;
and stranding GPUs, by taking the CPU or memory that they would need. Once parts of GPUs are in
demand, a `FragmentationScore` says what a pod costs. Other accelerators count as GPUs.
"""

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Ints, Table
from gangline.model.accelerators import other_milli
from gangline.model.devices import Claims
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.shape import Shape

MAX_COST = 2**30

# A GPU is stranded when less than this percentage of its part of the node is left for it.
_KEPT_PERCENT = 50
_STRANDING_WEIGHT = 3
_TIE_STEPS = 1024


def base_cost(table: Table, rows: Ints) -> Ints:
    """The part of each node's cost that is the same for all pods. No pod costs less."""
    return table.column(_base_cost)[rows]


def cost(cluster: Cluster, shape: Shape, rows: Ints) -> Ints:
    table = cluster.table
    total = base_cost(table, rows)
    if shape.claims and shape.claims.wanted:
        room = table.free(Claims(shape.claims.wanted))[rows]
        return (total + 1000 * _TIE_STEPS * room).clip(max=MAX_COST)
    others = min(other_milli(shape.requests), MAX_COST)
    if cluster.fragmentation and not others:
        loss = np.minimum(
            np.maximum(cluster.fragmentation.cost(shape, rows), 0), MAX_COST // _TIE_STEPS - 1
        )
        ties: Ints = np.minimum(total // (16 * _TIE_STEPS), _TIE_STEPS - 1)
        return _TIE_STEPS * loss.astype(np.int64, copy=False) + ties
    taken = 1000 * shape.request(GPU) + others
    usable = table.column(NodeState.free_accelerator_milli)[rows]
    usable_after = usable - taken
    for resource in (CPU, MEMORY):
        if request := shape.request(resource):
            supply, per_card = table.free(resource)[rows], _per_card(table, resource)[rows]
            usable = np.minimum(usable, 1000 * supply // per_card)
            usable_after = np.minimum(usable_after, 1000 * (supply - request) // per_card)
    stranded = np.minimum(np.maximum(usable - usable_after - taken, 0), MAX_COST)
    costs: Ints = np.minimum(total + _STRANDING_WEIGHT * _TIE_STEPS * stranded, MAX_COST)
    return costs


def cheap_slots(table: Table, shape: Shape, rows: Ints, slots: Ints) -> Ints:
    """Limit the pods for a node to those that fragment it no more than the first one does."""
    if shape.share:
        cheap = table.column(NodeState.gaps, shape.share)[rows]
    elif shape.request(GPU) or other_milli(shape.requests):
        return slots
    else:
        cheap, free = slots, table.column(_free_cards)[rows]
        for resource in (CPU, MEMORY):
            if request := shape.request(resource):
                kept = free * _per_card(table, resource)[rows]
                cheap = np.minimum(cheap, (table.free(resource)[rows] - kept) // request)
    return np.where(cheap > 0, np.minimum(cheap, slots), slots)


def usable_cards(node: NodeState, cards: int) -> int:
    """For how many of its `cards` the node has CPU and memory left. Any more are stranded."""
    present = [each for each in (CPU, MEMORY) if node.capacity(each)]
    return min((node.free(each) // _kept(node, each, cards) for each in present), default=cards)


def _free_cards(node: NodeState) -> int:
    return node.free_accelerator_milli() // 1000 if node.other_cards else node.free(GPU)


def _base_cost(node: NodeState) -> int:
    cards, free = node.cards + node.other_cards, node.free_accelerator_milli()
    milli = 2 * free if free == 1000 * cards else free
    # Among equals, spare the nodes with more cards, and then those with more CPU.
    cores = node.free(CPU) // 1000
    total = (milli + cards) * _TIE_STEPS + (cores if cores < _TIE_STEPS else _TIE_STEPS - 1)
    return total if total < MAX_COST else MAX_COST


def _per_card(table: Table, resource: str) -> Ints:
    return table.constant(_kept_per_card, resource)


def _kept_per_card(node: NodeState, resource: str) -> int:
    return _kept(node, resource, node.cards + node.other_cards)


def _kept(node: NodeState, resource: str, cards: int) -> int:
    return max(1, _KEPT_PERCENT * node.capacity(resource) // (100 * max(1, cards)))
