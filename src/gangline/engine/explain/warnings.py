"""What a running gang should be told before it is too late."""

from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.state import EngineState
from gangline.model.policy import Ground
from gangline.model.quantity import GPU
from gangline.model.reasons import Reason
from gangline.model.stops import Drained, GpusLost, Idle, OverBudget, WillBeDrained, WillOverrun


def warning_of(state: EngineState, gang: GangState) -> Reason | None:
    """The gravest warning: of lost hardware, of a stop that is due, or of one that may come."""
    if lost := _gpus_lost(state.ledger, gang):
        return lost
    if not gang.run:
        return None
    if exits := [each for each in state.stopper.exits(gang).values() if each[0] < gang.ends]:
        at, reason = min(exits, key=lambda each: each[0])
        if isinstance(reason, Drained):
            return WillBeDrained(reason.node, at)
        return WillOverrun(reason.node, reason.queue, reason.start)
    terms, since = gang.terms, gang.idle_since
    if terms.idle_rule and since is not None and state.clock.now >= since + terms.idle_rule.after:
        return Idle(since, terms.forfeit is Ground.IDLE)
    return OverBudget() if terms.forfeit is Ground.BUDGET else None


def _gpus_lost(ledger: Ledger, gang: GangState) -> GpusLost | None:
    """The warning that a node of the gang's has fewer working GPUs than its pods hold."""
    for booking in ledger.bookings_of(gang):
        node = booking.node
        if node.row >= 0 and node.overbooked(GPU) and booking.pod.shape.uses_gpus:
            running = (each.pod for each in node.bookings if each.pod.node)  # Holds may overbook.
            if sum(pod.shape.request(GPU) for pod in running) > node.cards:
                return GpusLost(node.name)
    return None
