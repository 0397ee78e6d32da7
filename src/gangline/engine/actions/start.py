"""A waiting gang's turn: start it, or preempt for it, or reserve for it, and say why it waits."""

import math
from dataclasses import dataclass

from gangline.engine.actions.admit import Admission, Denial, Refusal, events_that_make_room
from gangline.engine.actions.alternatives import alternatives, lacking_flavor, request_for
from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.actions.move import Mover
from gangline.engine.actions.preempt import Preemption, PreemptionTries
from gangline.engine.actions.reserve import Reserver
from gangline.engine.backfill.book import Reservations
from gangline.engine.clock import Clock
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.missing_pods import MissingPods
from gangline.engine.gangs.states import Nominated, Timer
from gangline.engine.pending.outcomes import Outcome, Preempted, Refused, Started
from gangline.engine.pending.queue import RequeueWhen, Signal
from gangline.engine.placement.pools import Pool
from gangline.engine.predictions.learned_order import SMALL_GANGS_RESERVE_AFTER
from gangline.engine.quota.request import Request
from gangline.engine.quota.usage import Charges
from gangline.model.decisions import Admit
from gangline.model.policy import FORFEITS
from gangline.model.reasons import AwaitingExits, QuotaReserved


@dataclass(frozen=True)
class Starter:
    """Takes the turns of pending and nominated gangs."""

    admission: Admission
    mover: Mover
    preemption: Preemption
    reserver: Reserver
    reservations: Reservations
    ledger: Ledger
    charges: Charges
    books: Bookkeeper
    clock: Clock

    def start(self, gang: GangState, *, was_nominated: bool = False) -> Outcome:
        """The turn of a pending gang.

        With `was_nominated`, pods were stopped or room was reserved for the gang, perhaps before a
        restart, so it may preempt without waiting for its ration, and its reservation is active.
        """
        gang.cancel_reviews()
        candidates = gang.placeable(self.clock.now)
        missing = gang.missing(candidates, self.clock.now)
        if not missing and not gang.spec.admission:
            return Refused(gang.members.blocker(self.clock.now))
        if not gang.can_start_with(missing):
            return Refused(missing.unknown or (missing.overdue if missing.absent else None))
        if reason := lacking_flavor(gang, missing.pods):
            return Refused(reason)

        lasting, brief, choice = alternatives(self.admission, gang, candidates, missing)
        if candidates and candidates[0].replica and self._packs_by_waiting(gang, lasting[0]):
            return Preempted(math.inf)
        denials = {}
        for request in (*brief, *lasting):
            answer = self.admission.admit(request)
            if not isinstance(answer, Denial):
                return self._begin(gang, request, answer)
            denials[request] = answer
        refusals = {each: self.admission.explain(denials[each]) for each in (*lasting, *brief)}

        if self.mover.retries.movable and not was_nominated:
            lack_room = [each for each in lasting if isinstance(refusals[each].scope, Pool)]
            if lack_room and self._makes_room_gently(gang, lack_room):
                return Preempted(math.inf)
        tries = PreemptionTries(self.preemption, gang)
        curable = [each for each in lasting if refusals[each].scope] or lasting[:1]
        if len(curable) > 1 and gang.terms.menu:  # Any flavor may be the one that has victims.
            for request in filter(self.preemption.has_firm_ground, curable):
                if tries.succeeds(request):
                    return Preempted(tries.retry_at)
        refused = self._wait(gang, curable[0], refusals[curable[0]], tries, was_nominated)
        if not refused:
            return Preempted(tries.retry_at)
        refused.retry_preemption_at, refused.wants = tries.retry_at, tuple(lasting)
        if len(refusals) > 1:
            for refusal in refusals.values():
                refused.requeue_when |= refusal.requeue_when
            refused.requeue_when |= RequeueWhen(events_that_make_room(choice))
        elif not (choice or gang.spec.fewest or gang.terms.menu or missing.absent):
            refused.only_request = lasting[0]
        return refused

    def start_out_of_turn(self, gang: GangState) -> Started | None:
        """Start a pending gang in free room, unless its queue keeps order. Or change nothing."""
        if gang.run or gang.terms.order.keeps_order:
            return None
        candidates = gang.placeable(self.clock.now)
        if candidates and candidates[0].replica:
            return None  # Only a full turn can wait for the room that packs its service.
        if not gang.can_start_with(missing := gang.missing(candidates, self.clock.now)):
            return None
        for request in alternatives(self.admission, gang, candidates, missing).lasting:
            if not isinstance(answer := self.admission.admit(request), Denial):
                return self._begin(gang, request, answer)
        return None

    def start_nominated(self, gang: GangState) -> Outcome:
        """The turn of a gang that others were stopped for. It binds only once they are gone."""
        if not isinstance(gang.state, Nominated):
            return self.start(gang, was_nominated=True)
        now, booked = self.clock.now, self.ledger.bookings
        gang.await_only(uid for uid in gang.awaited if uid in booked)
        is_overdue = now >= gang.timer(Timer.VICTIMS)
        missing = gang.missing(gang.placeable(now), now)
        if gang.can_start_with(missing):
            missing.rewrite(gang.all_flavored)
            request = request_for(self.admission, gang, missing.pods)
            if (bookings := self._book_nominated(gang, request, missing)) is not None:
                self.books.release_holds(gang)
                return self._begin(gang, request, bookings)
            if gang.awaited and not is_overdue:
                when = RequeueWhen(tuple({booked[uid].node for uid in gang.awaited}))
                when |= self.admission.when_there_is_room(request)
                return Refused(AwaitingExits(len(gang.awaited)), when)
        if is_overdue:
            gang.give_up_on_victims()
        self.books.release_holds(gang)
        self.admission.wake_ups.commit()
        return self.start(gang, was_nominated=True)

    def keep_reservation(self, gang: GangState) -> bool:
        """Renew the nodes of a gang that lacks only room. Returns False if it needs a turn."""
        held = self.reservations.nodes_of(gang.key)
        if not held or gang.run or held.waits_only_for_guests:
            return False
        request, verdict, ahead = self.admission.screen(held.request)
        has_new_standing = request.is_within_guarantee != request.profile.within_guarantee
        if verdict.shortfalls or ahead or has_new_standing:
            return False
        return self.reserver.planner.renew(held)

    def reserve_again(self, gang: GangState) -> None:
        """Give a gang the reservation that it had before a restart, without trying to start it."""
        candidates = gang.placeable(self.clock.now)
        if not gang.can_start_with(missing := gang.missing(candidates, self.clock.now)):
            return
        for request in alternatives(self.admission, gang, candidates, missing).lasting:
            if (refusal := self.admission.explain(self.admission.screen(request))).scope:
                self.reserver.hold_up_others(gang, request, refusal)
                break
        self.admission.wake_ups.commit()

    def _makes_room_gently(self, gang: GangState, requests: list[Request]) -> bool:
        """Evict only gangs that have forfeited their room, or else move some.

        Both come before other evictions, since they cost no working job its turn.
        """
        for request in requests if self.preemption.planner.census.forfeited else ():
            plan, _ = self.preemption.plan(gang, request)
            if plan and all(each.ground in (None, *FORFEITS) for each in plan.victims):
                self.preemption.carry_out(gang, plan)
                return True
        return self.mover.makes_room(gang, requests)

    def _packs_by_waiting(self, gang: GangState, request: Request) -> bool:
        """Nominate a replica that has room, if other room would pack its service better."""
        self.admission.wake_ups.commit()
        with self.admission.cluster.trial():
            if isinstance(answer := self.admission.admit(request), Denial):
                return False
        nodes = [booking.node for booking in answer]
        if plan := self.preemption.packer.instead_of_room(gang, request, nodes):
            self.preemption.carry_out(gang, plan)
        return bool(plan)

    def _book_nominated(
        self, gang: GangState, request: Request, missing: MissingPods
    ) -> list[Booking] | None:
        """Book the gang on its holds or, while victims are still there, anywhere else."""
        with self.charges.lifted(gang.key):
            if gang.awaited:
                return self._book_elsewhere(gang, request)
            if request.verdict().refused:
                return None
            # A pod whose hold is lost goes elsewhere, and there the quota must bear it too. This
            # is the plan's own test: a stricter one would have the gang plan again without end.
            with self.preemption.packer.ahead_of_other_nominees(gang):
                return gang.holds.redeem(
                    self.admission.cluster,
                    missing.pods,
                    by_rank=bool(gang.spec.localities),
                    accepts=lambda found: not request.is_overdrawn_by(found),
                )

    def _book_elsewhere(self, gang: GangState, request: Request) -> list[Booking] | None:
        """Book a nominated gang in free room. Its holds must not count as its pods' neighbours."""
        cluster = self.admission.cluster
        has_rules = any(batch.has_neighbour_rules for batch in request.batches)
        with cluster.trial() as trial:
            for hold in gang.held if has_rules else ():
                cluster.release(hold)
            if isinstance(answer := self.admission.admit(request), Denial):
                return None
            if self.preemption.packer.keeps_to_holds(gang, request, answer):
                return None
            trial.keep()
            if has_rules:
                gang.forget_holds()
            return answer

    def _begin(self, gang: GangState, request: Request, bookings: list[Booking]) -> Started:
        now = self.clock.now
        gang.start(bookings, now, guest=self.reservations.record_backfill(request, bookings, now))
        if gang.spec.admission and not gang.spec.quota_only:
            self.books.decisions.append(Admit(gang.key, gang.admitted))
        self.books.bind(gang, bookings, starts=True)
        gang.settle()
        return Started()

    def _wait(
        self,
        gang: GangState,
        request: Request,
        refusal: Refusal,
        tries: PreemptionTries,
        was_nominated: bool,
    ) -> Refused | None:
        """Have a refused gang wait in line. Returns None if it has preempted instead."""
        refused = Refused(refusal.reason, refusal.requeue_when)
        if not refusal.scope:
            if refusal.may_end:
                if was_nominated and tries.succeeds(request):
                    return None
                refused.request = request  # Retry preemption later, when a guarantee may have room.
                if isinstance(refusal.reason, QuotaReserved):
                    refused.holds_up_others = self.reserver.keep_place(request)
            return refused
        if (was_nominated or self.preemption.may_try(request)) and tries.succeeds(request):
            return None
        refused.request = request
        if not (was_nominated or self.reserver.may_hold_up_others(gang, request)):
            gang.set_timer(Timer.RESERVATION, gang.spec.created + SMALL_GANGS_RESERVE_AFTER)
            return refused
        refused.holds_up_others = True
        if not self.reserver.hold_up_others(gang, request, refusal, is_active=was_nominated):
            refused.requeue_when |= RequeueWhen((Signal.NODES, Signal.SERVICES))
            return refused
        held = self.reservations.nodes_of(gang.key)
        if held and held.waits_only_for_guests and tries.succeeds(request):
            return None
        return refused
