"""Quota and placement as one decision: book a gang's pods, or say why not and until when."""

from dataclasses import dataclass
from typing import NamedTuple

from gangline.engine.advance_reservations.calendar import Calendar
from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.head_of_line import HeadOfLine, IsNext, name_for
from gangline.engine.backfill.reservation import Limit, ReservationScope
from gangline.engine.clock import Clock
from gangline.engine.cluster.capacity import Capacity
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.pod_index import selectors_of
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.members import is_protected
from gangline.engine.pending.conditions import (
    Condition,
    Conditions,
    HasQuota,
    HasRoom,
    WithinGuarantee,
)
from gangline.engine.pending.queue import NEVER, Event, Gain, RequeueWhen, Signal
from gangline.engine.pending.wakeups import WakeUps
from gangline.engine.placement import affinity
from gangline.engine.placement.batch import Batch, batches_of
from gangline.engine.placement.diagnosis import hopeless, obstacle
from gangline.engine.placement.search import place
from gangline.engine.quota.account import Allowance
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import BackfillProfile, Request, Shortfall, Verdict, shortfalls
from gangline.engine.quota.terms import EffectiveTerms
from gangline.engine.quota.usage import charge_of, floor_of
from gangline.model import replace
from gangline.model.facts import Gang, Pod
from gangline.model.policy import Policy
from gangline.model.reasons import (
    Behind,
    BeyondPools,
    NeedsNodes,
    NeverInQuota,
    QuotaReserved,
    Reason,
    Reserved,
)
from gangline.model.rule_reasons import ReservedInAdvance
from gangline.model.shape import intern

_NODES_CHANGE = RequeueWhen((Signal.NODES,))


class Denial(NamedTuple):
    """What `admit` found in a request's way. If neither is, the request found no room."""

    request: Request
    verdict: Verdict
    ahead: Reason | None
    """Why the gang must let another go first, if it must."""


class Refusal(NamedTuple):
    """A denial as the gang is told it, with what would end it."""

    reason: Reason
    requeue_when: RequeueWhen
    scope: ReservationScope | None = None
    """The nodes or the limit that the gang lacks, if waiting or preempting can get it that."""
    amount: int = 0
    """How much of a limit the gang needs."""

    @property
    def is_by_own_limit(self) -> bool:
        """Whether the gang waits for its user's own limit, and so holds up no other user."""
        return isinstance(self.scope, Limit) and isinstance(self.scope.account, Allowance)

    @property
    def may_end(self) -> bool:
        """Whether other gangs are all that is in the way, so that preempting could help."""
        return bool(self.scope) or isinstance(self.reason, Behind | QuotaReserved)


@dataclass(frozen=True)
class Admission:
    """Admits a request if its quota has room, no gang must go before it, and its pods fit."""

    cluster: Cluster
    capacity: Capacity
    reservations: Reservations
    head_of_line: HeadOfLine
    calendar: Calendar
    budgets: DisruptionBudgets
    conditions: Conditions
    wake_ups: WakeUps
    policy: Policy
    clock: Clock

    def request_to_start(
        self,
        position: QueuePosition,
        spec: Gang,
        terms: EffectiveTerms,
        pods: list[Pod],
        likely_seconds: float,
    ) -> Request:
        tenures = {pod.tenure for pod in pods} if len(pods) > 1 else [pods[0].tenure]
        seconds = min(terms.time_limit, max([tenure.deadline for tenure in tenures]))
        if self.calendar.allotments and not spec.quota_only:
            ends = min(self.clock.now + seconds, spec.terms.deadline)
            pods = self.calendar.kept_off(pods, terms, ends, is_running=False)
        request = Request.of(self.cluster, position, terms, pods, starts=True)
        request.floor = floor_of(spec)
        can_leave = bool(terms.preemptible and not terms.min_run_time and self.policy.eviction)
        can_leave = can_leave and not any(is_protected(spec, pod) for pod in pods)
        request.profile = BackfillProfile(
            request.is_within_guarantee,
            position.priority,
            seconds=seconds,
            deadline=spec.terms.deadline,
            grace=max([tenure.grace for tenure in tenures]),
            guest=can_leave and not (self.budgets and any(map(self.budgets.selecting, pods))),
            likely_seconds=min(likely_seconds, seconds),
        )
        return request

    def screen(self, request: Request) -> Denial:
        """Check the quota, and whether another gang must go first. No node is looked at."""
        ahead = self.head_of_line.ahead_of(request, self.clock.now)
        return Denial(request, request.verdict(), ahead)

    def admit(self, request: Request) -> list[Booking] | Denial:
        """Book all of the request's pods, or none."""
        denial = self.screen(request)
        if denial.verdict.refused or denial.ahead:
            return denial
        cluster, reservations, now = self.cluster, self.reservations, self.clock.now
        barring, hosting = reservations.barring(request, now), reservations.hosting(request, now)
        # A guest may be evicted, so a gang becomes one only if it must.
        for avoided in [barring + hosting, barring] if hosting else [barring]:
            fence = reservations.fence_for(request, avoided, denial.verdict.barred)
            with cluster.trial() as trial, cluster.fenced(fence):
                bookings = place(cluster, request.batches)
                if bookings is not None and not _is_overdrawn(request, bookings):
                    trial.keep()
                    return bookings
        return denial

    def would_admit(self, request: Request) -> bool:
        with self.cluster.trial():
            return not isinstance(self.admit(request), Denial)

    def explain(self, denial: Denial) -> Refusal:
        """The reason that is the hardest to cure. This commits, so never call it in a trial."""
        request, verdict, ahead = denial
        over = _over_quota(request, verdict) if verdict.refused else None
        # Nodes may be added, which would not help a gang that is larger than a cap.
        if not _exceeds_a_cap(request) and (never := self._never_fits(request.batches)):
            return Refusal(never, _NODES_CHANGE | self.when_there_is_room(request))
        if over and isinstance(over.reason, NeverInQuota):
            return over._replace(scope=None)
        if over and over.is_by_own_limit:
            return over
        if ahead:
            when = RequeueWhen((Signal.NODES,), (IsNext.of(request),))
            return Refusal(ahead, when | self.when_within_guarantee(request))
        if over:
            return over
        when = self.when_there_is_room(request, verdict.barred)
        if verdict.shortfalls:
            when |= _when_there_is_quota(request, verdict)
        scope = self.reservations.scope_for(request.pool)
        reason = self._advance_reservation(request) or self._lack_of_room(request, verdict)
        if isinstance(reason, Reserved):
            when |= self.when_within_guarantee(request)
        # The totals of room know neither whom a holder repels, nor of inactive reservations.
        barring = self.reservations.barring(request, self.clock.now) if when.events else ()
        if any(each.repels(request) or not each.is_active for each in barring):
            when |= RequeueWhen((Signal.RESERVATIONS,))
        return Refusal(reason, when, scope)

    def when_there_is_room(self, request: Request, barred: tuple[str, ...] = ()) -> RequeueWhen:
        """A condition on room that fails now, if there is one. Otherwise, any relevant change."""
        self.wake_ups.commit()  # The totals of room follow only committed bookings.

        def fails(condition: Condition) -> bool:
            return not self.conditions.is_met(condition, request.position, self.clock.now)

        for batch in request.batches:
            footprint = batch.footprint
            if barred and (models := request.models(batch)):
                allowed = tuple(model for model in models if model not in barred)
                footprint = footprint._replace(nodes=footprint.nodes.among(allowed))
            anywhere = HasRoom(footprint, len(batch.pods), request.profile)
            if len(request.batches) == 1:
                for term in affinity.first_terms(self.cluster, batch):
                    if fails(in_one_domain := anywhere._replace(within=term.key)):
                        return RequeueWhen((term.selector, Signal.NAMESPACES), (in_one_domain,))
            if fails(anywhere):
                return RequeueWhen(conditions=(anywhere,))
        return RequeueWhen(events_that_make_room(request.batches))

    @staticmethod
    def when_within_guarantee(request: Request) -> RequeueWhen:
        """When the gang gains precedence. Its other conditions go by the profile it has now."""
        if not request.user_account.has_guarantee or request.is_within_guarantee:
            return NEVER
        charges = {tuple(sorted(charge.items())) for _, charge in request.charge_on_each_model}
        account = request.terms.account
        return RequeueWhen(conditions=tuple(WithinGuarantee(account, each) for each in charges))

    def _never_fits(self, batches: list[Batch]) -> Reason | None:
        reason = hopeless(self.cluster, batches)
        if not reason or not (grown := self.capacity.grown()):
            return reason
        reason = hopeless(grown, batches)
        return BeyondPools(reason) if reason else NeedsNodes(sum(len(b.pods) for b in batches))

    def _advance_reservation(self, request: Request) -> ReservedInAdvance | None:
        """Blame another queue's reservation if the gang would fit without it."""
        if not (reserved := request.batches[0].shape.nodes.reserved):
            return None
        pods: list[Pod] = []
        for batch in request.batches:
            shape = intern(replace(batch.shape, nodes=replace(batch.shape.nodes, reserved=())))
            pods += (replace(pod, shape=shape) for pod in batch.pods)
        with self.cluster.trial():
            bookings = place(self.cluster, batches_of(self.cluster, pods)) or []
        for each in self.calendar.allotments:
            barred = {
                name for queue, off in reserved if queue == each.owner.name for name in off.values
            }
            if nodes := barred & each.gpus.keys() & {booking.node.name for booking in bookings}:
                return ReservedInAdvance(
                    each.owner.name, len(nodes), each.asked.start, each.asked.end
                )
        return None

    def _lack_of_room(self, request: Request, verdict: Verdict) -> Reason:
        """Blame a reservation or a model's quota if the gang fits without it, or else the room."""
        cluster, room, account = self.cluster, self.conditions.room, request.user_account
        surpluses = [room.total(batch.footprint) - len(batch.pods) for batch in request.batches]
        if min(surpluses) < 0:
            return obstacle(cluster, request.batches)
        barring = self.reservations.barring(request, self.clock.now)
        if not (barring or account.limited):
            return obstacle(cluster, request.batches)
        for barred in dict.fromkeys((verdict.barred, ())):
            with cluster.trial(), cluster.fenced(self.reservations.fence([], barred)):
                if (bookings := place(cluster, request.batches)) is None:
                    continue
            if over := shortfalls(account, charge_of(bookings)):
                return over[0].reason(account)
            if verdict.shortfalls and not barred:
                return verdict.shortfalls[0].reason(account)
            nodes = {booking.node for booking in bookings}
            for each in barring:
                near = each.repelled_from(request)
                if reserved := sum(n in each.nodes or bool(near[n.row]) for n in nodes):
                    return Reserved(name_for(each.request, request.key), reserved)
        return obstacle(cluster, request.batches)


def events_that_make_room(batches: list[Batch]) -> tuple[Event, ...]:
    found: set[Event] = {Signal.NODES}
    for batch in batches:
        found.add(batch.footprint if len(batches) > 1 else Gain(batch.footprint))
        if batch.has_neighbour_rules:
            found.update(batch.selectors, selectors_of(batch.shape), [Signal.NAMESPACES])
    return tuple(found)


def quota_conditions(request: Request, lacking: tuple[Shortfall, ...]) -> tuple[HasQuota, ...]:
    account = request.user_account.lowest_limited
    return tuple(HasQuota(account, each.meter, each.amount) for each in lacking)


def _is_overdrawn(request: Request, bookings: list[Booking]) -> bool:
    """Whole cards cost what the verdict took them to, so only parts are judged again."""
    if not request.user_account.limited:
        return False
    has_parts = any(batch.shape.share or batch.shape.claims for batch in request.batches)
    may_cost_more = has_parts or request.cluster.table.thinnest_slices
    return bool(may_cost_more) and request.is_overdrawn_by(bookings)


def _exceeds_a_cap(request: Request) -> bool:
    account = request.user_account
    caps = (cap for each in account.bounds for cap in each.queue.cap.items())
    return bool(account.limited) and any(request.charge.get(m, 0) > most for m, most in caps)


def _over_quota(request: Request, verdict: Verdict) -> Refusal:
    reasons = {each: each.reason(request.user_account) for each in verdict.shortfalls}
    # Of several models, one is enough. Of other limits, all must be met.
    pick = min if verdict.barred else max
    first = pick(reasons, key=lambda each: isinstance(reasons[each], NeverInQuota))
    when = _when_there_is_quota(request, verdict if verdict.barred else Verdict(True, (first,)))
    return Refusal(reasons[first], when, Limit(first.account, first.meter), first.amount)


def _when_there_is_quota(request: Request, verdict: Verdict) -> RequeueWhen:
    root = request.user_account.path[-1]
    needs_nodes = verdict.barred or any(each.meter in root.limits for each in verdict.shortfalls)
    events = (Signal.NODES,) if needs_nodes else ()
    return RequeueWhen(events, quota_conditions(request, verdict.shortfalls))
