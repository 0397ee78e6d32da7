"""What each of the nodes' GPUs is doing."""

import math
from collections import Counter
from collections.abc import Iterator

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.placement.scoring import usable_cards
from gangline.model.decisions import CardState, NodeStatus
from gangline.model.quantity import GPU
from gangline.model.selectors import FAILING


def nodes(cluster: Cluster) -> Iterator[NodeStatus]:
    for host in cluster.table.hosts:
        node = host.node
        cards = [state for state, count in _counts(host).items() for _ in range(count)]
        gaps = [gap for gap in host.gap_parts() if gap]
        yield NodeStatus(
            *(node.name, node.gpu_model, cards, gaps, node.cordoned, bool(node.slices)),
            failing=any(taint.key == FAILING for taint in node.taints),
            closes=node.closes if node.closes < math.inf else None,
        )


def _counts(host: NodeState) -> dict[CardState, int]:
    """Slices and named devices count one each. The kubelet does not say which card is which."""
    resources = {GPU, *dict(host.node.slices)}
    gpus = {device.id for device in host.node.devices if device.milli}
    whole, named = Counter[bool](), {True: set[object](), False: set[object]()}
    for booking in host.bookings:
        shape, is_bound = booking.pod.shape, booking.pod.node is not None
        whole[is_bound] += sum(map(shape.request, resources))
        claimed = (
            *(shape.claims.held if shape.claims else ()),
            *(g.device for g in booking.grants),
        )
        named[is_bound].update(booking.devices if shape.share else (), gpus.intersection(claimed))
    total = min(sum(map(host.capacity, resources)) + len(gpus), 4096)
    used = min(total, whole[True] + len(named[True]))
    held = min(total - used, whole[False] + len(named[False] - named[True]))
    reserved = min(total - used - held, sum(host.free(r) - host.spare(r) for r in resources))
    free = total - used - held - reserved
    stranded = min(free, max(0, host.free(GPU) - usable_cards(host)))
    return {
        CardState.USED: used,
        CardState.HELD: held,
        CardState.RESERVED: reserved,
        CardState.STRANDED: stranded,
        CardState.FREE: free - stranded,
    }
