"""What each of the nodes' GPUs is doing."""

import math
from collections.abc import Iterator

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.placement.scoring import usable_cards
from gangline.model.accelerators import other_cards, other_milli
from gangline.model.decisions import CardState, NodeStatus
from gangline.model.quantity import GPU
from gangline.model.selectors import FAILING


def statuses(cluster: Cluster) -> Iterator[NodeStatus]:
    for node in cluster.table.nodes:
        spec = node.spec
        cards = [state for state, count in _counts(node).items() for _ in range(count)]
        gaps = [gap for gap in node.gap_parts() if gap]
        yield NodeStatus(
            spec.name,
            spec.gpu_model,
            cards,
            gaps,
            spec.cordoned,
            sliced=bool(spec.slices),
            failing=any(taint.key == FAILING for taint in spec.taints),
            closes=spec.closes if spec.closes < math.inf else None,
        )


def _counts(node: NodeState) -> dict[CardState, int]:
    """The node's cards by state. A slice or a named device counts as one."""
    spec = node.spec
    resources = {GPU, *dict(spec.slices)}
    others = other_cards(spec.allocatable)
    counted = {*resources, *others}
    gpus = {each.id for each in spec.devices if each.milli and counted.isdisjoint(each.serves)}

    def taken(*, bound: bool) -> tuple[int, set[object]]:
        """The units that bound pods, or the others, ask for, and the cards that they name."""
        units, milli, named = 0, 0, set[object]()
        for booking in node.bookings:
            shape = booking.pod.shape
            if bound == (booking.pod.node is not None):
                units += sum(map(shape.request, resources))
                milli += other_milli(shape.requests, spec.allocatable)
                named.update(gpus.intersection(grant.device for grant in booking.grants))
                if shape.claims:
                    named.update(gpus.intersection(shape.claims.held))
                if shape.share:
                    named.update(booking.devices)
        return units + math.ceil(milli / 1000), named

    used_units, used_cards = taken(bound=True)
    held_units, held_cards = taken(bound=False)
    total = min(sum(map(node.capacity, resources)) + node.other_cards + len(gpus), 4096)
    used = min(total, used_units + len(used_cards) + sum(map(node.claimed, counted)))
    held = min(total - used, held_units + len(held_cards - used_cards))
    reserved = min(total - used - held, sum(node.free(r) - node.spare(r) for r in counted))
    free = total - used - held - reserved
    idle = node.free(GPU) + sum(map(node.free, others))
    stranded = min(free, max(0, idle - usable_cards(node)))
    return {
        CardState.USED: used,
        CardState.HELD: held,
        CardState.RESERVED: reserved,
        CardState.STRANDED: stranded,
        CardState.FREE: free - stranded,
    }
