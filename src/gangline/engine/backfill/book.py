"""Who has each reservation, and who is next for it."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from gangline.engine.backfill.candidates import Candidates
from gangline.engine.backfill.reservation import Limit, Reservation, ReservationScope
from gangline.engine.cluster.cluster import Changes, Cluster, Fence
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.placement.pools import Pool, Pools
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import Request
from gangline.model.facts import GangKey

# Selectors can make any number of pools, and every try looks at every reservation of nodes.
_MAX_POOLS = 16


class Reservations:
    def __init__(self, cluster: Cluster, pools: Pools) -> None:
        self.of_nodes: dict[Pool, Reservation] = {}
        self.of_limits: dict[Account, dict[str, Reservation]] = {}
        self.candidates = Candidates()
        self._cluster, self._pools = cluster, pools
        self._by_gang: dict[GangKey, list[Reservation]] = {}
        self._by_host: dict[NodeState, Reservation] = {}
        self._vacant: dict[ReservationScope, None] = {}
        self._just_filled: dict[ReservationScope, None] = {}
        self._roused: dict[Reservation, None] = {}
        self.lifted: set[Account] = set()
        """The accounts in which a reservation has ended or changed."""

    def scope_for(self, pool: Pool) -> Pool:
        return (
            pool if pool in self.candidates else self._pools.same_as(pool, self.candidates.pools())
        )

    def holder(self, scope: ReservationScope) -> Reservation | None:
        if isinstance(scope, Pool):
            return self.of_nodes.get(scope)
        return self.of_limits.get(scope.account, {}).get(scope.meter)

    def held_by(self, gang: GangKey) -> list[Reservation]:
        return self._by_gang.get(gang, [])

    def nodes_of(self, gang: GangKey) -> Reservation | None:
        return next((each for each in self.held_by(gang) if isinstance(each.scope, Pool)), None)

    def is_active(self) -> list[GangKey]:
        return sorted(key for key, held in self._by_gang.items() if any(r.is_active for r in held))

    def fence(
        self, respected: Collection[Reservation], barred: tuple[str, ...], *, whole: bool = False
    ) -> Fence | None:
        if not respected and not barred:
            return None
        rows = np.concatenate([np.zeros(0, np.int64), *(each.rows() for each in respected)])
        return Fence(rows, self._cluster.table.has_model(barred) if barred else None, whole)

    def may_reserve(self, request: Request, scope: ReservationScope) -> bool:
        if not (held := self.holder(scope)):
            return not self._is_over_the_limit(scope)
        return held.request.key == request.key or scope in self._vacant or held.yields_to(request)

    def withdraw(self, gang: GangKey) -> None:
        """The gang is out of every contest."""
        self.candidates.withdraw(gang)
        while gang in self._by_gang:
            self.drop(self._by_gang[gang][0])

    def grant(self, reservation: Reservation, futures: Iterable[NodeState] = ()) -> None:
        """It replaces the one that its contest had, and any other on the same hosts."""
        scope, gang = reservation.scope, reservation.request.key
        for old in (self.holder(scope), *map(self._by_host.get, reservation.hosts)):
            if old and old in self.held_by(old.request.key):
                self.drop(old)
                if old.request.key != gang and old.is_active:
                    self._roused[reservation] = None  # It may have been all that was in the way.
        self._by_gang.setdefault(gang, []).append(reservation)
        self.confirm(reservation)
        if isinstance(scope, Limit):
            self.of_limits.setdefault(scope.account, {})[scope.meter] = reservation
            return
        self.of_nodes[scope] = reservation
        for host, future in zip(reservation.hosts, futures, strict=True):
            self._by_host[host] = reservation
            self._cluster.set_future(host, future, reservation.gone_in_time)

    def confirm(self, reservation: Reservation) -> None:
        self._vacant.pop(reservation.scope, None)
        self._just_filled[reservation.scope] = None

    def drop(self, reservation: Reservation) -> None:
        scope, gang = reservation.scope, reservation.request.key
        self._by_gang[gang].remove(reservation)
        if not self._by_gang[gang]:
            del self._by_gang[gang]
        self._roused.pop(reservation, None)
        self._vacant[scope] = None
        if isinstance(scope, Limit):
            del self.of_limits[scope.account][scope.meter]
            self.lifted.add(scope.account)
            return
        del self.of_nodes[scope]
        for host in reservation.hosts:
            del self._by_host[host]
            self._cluster.set_future(host, None, set(), reopens=reservation.is_active)
        if reservation.is_active:
            for other in self.of_nodes.values():
                if self._pools.overlap(other.request.pool, reservation.request.pool):
                    self._offer(other)

    def let_pass(self, request: Request, bookings: list[Booking], now: float) -> bool:
        """Note what a gang has taken of reserved room. Returns whether that makes it a guest."""
        is_guest = False
        for booking in bookings if self._by_host else ():
            if reservation := self._by_host.get(booking.host):
                as_guest = reservation.has_guest(request.profile, now)
                if as_guest and not booking.host.future_overbooked(booking.pod.shape):
                    continue
                if as_guest:
                    reservation.guests.add(request.key)
                if as_guest or request.profile.is_gone_by(reservation.timing.horizon, now):
                    reservation.gone_in_time.add(request.key)
                    self._cluster.let_pass(booking)
                is_guest |= as_guest
        return is_guest

    def doubt(self, gang: GangKey) -> None:
        """A running gang's end has moved, or it is no longer willing to be a guest."""
        for reservation in self.of_nodes.values():
            if gang in reservation.gone_in_time:
                self._spoil(reservation)
        for held in self.of_limits.values():
            self._roused |= dict.fromkeys(held.values())

    def notice(self, changes: Changes | None, accounts: Mapping[Account, bool]) -> None:
        """`accounts` are those whose use has changed, each with whether it may have fallen."""
        for account in accounts if self.of_limits else ():
            for reservation in self.of_limits.get(account, {}).values():
                if accounts[account] or reservation.is_active:
                    self._offer(reservation)
        if not changes or not self.of_nodes:
            return
        for host in filter(self._by_host.__contains__, changes.touched):
            reservation = self._by_host[host]
            reservation.withheld = None
            if any(host.future_overbooked(batch.shape) for batch in reservation.request.batches):
                self._spoil(reservation)
        for reservation in self.of_nodes.values():
            if changes.nodes:
                reservation.withheld = None
                self._spoil(reservation)
                continue
            mask = self._pools.mask(reservation.request.pool)
            if freed := [host for host in changes.freed if host.row >= 0 and mask[host.row]]:
                reservation.freed.update(freed)
                self._offer(reservation)

    def calls(self) -> Iterator[QueuePosition]:
        """The holders that should look again, and the first in line for each vacancy."""
        roused, self._roused = self._roused, {}
        yield from (reservation.request.position for reservation in roused)
        for scope in [each for each in self._vacant if not self._is_over_the_limit(each)]:
            if isinstance(scope, Pool) and not self._has_room(scope):
                continue  # There is nothing to keep for anyone yet.
            if first := self.candidates.first(scope):
                yield first.position
            else:
                del self._vacant[scope]
        for scope in list(self._just_filled):
            held, first = self.holder(scope), self.candidates.first(scope)
            if held and first and first.profile.outranks(held.request.profile):
                yield first.position
            else:
                del self._just_filled[scope]

    def _has_room(self, pool: Pool) -> bool:
        unearned = (each for each in self.of_nodes.values() if not each.is_active)
        return self._pools.has_room(pool) or any(each.withholds_room for each in unearned)

    def _offer(self, reservation: Reservation) -> None:
        if reservation.is_active:
            self._roused[reservation] = None
        else:
            self._vacant[reservation.scope] = None

    def _spoil(self, reservation: Reservation) -> None:
        reservation.sound = False
        self._roused[reservation] = None

    def _is_over_the_limit(self, scope: ReservationScope) -> bool:
        is_new = isinstance(scope, Pool) and scope not in self.of_nodes
        return is_new and len(self.of_nodes) >= _MAX_POOLS
