"""An elastic gang's turn. It gets the room and the quota that nobody else could use."""

from dataclasses import dataclass

from gangline.engine.actions.admit import Admission
from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.actions.draining import in_time
from gangline.engine.backfill.book import Reservations
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.pending.outcomes import Grew, Outcome, Refused
from gangline.engine.pending.queue import NEVER
from gangline.engine.placement.batch import Batch, batches_of
from gangline.engine.placement.fill import fill
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import BackfillProfile, Request, shortfalls
from gangline.engine.quota.usage import charge_of, floor_of, less
from gangline.model.facts import Pod
from gangline.model.quota import NO_CHARGE, Charge


@dataclass(frozen=True)
class Grower:
    """Places the pods of a gang that are beyond its minimum."""

    cluster: Cluster
    ledger: Ledger
    reservations: Reservations
    admission: Admission
    books: Bookkeeper
    clock: Clock

    def grow(self, gang: GangState) -> Outcome:
        if reason := gang.terms.refusal:
            return Refused(reason)
        has_grown = False
        for batch in self._batches(gang):
            has_grown |= self._grow_by(gang, batch.pods)
        left = self._batches(gang)
        if not left:
            return Refused(gang.members.blocker(self.clock.now))
        if has_grown:
            return Grew()
        when, reasons = NEVER, []
        for batch in left:
            one_more = self._request(gang, batch.pods[:1])
            refusal = self.admission.explain(self.admission.screen(one_more))
            when |= refusal.requeue_when
            reasons.append(refusal.reason)
        return Refused(reasons[0], when)

    def _batches(self, gang: GangState) -> list[Batch]:
        pods = gang.all_flavored(gang.placeable(self.clock.now))
        return batches_of(self.cluster, in_time(self.cluster, gang, pods, self.clock.now))

    def _grow_by(self, gang: GangState, pods: list[Pod]) -> bool:
        """Book as many of these equal pods as fit, or at least some."""
        cluster, now, count = self.cluster, self.clock.now, len(pods)
        while count:
            request = self._request(gang, pods[:count])
            _, verdict, ahead = self.admission.screen(request)
            # The gang has had its turn in line for the pods that its floor has paid for.
            is_paid = request.prepaid and floor_of(gang.spec).keys().isdisjoint(request.charge)
            if not verdict.refused and (is_paid or not ahead):
                avoided = [] if is_paid else self.reservations.barring(request, now)
                fence = self.reservations.fence(avoided, verdict.barred)
                with cluster.trial() as trial, cluster.fenced(fence):
                    bookings = fill(cluster, request.batches[0])
                    if bookings and not _overdraws(request, bookings):
                        trial.keep()
                        self.reservations.record_backfill(request, bookings, now)
                        self.books.bind(gang, bookings, starts=request.starts)
                        return True
            if not request.user_account.limited and not request.prepaid:
                break
            count //= 2
        return False

    def _request(self, gang: GangState, pods: list[Pod]) -> Request:
        position = gang.position(Step.GROW)
        request = Request.of(self.cluster, position, gang.terms, pods, starts=not gang.run)
        request.profile = BackfillProfile(deadline=gang.ends, grace=pods[0].tenure.grace)
        request.prepaid = prepaid(self.ledger, gang)
        return request


def prepaid(ledger: Ledger, gang: GangState) -> Charge:
    """The part of the gang's floor that it does not use."""
    if not gang.spec.floor or not gang.members.placed:
        return NO_CHARGE
    return less(floor_of(gang.spec), charge_of([*ledger.bookings_of(gang), *gang.holds.on_nodes]))


def _overdraws(request: Request, bookings: list[Booking]) -> bool:
    account = request.user_account
    return bool(account.limited and shortfalls(account, charge_of(bookings), request.prepaid))
