"""A recount of the engine's running totals, which would show a fault of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from gangline.engine.quota.account import Account
from gangline.engine.state import EngineState
from gangline.model.facts import Pod


def discrepancies(state: EngineState, pods: Iterable[Pod]) -> Iterator[str]:
    ledger, known = state.ledger, {pod.uid: pod for pod in pods}
    for pod in known.values():
        booking = ledger.bookings.get(pod.uid)
        if pod.node and not pod.finished and (not booking or booking.node.name != pod.node):
            yield f"pod {pod.namespace}/{pod.name} is not booked on {pod.node}"
    for uid, booking in ledger.bookings.items():
        if known[uid].finished if uid in known else uid not in state.force_deleted:
            yield f"pod {booking.pod.namespace}/{booking.pod.name} is booked, and has gone"
    owned = {
        *ledger.bookings.values(),
        *(h for gang in ledger.gangs.values() for h in gang.held),
    }
    for node in state.cluster.table.nodes:
        if not node.recount() or not node.bookings <= owned:
            yield f"the bookings on {node.name} do not add up"
    used: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    for bill in state.charges.bills():
        for account in bill.user_account.path:
            used[account].update(bill.staying)
            used[account].update(bill.leaving)
    for name, account in state.queues.accounts.items():
        if Counter(account.used) != used[account]:
            yield f"the charges of queue {name} do not add up"
