"""The changes to a gang's bookings, each with the recount and the decision that go with it."""

from dataclasses import dataclass, field
from itertools import chain

from gangline.engine.changes import Changes
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.billing import Billing
from gangline.engine.gangs.booking_table import BookingTable
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.runs import Runs
from gangline.engine.moves.retries import MoveRetries
from gangline.engine.pending.outcomes import Refused
from gangline.engine.pending.queue import RequeueWhen
from gangline.engine.preemption.census import Census
from gangline.engine.quota.usage import Charges
from gangline.model import replace
from gangline.model.decisions import Bind, Decision, Evict, Placement, Stop, Wait
from gangline.model.facts import Pod
from gangline.model.reasons import AwaitingExits, Reason


@dataclass(frozen=True)
class Bookkeeper:
    """Keeps what is derived from bookings in step with them, and collects the decisions."""

    cluster: Cluster
    ledger: Ledger
    billing: Billing
    charges: Charges
    census: Census
    runs: Runs
    move_retries: MoveRetries
    booking_table: BookingTable
    changes: Changes
    clock: Clock
    decisions: list[Decision] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    """The stops that were begun since the decisions were last taken, among them or not yet."""

    def take_decisions(self) -> list[Decision]:
        taken = self.decisions.copy()
        self.decisions.clear()
        self.stops.clear()
        return taken

    def cancel_untold_stops(self) -> None:
        """Let the pods run on whose stops no decision tells of, since their turn has failed."""
        evictions = (each.stops for each in self.decisions if isinstance(each, Evict))
        told = set(map(id, chain(self.decisions, *evictions)))
        for stop in self.stops:
            if id(stop) not in told:
                self.ledger.cancel_stop([pod.uid for pod in stop.pods], [stop.gang], self.clock.now)
        self.stops.clear()

    def recount(self, gang: GangState) -> None:
        """Bring up to date all that is derived from a gang's bookings and terms."""
        self.billing.bill_gang(gang)
        self.census.count(gang)
        self.runs.follow(gang)
        if gang.terms.movable or self.move_retries.movable:
            self.move_retries.count(gang)
        self.booking_table.touch(gang.key, exists=self.charges.bill(gang.key) is not None)

    def recount_foreign_pods(self) -> None:
        uids, self.changes.foreign_pods = self.changes.foreign_pods, set()
        self.billing.bill_foreign(uids)
        for uid in sorted(uids):  # The order of entries must not depend on hashes.
            self.booking_table.touch(uid, exists=uid in self.ledger.bookings)

    def report(self, gang: GangState, reason: Reason | None) -> None:
        """Record why the gang waits, and tell the driver if that is news."""
        if gang.set_reason(reason) and reason:
            self.decisions.append(Wait(gang.key, reason))

    def bind(self, gang: GangState, bookings: list[Booking], *, starts: bool) -> None:
        """Have the pods of these bookings bound. Bookings for stand-ins are passed over."""
        if bookings := [booking for booking in bookings if booking.pod.uid]:
            self.ledger.adopt(bookings)
            if gang.last_busy is not None:  # Its terms may be those of an idle gang.
                self.ledger.touch([gang.key])
            run = gang.place(booking.pod for booking in bookings)
            placements = tuple(Placement(b.pod, b.node.name, b.devices, b.grants) for b in bookings)
            queue = gang.terms.account.name
            self.decisions.append(Bind(gang.key, placements, starts, run.started, run.guest, queue))
        self.recount(gang)

    def take_back(self, uids: set[str]) -> set[str]:
        """Undo this pass's own binds of these pods, which are victims. Returns the ones undone."""
        taken: set[str] = set()
        for decision in self.take_decisions():
            if isinstance(decision, Bind):
                kept = tuple(each for each in decision.placements if each.pod.uid not in uids)
                taken.update(each.pod.uid for each in decision.placements if each.pod.uid in uids)
                if not kept:
                    continue
                decision = replace(decision, placements=kept)
            self.decisions.append(decision)
        for gang in {self.ledger.take_back(uid) for uid in taken}:
            gang.follow_pods(self.clock.now)
        return taken

    def nominate(
        self, gang: GangState, planned: list[Booking], awaited: set[str], deadline: float
    ) -> None:
        """Hold the planned room for a preemptor. The holds overbook it until the victims leave."""
        gang.nominate([*map(self.hold, planned)], awaited, deadline)
        self.recount(gang)

    def hold(self, planned: Booking) -> Booking:
        """Book planned room that other pods have yet to leave. The caller recounts its gang."""
        # The whole cards that a pod will get still bear the names of those pods.
        devices = planned.devices if planned.pod.shape.share else ()
        return self.cluster.book(planned.pod, planned.node, devices, planned.grants)

    def awaiting_victims(self, gang: GangState) -> Refused | None:
        """The outcome for a running gang whose victims are still there, and are not overdue."""
        assert gang.nomination
        booked = self.ledger.bookings
        gang.await_only(uid for uid in gang.awaited if uid in booked)
        if not gang.awaited or self.clock.now >= gang.nomination.deadline:
            return None
        nodes = tuple({booked[uid].node for uid in gang.awaited})
        return Refused(AwaitingExits(len(gang.awaited)), RequeueWhen(nodes))

    def release_holds(self, gang: GangState) -> None:
        gang.release_holds(self.cluster)
        self.recount(gang)

    def stop(self, gang: GangState, reason: Reason, *, waiting_too: bool = False) -> Stop:
        """Stop a whole gang. The caller adds the result to the decisions."""
        pods = gang.stop(reason, waiting_too=waiting_too)
        self.stops.append(stop := Stop(gang.key, pods, reason))
        self.release_holds(gang)
        self.changes.stopped.append(gang.key)
        if not pods:  # No pod will exit, so no fact would ever requeue the gang.
            self.ledger.touch([gang.key])
        return stop

    def shed(self, gang: GangState, pods: tuple[Pod, ...], reason: Reason) -> Stop:
        """Stop elastic pods of a gang that runs on. The caller adds the result to the decisions."""
        gang.members.shed(pods)
        self.stops.append(stop := Stop(gang.key, pods, reason, whole=False))
        self.recount(gang)
        return stop
