"""Chooses the nodes to add, by placing the gangs that ask for them on a copy of the cluster."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.placement.batch import batches_of
from gangline.engine.placement.search import place
from gangline.model.decisions import NodeRequest
from gangline.model.facts import Node, Pod


def nodes_to_add(
    present: Cluster,
    requests: Sequence[NodeRequest],
    coming: Sequence[Node],
    candidates: Sequence[Node],
) -> list[Node]:
    """The candidates that the requests need. A gang that would not fit even so gets none."""
    if not (requests and candidates):
        return []
    cluster = present.copy()
    for node in (*coming, *candidates):
        cluster.set_node(node)
    is_there = cluster.table.everywhere()
    rows = np.array([cluster.node(node.name).row for node in candidates], np.int64)
    is_there[rows] = False
    for pods in _units(requests):
        if is_there.all():
            break
        for booking in _book(cluster, pods, is_there, rows[~is_there[rows]]):
            is_there[booking.node.row] = True
    return [node for node, row in zip(candidates, rows, strict=True) if is_there[row]]


def _units(requests: Iterable[NodeRequest]) -> Iterable[Sequence[Pod]]:
    """The sets of pods that get room together or not at all."""
    for request in requests:
        yield from [request.pods] if request.is_whole else ([pod] for pod in request.pods)


def _book(cluster: Cluster, pods: Sequence[Pod], is_there: Mask, spare: Ints) -> list[Booking]:
    """Book the pods with as few of the `spare` rows as will do, the earliest first."""
    for shape in {pod.shape for pod in pods if pod.shape.terms or pod.shape.spreads}:
        cluster.pod_index.retain(shape)
    batches = batches_of(cluster, pods)
    suitable = np.concatenate([batch.footprint.rows(cluster) for batch in batches])
    spare = spare[np.isin(spare, suitable)]

    def booked_with(count: int) -> list[Booking] | None:
        usable = is_there.copy()
        usable[spare[:count]] = True
        with cluster.confined(usable):
            return place(cluster, batches)

    def fits_with(count: int) -> bool:
        with cluster.trial():
            return booked_with(count) is not None

    if not fits_with(spare.size):
        return []
    return booked_with(bisect_left(range(spare.size), True, key=fits_with)) or []
