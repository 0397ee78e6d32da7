"""Who has each reservation, and who is next for it."""

import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from gangline.engine.backfill.candidates import Candidates
from gangline.engine.backfill.reservation import Limit, Reservation, ReservationScope
from gangline.engine.changes import Changes, RoomChanges
from gangline.engine.cluster.cluster import Cluster, Fence
from gangline.engine.cluster.node import Booking, NodeState, tenant_of
from gangline.engine.placement.pools import Pool, Pools
from gangline.engine.quota.account import Account
from gangline.engine.quota.request import Request
from gangline.engine.quota.usage import charge_of
from gangline.model.facts import GangKey
from gangline.model.memory import ReservedRoom

# Selectors can make any number of pools, and every try looks at every reservation of nodes.
_MAX_POOLS = 16
_NO_ROWS = np.zeros(0, np.int64)


class Reservations:
    """Every reservation, by scope, by holder and by node."""

    def __init__(self, cluster: Cluster, pools: Pools, changes: Changes) -> None:
        self.of_nodes: dict[Pool, Reservation] = {}
        self.of_limits: dict[Account, dict[str, Reservation]] = {}
        self.candidates = Candidates()
        self.earlier: dict[GangKey, ReservedRoom] = {}
        """The reservations from before a restart, until they have been made again."""
        self._cluster, self._pools, self._changes = cluster, pools, changes
        self._scarce: set[str] = set()
        """The resources that gangs have competed for."""
        self._has_seen_repulsion = False
        self._by_gang: dict[GangKey, list[Reservation]] = {}
        self._by_node: dict[NodeState, Reservation] = {}
        self._vacant: dict[ReservationScope, None] = {}
        """The scopes that go to the first candidate: they have no active reservation."""
        self._just_filled: dict[ReservationScope, None] = {}
        """The scopes whose new holder a candidate may yet outrank."""

    def scope_for(self, pool: Pool) -> Pool:
        """The pool under which gangs that want the same nodes already line up, or else this one."""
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
        for held in self._by_gang.get(gang, ()):
            if isinstance(held.scope, Pool):
                return held
        return None

    def of_others(self, gang: GangKey) -> list[Reservation]:
        """The reservations of nodes that other gangs hold."""
        return [each for each in self.of_nodes.values() if each.request.key != gang and each.nodes]

    def barring(self, request: Request, now: float) -> list[Reservation]:
        """The reservations of nodes that the gang must keep off."""
        self._scarce.add(request.pool.scarce)
        self._has_seen_repulsion |= request.shuns_any
        others = self.of_others(request.key)
        return [
            r
            for r in others
            if (
                r.bars(request.profile, now) if r.is_active else r.bars_while_inactive(request, now)
            )
        ]

    def hosting(self, request: Request, now: float) -> list[Reservation]:
        """The reservations on whose nodes the gang would be a guest."""
        others = self.of_others(request.key) if request.profile.guest else ()
        return [each for each in others if each.has_guest(request.profile, now)]

    def barring_or_hosting(self, request: Request, now: float) -> list[Reservation]:
        """What a gang that stops others keeps off. As a guest it would only be evicted in turn."""
        return self.barring(request, now) + self.hosting(request, now)

    def active_holders(self) -> list[GangKey]:
        return sorted(key for key, held in self._by_gang.items() if any(r.is_active for r in held))

    def remembered(self) -> tuple[ReservedRoom, ...]:
        """The reservations, for an engine that has to make them again."""
        return tuple(
            ReservedRoom(
                key,
                tuple(sorted(node.name for each in self.held_by(key) for node in each.nodes)),
                all(each.timing.firm_from == -math.inf for each in self.held_by(key)),
                any(each.is_active for each in self.held_by(key)),
            )
            for key in sorted(self._by_gang)
        )

    def fence(
        self, respected: Collection[Reservation], barred: tuple[str, ...], *, whole: bool = False
    ) -> Fence | None:
        """What limits a placement to the room outside these reservations and GPU models."""
        if not respected and not barred:
            return None
        rows = np.concatenate([_NO_ROWS, *[each.rows() for each in respected]])
        return Fence(rows, self._cluster.table.has_model(barred) if barred else None, whole)

    def fence_for(
        self, request: Request, respected: Collection[Reservation], barred: tuple[str, ...]
    ) -> Fence | None:
        """The same, and off the nodes on which the request's pods would repel a holder."""
        if not (fence := self.fence(respected, barred)):
            return None
        if self.nodes_of(request.key):  # Two holders that repel each other must not both wait.
            respected = [each for each in respected if each.is_senior_to(request)]
        if near := [r.repelled_from(request) for r in respected if r.repels(request)]:
            return fence._replace(within=~np.logical_or.reduce(near))
        return fence

    def may_reserve(self, request: Request, scope: ReservationScope) -> bool:
        if not (held := self.holder(scope)):
            return not self._is_over_the_limit(scope)
        if held.request.key == request.key or held.yields_to(request):
            return True
        if scope in self._vacant and request.user_account is held.request.user_account:
            # The gang is behind the holder in any line, so the vacancy is the holder's.
            self._fill(scope)
            self._changes.reservations[held] = None
        return scope in self._vacant

    def withdraw(self, gang: GangKey) -> None:
        """Take away the gang's reservations, and its place among the candidates."""
        self.candidates.withdraw(gang)
        while gang in self._by_gang:
            self.drop(self._by_gang[gang][0])

    def grant(self, reservation: Reservation, futures: Iterable[NodeState] = ()) -> None:
        """Add a reservation, in place of the one in its scope and any other on its nodes."""
        scope, gang = reservation.scope, reservation.request.key
        for old in (self.holder(scope), *map(self._by_node.get, reservation.nodes)):
            if old and old in self.held_by(old.request.key):
                self.drop(old)
                if old.request.key != gang and old.is_active:
                    # The displaced reservation may have been all that was in the gang's way.
                    self._changes.reservations[reservation] = None
        self._by_gang.setdefault(gang, []).append(reservation)
        self._fill(scope)
        if isinstance(scope, Limit):
            self.of_limits.setdefault(scope.account, {})[scope.meter] = reservation
            return
        self.of_nodes[scope] = reservation
        for node, future in zip(reservation.nodes, futures, strict=True):
            self._by_node[node] = reservation
            self._cluster.set_future(node, future, reservation.gone_in_time)

    def renew(self, reservation: Reservation, request: Request) -> None:
        """Let a holder keep its reservation, which becomes active if it now withholds room."""
        reservation.request = request
        if not reservation.is_active and reservation.withholds_room:
            reservation.is_active = self._changes.reservation_activated = True
        self._fill(reservation.scope)

    def drop(self, reservation: Reservation) -> None:
        scope, gang = reservation.scope, reservation.request.key
        self._by_gang[gang].remove(reservation)
        if not self._by_gang[gang]:
            del self._by_gang[gang]
        self._changes.reservations.pop(reservation, None)
        self._vacant[scope] = None
        if isinstance(scope, Limit):
            del self.of_limits[scope.account][scope.meter]
            self._changes.unblocked.add(scope.account)
            return
        del self.of_nodes[scope]
        if reservation.nodes:
            self._changes.in_room().unreserved = True
        for node in reservation.nodes:
            del self._by_node[node]
            self._cluster.set_future(node, None, set(), reopens=reservation.is_active)
        if reservation.is_active:
            for other in self.of_nodes.values():
                if self._pools.overlap(other.request.pool, reservation.request.pool):
                    self._offer(other)

    def record_backfill(self, request: Request, bookings: list[Booking], now: float) -> bool:
        """Note what a gang has taken of others' reserved room. Returns whether it is a guest."""
        for account in request.user_account.bounds:
            for meter, held in self.of_limits.get(account, {}).items():
                if not held.is_in_time(request.profile, now):
                    taken = {**request.charge, **charge_of(bookings)}.get(meter, 0)
                    held.spare -= taken
                    if taken and held.spare < 0:  # The holder will be due later now.
                        self._changes.reservations[held] = None
        if not self._by_node:
            return False
        is_guest = False
        for booking in bookings:
            reservation = self._by_node.get(booking.node)
            if not reservation or reservation.request.key == request.key:
                continue
            as_guest = reservation.has_guest(request.profile, now)
            if as_guest and not booking.node.future_overbooked(booking.pod.shape):
                continue
            if as_guest:
                reservation.guests.add(request.key)
            if as_guest or reservation.is_in_time(request.profile, now):
                reservation.gone_in_time.add(request.key)
                self._cluster.drop_from_future(booking)
            is_guest |= as_guest
        return is_guest

    def review(self) -> None:
        """Find the reservations that the changes have spoilt, or may have given a better choice."""
        changes = self._changes
        for account in filter(changes.usage.__contains__, self.of_limits):
            for reservation in self.of_limits[account].values():
                # Quota that is kept beside nodes follows starts in `record_backfill`.
                minds_starts = reservation.is_active and not self.nodes_of(reservation.request.key)
                if changes.usage[account] or minds_starts:
                    self._offer(reservation)
        if changes.moved_ends:
            for held in self.of_limits.values():
                changes.reservations.update(dict.fromkeys(held.values()))
            for reservation in self.of_nodes.values():
                if not reservation.gone_in_time.isdisjoint(changes.moved_ends):
                    self._spoil(reservation)
        if changes.room and self.of_nodes:
            self._review_nodes(changes.room)

    def _review_nodes(self, room: RoomChanges) -> None:
        for node in filter(self._by_node.__contains__, room.touched):
            reservation = self._by_node[node]
            reservation.withheld = None
            if any(node.future_overbooked(batch.shape) for batch in reservation.request.batches):
                self._spoil(reservation)
        for reservation in self.of_nodes.values():
            if room.nodes:
                reservation.withheld = None
                self._spoil(reservation)
                continue
            if room.selectors and _is_repelled(reservation, room.touched):
                self._spoil(reservation)
            elif room.selectors and any(b.has_neighbour_rules for b in reservation.request.batches):
                self._offer(reservation)  # A neighbour that it waits for may be on any node.
            mask = self._pools.mask(reservation.request.pool)
            if freed := [node for node in room.freed if node.row >= 0 and mask[node.row]]:
                reservation.freed.update(freed)
                self._offer(reservation)

    def next_holders(self) -> Iterator[GangKey]:
        """The candidates that would get a reservation if they had a turn."""
        for scope in [each for each in self._vacant if not self._is_over_the_limit(each)]:
            if isinstance(scope, Pool) and not self._has_room(scope):
                continue  # There is nothing to keep for anyone yet.
            if first := self.candidates.first(scope):
                yield first.key
            else:
                del self._vacant[scope]
        for scope in list(self._just_filled):
            held, first = self.holder(scope), self.candidates.first(scope)
            if held and first and first.profile.outranks(held.request.profile):
                yield first.key
            else:
                del self._just_filled[scope]

    def _fill(self, scope: ReservationScope) -> None:
        self._vacant.pop(scope, None)
        self._just_filled[scope] = None

    def _has_room(self, pool: Pool) -> bool:
        # Other gangs could spoil a full node too: by taking another resource, or as neighbours.
        return len(self._scarce) > 1 or self._has_seen_repulsion or self._pools.has_room(pool)

    def _offer(self, reservation: Reservation) -> None:
        """Have an active reservation's holder look again, or open an inactive one to the first."""
        if reservation.is_active:
            self._changes.reservations[reservation] = None
        else:
            self._vacant[reservation.scope] = None

    def _spoil(self, reservation: Reservation) -> None:
        reservation.sound = False
        self._changes.reservations[reservation] = None

    def _is_over_the_limit(self, scope: ReservationScope) -> bool:
        is_new = isinstance(scope, Pool) and scope not in self.of_nodes
        return is_new and len(self.of_nodes) >= _MAX_POOLS


def _is_repelled(reservation: Reservation, touched: Iterable[NodeState]) -> bool:
    """Whether a pod on these nodes will still be there when the holder is due, and keep it off."""
    for node in touched:
        for pod in (booking.pod for booking in node.bookings):
            stays = tenant_of(pod) not in reservation.gone_in_time and node.row >= 0
            keys = reservation.repels_pod(pod) if pod.gang != reservation.request.key else ()
            if stays and keys and reservation.domains_of(keys)[node.row]:
                return True
    return False
