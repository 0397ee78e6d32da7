"""What each queue uses and waits for."""

from collections import Counter, defaultdict

from gangline.engine.cluster.capacity import Capacity
from gangline.engine.explain.units import as_shown
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Stopping
from gangline.engine.quota.account import Account
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import Bill, charge_for, cheapest
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.blockers import Deactivated
from gangline.model.decisions import QueueStatus, ReservationStatus, SubmitterStatus
from gangline.model.policy import Queue
from gangline.model.queue_rules import ANY_USER, GpuBudget
from gangline.model.quota import JOBS, Charge


def statuses(state: EngineState) -> list[QueueStatus]:
    queues, table = state.queues, state.cluster.table
    waiting: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    submitters: defaultdict[Account, dict[str, SubmitterStatus]] = defaultdict(dict)
    for gang in state.ledger.gangs.values():
        if isinstance(gang.spec.terms.refusal, Deactivated) and not gang.run:
            continue
        if name := gang.spec.terms.submitter:
            own = submitters[gang.terms.account].setdefault(name, SubmitterStatus())
            _count(gang, state.charges.bill(gang.key), own)
        if gang.has_unplaced and not isinstance(gang.state, Stopping):
            keys = Counter(cheapest(table, pod.shape) for pod in gang.unplaced)
            waiting[gang.terms.account].update(charge_for(keys), **{JOBS: int(not gang.run)})
    totals: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    for account, amounts in waiting.items():
        for each in account.path:
            totals[each].update(amounts)
    lendable = _lendable(queues)
    return [
        replace(
            _with_rules(state, as_shown(_status(queues, state.capacity, each, totals[each]))),
            submitters=submitters[each],
            lendable=lendable[_top(each)],
        )
        for each in sorted(queues.accounts.values(), key=lambda each: _place(queues, each))
    ]


def _place(queues: Queues, account: Account) -> tuple[bool, list[str]]:
    """A queue comes after its parent, and by name among its siblings. Broken ones come last."""
    return bool(queues.breakage(account.name)), [each.name for each in reversed(account.path)]


def _with_rules(state: EngineState, status: QueueStatus) -> QueueStatus:
    queue, now = state.queues.declared[status.name], state.clock.now
    reservations = tuple(
        ReservationStatus(each.asked, tuple(sorted(each.gpus)), each.problem)
        for each in state.calendar.allotments
        if each.owner.name == queue.name
    )
    tabs = state.queues.spending.of_queue(queue.name) if queue.budget or queue.per_user else []
    budgets = tuple(
        replace(each, budget=budget)
        for each in (tab.status(now) for tab in tabs)
        if (budget := _budget_of(queue, each.user)) and budget.period is each.budget.period
        if each.used or not each.user
    )
    problem = "; ".join(filter(None, (status.problem, *(each.problem for each in reservations))))
    return replace(
        status, declared=queue, budgets=budgets, reservations=reservations, problem=problem
    )


def _budget_of(queue: Queue, user: str) -> GpuBudget | None:
    if not user:
        return queue.budget
    limits = queue.per_user.get(user) or queue.per_user.get(ANY_USER)
    return limits.budget if limits else None


def _count(gang: GangState, bill: Bill | None, own: SubmitterStatus) -> None:
    if not gang.run:
        own.waiting += gang.has_unplaced
        return
    charge = bill.staying if bill and gang.terms.menu else {}
    own.reserving += 1
    own.reserved.update(charge)
    if not gang.spec.quota_only:
        own.admitted += 1
        own.used.update(charge)


def _top(account: Account) -> Account:
    return account.path[-2]


def _lendable(queues: Queues) -> dict[Account, Counter[str]]:
    """For each top queue, its guarantee less what the queues below it never lend."""
    found: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    for account in queues.accounts.values():
        queue, amounts = queues.declared[account.name], found[_top(account)]
        if account is _top(account):
            amounts.update(queue.guarantee)
        else:
            for meter, most in queue.lending_limit.items():
                amounts[meter] -= max(0, queue.guarantee.get(meter, 0) - most)
    return found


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
        meters=tuple(queue.guarantee),
    )


def _amounts(charge: Charge) -> Charge:
    return {meter: charge[meter] for meter in sorted(charge) if meter != JOBS and charge[meter] > 0}
