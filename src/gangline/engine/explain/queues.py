"""The queues at a glance, and what is worth keeping over a restart."""

from collections import Counter, defaultdict

from gangline.engine.quota.account import SHARED, Account
from gangline.engine.quota.usage import charge_for, cheapest
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.decisions import QueueStatus
from gangline.model.memory import Memory
from gangline.model.quota import JOBS, Charge


def queues(context: EngineState) -> list[QueueStatus]:
    waiting: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    jobs: defaultdict[Account, dict[str, tuple[int, int]]] = defaultdict(dict)
    for state in context.ledger.gangs.values():
        if name := state.gang.terms.submitter:
            runs, own = state.is_underway, jobs[state.terms.account]
            running, queued = own.get(name, (0, 0))
            own[name] = running + runs, queued + (state.has_unplaced and not runs)
        if state.has_unplaced and not state.is_stopping:
            sorts = Counter(cheapest(context.cluster.table, pod.shape) for pod in state.unplaced)
            waiting[state.terms.account].update(charge_for(sorts), **{JOBS: not state.is_underway})
    totals: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    for account, amounts in waiting.items():
        for each in account.path:
            totals[each].update(amounts)
    accounts = context.queues.accounts.values()
    return [
        replace(_status(context, each, totals[each]), submitters=jobs[each]) for each in accounts
    ]


def memory(context: EngineState) -> Memory:
    gangs = context.ledger.gangs.values()
    context.queues.forget_idle({state.terms.user_account for state in gangs})
    return Memory(
        context.now,
        tuple(context.queues.past_usage()),
        context.rate_limit.recent(context.now),
        tuple(context.reservations.is_active()),
        context.health.suspicions(),
    )


def _status(context: EngineState, account: Account, waiting: Counter[str]) -> QueueStatus:
    queue, used = context.queues.declared[account.name], _amounts(account.used)

    def share(amounts: Charge | dict[str, float]) -> float:
        wholes = {meter: context.capacity.present(meter) for meter in SHARED}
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
        problem=context.queues.problem(queue.name),
        is_broken=bool(context.queues.breakage(queue.name)),
        breakage=context.queues.breakage(queue.name),
    )


def _amounts(charge: Charge) -> Charge:
    return {meter: charge[meter] for meter in sorted(charge) if meter != JOBS and charge[meter] > 0}
