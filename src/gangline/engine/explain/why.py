"""Puts a waiting gang's reason in context: its place in line, its quota, and who is in its way."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cache

from gangline.engine.actions.admit import respected
from gangline.engine.backfill.planner import plan_nodes
from gangline.engine.cluster.node import Booking, NodeState, tenant_of
from gangline.engine.explain.suggestions import suggestions
from gangline.engine.gangs.gang import GangState
from gangline.engine.placement.pools import Pool
from gangline.engine.preemption.disruption_budgets import DisruptionBudgets
from gangline.engine.preemption.grounds import has_ground
from gangline.engine.preemption.rate_limit import EvictionRateLimit
from gangline.engine.preemption.victims import plan
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import place_in_line
from gangline.engine.quota.request import Request
from gangline.engine.quota.usage import charge_key, pod_charge
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.explanation import Explanation, Holder, QuotaUse, Restraint
from gangline.model.facts import GangKey
from gangline.model.policy import Order
from gangline.model.quantity import GPU
from gangline.model.quota import counts_gpus, model_meter
from gangline.model.reasons import Behind, GpusLost, NoArrangement, NoRoom, OverQuota, QuotaReserved

_HOLDERS_SHOWN = 3


def explain(
    context: EngineState, keys: Iterable[GangKey], starts: Mapping[GangKey, float]
) -> Iterator[Explanation]:
    adviser = _Adviser(context)
    for state in filter(None, map(context.ledger.gangs.get, keys)):
        yield replace(adviser.explain(state), estimated_start=starts.get(state.key))


def gpus_lost(context: EngineState, state: GangState) -> GpusLost | None:
    for booking in context.ledger.bookings_of(state):
        host = booking.host
        if host.row >= 0 and host.overbooked(GPU) and booking.pod.shape.uses_gpus:
            running = (each.pod for each in host.bookings if each.pod.node)  # Holds may overbook.
            if sum(pod.shape.request(GPU) for pod in running) > host.cards:
                return GpusLost(host.name)
    return None


def positions(context: EngineState) -> dict[GangKey, int]:
    """In line order: each gang's place among those that wait for the same nodes or quota."""
    first = set(context.reservations.is_active())
    line = sorted(
        context.retries.requests.values(),
        key=lambda request: (request.key not in first, place_in_line(request.position)),
    )
    for_nodes: Counter[Pool] = Counter()
    in_queue: Counter[Account] = Counter()
    places = {}
    for request in line:
        reason = context.ledger.gangs[request.key].reason
        in_queue.update(request.user_account.path)
        if isinstance(reason, OverQuota | Behind | QuotaReserved):
            name = reason.queue if isinstance(reason, OverQuota) else request.user_account.name
            places[request.key] = in_queue[context.queues.accounts[name]]
            continue
        for_nodes[request.pool] += 1
        rivals = (n for pool, n in for_nodes.items() if context.pools.overlap(pool, request.pool))
        places[request.key] = max(1, sum(rivals))
    return places


class _Adviser:
    def __init__(self, context: EngineState) -> None:
        self._context = context
        self._positions = positions(context)
        self._in_pool, self._in_account = cache(self._find_in_pool), cache(self._find_in_account)

    def explain(self, state: GangState) -> Explanation:
        context, key = self._context, state.key
        plain = Explanation(key, state.progress().phase, state.reason)
        if state.is_underway:
            mistake = state.gang.blocker or state.terms.refusal
            return replace(plain, ends=state.ends, mistake=mistake, risk=gpus_lost(context, state))
        if state.awaited is not None:
            return replace(plain, position=1, reserved=_names(hold.host for hold in state.holds))
        plain = replace(plain, suggestions=tuple(suggestions(context, state)))
        if not (request := context.retries.requests.get(key)):
            return plain
        plain = replace(plain, position=self._positions[key], quota=_quota(request))
        plain = replace(plain, restraint=_restraint(context, state, request))
        if isinstance(state.reason, OverQuota):
            account = context.queues.accounts.get(state.reason.queue)
            holders = self._in_account(account, state.reason.meter) if account else ()
            return replace(plain, holders=holders)
        held = context.reservations.nodes_of(key)
        lacks_room = isinstance(state.reason, NoRoom | NoArrangement)
        is_next = plain.position == 1 and state.terms.order is not Order.GREEDY
        if not held and lacks_room and is_next:
            # On a full cluster, nodes are chosen only when the first room comes free.
            held, _ = plan_nodes(context, request, request.pool) or (None, None)
        if held and held.hosts and context.now >= held.timing.firm_from:
            bookings = (booking for host in held.hosts for booking in host.bookings)
            holders = self._largest(b for b in bookings if tenant_of(b.pod) in held.gone_in_time)
            return replace(
                plain, holders=holders, reserved=_names(held.hosts), free_by=held.timing.due
            )
        return replace(plain, holders=self._in_pool(request.pool)) if lacks_room else plain

    def _find_in_pool(self, pool: Pool) -> tuple[Holder, ...]:
        hosts, mask = self._context.cluster.table.hosts, self._context.pools.mask(pool)
        bookings = (each for row in mask.nonzero()[0].tolist() for each in hosts[row].bookings)
        return self._largest(b for b in bookings if b.pod.shape.uses_gpus or not pool.gpus)

    def _find_in_account(self, account: Account, meter: str) -> tuple[Holder, ...]:
        return self._largest(
            booking
            for booking in self._context.ledger.bookings.values()
            if (user_account := self._user_account(booking))
            and account in user_account.path
            and (not counts_gpus(meter) or meter in pod_charge(charge_key(booking)))
        )

    def _user_account(self, booking: Booking) -> Account | None:
        pod = booking.pod
        if pod.gang:
            return self._context.ledger.gangs[pod.gang].terms.user_account
        return (
            self._context.queues.namespace_account(pod.namespace) if pod.shape.uses_gpus else None
        )

    def _largest(self, bookings: Iterable[Booking]) -> tuple[Holder, ...]:
        gpus: Counter[Holder] = Counter()
        for booking in bookings:
            pod, user_account = booking.pod, self._user_account(booking)
            holder = Holder(pod.namespace, pod.name, user_account.name if user_account else "", 0)
            if pod.gang:
                state = self._context.ledger.gangs[pod.gang]
                protected = state.terms.preemptible is False
                holder = replace(holder, name=pod.gang.name, ends=state.ends, protected=protected)
            gpus[holder] += pod_charge(charge_key(booking)).get(GPU, 0)
        order = sorted(gpus, key=lambda each: (-gpus[each], each.ends, each.namespace, each.name))
        return tuple(replace(each, gpus=gpus[each]) for each in order[:_HOLDERS_SHOWN])


def _restraint(context: EngineState, state: GangState, request: Request) -> Restraint | None:
    """Plan an eviction with each restraint taken away in turn."""
    if not has_ground(context, request):
        return None
    trials = {}
    if context.budgets:
        trials[Restraint.BUDGET] = lenient = copy(context)
        lenient.budgets = DisruptionBudgets()
    if context.policy.evictions_per_hour is not None:
        trials[Restraint.CEILING] = lenient = copy(context)
        lenient.rate_limit = EvictionRateLimit(None)
    avoided = respected(context, request)
    if not trials or plan(context, state, request, avoided):
        return None
    return next((each for each in trials if plan(trials[each], state, request, avoided)), None)


def _quota(request: Request) -> QuotaUse | None:
    """The fullest limit that the gang is within. None if it has none, or is over one."""
    verdict = request.verdict()
    by_model = {model_meter(m): n for m, n in request.by_model.items() if m not in verdict.barred}
    uses = [
        QuotaUse(account.name, meter, account.load(meter) + amount, account.limits[meter])
        for account in request.user_account.path[:-1]
        for meter, amount in {**request.charge, **by_model}.items()
        if account.limits.get(meter)
    ]
    fullest = max(uses, key=lambda use: use.would_use / use.limit, default=None)
    return None if verdict.refused else fullest


def _names(hosts: Iterable[NodeState]) -> tuple[str, ...]:
    return tuple(sorted({host.name for host in hosts}))
