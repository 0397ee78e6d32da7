"""An elastic gang's turn. It gets the room and the quota that nobody else could use."""

from gangline.engine import admission
from gangline.engine.batch import batches_of
from gangline.engine.charges import charge_of
from gangline.engine.context import Context
from gangline.engine.gang import GangState
from gangline.engine.host import Booking
from gangline.engine.line import Sleep
from gangline.engine.order import Turn
from gangline.engine.placement import fill
from gangline.engine.request import Request, Ticket, shortfalls
from gangline.model.facts import Pod


def grow(context: Context, state: GangState) -> Sleep | None:
    if reason := state.enrolment.refusal:
        context.wait(state, reason)
        return Sleep() if state.holds else None
    has_grown = False
    for batch in batches_of(context.cluster, state.placeable(context.now)):
        has_grown |= _grow_by(context, state, batch.pods)
    left = batches_of(context.cluster, state.placeable(context.now))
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


def _grow_by(context: Context, state: GangState, pods: list[Pod]) -> bool:
    """Book as many of these equal pods as fit, or at least some."""
    cluster, count = context.cluster, len(pods)
    while count:
        request = _request(context, state, pods[:count])
        verdict = request.verdict()
        if not verdict.refused and not admission.behind(context, request):
            fence = context.reservations.fence(
                admission.respected(context, request), verdict.barred
            )
            with cluster.trial() as trial, cluster.fenced(fence):
                bookings = fill(cluster, request.batches[0])
                if bookings and not _overdraws(request, bookings):
                    trial.keep()
                    context.reservations.let_pass(request, bookings, context.now)
                    context.bind(state, bookings, starts=request.starts)
                    return True
        if not request.lane.limited:
            break
        count //= 2
    return False


def _overdraws(request: Request, bookings: list[Booking]) -> bool:
    return bool(request.lane.limited and shortfalls(request.lane, charge_of(bookings)))


def _request(context: Context, state: GangState, pods: list[Pod]) -> Request:
    rank, starts = state.rank(Turn.GROW), not state.placed
    request = Request.of(context.cluster, rank, state.enrolment, pods, starts)
    request.ticket = Ticket(deadline=state.ends, grace=pods[0].tenure.grace)
    return request
