"""Book one batch of equal pods on the best nodes, many pods to a step."""

from collections.abc import Iterable, Mapping

import numpy as np

from gangline.engine import affinity, packing
from gangline.engine.batch import Batch
from gangline.engine.cluster import Cluster
from gangline.engine.eligibility import Check
from gangline.engine.host import Booking, Host
from gangline.engine.table import Ints, Table


def fill(
    cluster: Cluster,
    batch: Batch,
    *,
    whole: bool = False,
    only: Host | None = None,
    later: Iterable[Batch] = (),
) -> list[Booking]:
    """Book as many of the pods as fit. With `whole`, give up as soon as some cannot."""
    table = cluster.table
    bookings: list[Booking] = []
    pods = iter(batch.pods)
    while wanted := len(batch.pods) - len(bookings):
        rows, slots = batch.footprint.slots(cluster)
        if whole and slots.sum() < wanted:
            break
        if only:
            rows, slots = rows[rows == only.row], slots[rows == only.row]
        step = wanted
        if batch.has_neighbour_rules:
            unplaced = {batch: wanted} | {other: len(other.pods) for other in later}
            rows, slots = narrow(rows, slots, affinity.checks(cluster, batch))
            rows, slots = toward_roomy_domains(cluster, batch, rows, slots, unplaced)
            step = 1 if affinity.one_at_a_time(cluster, batch) else wanted
        if not rows.size:
            break
        if step > 1:
            slots = packing.cheap_slots(table, batch.shape, rows, slots)
        chosen = _cheapest(table, batch, rows, ranking(cluster, batch, rows), step)
        for row, room in zip(rows[chosen].tolist(), slots[chosen].tolist(), strict=True):
            host = table.hosts[row]
            for _ in range(min(room, step)):
                bookings.append(cluster.book(next(pods), host))
            if (step := step - room) <= 0:
                break
    return bookings


def narrow(rows: Ints, slots: Ints, checks: Iterable[Check]) -> tuple[Ints, Ints]:
    for check in checks:
        passes = check.passes[rows]
        rows, slots = rows[passes], slots[passes]
    return rows, slots


def ranking(cluster: Cluster, batch: Batch, rows: Ints) -> Ints:
    """A distinct number for each row, the lowest best: by preference, then cost, then name."""
    cost = packing.cost(cluster.table, batch.shape, rows)
    if (liked := cluster.eligibility.preference(batch.shape.nodes)) is not None:
        cost -= (packing.MAX_COST + 1) * liked[rows]
    if batch.has_neighbour_rules:
        cost -= (packing.MAX_COST + 1) * affinity.preference(cluster, batch, rows)
    return cost * cluster.table.size + rows


def toward_roomy_domains(
    cluster: Cluster, batch: Batch, rows: Ints, slots: Ints, unplaced: Mapping[Batch, int]
) -> tuple[Ints, Ints]:
    """If the next pod fixes the domain for others, keep to the domains with room for them."""
    for follower, count in unplaced.items():
        if follower is not batch and unplaced[batch] > 1:
            continue
        for term in follower.required(anti=False):
            if not rows.size or term.selector not in batch.selectors:
                continue
            if not affinity.is_anchored(cluster, term):
                domains = cluster.table.domains(term.key)
                repulsion = affinity.repulsion_checks(cluster, follower)
                open_to_it = narrow(*follower.footprint.slots(cluster), repulsion)
                room = domains.totals(*open_to_it)[domains.ids[rows]]
                roomy = room >= min(count, room.max())
                rows, slots = rows[roomy], slots[roomy]
    return rows, slots


def _cheapest(table: Table, batch: Batch, rows: Ints, ranks: Ints, count: int) -> Ints:
    """Positions of the `count` best rows, in order, no two in a domain that allows one pod."""
    shared = [
        domains
        for domains in map(table.domains, batch.footprint.apart)
        if len(domains.names) < table.size
    ]
    if count == 1:
        return np.array([ranks.argmin()])
    if not shared and count < ranks.size:
        best = ranks.argpartition(count)[:count]
        return best[ranks[best].argsort()]
    order = ranks.argsort()
    for domains in shared:
        ids = domains.ids[rows[order]]
        keep = ids < 0
        keep[np.unique(ids, return_index=True)[1]] = True
        order = order[keep]
    return order[:count]
