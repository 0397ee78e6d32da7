"""Who has each reservation, and who is next for it."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from gangline.engine.backfill.candidates import Contests
from gangline.engine.backfill.reservation import Contest, Limit, Reservation
from gangline.engine.cluster.cluster import Changes, Cluster, Fence
from gangline.engine.cluster.node import Booking, Host
from gangline.engine.placement.pools import Pool, Pools
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import Rank
from gangline.engine.quota.request import Request
from gangline.model.facts import GangKey

# Selectors can make any number of pools, and every try looks at every reservation of nodes.
_MAX_POOLS = 16


class Reservations:
    def __init__(self, cluster: Cluster, pools: Pools) -> None:
        self.of_nodes: dict[Pool, Reservation] = {}
        self.of_limits: dict[Account, dict[str, Reservation]] = {}
        self.contests = Contests()
        self._cluster, self._pools = cluster, pools
        self._by_gang: dict[GangKey, list[Reservation]] = {}
        self._by_host: dict[Host, Reservation] = {}
        self._vacant: dict[Contest, None] = {}
        self._just_filled: dict[Contest, None] = {}
        self._roused: dict[Reservation, None] = {}
        self.lifted: set[Account] = set()
        """The accounts in which a reservation has ended or changed."""

    def contest_for(self, pool: Pool) -> Pool:
        return pool if pool in self.contests else self._pools.same_as(pool, self.contests.pools())

    def holder(self, contest: Contest) -> Reservation | None:
        if isinstance(contest, Pool):
            return self.of_nodes.get(contest)
        return self.of_limits.get(contest.account, {}).get(contest.meter)

    def held_by(self, gang: GangKey) -> list[Reservation]:
        return self._by_gang.get(gang, [])

    def nodes_of(self, gang: GangKey) -> Reservation | None:
        return next((each for each in self.held_by(gang) if isinstance(each.contest, Pool)), None)

    def entitled(self) -> list[GangKey]:
        return sorted(key for key, held in self._by_gang.items() if any(r.entitled for r in held))

    def fence(
        self, respected: Collection[Reservation], barred: tuple[str, ...], *, whole: bool = False
    ) -> Fence | None:
        if not respected and not barred:
            return None
        rows = np.concatenate([np.zeros(0, np.int64), *(each.rows() for each in respected)])
        return Fence(rows, self._cluster.table.has_model(barred) if barred else None, whole)

    def may_claim(self, request: Request, contest: Contest) -> bool:
        if not (held := self.holder(contest)):
            return not self._is_over_the_limit(contest)
        return held.request.key == request.key or contest in self._vacant or held.yields_to(request)

    def withdraw(self, gang: GangKey) -> None:
        """The gang is out of every contest."""
        self.contests.withdraw(gang)
        while gang in self._by_gang:
            self.drop(self._by_gang[gang][0])

    def grant(self, reservation: Reservation, futures: Iterable[Host] = ()) -> None:
        """It replaces the one that its contest had, and any other on the same hosts."""
        contest, gang = reservation.contest, reservation.request.key
        for old in (self.holder(contest), *map(self._by_host.get, reservation.hosts)):
            if old and old in self.held_by(old.request.key):
                self.drop(old)
                if old.request.key != gang and old.entitled:
                    self._roused[reservation] = None  # It may have been all that was in the way.
        self._by_gang.setdefault(gang, []).append(reservation)
        self.confirm(reservation)
        if isinstance(contest, Limit):
            self.of_limits.setdefault(contest.account, {})[contest.meter] = reservation
            return
        self.of_nodes[contest] = reservation
        for host, future in zip(reservation.hosts, futures, strict=True):
            self._by_host[host] = reservation
            self._cluster.set_future(host, future, reservation.passing)

    def confirm(self, reservation: Reservation) -> None:
        self._vacant.pop(reservation.contest, None)
        self._just_filled[reservation.contest] = None

    def drop(self, reservation: Reservation) -> None:
        contest, gang = reservation.contest, reservation.request.key
        self._by_gang[gang].remove(reservation)
        if not self._by_gang[gang]:
            del self._by_gang[gang]
        self._roused.pop(reservation, None)
        self._vacant[contest] = None
        if isinstance(contest, Limit):
            del self.of_limits[contest.account][contest.meter]
            self.lifted.add(contest.account)
            return
        del self.of_nodes[contest]
        for host in reservation.hosts:
            del self._by_host[host]
            self._cluster.set_future(host, None, set(), reopens=reservation.entitled)
        if reservation.entitled:
            for other in self.of_nodes.values():
                if self._pools.overlap(other.request.pool, reservation.request.pool):
                    self._offer(other)

    def let_pass(self, request: Request, bookings: list[Booking], now: float) -> bool:
        """Note what a gang has taken of reserved room. Returns whether that makes it a guest."""
        is_guest = False
        for booking in bookings if self._by_host else ():
            if reservation := self._by_host.get(booking.host):
                as_guest = reservation.has_guest(request.ticket, now)
                if as_guest and not booking.host.future_overbooked(booking.pod.shape):
                    continue
                if as_guest:
                    reservation.guests.add(request.key)
                if as_guest or request.ticket.is_gone_by(reservation.timing.horizon, now):
                    reservation.passing.add(request.key)
                    self._cluster.let_pass(booking)
                is_guest |= as_guest
        return is_guest

    def doubt(self, gang: GangKey) -> None:
        """A running gang's end has moved, or it is no longer willing to be a guest."""
        for reservation in self.of_nodes.values():
            if gang in reservation.passing:
                self._spoil(reservation)
        for held in self.of_limits.values():
            self._roused |= dict.fromkeys(held.values())

    def notice(self, changes: Changes | None, accounts: Mapping[Account, bool]) -> None:
        """`accounts` are those whose use has changed, each with whether it may have fallen."""
        for account in accounts if self.of_limits else ():
            for reservation in self.of_limits.get(account, {}).values():
                if accounts[account] or reservation.entitled:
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

    def calls(self) -> Iterator[Rank]:
        """The holders that should look again, and the first in line for each vacancy."""
        roused, self._roused = self._roused, {}
        yield from (reservation.request.rank for reservation in roused)
        for contest in [each for each in self._vacant if not self._is_over_the_limit(each)]:
            if isinstance(contest, Pool) and not self._has_room(contest):
                continue  # There is nothing to keep for anyone yet.
            if first := self.contests.first(contest):
                yield first.rank
            else:
                del self._vacant[contest]
        for contest in list(self._just_filled):
            held, first = self.holder(contest), self.contests.first(contest)
            if held and first and first.ticket.outranks(held.request.ticket):
                yield first.rank
            else:
                del self._just_filled[contest]

    def _has_room(self, pool: Pool) -> bool:
        unearned = (each for each in self.of_nodes.values() if not each.entitled)
        return self._pools.has_room(pool) or any(each.withholds_room for each in unearned)

    def _offer(self, reservation: Reservation) -> None:
        if reservation.entitled:
            self._roused[reservation] = None
        else:
            self._vacant[reservation.contest] = None

    def _spoil(self, reservation: Reservation) -> None:
        reservation.sound = False
        self._roused[reservation] = None

    def _is_over_the_limit(self, contest: Contest) -> bool:
        is_new = isinstance(contest, Pool) and contest not in self.of_nodes
        return is_new and len(self.of_nodes) >= _MAX_POOLS
