"""Where every gang stands, at a cost that suits ten thousand of them."""

import math
from collections import Counter
from collections.abc import Mapping

from gangline.engine.backfill.reservation import Reservation
from gangline.engine.cluster.table import Table
from gangline.engine.explain.positions import positions
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Stopping
from gangline.engine.quota.request import Request
from gangline.engine.quota.usage import Charges, charge_for, cheapest
from gangline.engine.state import EngineState
from gangline.model.accelerators import all_milli
from gangline.model.decisions import Phase, Standing
from gangline.model.facts import GangKey
from gangline.model.quantity import PODS
from gangline.model.quota import Charge


def standings(state: EngineState) -> list[Standing]:
    gangs, places = state.ledger.gangs, positions(state)
    rest = [gang for key, gang in gangs.items() if key not in places]
    rest.sort(key=lambda gang: (gang.spec.created, gang.key))
    requests, table = state.retries.requests, state.cluster.table
    found = (
        _standing(
            gang,
            places.get(gang.key),
            _size(gang, state.charges, requests, table),
            state.reservations.nodes_of(gang.key),
        )
        for gang in (*map(gangs.__getitem__, places), *rest)
    )
    return [each for each in found if each.phase is not Phase.DONE]


def _size(
    gang: GangState, charges: Charges, requests: Mapping[GangKey, Request], table: Table
) -> Charge:
    """What the gang has, if it has started, and else what it asks for."""
    bill, request, spec = charges.bill(gang.key), requests.get(gang.key), gang.spec
    if bill and (gang.run or (isinstance(gang.state, Stopping) and gang.state.pods)):
        return bill.staying or bill.leaving
    if request and not spec.roles and len(gang.members.pods) == spec.minimum:
        return request.charge
    return charge_for(Counter(cheapest(table, pod.shape) for pod in gang.unplaced))


def _standing(
    gang: GangState, position: int | None, charge: Charge, held: Reservation | None
) -> Standing:
    # A gang that its queue refuses is charged elsewhere, but people look for it under that queue.
    refused = gang.terms.refusal and gang.spec.terms.queue
    return Standing(
        gang.spec,
        gang.phase,
        gang.reason,
        refused or gang.terms.account.name,
        charge.get(PODS, 0),
        all_milli(charge),
        position,
        gang.started,
        gang.ends,
        tuple(sorted(node.name for node in held.nodes)) if held else (),
        held.timing.due if held else math.inf,
        gang.idle_since,
        gang.terms.idle_rule,
    )
