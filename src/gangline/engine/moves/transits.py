"""The moves that are under way. Each holds a new place until its gang's pods take it."""

import math
from collections.abc import Iterable, Iterator

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.holds import Holds
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.states import Pending, Running
from gangline.engine.gangs.transit import Transit
from gangline.engine.quota.tree import Queues
from gangline.model import replace
from gangline.model.blockers import Deactivated, QueueClosed
from gangline.model.devices import Claims
from gangline.model.facts import GangKey, Pod, Terms, undeclared
from gangline.model.moves import Move, MovedGang, Place
from gangline.model.policy import State
from gangline.model.selectors import Toleration
from gangline.model.shape import NodeRules, Shape, intern

_ANY_TAINT = NodeRules(tolerations=(Toleration(),))


class Transits:
    """The gangs that are between two places, and the gangs that will take their holds."""

    def __init__(self, cluster: Cluster, ledger: Ledger, queues: Queues) -> None:
        self.under_way: dict[GangKey, Transit] = {}
        self._cluster, self._ledger, self._queues = cluster, ledger, queues
        self._heirs: dict[GangKey, GangKey] = {}
        """The moved gang whose place each heir takes."""
        self._by_lineage: dict[str, list[GangKey]] = {}

    @property
    def next_timer(self) -> float:
        if not self.under_way:
            return math.inf
        return min(each.move.deadline for each in self.under_way.values())

    def begin(
        self,
        gang: GangState,
        rival: GangKey,
        holds: list[Booking],
        awaited: Iterable[str],
        deadline: float,
    ) -> None:
        spec, places = gang.spec, tuple(map(_place_of, holds))
        owner = gang.terms.account.name, spec.terms.submitter, spec.terms.groups, spec.lineage
        gang.moves += 1
        self._add(gang, Move(rival, deadline, tuple(sorted(awaited)), places, *owner), holds)

    def end(self, gang: GangState) -> None:
        """Release what is left of the gang's holds, and have it and its heir refreshed."""
        if not (transit := self.under_way.pop(gang.key, None)):
            return
        for hold in transit.holds.on_nodes:
            if hold in hold.node.bookings:  # A turn that failed has released its own.
                self._cluster.release(hold)
        gang.transit = None
        if lineage := transit.move.lineage:
            self._by_lineage[lineage].remove(gang.key)
            if not self._by_lineage[lineage]:
                del self._by_lineage[lineage]
        if transit.heir:
            del self._heirs[transit.heir]
        self._ledger.touch(filter(None, (gang.key, transit.heir)))

    def advance(self, now: float) -> None:
        """Give up the places whose pods are overdue. Their gangs then wait as any others do."""
        for key in [key for key, each in self.under_way.items() if each.move.deadline <= now]:
            self.end(self._ledger.gangs[key])

    def follow(self, gang: GangState) -> None:
        """Bring the moves in line with a gang that has just been refreshed."""
        if transit := gang.transit:
            if isinstance(gang.state, Running):  # Its stop was refused, or never sent.
                gang.moves -= gang.members.placed.keys() <= set(transit.move.awaited)
                self.end(gang)
            elif _must_not_run(gang):
                self.end(gang)
            return
        if moved := self.moved_for(gang):
            if not self._may_inherit(gang, moved):
                self.under_way[self._heirs.pop(gang.key)].heir = None
            return
        for key in self._by_lineage.get(gang.spec.lineage, ()):
            if not self.under_way[key].heir and self._may_inherit(gang, self._ledger.gangs[key]):
                self.under_way[key].heir, self._heirs[gang.key] = gang.key, key
                return

    def moved_for(self, gang: GangState) -> GangState | None:
        """The gang whose holds this one is to start on: itself, or the one that it replaces."""
        if gang.transit:
            return gang
        return self._ledger.gangs[key] if (key := self._heirs.get(gang.key)) else None

    def remembered(self) -> Iterator[MovedGang]:
        """The moves under way come first, in case not all can be saved."""
        gangs = self._ledger.gangs
        for key, transit in sorted(self.under_way.items()):
            yield MovedGang(key, gangs[key].moves, transit.move)
        for key in sorted(key for key, gang in gangs.items() if gang.moves and not gang.transit):
            yield MovedGang(key, gangs[key].moves)

    def recall(self, earlier: Iterable[MovedGang], now: float) -> None:
        """Count an earlier engine's moves, and hold their places again before any turn."""
        ledger = self._ledger
        for each in earlier:
            move = each.move if each.move and now < each.move.deadline else None
            if not (move or each.gang in ledger.gangs) or each.gang in self.under_way:
                continue
            gang = ledger.changing(each.gang)
            gang.moves = each.moves
            if not move:
                continue
            if gang.spec == undeclared(gang.key):
                terms = Terms(move.queue, move.submitter, groups=move.groups)
                gang.declare(replace(gang.spec, terms=terms))
            gang.terms = self._queues.terms_of(gang.spec)
            places = (place for place in move.places if self._cluster.spec_of(place.node))
            self._add(gang, move, [self._hold_again(gang, place) for place in places])
            ledger.earlier_nominees.add(str(move.rival))

    def _add(self, gang: GangState, move: Move, holds: list[Booking]) -> None:
        gang.transit = self.under_way[gang.key] = Transit(move, Holds())
        gang.transit.holds.keep(holds)
        if move.lineage:
            self._by_lineage.setdefault(move.lineage, []).append(gang.key)

    def _hold_again(self, gang: GangState, place: Place) -> Booking:
        claims = Claims(held=place.devices, own=place.claimed) if place.devices else None
        shape = intern(Shape(place.requests, place.share, nodes=_ANY_TAINT, claims=claims))
        pod = Pod("", gang.key.namespace, "", shape, gang=gang.key, role=place.role)
        node = self._cluster.node(place.node)
        return self._cluster.book(gang.flavored(pod, node.spec.labels), node, place.cards)

    @staticmethod
    def _may_inherit(gang: GangState, moved: GangState) -> bool:
        is_waiting = isinstance(gang.state, Pending) and gang.has_unplaced
        is_alike = gang.terms.user_account is moved.terms.user_account
        return is_waiting and is_alike and not _must_not_run(gang)


def _must_not_run(gang: GangState) -> bool:
    """Whether the gang would be stopped if it ran. What only bars new jobs does not bar it."""
    refusal = gang.terms.refusal
    is_drained = isinstance(refusal, QueueClosed) and refusal.state is State.DRAIN
    return is_drained or isinstance(refusal, Deactivated)


def _place_of(hold: Booking) -> Place:
    shape = hold.pod.shape
    place = Place(hold.node.name, hold.pod.role, shape.requests, shape.share, hold.devices)
    if not shape.claims:
        return place
    return replace(place, devices=tuple(sorted(hold.named_devices)), claimed=shape.claims.milli)
