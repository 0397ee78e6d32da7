"""Contains an unexpected error to the gang that it came up for.

Trials undo themselves, so most errors leave nothing behind. The gang's bound pods keep their room
and stay charged.
"""

from collections.abc import Iterable

from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.state import EngineState
from gangline.model.blockers import InternalError
from gangline.model.decisions import Bind
from gangline.model.facts import Fact, Gang, GangKey, Pod


def contain_fact(state: EngineState, fact: Fact, error: Exception) -> None:
    """Set aside the gang of a fact that could not be learned, until another fact comes."""
    ledger, on_error = state.ledger, state.on_error
    if not on_error or not isinstance(fact, Gang | Pod):
        raise error
    key = fact.key if isinstance(fact, Gang) else fact.gang
    subject = fact.key if isinstance(fact, Gang) else key or GangKey(fact.namespace, fact.name)
    on_error(subject, error)
    if isinstance(fact, Pod):
        try:
            ledger.disown(fact)
        except Exception as second_error:  # The pod cannot even be booked, so it stays unknown.
            on_error(subject, second_error)
    if key:
        ledger.changing(key).set_aside(InternalError(type(error).__name__))


def contain(state: EngineState, gang: GangState, error: Exception) -> None:
    """Set a gang aside for a while, after an error in its refresh or its turn."""
    if not state.on_error:
        raise error
    state.on_error(gang.key, error)
    until = state.clock.now + state.fault_retry_seconds
    gang.set_aside(InternalError(type(error).__name__), until)
    keep_aside(state, gang)


def keep_aside(state: EngineState, gang: GangState) -> None:
    """Have a gang with a fault take no turn, hold no room and hold up nobody."""
    gang.release_holds(state.cluster)
    state.transits.end(gang)
    state.books.report(gang, gang.fault)
    state.wake_ups.set_aside(gang)
    try:
        state.books.recount(gang)
    except Exception as error:  # The gang's last bill stands.
        assert state.on_error
        state.on_error(gang.key, error)


def undo_turn(state: EngineState, gang: GangState, held: Iterable[Booking]) -> None:
    """Release what a failed turn has booked and no decision tells of, and what was `held`."""
    ledger, cluster = state.ledger, state.cluster
    binds = (each for each in state.books.decisions if isinstance(each, Bind))
    told = {each.pod.uid for bind in binds if bind.gang == gang.key for each in bind.placements}
    for booking in (*held, *gang.held, *cluster.uncommitted()):
        pod = booking.pod
        if pod.gang != gang.key or booking not in booking.node.bookings:
            continue
        if ledger.bookings.get(pod.uid) is not booking:
            cluster.release(booking)
        elif not pod.node and pod.uid not in told:
            ledger.take_back(pod.uid)
    gang.forget_holds()
    state.books.cancel_untold_stops()
    state.wake_ups.commit()  # A later commit would take the spared gangs out of line again.
    gang.follow_pods(state.clock.now)
