"""Book one batch of equal pods on the best nodes, many pods to a step."""

from collections.abc import Iterable, Mapping

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.cluster.node_filters import Check
from gangline.engine.cluster.table import Ints
from gangline.engine.placement import affinity, scoring
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.packing import Packing

# How many more nodes than are needed get a full score before all of them have to.
_SHORTLIST_MARGIN = 32


def fill(
    cluster: Cluster,
    batch: Batch,
    *,
    whole: bool = False,
    only: NodeState | None = None,
    later: Iterable[Batch] = (),
) -> list[Booking]:
    """Book as many of the pods as fit. With `whole`, give up as soon as some cannot."""
    table, footprint = cluster.table, batch.footprint
    bookings: list[Booking] = []
    while wanted := len(batch.pods) - len(bookings):
        rows = footprint.rows(cluster)
        if not rows.size:
            break
        if whole and rows.size < wanted and footprint.slots(cluster, rows).sum() < wanted:
            break
        if only:
            rows = rows[rows == only.row]
        step = wanted
        if batch.has_neighbour_rules:
            unplaced = {batch: wanted} | {other: len(other.pods) for other in later}
            rows = narrow(rows, affinity.checks(cluster, batch))
            rows = toward_roomy_domains(cluster, batch, rows, unplaced)
            step = 1 if affinity.one_at_a_time(cluster, batch) else wanted
        if not rows.size:
            break
        rows = _best(cluster, batch, rows, step)
        if step > 1:
            slots = scoring.cheap_slots(table, batch.shape, rows, footprint.slots(cluster, rows))
            rows = rows.repeat(np.maximum(np.minimum(slots, step - slots.cumsum() + slots), 0))
        pods = batch.pods[len(bookings) : len(bookings) + rows.size]
        bookings += map(cluster.book, pods, map(table.nodes.__getitem__, rows.tolist()))
    return bookings


def narrow(rows: Ints, checks: Iterable[Check]) -> Ints:
    """The rows that pass every check."""
    for check in checks:
        rows = rows[check.passes[rows]]
    return rows


def unrepelled(cluster: Cluster, batch: Batch) -> Ints:
    """The rows with room for the pods, less those that anti-affinity forbids."""
    rows = batch.footprint.rows(cluster)
    if not batch.has_neighbour_rules:
        return rows
    return narrow(rows, affinity.repulsion_checks(cluster, batch))


def node_order(cluster: Cluster, batch: Batch, rows: Ints) -> Ints:
    """A distinct number for each row, the lowest best: by preference, then cost, then name."""
    cost = scoring.cost(cluster, batch.shape, rows)
    if batch.replica:
        cost = Packing(cluster, batch).ranks(rows, cost)
    if (liked := cluster.node_filters.preference(batch.shape.nodes)) is not None:
        cost -= (scoring.MAX_COST + 1) * liked[rows]
    if affinity.has_preference(batch):
        cost -= (scoring.MAX_COST + 1) * affinity.preference(cluster, batch, rows)
    return cost * cluster.table.size + rows


def toward_roomy_domains(
    cluster: Cluster, batch: Batch, rows: Ints, unplaced: Mapping[Batch, int]
) -> Ints:
    """If the next pod fixes the domain for others, keep to the domains with room for them."""
    for follower, count in unplaced.items():
        if follower is not batch and unplaced[batch] > 1:
            continue
        for term in follower.required(anti=False):
            if not rows.size or term.selector not in batch.selectors:
                continue
            if not affinity.is_anchored(cluster, term):
                domains, theirs = cluster.table.domains(term.key), unrepelled(cluster, follower)
                room = domains.totals(theirs, follower.footprint.slots(cluster, theirs))
                room = room[domains.ids[rows]]
                rows = rows[room >= min(count, room.max())]
    return rows


def _best(cluster: Cluster, batch: Batch, rows: Ints, count: int) -> Ints:
    """The `count` best rows, in order, no two in a domain that allows one pod."""
    if rows.size == 1:
        return rows
    table, shape = cluster.table, batch.shape
    liked = cluster.node_filters.preference(shape.nodes)
    by_cost_alone = (
        liked is None and not cluster.fragmentation and not affinity.has_preference(batch)
    )
    shortlist = count + _SHORTLIST_MARGIN
    while by_cost_alone and 4 * shortlist < rows.size and not batch.replica:
        # The shortlist gives the same answer as all rows, if no other row could beat its best.
        bounds = scoring.base_cost(table, rows) * table.size + rows
        lowest = np.partition(bounds, shortlist)
        best, worst = _sorted(cluster, batch, lowest[:shortlist] % table.size, count)
        if best.size == count and worst < lowest[shortlist]:
            return best
        shortlist *= 8
    return _sorted(cluster, batch, rows, count)[0]


def _sorted(cluster: Cluster, batch: Batch, rows: Ints, count: int) -> tuple[Ints, int]:
    """The `count` best of the rows, and the last one's number in `node_order`."""
    size = cluster.table.size
    numbers = node_order(cluster, batch, rows)
    numbers.sort()
    for domains in map(cluster.table.domains, batch.footprint.apart):
        if len(domains.names) < size:
            ids = domains.ids[numbers % size]
            keep = ids < 0
            keep[np.unique(ids, return_index=True)[1]] = True
            numbers = numbers[keep]
    numbers = numbers[:count]
    return numbers % size, int(numbers[-1])
