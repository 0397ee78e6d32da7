"""Every booking as an entry in arrays, so that choosing among all pods is a few NumPy calls."""

import math
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, Tenant
from gangline.engine.cluster.table import Mask, Table
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.quota.account import Account
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import pod_charge, unplaced
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import CPU, GPU, MEMORY

TIE_STEPS = 1024

Columns: TypeAlias = dict[str, NDArray[Any]]
"""The table's arrays by name. An entry is an index into them."""

_COLUMNS = {
    "row": np.int64,  # -1 once the entry is outdated
    GPU: np.int64,
    CPU: np.int64,
    MEMORY: np.int64,
    "tie": np.int64,  # breaks ties between equal costs, whatever the order of facts
    "leaving": np.bool_,
    "elastic": np.bool_,
    "gone_by": np.float64,  # NaN for a service
    "started": np.float64,
    "victim_gpus": np.int64,  # the pod's GPUs if it is elastic, else those of its gang's minimum
    # The other columns describe the pod's gang.
    "priority": np.int64,
    "queue": np.int64,  # the number of the queue's account, or -1
    "user": np.int64,  # the number of the user's account
    "evictable": np.bool_,
    "preemptible": np.bool_,
    "guest": np.bool_,
    "min_run_time": np.float64,  # -1 for the default
}
_NO_GANG = (0, 0, -1, -1, False, False, False, -1)


class BookingTable:
    """The bookings that could be cleared for a gang.

    The table catches up only when it is read, so a cluster in which nothing waits never pays for
    it.
    """

    def __init__(self, cluster: Cluster, ledger: Ledger, queues: Queues, clock: Clock) -> None:
        self.bookings: list[Booking] = []
        self._cluster, self._ledger, self._queues, self._clock = cluster, ledger, queues, clock
        self._columns: Columns = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self._spans: dict[Tenant, range] = {}
        self._stale: set[Tenant] = set()
        self._outdated = 0
        self._table: Table | None = None

    def touch(self, tenant: Tenant, *, exists: bool) -> None:
        """Mark a tenant's entries as stale. `exists` says whether it has any booking now."""
        if exists or tenant in self._spans:
            self._stale.add(tenant)
        else:
            self._stale.discard(tenant)

    def span(self, tenant: Tenant) -> range:
        """A tenant's entries, which lie side by side."""
        return self._spans[tenant]

    def read(self) -> Columns:
        """The columns. Entries in them and in `bookings` hold until a booking changes for good."""
        if self._stale:
            self._catch_up()
        columns = {name: each[: len(self.bookings)] for name, each in self._columns.items()}
        if self._table is not self._cluster.table:
            self._table = self._cluster.table
            rows = np.array([booking.node.row for booking in self.bookings], np.int64)
            for span in self._spans.values():
                columns["row"][span.start : span.stop] = rows[span.start : span.stop]
        return columns

    def charged_to(self, account: Account, columns: Columns) -> Mask:
        """The entries that count against an account, of whatever level."""
        if account.user:
            own: Mask = (columns["user"] == account.number) & (columns["queue"] >= 0)
            return own
        is_below = [account in queue.path for queue in self._queues.accounts.values()]
        below: Mask = np.array([*is_below, False])[columns["queue"]]
        return below

    def _catch_up(self) -> None:
        self._table = self._table if self.bookings else self._cluster.table
        rows, queues = self._columns["row"], self._columns["queue"]
        for tenant in self._stale:
            if span := self._spans.pop(tenant, None):
                rows[span.start : span.stop] = queues[span.start : span.stop] = -1
                self._outdated += len(span)
        if 4 * self._outdated > len(self.bookings) + 64:
            self._compact()
        first, fresh = len(self.bookings), list[tuple[object, ...]]()
        for tenant in self._stale:
            if described := self._describe(tenant):
                self._spans[tenant] = range(first + len(fresh), len(self.bookings))
                fresh += described
        self._stale.clear()
        if (size := len(self.bookings)) > rows.size:
            self._columns = {
                name: np.resize(each, 2 * size) for name, each in self._columns.items()
            }
        for column, values in zip(self._columns.values(), zip(*fresh, strict=True), strict=False):
            column[first:size] = values

    def _compact(self) -> None:
        kept: list[int] = []
        for tenant, span in self._spans.items():
            self._spans[tenant] = range(len(kept), len(kept) + len(span))
            kept += span
        order = np.array(kept, np.int64)
        for column in self._columns.values():
            column[: order.size] = column[order]
        self.bookings, self._outdated = [self.bookings[index] for index in kept], 0

    def _describe(self, tenant: Tenant) -> list[tuple[object, ...]]:
        if isinstance(tenant, GangKey):
            gang = self._ledger.gangs.get(tenant)
            return self._describe_gang(gang) if gang else []
        booking = self._ledger.bookings.get(tenant)
        if not booking or booking.pod.gang:
            return []
        self.bookings.append(booking)
        pod, started = booking.pod, booking.pod.tenure.started or booking.pod.created
        end = self._gone_by(pod, started + pod.tenure.deadline, is_leaving=pod.terminating)
        return [(*_room(booking, pod.uid), pod.terminating, False, end, started, *_NO_GANG)]

    def _describe_gang(self, gang: GangState) -> list[tuple[object, ...]]:
        # A victim is priced by its first entry, which must not depend on the order of facts.
        booked = sorted(self._ledger.bookings_of(gang), key=lambda booking: booking.pod.uid)
        bookings, terms = [*booked, *gang.holds.on_nodes], gang.terms
        self.bookings += bookings
        amounts = [_room(booking, booking.pod.uid or gang.key.name) for booking in bookings]
        about_gang = (
            gang.spec.priority,
            terms.account.number,
            terms.user_account.number,
            terms.preemptible is not False and gang.run is not None,
            terms.preemptible is True,
            terms.preemptible is True and bool(gang.run and gang.run.guest),
            -1 if terms.min_run_time is None else terms.min_run_time,
        )
        elastic, started, ends = gang.members.elastic(gang.spec), gang.started or 0.0, gang.ends
        pairs = list(zip(amounts, (booking.pod for booking in bookings), strict=True))
        core = sum(room[1] for room, p in pairs if p.uid not in elastic and not gang.is_leaving(p))
        return [
            (
                *room,
                gang.is_leaving(pod),
                pod.uid in elastic,
                self._gone_by(pod, ends, is_leaving=gang.is_leaving(pod)),
                started,
                room[1] if pod.uid in elastic else core,
                *about_gang,
            )
            for room, pod in pairs
        ]

    def _gone_by(self, pod: Pod, ends: float, *, is_leaving: bool) -> float:
        if is_leaving:
            return pod.tenure.due_out or self._clock.now + pod.tenure.grace
        return math.nan if pod.tenure.endless and ends == math.inf else ends + pod.tenure.grace


def _room(booking: Booking, name: str) -> tuple[int, ...]:
    # A slice frees a whole unit of its node's supply.
    charge = pod_charge(unplaced(booking.pod.shape, booking.node.spec.gpu_mib))
    tie = crc32(name.encode()) % TIE_STEPS
    return booking.node.row, charge.get(GPU, 0), charge.get(CPU, 0), charge.get(MEMORY, 0), tie
