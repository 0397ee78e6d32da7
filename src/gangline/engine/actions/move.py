"""Carry out moves: stop the gangs, hold both their old room and their new, and start them again."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.transit import Transit
from gangline.engine.moves.planner import MovePlan
from gangline.engine.moves.retries import MoveRetries
from gangline.engine.moves.transits import Transits
from gangline.engine.pending.outcomes import Outcome, Refused, Started
from gangline.engine.pending.queue import RequeueWhen
from gangline.engine.preemption.rate_limit import EvictionRateLimit
from gangline.engine.quota.request import Request, shortfalls
from gangline.engine.quota.usage import charge_of, less
from gangline.model.decisions import Admit, Evict
from gangline.model.facts import Pod
from gangline.model.moves import Moved, Moving
from gangline.model.policy import Policy


@dataclass(frozen=True)
class Mover:
    """Makes room for a gang by moving others, and takes the turns of those that are moved."""

    cluster: Cluster
    ledger: Ledger
    retries: MoveRetries
    transits: Transits
    rate_limit: EvictionRateLimit
    books: Bookkeeper
    policy: Policy
    clock: Clock

    def makes_room(self, gang: GangState, wants: Iterable[Request]) -> bool:
        """Move others for one of the gang's requests, if there is a way to."""
        if plan := self.retries.plan(gang.key, wants):
            self._carry_out(gang, plan)
        return bool(plan)

    def arrive(self, gang: GangState, moved: GangState) -> Outcome:
        """Start a gang on the holds of a move: its own, or that of the gang which it replaces.

        The gang has had its turn in line, and the holds are charged, so neither is asked again.
        """
        transit = moved.transit
        assert transit
        booked = self.ledger.bookings
        if nodes := {booked[uid].node for uid in transit.move.awaited if uid in booked}:
            return Refused(Moving(), RequeueWhen(tuple(nodes)))
        gang.keep_flavors(transit.holds.on_nodes)
        if not (pods := self._returned(gang, transit)):
            return Refused(gang.members.blocker(self.clock.now) or Moving())
        paid, account = charge_of(transit.holds.on_nodes), gang.terms.user_account
        held = {hold.node for hold in transit.holds.on_nodes}

        def accepts(found: list[Booking]) -> bool:
            is_there = held.issuperset(booking.node for booking in found)
            return is_there and not shortfalls(account, less(charge_of(found), paid))

        bookings = transit.holds.redeem(
            self.cluster,
            gang.all_flavored(pods),
            by_rank=bool(gang.spec.localities),
            accepts=accepts,
        )
        self.transits.end(moved)
        self.books.recount(moved)
        if bookings is None:  # The place is lost, as with its node. The gang is put in line anew.
            return Refused(Moving())
        gang.moves = moved.moves
        gang.start(bookings, self.clock.now, guest=False)
        if gang.spec.admission:
            self.books.decisions.append(Admit(gang.key, gang.admitted))
        self.books.bind(gang, bookings, starts=True)
        gang.settle()
        return Started()

    def _returned(self, gang: GangState, transit: Transit) -> list[Pod]:
        """A pod for each place, elastic ones too. Empty until all are there or are known ahead."""
        now, places = self.clock.now, transit.move.places
        candidates = gang.placeable(now)
        if not gang.can_start_with(missing := gang.missing(candidates, now)):
            return []
        pods = missing.pods[: len(places)] if gang.spec.fewest else missing.pods
        left = Counter(place.role for place in places) - Counter(pod.role for pod in pods)
        taken = {pod.uid for pod in pods}
        for pod in candidates:
            if pod.uid not in taken and left[pod.role]:
                left[pod.role] -= 1
                pods.append(pod)
        return pods if len(pods) >= len(places) else []

    def _carry_out(self, blocked: GangState, plan: MovePlan) -> None:
        now, books = self.clock.now, self.books
        grace = max(booking.pod.tenure.grace for booking in plan.vacated)
        deadline = now + grace + self.policy.repair_deadline
        stops = []
        for gang, planned in sorted(plan.places.items(), key=lambda item: item[0].key):
            nodes = {booking.node for booking in planned}
            awaited = (b.pod.uid for b in plan.vacated if b.pod.gang == gang.key or b.node in nodes)
            rival = blocked.key.name_in(gang.key.namespace, blocked.terms.account.name)
            stops.append(books.stop(gang, Moved(rival)))
            self.transits.begin(gang, blocked.key, [*map(books.hold, planned)], awaited, deadline)
            books.recount(gang)
        books.decisions.append(Evict(blocked.key, tuple(stops)))
        self.rate_limit.record([now] * len(stops))
        books.nominate(blocked, plan.bookings, {each.pod.uid for each in plan.vacated}, deadline)
