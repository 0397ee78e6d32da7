"""What each queue uses and waits for."""

from collections import Counter, defaultdict

from gangline.engine.cluster.capacity import Capacity
from gangline.engine.cluster.table import Table
from gangline.engine.explain.units import as_shown
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.states import Stopping
from gangline.engine.quota.account import Account
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import charge_for, cheapest
from gangline.model import replace
from gangline.model.decisions import QueueStatus
from gangline.model.quota import JOBS, Charge


def statuses(ledger: Ledger, queues: Queues, capacity: Capacity, table: Table) -> list[QueueStatus]:
    waiting: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    jobs: defaultdict[Account, dict[str, tuple[int, int]]] = defaultdict(dict)
    for gang in ledger.gangs.values():
        if name := gang.spec.terms.submitter:
            runs, own = bool(gang.run), jobs[gang.terms.account]
            running, queued = own.get(name, (0, 0))
            own[name] = running + runs, queued + (gang.has_unplaced and not runs)
        if gang.has_unplaced and not isinstance(gang.state, Stopping):
            keys = Counter(cheapest(table, pod.shape) for pod in gang.unplaced)
            waiting[gang.terms.account].update(charge_for(keys), **{JOBS: int(not gang.run)})
    totals: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    for account, amounts in waiting.items():
        for each in account.path:
            totals[each].update(amounts)
    accounts = queues.accounts.values()
    return [
        as_shown(replace(_status(queues, capacity, each, totals[each]), submitters=jobs[each]))
        for each in accounts
    ]


def _status(
    queues: Queues, capacity: Capacity, account: Account, waiting: Counter[str]
) -> QueueStatus:
    queue, used = queues.declared[account.name], _amounts(account.used)

    def share(amounts: Charge | dict[str, float]) -> float:
        wholes = {meter: capacity.present(meter) for meter in queues.scale.meters}
        return max((amounts.get(m, 0) / whole for m, whole in wholes.items() if whole), default=0)

    return QueueStatus(
        name=queue.name,
        parent=queue.parent,
        state=queue.state,
        weight=queue.weight,
        guarantee=account.guarantee,
        cap=account.limits,
        used=used,
        borrowed=_amounts(account.borrowed()),
        waiting=_amounts(waiting),
        running_jobs=account.used[JOBS],
        waiting_jobs=waiting[JOBS],
        share=share(used),
        past_share=share(account.past()),
        problem=queues.problem(queue.name),
        is_broken=bool(queues.breakage(queue.name)),
        breakage=queues.breakage(queue.name),
    )


def _amounts(charge: Charge) -> Charge:
    return {meter: charge[meter] for meter in sorted(charge) if meter != JOBS and charge[meter] > 0}
