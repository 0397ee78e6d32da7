"""A running gang's turn for more pods: elastic ones, or those that a raised minimum calls for.

Pods that are within a guarantee, and a raised minimum, stand in line as a new gang would. Other
elastic pods come after every gang's start. All of them preempt on the same grounds as a new gang.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from gangline.engine.actions.admit import Admission, Denial, Refusal
from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.actions.draining import for_run
from gangline.engine.actions.preempt import Preemption, PreemptionTries
from gangline.engine.actions.reserve import Reserver
from gangline.engine.backfill.book import Reservations
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.bundles import Together, bundled, least
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.holds import Holds
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.pending.outcomes import Deferred, Grew, Outcome, Preempted, Refused, Whole
from gangline.engine.pending.queue import NEVER, RequeueWhen, Signal
from gangline.engine.placement.batch import batches_of
from gangline.engine.placement.fill import fill
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import BackfillProfile, Request
from gangline.engine.quota.usage import charge_of, floor_of, less
from gangline.model.facts import Pod
from gangline.model.policy import Ground
from gangline.model.quota import NO_CHARGE, Charge


@dataclass(frozen=True)
class Grower:
    """Places the pods of a gang that are beyond the minimum that it has met."""

    cluster: Cluster
    ledger: Ledger
    reservations: Reservations
    admission: Admission
    preemption: Preemption
    reserver: Reserver
    books: Bookkeeper
    clock: Clock

    def grow_in_line(self, gang: GangState) -> Outcome:
        """The gang's turn among the waiting gangs, for the pods that it is owed."""
        if reason := gang.terms.refusal:
            return Refused(reason)
        if gang.has_raised_minimum:
            return self._reach_minimum(gang)
        owed = [pods for group in self._groups(gang) if (pods := self._guaranteed(gang, group))]
        if not owed:
            self.reservations.withdraw(gang.key)
            return Deferred()
        tries = PreemptionTries(self.preemption, gang)
        if outcome := self._grow_or_preempt(gang, owed, tries):
            return outcome
        self._reserve(gang, self._request(gang, least(owed[0])))
        return Deferred(tries.retry_at)

    def grow(self, gang: GangState) -> Outcome:
        """The gang's turn after all starts, for whatever room and quota is left."""
        if reason := gang.terms.refusal:
            return Refused(reason)
        if not (groups := self._groups(gang)):
            lack = bundled(gang.spec, gang.members, self._placeable(gang)).lack
            return Refused(gang.members.blocker(self.clock.now) or lack)
        requests = [self._request(gang, least(pods)) for pods in groups]
        tries = PreemptionTries(self.preemption, gang)
        if outcome := self._grow_or_preempt(gang, groups, tries):
            return outcome
        is_owed = any(request.profile.within_guarantee for request in requests)
        refusals = [self.admission.explain(self.admission.screen(each)) for each in requests]
        when = RequeueWhen((Signal.NODES, Signal.SERVICES)) if is_owed else NEVER
        for request, refusal in zip(requests, refusals, strict=True):
            when |= refusal.requeue_when | self.admission.when_within_guarantee(request)
        hopeful = [r for r, refusal in zip(requests, refusals, strict=True) if refusal.may_end]
        return Refused(
            refusals[0].reason,
            when,
            max(hopeful, key=lambda each: each.profile.precedence, default=None),
            holds_up_others=is_owed,
            retry_preemption_at=tries.retry_at,
            wants=tuple(requests),
        )

    def grow_nominated(self, gang: GangState) -> Outcome:
        """Bind the pods that the gang has preempted for, once their victims have gone."""
        if awaiting := self.books.awaiting_victims(gang):
            return awaiting
        holds = Holds()
        holds.keep(gang.end_nomination())
        wanted = {hold.pod.uid for hold in holds.on_nodes}
        pods = [pod for pod in self._placeable(gang) if pod.uid in wanted]
        self.books.recount(gang)
        request = self._request(gang, pods) if pods and not gang.terms.refusal else None
        bookings = request and holds.redeem(
            self.cluster,
            pods,
            by_rank=bool(gang.spec.localities),
            accepts=lambda found: not request.is_overdrawn_by(found),
        )
        holds.release(self.cluster)
        if bookings:
            self.books.bind(gang, bookings, starts=False)
            gang.settle()
            return Grew()
        if gang.terms.refusal:
            return Whole()
        if gang.has_raised_minimum:
            return self._reach_minimum(gang, was_nominated=True)
        tries = PreemptionTries(self.preemption, gang)
        has_plan = any(self._preempt_for_most(gang, pods, tries) for pods in self._groups(gang))
        return Preempted(tries.retry_at) if has_plan else Whole()

    def _reach_minimum(self, gang: GangState, *, was_nominated: bool = False) -> Outcome:
        """Place all of the pods that a raised minimum calls for, or none."""
        now = self.clock.now
        missing = gang.missing_for_raised_minimum(now)
        if reason := missing.unknown or missing.overdue:
            return Refused(reason)
        if not missing.present:
            return Deferred()
        request = self._request(gang, self._prepared(gang, missing.present))
        if not isinstance(answer := self.admission.admit(request), Denial):
            self.reservations.record_backfill(request, answer, now)
            self.books.bind(gang, answer, starts=False)
            gang.settle()
            return Grew()
        refusal, tries = self.admission.explain(answer), PreemptionTries(self.preemption, gang)
        if not refusal.may_end:
            return Refused(refusal.reason, refusal.requeue_when, wants=(request,))
        if (was_nominated or self.preemption.may_try(request)) and tries.succeeds(request):
            return Preempted(tries.retry_at)
        self._reserve(gang, request, refusal)
        when = refusal.requeue_when | RequeueWhen((Signal.NODES, Signal.SERVICES))
        return Refused(refusal.reason, when, request, True, tries.retry_at, (request,))

    def _reserve(self, gang: GangState, request: Request, refusal: Refusal | None = None) -> None:
        refusal = refusal or self.admission.explain(self.admission.screen(request))
        if refusal.scope:
            self.reserver.hold_up_others(gang, request, refusal)
        else:
            self.reservations.withdraw(gang.key)

    def _placeable(self, gang: GangState) -> list[Pod]:
        return self._prepared(gang, gang.placeable(self.clock.now))

    def _prepared(self, gang: GangState, pods: list[Pod]) -> list[Pod]:
        return for_run(self.cluster, self.admission.calendar, gang, pods, self.clock.now)

    def _groups(self, gang: GangState) -> list[list[Pod]]:
        """The waiting pods in bundles, and then in groups of equal ones by falling priority."""
        loose, whole, _ = bundled(gang.spec, gang.members, self._placeable(gang))
        by_priority = groupby(loose, key=lambda pod: pod.priority)
        equal = (batch.pods for _, pods in by_priority for batch in batches_of(self.cluster, pods))
        return [*whole, *equal]

    def _guaranteed(self, gang: GangState, pods: list[Pod]) -> list[Pod]:
        """As many of these equal pods as the gang's guarantee has room for."""

        def is_beyond(count: int) -> bool:
            return not self._request(gang, pods[:count]).profile.within_guarantee

        if is_beyond(len(least(pods))):
            return []
        if isinstance(pods, Together):
            return pods
        return pods[: bisect_left(range(1, len(pods) + 1), True, key=is_beyond)]

    def _grow_or_preempt(
        self, gang: GangState, groups: Iterable[list[Pod]], tries: PreemptionTries
    ) -> Outcome | None:
        for pods in groups:
            if self._grow_by(gang, pods):
                return Grew()
            may_try = self.preemption.may_try(self._request(gang, least(pods)))
            if may_try and self._preempt_for_most(gang, pods, tries):
                return Preempted(tries.retry_at)
        return None

    def _preempt_for_most(self, gang: GangState, pods: list[Pod], tries: PreemptionTries) -> bool:
        """Preempt for as many of these equal pods as one plan can make room for."""
        if not (plan := tries.plan(self._request(gang, least(pods)))):
            return False
        fewest, most = len(least(pods)), len(pods)
        count = most
        while fewest < most:
            if larger := tries.plan(self._request(gang, pods[:count])):
                plan, fewest = larger, count
            else:
                most = count - 1
            count = (fewest + most + 1) // 2
        self.preemption.carry_out(gang, plan)
        return True

    def _grow_by(self, gang: GangState, pods: list[Pod]) -> bool:
        """Book as many of these equal pods as fit, or at least some."""
        cluster, now, count = self.cluster, self.clock.now, len(pods)
        if isinstance(pods, Together):
            request = self._request(gang, pods)
            if isinstance(answer := self.admission.admit(request), Denial):
                return False
            self.reservations.record_backfill(request, answer, now)
            self.books.bind(gang, answer, starts=False)
            return True
        while count:
            request = self._request(gang, pods[:count])
            _, verdict, ahead = self.admission.screen(request)
            # The gang has had its turn in line for the pods that its floor has paid for.
            is_paid = request.prepaid and floor_of(gang.spec).keys().isdisjoint(request.charge)
            if not verdict.refused and (is_paid or not ahead):
                avoided = [] if is_paid else self.reservations.barring(request, now)
                fence = self.reservations.fence_for(request, avoided, verdict.barred)
                with cluster.trial() as trial, cluster.fenced(fence):
                    bookings = fill(cluster, request.batches[0])
                    if bookings and not request.is_overdrawn_by(bookings):
                        trial.keep()
                        self.reservations.record_backfill(request, bookings, now)
                        self.books.bind(gang, bookings, starts=False)
                        return True
            if not request.user_account.limited and not request.prepaid:
                break
            count //= 2
        return False

    def _request(self, gang: GangState, pods: list[Pod]) -> Request:
        priority = max(map(gang.priorities(), pods))
        position = gang.position(Step.START)._replace(negative_priority=-priority)
        terms = gang.terms
        if position.is_growth and not gang.spec.grows_by_priority:
            terms = terms._replace(grounds=terms.grounds - {Ground.PRIORITY})
        request = Request.of(self.cluster, position, terms, pods, starts=False)
        request.prepaid = prepaid(self.ledger, gang)
        if position.is_growth:
            youngest = max(pod.created for pod in gang.members.unplaced.values())
            request.passed_since = max(gang.started or 0.0, youngest)
        request.profile = BackfillProfile(
            request.is_within_guarantee, priority, deadline=gang.ends, grace=pods[0].tenure.grace
        )
        return request


def prepaid(ledger: Ledger, gang: GangState) -> Charge:
    """The part of the gang's floor that it does not use."""
    if not gang.spec.floor or not gang.members.placed:
        return NO_CHARGE
    return less(floor_of(gang.spec), charge_of([*ledger.bookings_of(gang), *gang.held]))
