"""Quota and placement as one decision: book a gang's pods, or say why not and until when."""

from typing import NamedTuple

from gangline.engine.backfill.head_of_line import IsNext, rival
from gangline.engine.backfill.reservation import Limit, Reservation, ReservationScope
from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.pod_index import selectors_of
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.holds import redeem
from gangline.engine.gangs.missing_pods import MissingPods
from gangline.engine.pending.conditions import Condition, HasQuota, HasRoom, WithinGuarantee
from gangline.engine.pending.queue import Gain, RequeueWhen, Signal, Topic
from gangline.engine.placement import affinity
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.diagnosis import hopeless, obstacle
from gangline.engine.placement.search import place
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import BackfillProfile, Request, Shortfall, Verdict, shortfalls
from gangline.engine.quota.tree import EffectiveTerms
from gangline.engine.quota.usage import charge_of, floor_of
from gangline.engine.state import EngineState
from gangline.model.facts import Gang, Pod
from gangline.model.reasons import BeyondPools, NeedsNodes, NeverInQuota, Reason, Reserved


class Refusal(NamedTuple):
    reason: Reason
    sleep: RequeueWhen
    scope: ReservationScope | None = None
    """What it lacks, if waiting or evicting can get it that."""
    shortfall: Shortfall | None = None


def request_to_start(
    context: EngineState,
    position: QueuePosition,
    gang: Gang,
    terms: EffectiveTerms,
    pods: list[Pod],
) -> Request:
    request = Request.of(context.cluster, position, terms, pods, starts=True)
    request.floor = floor_of(gang)
    tenures = {pod.tenure for pod in pods}
    can_leave = bool(terms.preemptible and not terms.min_run_time and context.policy.eviction)
    request.profile = BackfillProfile(
        request.is_within_guarantee,
        gang.priority,
        min(terms.time_limit, max(tenure.deadline for tenure in tenures)),
        gang.terms.deadline,
        max(tenure.grace for tenure in tenures),
        can_leave and not (context.budgets and any(map(context.budgets.selecting, pods))),
    )
    return request


def admit(context: EngineState, request: Request) -> list[Booking] | None:
    verdict = request.verdict()
    if verdict.refused or behind(context, request):
        return None
    cluster, reservations, now = context.cluster, context.reservations, context.now
    barring = respected(context, request)
    hosting = [r for r in others(context, request) if r.has_guest(request.profile, now)]
    # A guest may be evicted, so a gang becomes one only if it must.
    for avoided in [barring + hosting, barring] if hosting else [barring]:
        with cluster.trial() as trial, cluster.fenced(reservations.fence(avoided, verdict.barred)):
            bookings = place(cluster, request.batches)
            if bookings is not None and not _overdrawn(request, bookings):
                trial.keep()
                return bookings
    return None


def admit_to_holds(
    context: EngineState, request: Request, state: GangState, lack: MissingPods
) -> list[Booking] | None:
    """A pod whose hold is lost goes elsewhere, and there the quota must bear it too."""
    if request.verdict().refused:
        return None
    # The same test as an eviction plan's. A stricter one would have it planned again without end.
    return redeem(
        context.cluster,
        state,
        lack,
        lambda found: not shortfalls(request.user_account, charge_of(found)),
    )


def refusal(context: EngineState, request: Request, wanted: list[tuple[Batch, int]]) -> Refusal:
    """Why `admit` has just refused, the hardest thing to cure first. `wanted` opens its gates."""
    if never := _never(context, request.batches):
        return Refusal(
            never, RequeueWhen((Signal.NODES,)) | sleep_for_room(context, request, wanted)
        )
    verdict = request.verdict()
    over = _over_quota(request, verdict) if verdict.refused else None
    if over and isinstance(over.reason, NeverInQuota):
        return over._replace(scope=None)
    if reason := behind(context, request):
        return Refusal(
            reason, RequeueWhen((Signal.NODES,), (IsNext.of(request), *_until_covered(request)))
        )
    if over:
        return over
    sleep = sleep_for_room(context, request, wanted, verdict.barred) | _sleep_for_quota(
        verdict, request
    )
    scope = context.reservations.scope_for(request.pool)
    reason = _lack_of_room(context, request, verdict)
    if isinstance(reason, Reserved):
        sleep |= RequeueWhen(conditions=_until_covered(request))
    return Refusal(reason, sleep, scope)


def behind(context: EngineState, request: Request) -> Reason | None:
    if not context.precedence.may_apply(request.terms.account):
        return None
    return context.precedence.obstacle(IsNext.of(request), request.position, context.now)


def others(context: EngineState, request: Request) -> list[Reservation]:
    held = context.reservations.of_nodes.values()
    return [each for each in held if each.request.key != request.key and each.hosts]


def respected(context: EngineState, request: Request) -> list[Reservation]:
    return [each for each in others(context, request) if each.bars(request.profile, context.now)]


def topics(batches: list[Batch]) -> tuple[Topic, ...]:
    """All that could make room for these batches."""
    found: set[Topic] = {Signal.NODES}
    for batch in batches:
        found.add(batch.footprint if len(batches) > 1 else Gain(batch.footprint))
        if batch.has_neighbour_rules:
            found.update(batch.selectors, selectors_of(batch.shape), [Signal.NAMESPACES])
    return tuple(found)


def _overdrawn(request: Request, bookings: list[Booking]) -> tuple[Shortfall, ...]:
    """What a slice, or a share in MiB, costs is known only once it has a card."""
    has_slices = request.cluster.table.thinnest_slices
    if request.user_account.limited and (
        has_slices or any(b.shape.share or b.shape.claims for b in request.batches)
    ):
        return shortfalls(request.user_account, charge_of(bookings))
    return ()


def _never(context: EngineState, batches: list[Batch]) -> Reason | None:
    reason = hopeless(context.cluster, batches)
    if not reason or not (grown := context.capacity.grown()):
        return reason
    reason = hopeless(grown, batches)
    return BeyondPools(reason) if reason else NeedsNodes(sum(len(batch.pods) for batch in batches))


def _over_quota(request: Request, verdict: Verdict) -> Refusal:
    reasons = {each: each.reason(request.user_account) for each in verdict.shortfalls}
    # Of several models, one is enough. Of other limits, all must be met.
    pick = min if verdict.barred else max
    first = pick(reasons, key=lambda each: isinstance(reasons[each], NeverInQuota))
    sleep = _sleep_for_quota(verdict if verdict.barred else Verdict(True, (first,)), request)
    return Refusal(reasons[first], sleep, Limit(first.account, first.meter), first)


def _lack_of_room(context: EngineState, request: Request, verdict: Verdict) -> Reason:
    cluster, barring = context.cluster, respected(context, request)
    room = context.conditions.room
    numbers = {batch: room.number(batch.footprint) for batch in request.batches}
    might_fit = all(room.totals()[number] >= len(batch.pods) for batch, number in numbers.items())
    is_restricted = barring or request.user_account.limited
    for barred in dict.fromkeys((verdict.barred, ())) if might_fit and is_restricted else ():
        with cluster.trial(), cluster.fenced(context.reservations.fence([], barred)):
            if (bookings := place(cluster, request.batches)) is None:
                continue
        hosts = {booking.host for booking in bookings}
        if over := shortfalls(request.user_account, charge_of(bookings)) or verdict.shortfalls * (
            not barred
        ):
            return over[0].reason(request.user_account)
        for each in barring:
            if nodes := len(hosts.intersection(each.hosts)):
                return Reserved(rival(each.request, request.key), nodes)
    return obstacle(cluster, request.batches)


def _until_covered(request: Request) -> tuple[Condition, ...]:
    """Other gates judge it by the ticket that it has now."""
    return tuple(
        WithinGuarantee(account, tuple(sorted(charge.items())))
        for account in request.user_account.path
        if account.guarantee and not request.is_within_guarantee
        for _, charge in request.charge_on_each_model()
    )


def _sleep_for_quota(verdict: Verdict, request: Request) -> RequeueWhen:
    account = request.terms.account
    conditions = tuple(HasQuota(account, meter, amount) for _, meter, amount in verdict.shortfalls)
    by_nodes = verdict.barred or any(meter in account.path[-1].limits for _, meter, _ in conditions)
    return RequeueWhen((Signal.NODES,) if by_nodes else (), conditions)


def sleep_for_room(
    context: EngineState,
    request: Request,
    wanted: list[tuple[Batch, int]],
    barred: tuple[str, ...] = (),
) -> RequeueWhen:
    """Sleep at a gate if one is shut. Otherwise any relevant change is worth a try."""
    context.commit()

    def is_shut(condition: Condition) -> bool:
        return not context.conditions.is_met(condition, request.position, context.now)

    for batch, pods in wanted:
        footprint = batch.footprint
        if barred and (models := request.models(batch)):
            allowed = tuple(model for model in models if model not in barred)
            footprint = footprint._replace(nodes=footprint.nodes.among(allowed))
        for term in affinity.first_terms(context.cluster, batch) if len(wanted) == 1 else ():
            if is_shut(condition := HasRoom(footprint, pods, request.profile, term.key)):
                return RequeueWhen((term.selector, Signal.NAMESPACES), (condition,))
        if is_shut(condition := HasRoom(footprint, pods, request.profile)):
            return RequeueWhen(conditions=(condition,))
    return RequeueWhen(topics([batch for batch, _ in wanted]))
