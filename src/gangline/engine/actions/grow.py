"""An elastic gang's turn. It gets the room and the quota that nobody else could use."""

from gangline.engine.actions import admit as admission
from gangline.engine.actions.draining import in_time
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.pending.queue import Sleep
from gangline.engine.placement.batch import Batch, batches_of
from gangline.engine.placement.fill import fill
from gangline.engine.quota.fair_share import Turn
from gangline.engine.quota.request import Request, Ticket, shortfalls
from gangline.engine.quota.usage import charge_of, floor_of, less
from gangline.engine.state import Context
from gangline.model.facts import Pod
from gangline.model.quota import NO_CHARGE, Charge


def grow(context: Context, state: GangState) -> Sleep | None:
    if reason := state.enrolment.refusal:
        context.wait(state, reason)
        return Sleep() if state.holds else None
    has_grown = False
    for batch in _batches(context, state):
        has_grown |= _grow_by(context, state, batch.pods)
    left = _batches(context, state)
    if has_grown and left:
        context.line.wake(state.rank(Turn.GROW))  # What was booked may have let others in.
        return None
    sleep, reasons = Sleep(), []
    for batch in left:
        one = _request(context, state, batch.pods[:1])
        refusal = admission.refusal(context, one, [(one.batches[0], 1)])
        sleep |= refusal.sleep
        reasons.append(refusal.reason)
    context.wait(state, reasons[0] if reasons else state.blocker(context.now))
    return sleep if left or state.holds else None


def prepaid(context: Context, state: GangState) -> Charge:
    """The part of the gang's floor that it does not use."""
    if not state.gang.floor or not state.placed:
        return NO_CHARGE
    return less(floor_of(state.gang), charge_of([*context.ledger.bookings_of(state), *state.holds]))


def _batches(context: Context, state: GangState) -> list[Batch]:
    pods = [*map(state.flavored, state.placeable(context.now))]
    return batches_of(context.cluster, in_time(context, state, pods))


def _grow_by(context: Context, state: GangState, pods: list[Pod]) -> bool:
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
        if not request.lane.limited and not request.prepaid:
            break
        count //= 2
    return False


def _overdraws(request: Request, bookings: list[Booking]) -> bool:
    lane = request.lane
    return bool(lane.limited and shortfalls(lane, charge_of(bookings), request.prepaid))


def _request(context: Context, state: GangState, pods: list[Pod]) -> Request:
    rank, starts = state.rank(Turn.GROW), not state.is_underway
    request = Request.of(context.cluster, rank, state.enrolment, pods, starts)
    request.ticket = Ticket(deadline=state.ends, grace=pods[0].tenure.grace)
    request.prepaid = prepaid(context, state)
    return request
