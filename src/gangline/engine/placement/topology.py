"""Choose the domains for pods that stay together: the narrowest level, and its tightest domain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.table import Domains, Ints, Mask
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.fill import unrepelled
from gangline.model.quantity import CPU, GPU
from gangline.model.selectors import PodSelector

Placer: TypeAlias = Callable[[Cluster, list[Batch]], list[Booking] | None]

# Counting room is exact for equal pods, so the first domain that is tried nearly always works.
_TRIES_PER_LEVEL = 8


@dataclass(slots=True)
class _Group:
    """The batches that share one domain."""

    selector: PodSelector
    batches: list[Batch] = field(default_factory=list)
    levels: dict[str, bool] = field(default_factory=dict)
    """Each topology label that the group keeps to, and whether it is required."""


def gather(cluster: Cluster, batches: list[Batch], place: Placer) -> list[Booking] | None:
    """Choose domains and book the batches in them.

    Returns None if that fails, or if no pod has a domain to choose. A wider search may still find a
    way.
    """
    groups: dict[PodSelector, _Group] = {}
    for batch in batches:
        for term in batch.shape.terms:
            is_free = not cluster.pod_index.counts[term.selector].per_node
            if term.is_locality and not term.anti and is_free:
                group = groups.setdefault(term.selector, _Group(term.selector))
                group.levels[term.key] = group.levels.get(term.key, False) or not term.weight
                if batch not in group.batches[-1:]:
                    group.batches.append(batch)
    if not groups:
        return None
    largest_first = sorted(groups.values(), key=lambda group: -len(group.batches))
    levels = {key for group in largest_first for key in group.levels}
    bookings = _place_groups(cluster, batches, largest_first, place)
    return bookings and _in_rank_order(cluster, batches, bookings, levels)


def _place_groups(
    cluster: Cluster, batches: list[Batch], groups: list[_Group], place: Placer
) -> list[Booking] | None:
    left, bookings = dict.fromkeys(batches), list[Booking]()
    with cluster.trial() as trial:
        for index, group in enumerate(groups):
            if not (own := [batch for batch in group.batches if batch in left]):
                continue
            inner = [each for each in groups[index + 1 :] if each.batches[0] in own]
            for nodes in _options(cluster, own, group.levels):
                with cluster.confined(nodes):
                    if booked := _place_groups(cluster, own, inner, place):
                        break
            else:
                return None
            bookings += booked
            for batch in own:
                del left[batch]
        if (rest := place(cluster, list(left))) is None:
            return None
        trial.keep()
    return bookings + rest


def _options(cluster: Cluster, batches: list[Batch], levels: dict[str, bool]) -> Iterator[Mask]:
    """The sets of nodes to try, the best first."""
    slots = np.zeros((len(batches), cluster.table.size), np.int64)
    for own, batch in zip(slots, batches, strict=True):
        rows = unrepelled(cluster, batch)
        own[rows] = batch.footprint.slots(cluster, rows)
    pods = np.array([len(batch.pods) for batch in batches])
    # The pods that are hardest to place measure a domain, and all that compete with them count.
    gpus = np.array([batch.shape.uses_gpus for batch in batches])
    lead = int((slots.sum(axis=1) / pods).argmin() if not gpus.any() else gpus.argmax())
    sizes = np.array([_size(batch, by_gpus=bool(gpus.any())) for batch in batches])
    wanted = -(-int(sizes @ pods) // int(sizes[lead]))
    # Of domains that hold equally many pods, the fuller one is taken, to leave idle ones whole.
    free = cluster.table.free(GPU if gpus.any() else CPU).clip(0) * (slots[lead] > 0)

    narrower: list[Domains] = []
    for key in _narrowest_first(cluster, levels):
        domains = cluster.table.domains(key)
        room = np.array([_totals(domains, each) for each in slots])
        fitting = np.flatnonzero((room >= pods[:, None]).all(axis=0))
        surplus = room[lead][fitting] - wanted - batches[lead].more
        order = np.lexsort((_totals(domains, free)[fitting], abs(surplus), surplus < 0))
        choices = [domains.ids == domain for domain in fitting[order][:_TRIES_PER_LEVEL].tolist()]
        if narrower:
            choices.sort(key=lambda nodes: _span(_totals(narrower[0], slots[lead] * nodes), wanted))
        for nodes in choices:
            yield from _within(nodes, narrower, slots[lead], wanted)
        if levels[key]:
            return
        narrower.append(domains)
    yield from _within(cluster.table.everywhere(), narrower, slots[lead], wanted)


def _within(nodes: Mask, narrower: list[Domains], slots: Ints, wanted: int) -> Iterator[Mask]:
    """Sets of these nodes to try: the fewest inner domains with room for the pods, then all."""
    fewest = nodes
    for domains in reversed(narrower):
        room = _totals(domains, slots * fewest)
        roomiest = np.argsort(-room, kind="stable")
        if (count := _span(room, wanted) - 1) < room.size:
            lacking = wanted - room[roomiest[:count]].sum()
            last = roomiest[np.count_nonzero(room >= lacking) - 1]
            fewest = fewest & np.isin(domains.ids, [*roomiest[:count], last])
    if fewest is not nodes:
        yield fewest
    yield nodes


def _in_rank_order(
    cluster: Cluster, batches: list[Batch], bookings: list[Booking], levels: set[str]
) -> list[Booking]:
    """Have equal pods trade places, so that neighbouring ranks share a node, a rack and so on."""
    widest_first = _narrowest_first(cluster, dict.fromkeys(levels, False))[::-1]
    ids = [cluster.table.domains(key).ids for key in widest_first]
    batch_of = {id(pod): batch for batch in batches for pod in batch.pods}
    places: dict[Batch, list[Booking]] = {}
    for booking in sorted(
        bookings, key=lambda b: [*(each[b.node.row] for each in ids), b.node.row]
    ):
        places.setdefault(batch_of[id(booking.pod)], []).append(booking)
    traded = {}
    for own in places.values():
        pods = sorted(
            (each.pod for each in own), key=lambda p: (p.role, p.rank, len(p.name), p.name)
        )
        for pod, booking in zip(pods, own, strict=True):
            if pod is not booking.pod:
                cluster.release(booking)
                traded[booking] = cluster.book(pod, booking.node, booking.devices, booking.grants)
    return [traded.get(booking, booking) for booking in bookings]


def _narrowest_first(cluster: Cluster, levels: dict[str, bool]) -> list[str]:
    return sorted(
        levels, key=lambda key: (-len(cluster.table.domains(key).names), levels[key], key)
    )


def _span(room: Ints, wanted: int) -> int:
    """The fewest of these domains that together have room for the pods."""
    return 1 + int(np.searchsorted(np.sort(room)[::-1].cumsum(), wanted))


def _totals(domains: Domains, slots: Ints) -> Ints:
    return domains.totals(slots.nonzero()[0], slots[slots > 0])[:-1]


def _size(batch: Batch, *, by_gpus: bool) -> int:
    return max(batch.shape.request(GPU), batch.shape.uses_gpus) if by_gpus else 1
