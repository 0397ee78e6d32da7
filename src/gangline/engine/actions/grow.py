"""An elastic gang's turn. It gets the room and the quota that nobody else could use."""

from gangline.engine.actions import admit as admission
from gangline.engine.actions.draining import in_time
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.pending.queue import RequeueWhen
from gangline.engine.placement.batch import Batch, batches_of
from gangline.engine.placement.fill import fill
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import BackfillProfile, Request, shortfalls
from gangline.engine.quota.usage import charge_of, floor_of, less
from gangline.engine.state import EngineState
from gangline.model.facts import Pod
from gangline.model.quota import NO_CHARGE, Charge


def grow(context: EngineState, state: GangState) -> RequeueWhen | None:
    if reason := state.terms.refusal:
        context.wait(state, reason)
        return RequeueWhen() if state.holds else None
    has_grown = False
    for batch in _batches(context, state):
        has_grown |= _grow_by(context, state, batch.pods)
    left = _batches(context, state)
    if has_grown and left:
        context.line.wake(state.position(Step.GROW))  # What was booked may have let others in.
        return None
    sleep, reasons = RequeueWhen(), []
    for batch in left:
        one = _request(context, state, batch.pods[:1])
        refusal = admission.refusal(context, one, [(one.batches[0], 1)])
        sleep |= refusal.sleep
        reasons.append(refusal.reason)
    context.wait(state, reasons[0] if reasons else state.blocker(context.now))
    return sleep if left or state.holds else None


def prepaid(context: EngineState, state: GangState) -> Charge:
    """The part of the gang's floor that it does not use."""
    if not state.gang.floor or not state.placed:
        return NO_CHARGE
    return less(floor_of(state.gang), charge_of([*context.ledger.bookings_of(state), *state.holds]))


def _batches(context: EngineState, state: GangState) -> list[Batch]:
    pods = [*map(state.flavored, state.placeable(context.now))]
    return batches_of(context.cluster, in_time(context, state, pods))


def _grow_by(context: EngineState, state: GangState, pods: list[Pod]) -> bool:
    """Book as many of these equal pods as fit, or at least some."""
    cluster, count = context.cluster, len(pods)
    while count:
        request = _request(context, state, pods[:count])
        verdict = request.verdict()
        # The gang has had its turn for the pods that it has paid for.
        is_paid = request.prepaid and floor_of(state.gang).keys().isdisjoint(request.charge)
        if not verdict.refused and (is_paid or not admission.behind(context, request)):
            avoided = [] if is_paid else admission.respected(context, request)
            fence = context.reservations.fence(avoided, verdict.barred)
            with cluster.trial() as trial, cluster.fenced(fence):
                bookings = fill(cluster, request.batches[0])
                if bookings and not _overdraws(request, bookings):
                    trial.keep()
                    context.reservations.let_pass(request, bookings, context.now)
                    context.bind(state, bookings, starts=request.starts)
                    return True
        if not request.user_account.limited and not request.prepaid:
            break
        count //= 2
    return False


def _overdraws(request: Request, bookings: list[Booking]) -> bool:
    user_account = request.user_account
    return bool(
        user_account.limited and shortfalls(user_account, charge_of(bookings), request.prepaid)
    )


def _request(context: EngineState, state: GangState, pods: list[Pod]) -> Request:
    position, starts = state.position(Step.GROW), not state.is_underway
    request = Request.of(context.cluster, position, state.terms, pods, starts)
    request.profile = BackfillProfile(deadline=state.ends, grace=pods[0].tenure.grace)
    request.prepaid = prepaid(context, state)
    return request
