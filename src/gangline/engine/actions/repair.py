"""A running gang's turn: stop it if it may not run on, and else keep it whole."""

import math
from collections import Counter
from dataclasses import dataclass

from gangline.engine.actions.admit import events_that_make_room, quota_conditions
from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.actions.draining import for_run
from gangline.engine.actions.grow import prepaid
from gangline.engine.actions.preempt import Preemption, PreemptionTries
from gangline.engine.actions.stop import Stopper
from gangline.engine.advance_reservations.calendar import Calendar
from gangline.engine.backfill.book import Reservations
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.missing_pods import MissingPods
from gangline.engine.gangs.states import Timer
from gangline.engine.pending.outcomes import Outcome, Preempted, Refused, Stopped, Whole
from gangline.engine.pending.queue import RequeueWhen
from gangline.engine.placement.batch import batches_of, size_of
from gangline.engine.placement.diagnosis import diagnose
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import BackfillProfile, Request, Verdict
from gangline.engine.quota.usage import Charges, charge_for, charge_key, combined, unplaced
from gangline.model.decisions import Admit
from gangline.model.facts import Pod
from gangline.model.policy import Policy
from gangline.model.reasons import Reason
from gangline.model.stops import Stopping


@dataclass(frozen=True)
class Repairer:
    """Binds a running gang's late and replacement pods, and holds room for the absent ones."""

    cluster: Cluster
    ledger: Ledger
    charges: Charges
    reservations: Reservations
    calendar: Calendar
    stopper: Stopper
    preemption: Preemption
    books: Bookkeeper
    policy: Policy
    clock: Clock

    def repair(self, gang: GangState) -> Outcome:
        has_passed_checks = gang.start_after_checks(self.clock.now)
        if self.stopper.enforce(gang):
            return Stopped()
        if has_passed_checks:
            self.books.release_holds(gang)  # They have only quota, which is taken again below.
            if gang.spec.admission:
                self.books.decisions.append(Admit(gang.key, gang.admitted))
        if blocker := gang.spec.blocker:
            self.books.release_holds(gang)
            gang.settle()
            return Refused(blocker if gang.has_unplaced else None)
        now, holds, was_nominated = self.clock.now, gang.holds, False
        if gang.nomination and gang.nomination.repairs:
            if awaiting := self.books.awaiting_victims(gang):
                return awaiting
            holds.keep(holds.on_nodes + gang.end_nomination())
            self.books.recount(gang)
            was_nominated = True
        missing = gang.missing(_replacements_first(gang, gang.placeable(now)), now)
        refused = None
        if missing or holds.on_nodes or holds.in_quota:
            missing.rewrite(lambda pods: for_run(self.cluster, self.calendar, gang, pods, now))
            refused = self._make_good(gang, missing)
        if not (refused or missing.unknown or missing.overdue):
            gang.settle()
            return Refused(gang.spec.quota_only) if gang.spec.quota_only else Whole()
        # Pods that were never seen may have succeeded and been cleaned up, so their absence alone
        # is no ground for stopping the rest.
        if (missing.present or missing.overdue or refused) and not gang.spec.patience:
            gang.mark_damaged(now)
        if (
            refused
            and refused.request
            and (preempted := self._preempt(gang, refused, was_nominated))
        ):
            return preempted
        deadline = gang.spec.repair_deadline or self.policy.repair_deadline
        if gang.damaged_since is None or now < gang.damaged_since + deadline:
            return refused or Refused(missing.unknown or missing.overdue)
        if gang.admitted and missing.overdue:  # Else it would take the room again, for no pods.
            gang.set_timer(Timer.REST, now + deadline)
        self.stopper.stop(gang, Stopping(len(gang.members.placed), gang.spec.minimum, deadline))
        return Stopped()

    def _make_good(self, gang: GangState, missing: MissingPods) -> Refused | None:
        """Bind the missing pods if all have room. Else hold what room there is, reserved or not."""
        cluster, account, pods = self.cluster, gang.terms.user_account, missing.pods
        request = Request.of(cluster, gang.position(Step.REPAIR), gang.terms, pods, starts=False)
        verdict = request.verdict(self._credit(gang)) if account.limited else Verdict()
        has_quota = quota_conditions(request, verdict.shortfalls)
        if verdict.refused:
            self.books.release_holds(gang)
            reason: Reason | None = verdict.shortfalls[0].reason(account)
            return Refused(
                reason, RequeueWhen(conditions=has_quota), self._request(gang, missing, pods)
            )
        by_rank, unheld, misfits = bool(gang.spec.localities), [], []
        with cluster.fenced(self.reservations.fence([], verdict.barred)):
            bookings = (
                None if missing.unknown else gang.holds.redeem(cluster, pods, by_rank=by_rank)
            )
            if bookings is None:
                unheld = gang.holds.hold_what_fits(cluster, pods, by_rank=by_rank)
                misfits = batches_of(cluster, unheld)
            else:
                gang.holds.keep([booking for booking in bookings if not booking.pod.uid])
            reason = diagnose(cluster, misfits) if misfits else None
        self.books.bind(gang, bookings or [], starts=False)
        if not reason:
            return None
        when = RequeueWhen(events_that_make_room(misfits), has_quota)
        lacking = Request.of(cluster, request.position, gang.terms, unheld, starts=False)
        wants = () if missing.unknown else (lacking,)
        return Refused(reason, when, self._request(gang, missing, unheld), wants=wants)

    def _request(self, gang: GangState, missing: MissingPods, pods: list[Pod]) -> Request | None:
        """What to preempt for. Nothing is evicted for a gang that would still not be whole."""
        if missing.unknown or missing.overdue or not gang.terms.may_be_mended:
            return None
        request = Request.of(self.cluster, gang.position(Step.REPAIR), gang.terms, pods, False)
        request.prepaid = prepaid(self.ledger, gang)
        request.profile = BackfillProfile(True, math.inf)  # A repair respects no reservation.
        return request

    def _preempt(self, gang: GangState, refused: Refused, was_nominated: bool) -> Preempted | None:
        """Preempt for the pods that have no room, as a new gang would for its own."""
        assert refused.request
        was_nominated |= bool(gang.nomination)
        for hold in gang.end_nomination():  # The gang's minimum comes before its elastic pods.
            self.cluster.release(hold)
        # The holds in quota are for the very pods of the request, so they must not count twice.
        in_quota, gang.holds.in_quota = gang.holds.in_quota, []
        self.books.recount(gang)
        tries, request = PreemptionTries(self.preemption, gang), refused.request
        if (was_nominated or self.preemption.may_try(request)) and tries.succeeds(request):
            return Preempted(tries.retry_at)
        gang.holds.in_quota = in_quota
        self.books.recount(gang)
        refused.retry_preemption_at = tries.retry_at
        return None

    def _credit(self, gang: GangState) -> dict[str, int]:
        """What the missing pods take over: the charges of their holds and of leaving pods."""
        held = Counter(map(charge_key, gang.holds.on_nodes))
        held.update(unplaced(pod.shape) for pod in gang.holds.in_quota)
        bill = self.charges.bill(gang.key)
        return combined(charge_for(held), bill.leaving if bill else {}, prepaid(self.ledger, gang))


def _replacements_first(gang: GangState, pods: list[Pod]) -> list[Pod]:
    """First the pods that are like lost ones, and so have holds; then the smallest."""
    lost = gang.members.losses.shapes()
    return sorted(pods, key=lambda pod: (pod.shape not in lost, size_of(pod.shape)))
