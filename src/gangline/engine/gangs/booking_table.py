"""Every booking as an entry in arrays, so that choosing among all pods is a few NumPy calls."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, Tenant
from gangline.engine.cluster.table import Floats, Ints, Mask, Table
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.members import likeness, may_be_spare
from gangline.engine.predictions.run_times import ANY_JOBS, RunTimes
from gangline.engine.quota.account import Account, Allowance
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import charge_key, pod_charge, room_of
from gangline.model.facts import GangKey, Pod, Protection
from gangline.model.quantity import GPU, is_accelerator
from gangline.model.queue_rules import AllowedProtection
from gangline.model.quota import MILLI, Charge

TIE_STEPS = 1024


class Columns(dict[str, NDArray[Any]]):
    """The table's arrays by name, or part of each. An entry is an index into them.

    An array is cut out when it is first read, since most readers need few.
    """

    def __init__(self, source: Mapping[str, NDArray[Any]], part: slice | Ints) -> None:
        self._source, self._part = source, part

    def __missing__(self, name: str) -> NDArray[Any]:
        column = self[name] = self._source[name][self._part]
        return column


_COLUMNS = {
    "row": np.int64,  # -1 once the entry is outdated
    "tie": np.int64,  # breaks ties between equal costs, whatever the order of facts
    "size": np.int64,  # thousandths of a unit of whatever accelerator the pod has
    "budget": np.int64,  # the number of a disruption budget that counts the pod as ready, or -1
    "leaving": np.bool_,
    "elastic": np.bool_,  # whether the pod could be evicted alone
    "kept_if_possible": np.bool_,  # whether its gang would rather lose a like pod
    "last_resort": np.bool_,
    "gone_by": np.float64,  # NaN for a service
    "started": np.float64,
    # These describe the pod if it is elastic, and else its gang's minimum.
    "victim_size": np.int64,
    "victim_gpus": np.int64,  # as the queue is charged
    "spare_gpus": np.int64,  # of the elastic pods that go with a minimum
    "priority": np.int64,
    "evictable": np.bool_,
    # The other columns describe the pod's gang.
    "queue": np.int64,  # the number of the queue's account, or -1
    "user": np.int64,  # the number of the user's account
    "preemptible": np.bool_,
    "yields_share": np.bool_,
    "guest": np.bool_,
    "forfeit": np.bool_,
    "movable": np.bool_,
    "min_run_time": np.float64,  # -1 for the default
    "lookalikes": np.int64,  # the number of the jobs that the gang is like
}
_FAR_BEHIND = 256
_STEPS_PER_ENTRY = 3
_NO_GANG = (0, 0, 0, 0, False, -1, -1, False, False, False, False, False, -1, 0)


class BookingTable:
    """The bookings that could be cleared for a gang.

    The table catches up when it is read. So that no reader pays for a whole cluster, a pass also
    has it catch up whenever it is far behind.
    """

    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        queues: Queues,
        budgets: DisruptionBudgets,
        run_times: RunTimes,
        clock: Clock,
    ) -> None:
        self.bookings: list[Booking] = []
        self._cluster, self._ledger, self._queues, self._clock = cluster, ledger, queues, clock
        self._budgets, self._accounts = budgets, queues.accounts
        self._columns: dict[str, NDArray[Any]] = {
            name: np.zeros(0, kind) for name, kind in _COLUMNS.items()
        }
        self._resources: list[str] = []
        """The resources that have a column too, of how much of each a booking takes on its node."""
        self._queues_below: dict[Account, Mask] = {}
        self._spans: dict[Tenant, range] = {}
        self._stale: dict[Tenant, None] = {}
        self._outdated = 0
        self._run_times = run_times
        self._lookalikes = {ANY_JOBS: 0}
        self._table: Table | None = None

    def touch(self, tenant: Tenant, *, exists: bool) -> None:
        """Mark a tenant's entries as stale. `exists` says whether it has any booking now."""
        if exists or tenant in self._spans:
            self._stale[tenant] = None
        else:
            self._stale.pop(tenant, None)

    @property
    def is_far_behind(self) -> bool:
        return len(self._stale) > _FAR_BEHIND

    def span(self, tenant: Tenant) -> range:
        """A tenant's entries, which lie side by side."""
        return self._spans[tenant]

    def read(self, resources: Iterable[str] = ()) -> Columns:
        """The columns, with one for each of these resources.

        Entries in them and in `bookings` hold until a booking changes for good.
        """
        self.catch_up()
        for resource in resources:
            if resource not in self._resources:
                self._resources.append(resource)
                column = self._columns[_amounts(resource)] = np.zeros_like(self._columns["row"])
                column[: len(self.bookings)] = [_room(b).get(resource, 0) for b in self.bookings]
        columns = Columns(self._columns, slice(len(self.bookings)))
        if self._table is not self._cluster.table:
            self._table = self._cluster.table
            rows = np.array([booking.node.row for booking in self.bookings], np.int64)
            for span in self._spans.values():
                columns["row"][span.start : span.stop] = rows[span.start : span.stop]
        return columns

    def charged_to(self, account: Account, columns: Columns) -> Mask:
        """The entries that count against an account, of whatever level."""
        if isinstance(account, Allowance):
            own: Mask = np.isin(columns["user"], [*account.users]) & (columns["queue"] >= 0)
            return own
        if account not in self._queues_below:
            is_below = [account in queue.path for queue in self._accounts.values()]
            self._queues_below[account] = np.array([*is_below, False])
        below: Mask = self._queues_below[account][columns["queue"]]
        return below

    def likely_run_times(self, numbers: Ints, ages: Floats, chance: float) -> Floats:
        """The times that entries with these `lookalikes` and ages stay within, by this chance."""
        known = list(self._lookalikes)
        present, members = np.unique(numbers, return_inverse=True)
        groups = [(known[number], math.inf) for number in present.tolist()]
        return self._run_times.quantiles(groups, members, ages, chance).round()

    def catch_up(self, *, in_part: bool = False) -> None:
        """Bring all stale entries up to date or, `in_part`, as many as make a short step."""
        if self._accounts is not self._queues.accounts:
            numbers = np.array([*(account.number for account in self._accounts.values()), -1])
            queues = self._columns["queue"][: len(self.bookings)]
            queues[:], self._accounts = numbers[queues], self._queues.accounts
            self._queues_below.clear()
        if self._stale:
            tenants = sorted(islice(self._stale, _FAR_BEHIND if in_part else None), key=str)
            self._rewrite(tenants)
            for tenant in tenants:
                del self._stale[tenant]

    def _rewrite(self, tenants: list[Tenant]) -> None:
        self._table = self._table if self.bookings else self._cluster.table
        rows, queues = self._columns["row"], self._columns["queue"]
        for tenant in tenants:
            self._budgets.uncount(tenant)
            if span := self._spans.pop(tenant, None):
                rows[span.start : span.stop] = queues[span.start : span.stop] = -1
                self._outdated += len(span)
        if 4 * self._outdated > len(self.bookings) + 64:
            self._compact()
        first, fresh = len(self.bookings), list[tuple[object, ...]]()
        try:
            for tenant in tenants:
                if described := self._describe(tenant):
                    self._spans[tenant] = range(first + len(fresh), len(self.bookings))
                    fresh += described
        except Exception:  # The tenants stay stale, and their entries were never written.
            del self.bookings[first:]
            for tenant in tenants:
                self._budgets.uncount(tenant)
                self._spans.pop(tenant, None)
            raise
        self._cluster.work.caching += _STEPS_PER_ENTRY * len(fresh)
        if (size := len(self.bookings)) > rows.size:
            self._columns = {
                name: np.resize(each, 2 * size) for name, each in self._columns.items()
            }
        if self._resources:
            for index, room in enumerate(map(_room, self.bookings[first:])):
                fresh[index] += tuple([room.get(resource, 0) for resource in self._resources])
        if len(fresh) == 1:  # NumPy is far slower to take in a sequence than a number.
            for column, value in zip(self._columns.values(), fresh[0], strict=True):
                column[first] = value
        elif fresh:
            for column, values in zip(
                self._columns.values(), zip(*fresh, strict=True), strict=True
            ):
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
        numbers, known = self._columns["lookalikes"][: order.size], list(self._lookalikes)
        present = np.union1d([0], numbers)
        numbers[:] = present.searchsorted(numbers)
        self._lookalikes = {known[old]: new for new, old in enumerate(present.tolist())}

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
        budget = self._budgets.count(tenant, pod, is_leaving=pod.terminating)
        about_pod = booking.node.row, _tie(pod.uid), 0, budget, pod.terminating, False, False, False
        return [(*about_pod, end, started, *_NO_GANG)]

    def _describe_gang(self, gang: GangState) -> list[tuple[object, ...]]:
        # A victim is priced by its first entry, which must not depend on the order of facts.
        booked = sorted(self._ledger.bookings_of(gang), key=lambda booking: booking.pod.uid)
        bookings, terms, members = [*booked, *gang.held], gang.terms, gang.members
        self.bookings += bookings
        run = self._run_times.running.get(gang.key)
        about_gang = (
            terms.account.number,
            terms.user_account.number,
            terms.preemptible is True,
            terms.account.queue.yields_share,
            terms.preemptible is True and bool(gang.run and gang.run.guest),
            terms.forfeit is not None,
            gang.is_movable,
            -1 if terms.min_run_time is None else terms.min_run_time,
            self._lookalikes.setdefault(run.jobs if run else ANY_JOBS, len(self._lookalikes)),
        )
        elastic, started, ends = members.elastic(gang.spec), gang.started or 0.0, gang.ends
        spares = {likeness(members.placed[uid]) for uid in elastic}
        may_shed = terms.may_be_evicted and gang.run is not None and not gang.transit
        core = [b for b in bookings if b.pod.uid not in elastic and not gang.is_leaving(b.pod)]
        spare_gpus = sum(_gpus(each) for each in booked if each.pod.uid in elastic)
        of_core = sum(map(_size, core)), sum(map(_gpus, core)), spare_gpus, gang.spec.priority
        is_protected, priority_of = gang.is_protected, gang.priorities()
        may_stop = may_shed and not (is_protected and terms.protection is AllowedProtection.ANY)
        is_last = gang.spec.evicted_last or terms.preemptible is False
        core_is_last = (
            is_last or is_protected or Protection.LAST in (b.pod.protection for b in core)
        )
        described: list[tuple[object, ...]] = []
        own = set(booked) if self._budgets else ()
        for booking in bookings:
            pod, is_leaving = booking.pod, gang.is_leaving(booking.pod)
            placed = members.placed.get(pod.uid) if spares else None
            is_spare = bool(
                placed and may_be_spare(gang.spec, placed) and likeness(placed) in spares
            )
            if is_spare:
                as_victim = _size(booking), _gpus(booking), 0, priority_of(pod), may_shed
            else:
                as_victim = *of_core, may_stop
            about_pod = (
                booking.node.row,
                _tie(pod.uid or gang.key.name),
                _size(booking),
                self._budgets.count(gang.key, pod, is_leaving=is_leaving) if booking in own else -1,
                is_leaving,
                is_spare,
                is_spare and pod.uid not in elastic,
                (is_last or pod.protection is Protection.LAST) if is_spare else core_is_last,
                self._gone_by(pod, ends, is_leaving=is_leaving),
                started,
            )
            described.append((*about_pod, *as_victim, *about_gang))
        return described

    def _gone_by(self, pod: Pod, ends: float, *, is_leaving: bool) -> float:
        if is_leaving:
            return pod.tenure.due_out or self._clock.now + pod.tenure.grace
        return math.nan if pod.tenure.endless and ends == math.inf else ends + pod.tenure.grace


def amounts(columns: Columns, resource: str) -> Ints:
    """How much of a resource each entry takes on its node. GPUs are in thousandths of a unit."""
    return columns[_amounts(resource)]


def size_of_request(request: Request) -> int:
    """The accelerators that the pods would take on their nodes, as the `size` column has them."""
    mib = request.cluster.table.largest_card_mib
    return sum(_size_of_charge(room_of(b.shape, mib)) * len(b.pods) for b in request.batches)


def _size_of_charge(charge: Charge) -> int:
    """The accelerators in an unplaced pod's charge, in thousandths of a unit."""
    return charge.get(GPU) or MILLI * sum(n for each, n in charge.items() if is_accelerator(each))


def _amounts(resource: str) -> str:
    return f"of {resource}"


def _room(booking: Booking) -> Charge:
    # A slice frees a whole unit of its node's supply, so this is not the charge of a placed pod.
    return room_of(booking.pod.shape, booking.node.spec.gpu_mib)


def _size(booking: Booking) -> int:
    return _size_of_charge(_room(booking))


def _gpus(booking: Booking) -> int:
    return pod_charge(charge_key(booking)).get(GPU, 0)


def _tie(name: str) -> int:
    return crc32(name.encode()) % TIE_STEPS
