"""Puts a waiting gang's reason in context: its place in line, its quota, and who is in its way."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property

from gangline.engine.cluster.node import Booking, NodeState, tenant_of
from gangline.engine.explain.estimates import likely_ends
from gangline.engine.explain.moves import movable_jobs
from gangline.engine.explain.positions import positions
from gangline.engine.explain.restraints import Restraints
from gangline.engine.explain.suggestions import Suggester
from gangline.engine.explain.warnings import warning_of
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Nominated
from gangline.engine.placement.pools import Pool
from gangline.engine.quota.account import Account
from gangline.engine.quota.entitlement import resource_of
from gangline.engine.quota.request import Request
from gangline.engine.quota.usage import charge_key, pod_charge
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.accelerators import all_milli
from gangline.model.explanation import Explanation, Holder, QuotaUse
from gangline.model.facts import GangKey
from gangline.model.policy import Order
from gangline.model.predictions import Estimate, Forecast
from gangline.model.quantity import GPU
from gangline.model.quota import counts_gpus, model_meter
from gangline.model.reasons import NoArrangement, NoRoom, OverQuota
from gangline.model.rule_reasons import OverUserLimit

_HOLDERS_SHOWN = 3
# A search for moves is dear, so only the first few in each line get one.
_FIRST_IN_LINE = 10


def explain(
    state: EngineState, keys: Iterable[GangKey], forecasts: Mapping[GangKey, Forecast]
) -> Iterator[Explanation]:
    explainer = _Explainer(state)
    for gang in filter(None, map(state.ledger.gangs.get, keys)):
        try:
            explanation = explainer.explain(gang)
        except Exception as error:
            if not state.on_error:
                raise
            state.on_error(gang.key, error)
            explanation = Explanation(gang.key, gang.phase, gang.reason)
        yield replace(explanation, forecast=forecasts.get(gang.key))


class _Explainer:
    """Explains many gangs, and shares the work that is the same for all."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._positions = positions(state)
        self._in_pool, self._in_account = cache(self._find_in_pool), cache(self._find_in_account)

    @cached_property
    def _likely_ends(self) -> dict[GangKey, Estimate]:
        return likely_ends(self._state)

    def explain(self, gang: GangState) -> Explanation:
        state, key = self._state, gang.key
        plain = Explanation(key, gang.phase, gang.reason)
        if gang.run:
            mistake = gang.spec.blocker or gang.terms.refusal
            risk, request = warning_of(state, gang), state.retries.requests.get(key)
            plain = replace(plain, ends=gang.ends, mistake=mistake, risk=risk)
            plain = replace(plain, likely_end=self._likely_ends.get(key))
            plain = replace(plain, protection=_protection_of_replica(gang))
            return self._with_restraints(plain, gang, request) if request else plain
        if moved := state.transits.moved_for(gang):
            return replace(plain, position=1, reserved=_names(hold.node for hold in moved.held))
        if isinstance(gang.state, Nominated):
            return replace(
                plain, position=1, reserved=_names(hold.node for hold in gang.holds.on_nodes)
            )
        plain = replace(
            plain, suggestions=tuple(Suggester(state.admission, state.queues).suggestions(gang))
        )
        if not (request := state.retries.requests.get(key)):
            return plain
        plain = replace(plain, position=self._positions[key], quota=_quota(request))
        plain = replace(plain, predicted_seconds=gang.outlook.typical_seconds)
        if isinstance(reason := gang.reason, OverUserLimit):
            own = request.user_account.allowances
            full = (each for each in own if (each.name, each.user) == (reason.queue, reason.user))
            jobs = (job for each in full for job in self._in_account(each, reason.meter))
            return replace(plain, holders=tuple(jobs))
        plain = self._with_restraints(plain, gang, request)
        if isinstance(gang.reason, OverQuota):
            account = state.queues.accounts.get(gang.reason.queue)
            holders = self._in_account(account, gang.reason.meter) if account else ()
            return replace(plain, holders=holders)
        held = state.reservations.nodes_of(key)
        lacks_room = isinstance(gang.reason, NoRoom | NoArrangement)
        is_near = lacks_room and self._positions[key] <= _FIRST_IN_LINE
        if is_near and (moves := movable_jobs(state.move_planner, gang)):
            plain = replace(plain, suggestions=(*plain.suggestions, moves))
        is_next = plain.position == 1 and gang.terms.order is not Order.GREEDY
        is_next = is_next and state.starter.reserver.may_hold_up_others(gang, request)
        if not held and lacks_room and is_next:
            # On a full cluster, nodes are chosen only when the first room comes free.
            held, _ = state.reservation_planner.plan_nodes(request, request.pool) or (None, None)
        if held and held.nodes and state.clock.now >= held.timing.firm_from:
            bookings = (booking for node in held.nodes for booking in node.bookings)
            holders = self._largest(b for b in bookings if tenant_of(b.pod) in held.gone_in_time)
            return replace(
                plain, holders=holders, reserved=_names(held.nodes), free_by=held.timing.due
            )
        return replace(plain, holders=self._in_pool(request.pool)) if lacks_room else plain

    def _with_restraints(
        self, plain: Explanation, gang: GangState, request: Request
    ) -> Explanation:
        restraints = Restraints(self._state.victim_planner, self._state.reservations, gang, request)
        if (limit := restraints.limit()) or not request.is_within_guarantee:
            return replace(plain, restraint=limit)
        restraint, safe = restraints.of_guarantee()
        bookings_of = self._state.ledger.bookings_of
        protected = [
            (job, why) for each, why in safe.items() for job in self._largest(bookings_of(each))
        ]
        shown = tuple(protected[:_HOLDERS_SHOWN])
        return replace(plain, restraint=restraint, is_within_guarantee=True, protected=shown)

    def _find_in_pool(self, pool: Pool) -> tuple[Holder, ...]:
        nodes, mask = self._state.cluster.table.nodes, self._state.pools.mask(pool)
        bookings = (each for row in mask.nonzero()[0].tolist() for each in nodes[row].bookings)
        return self._largest(b for b in bookings if not pool.gpus or _has_gpus(b))

    def _find_in_account(self, account: Account, meter: str) -> tuple[Holder, ...]:
        return self._largest(
            booking
            for booking in self._state.ledger.bookings.values()
            if (user_account := self._user_account(booking))
            and account in user_account.bounds
            and (not counts_gpus(meter) or meter in pod_charge(charge_key(booking)))
        )

    def _user_account(self, booking: Booking) -> Account | None:
        pod = booking.pod
        if pod.gang:
            return self._state.ledger.gangs[pod.gang].terms.user_account
        return self._state.queues.namespace_account(pod.namespace) if _has_gpus(booking) else None

    def _largest(self, bookings: Iterable[Booking]) -> tuple[Holder, ...]:
        """The jobs that have the most GPUs among these bookings."""
        gpus: Counter[Holder] = Counter()
        for booking in bookings:
            pod, user_account = booking.pod, self._user_account(booking)
            holder = Holder(pod.namespace, pod.name, user_account.name if user_account else "", 0)
            if pod.gang:
                gang = self._state.ledger.gangs[pod.gang]
                protected = gang.is_protected
                holder = replace(holder, name=pod.gang.name, ends=gang.ends, protected=protected)
            gpus[holder] += all_milli(pod_charge(charge_key(booking)))
        order = sorted(gpus, key=lambda each: (-gpus[each], each.ends, each.namespace, each.name))
        return tuple(replace(each, gpus=gpus[each]) for each in order[:_HOLDERS_SHOWN])


def _protection_of_replica(gang: GangState) -> str:
    replicas = (pod.replica for pod in gang.members.placed.values())
    best = max(filter(None, replicas), key=lambda each: each.is_protected, default=None)
    if not best or best.minimum is None:
        return ""
    return best.protection(gang.key.name, gang.terms.protection)


def _has_gpus(booking: Booking) -> bool:
    return GPU in map(resource_of, pod_charge(charge_key(booking)))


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


def _names(nodes: Iterable[NodeState]) -> tuple[str, ...]:
    return tuple(sorted({node.name for node in nodes}))
