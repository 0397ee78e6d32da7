"""Each waiting gang's place in line."""

from collections import Counter

from gangline.engine.placement.pools import Pool
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import place_in_line
from gangline.engine.state import EngineState
from gangline.model.facts import GangKey
from gangline.model.reasons import Behind, OverQuota, QuotaReserved


def positions(state: EngineState) -> dict[GangKey, int]:
    """Each gang's place among those that wait for the same nodes or quota, in line order."""
    first = set(state.reservations.active_holders())
    line = sorted(
        (each for each in state.retries.requests.values() if each.starts),
        key=lambda request: (request.key not in first, place_in_line(request.position)),
    )
    for_nodes: Counter[Pool] = Counter()
    in_queue: Counter[Account] = Counter()
    places = {}
    for request in line:
        reason = state.ledger.gangs[request.key].reason
        in_queue.update(request.user_account.path)
        if isinstance(reason, OverQuota | Behind | QuotaReserved):
            name = reason.queue if isinstance(reason, OverQuota) else request.user_account.name
            places[request.key] = in_queue[state.queues.accounts[name]]
            continue
        for_nodes[request.pool] += 1
        ahead = (n for pool, n in for_nodes.items() if state.pools.overlap(pool, request.pool))
        places[request.key] = max(1, sum(ahead))
    return places
