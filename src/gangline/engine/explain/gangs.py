"""Where every gang stands, at a cost that suits ten thousand of them."""

import math
from collections import Counter

from gangline.engine.explain.why import positions
from gangline.engine.gangs.gang import GangState
from gangline.engine.quota.usage import charge_for, cheapest
from gangline.engine.state import EngineState
from gangline.model.decisions import Phase, Standing
from gangline.model.quantity import GPU, PODS


def standings(context: EngineState) -> list[Standing]:
    gangs, places = context.ledger.gangs, positions(context)
    rest = [state for key, state in gangs.items() if key not in places]
    rest.sort(key=lambda state: (state.gang.created, state.key))
    found = (
        _standing(context, state, places.get(state.key))
        for state in (*map(gangs.__getitem__, places), *rest)
    )
    return [each for each in found if each.phase is not Phase.DONE]


def _standing(context: EngineState, state: GangState, position: int | None) -> Standing:
    bill, request = context.charges.bill(state.key), context.retries.requests.get(state.key)
    if bill and (state.is_underway or state.stopping):
        charge = bill.staying or bill.leaving
    elif request and not state.gang.roles and len(state.pods) == state.gang.minimum:
        charge = request.charge
    else:
        table = context.cluster.table
        charge = charge_for(Counter(cheapest(table, pod.shape) for pod in state.unplaced))
    held = context.reservations.nodes_of(state.key)
    # A gang that its queue refuses is charged elsewhere, but people look for it under that queue.
    refused = state.terms.refusal and state.gang.terms.queue
    return Standing(
        state.gang,
        state.phase,
        state.reason,
        refused or state.terms.account.name,
        charge.get(PODS, 0),
        charge.get(GPU, 0),
        position,
        state.started,
        state.ends,
        tuple(sorted(host.name for host in held.hosts)) if held else (),
        held.timing.due if held else math.inf,
    )
