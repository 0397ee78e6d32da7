"""Find which running pods would have to go for a gang to fit, the cheapest first.

Evicting and reserving differ only in who may go and what that costs. Arrays suggest the nodes, and
real placement has the last word.
"""

from typing import Protocol

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import Columns
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.diagnosis import fitting
from gangline.engine.placement.fill import fill
from gangline.engine.placement.search import place
from gangline.engine.preemption.node_costs import (
    Clearings,
    PricedEntries,
    enough_clearings,
    most_slots,
    usable,
)

# Each round asks for four times as much as the last, so this bounds the work on a hopeless gang.
_ROUNDS = 7


class Occupants(Protocol):
    """The bookings that may go for a gang: victims, or pods that will end by themselves."""

    columns: Columns

    def candidates(self) -> PricedEntries:
        """The bookings that may still be released, each with its price."""

    def take(self, entries: list[int]) -> bool:
        """Release the bookings at these indexes of the booking table: all of them or none."""


def clear(cluster: Cluster, batches: list[Batch], occupants: Occupants) -> list[Booking] | None:
    """Book the pods, releasing roughly the occupants that are in the way. Call it in a trial."""
    for round_ in range(_ROUNDS):
        booked: list[Booking] = []
        progress = False
        for batch in batches:
            if (short := len(batch.pods) - fitting(cluster, batch)) > 0:
                ways = enough_clearings(
                    cluster, batch, occupants.columns, occupants.candidates(), short * 4**round_
                )
                lacking = len(batch.pods) - int(ways.slots.sum())
                if lacking > 0 and not booked and most_slots(cluster, batch) < lacking:
                    return None
                progress |= bool(ways.rows.size)
                _take(ways, occupants, short * 4**round_)
            if batch is not batches[-1]:
                booked += fill(cluster, batch, whole=True)
        for booking in booked:
            cluster.release(booking)
        if (bookings := place(cluster, batches)) is not None:
            return bookings
        if not progress and not _free_any(cluster, batches, occupants, 4**round_):
            break
    return None


def _take(ways: Clearings, occupants: Occupants, wanted: int) -> None:
    for entries, slots in ways:
        if occupants.take(entries) and (wanted := wanted - slots) <= 0:
            return


def _free_any(cluster: Cluster, batches: list[Batch], occupants: Occupants, count: int) -> bool:
    """Take some occupants blindly, for what the arrays miss: ports, other resources, affinity."""
    found = occupants.candidates()
    rows = occupants.columns["row"][found.entries]
    near = np.logical_or.reduce([_in_reach(cluster, batch) for batch in batches])[rows]
    found, rows = found.where(near), rows[near]
    for entry in found.entries[np.lexsort((rows, found.cost, found.tier))[:count]].tolist():
        occupants.take([entry])
    return bool(rows.size)


def _in_reach(cluster: Cluster, batch: Batch) -> Mask:
    """The nodes whose pods could keep these pods off a node that they may use."""
    own = usable(cluster, batch)
    theirs = (term for counts in batch.seen_by for term in counts.carriers)
    keys = {term.key for term in (*batch.shape.terms, *theirs) if term.anti and not term.weight}
    keys |= {spread.key for spread in batch.shape.spreads if spread.required}
    reach = own.copy()
    for ids in (cluster.table.domains(key).ids for key in keys):
        reach |= np.isin(ids, ids[own]) & (ids >= 0)
    return reach
