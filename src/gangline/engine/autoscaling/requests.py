"""The pods for which nodes should be added: in line order, as far as their quota would reach."""

import math
from collections import Counter
from collections.abc import Container, Iterator
from functools import cached_property

from gangline.engine.cluster.capacity import ENDLESS
from gangline.engine.gangs.gang import GangState
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import Step, place_in_line
from gangline.engine.quota.request import Request
from gangline.engine.quota.validation import ValidatedTree
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.decisions import NodeRequest
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import GPU
from gangline.model.quota import Charge, model_meter, model_of
from gangline.model.reasons import NeedsNodes, NeverFits, NeverInQuota, OverQuota, TooLarge
from gangline.model.shape import intern


def node_requests(state: EngineState, passed_over: Container[GangKey]) -> list[NodeRequest]:
    """Replacements come first, then waiting gangs, and elastic pods last."""
    refused = (gang for gang in state.ledger.gangs.values() if gang.wants)
    gangs = [gang for gang in refused if _may_lack_nodes(gang) and gang.key not in passed_over]
    gangs.sort(key=lambda gang: (_step_of(gang), place_in_line(gang.wants[0].position)))
    quota = _QuotaLeft(state)
    return [request for gang in gangs for request in _requests_of(gang, quota)]


def kept_nodes(state: EngineState) -> set[str]:
    """The names of the nodes with room that is held, or is reserved and free already."""
    gangs = (gang for gang in state.ledger.gangs.values() if not gang.spec.quota_only)
    held = (hold.node for gang in gangs for hold in gang.held)
    active = (each for each in state.reservations.of_nodes.values() if each.is_active)
    nodes = (*held, *(node for each in active for node in each.nodes))
    return {node.name for node in nodes}.union(*(each.gpus for each in state.calendar.allotments))


def _may_lack_nodes(gang: GangState) -> bool:
    """A limit may be in the way only because the cluster is too small for a guarantee."""
    if not (reason := gang.reason) or gang.fault or gang.spec.quota_only:
        return False
    return reason.more_nodes_would_help or isinstance(reason, OverQuota | NeverInQuota)


def _step_of(gang: GangState) -> Step:
    position = gang.wants[0].position
    return Step.GROW if position.is_growth else position.step


def _requests_of(gang: GangState, quota: "_QuotaLeft") -> Iterator[NodeRequest]:
    step, outgrows = _step_of(gang), isinstance(gang.reason, NeverFits | TooLarge | NeedsNodes)
    if step is Step.GROW:
        pods = [pod for each in gang.wants for pod in _elastic_pods(gang, each, quota)]
        if pods:
            yield NodeRequest(gang.key, tuple(pods), is_whole=False)
        return
    for request in gang.wants:
        pods = [pod for batch in request.batches for pod in batch.pods]
        # A running gang's missing pods are charged already, as holds.
        if barred := () if step is Step.REPAIR else quota.take(request):
            pods = [_kept_off(pod, barred) for pod in pods]
        if barred is not None:
            yield NodeRequest(gang.key, tuple(pods), outgrows_cluster=outgrows)
            return


def _elastic_pods(gang: GangState, one: Request, quota: "_QuotaLeft") -> Iterator[Pod]:
    """As many of the pods that are like the request's one as the quota would bear."""
    placed = one.batches[0].pods[0]
    shape = gang.members.unplaced.get(placed.uid, placed).shape
    for pod in gang.placeable(math.inf):
        if pod.shape == shape:
            if (barred := quota.take(one)) is None:
                return
            yield _kept_off(replace(pod, shape=placed.shape), barred)


def _kept_off(pod: Pod, models: tuple[str, ...]) -> Pod:
    if not (models and (choice := pod.shape.nodes.gpus)):
        return pod
    shunned = (*choice.shunned, *(f"-{model.upper()}-" for model in models))
    rules = replace(pod.shape.nodes, gpus=replace(choice, shunned=shunned))
    return replace(pod, shape=intern(replace(pod.shape, nodes=rules)))


class _QuotaLeft:
    """What the limits would have room for on a grown cluster, less what has been asked for."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._asked: Counter[tuple[Account, str]] = Counter()
        self._limits: dict[Account, Charge] = {}

    def take(self, request: Request) -> tuple[str, ...] | None:
        """Count the request. Returns the GPU models that it must avoid, or None if it is over."""
        account, charge = request.user_account, request.charge
        if not account.limited:
            return ()
        if not self._has_room(account, charge):
            return None
        gpus = charge.get(GPU, 0)
        capped = sorted(filter(None, map(model_of, account.limited))) if gpus else []
        full = tuple(m for m in capped if not self._has_room(account, {model_meter(m): gpus}))
        if capped and (models := self._models(request, capped)):
            if not (model := next((each for each in models if each not in full), None)):
                return None
            charge = {**charge, model_meter(model): gpus}
        for meter in account.limited.intersection(charge):
            self._asked.update({(each, meter): charge[meter] for each in account.bounds})
        return full

    def _has_room(self, user_account: Account, charge: Charge) -> bool:
        return all(
            account.load(meter) + self._asked[account, meter] + charge[meter] <= limit
            for account in user_account.bounds[:-1]
            for meter, limit in self._limits_of(account).items()
            if meter in charge
        )

    def _models(self, request: Request, capped: list[str]) -> list[str]:
        """The models that the pods could get, as far as nodes, pools or their own wishes tell."""
        cluster = self._state.capacity.grown() or self._state.cluster
        rules = [batch.shape.nodes for batch in request.batches if batch.shape.uses_gpus]
        found = [model for each in rules for model in cluster.node_filters.models(each)]
        choices = [each.gpus for each in rules if each.gpus and each.gpus.wanted]
        return found or [model for model in capped if any(c.accepts(model) for c in choices)]

    def _limits_of(self, account: Account) -> Charge:
        if account.user or not account.queue.borrowing_limit or self._state.capacity.grown():
            return account.limits
        if account not in self._limits:
            guarantee = self._whole_guarantees.get(account.name, {})
            self._limits[account] = account.limits_with(guarantee)
        return self._limits[account]

    @cached_property
    def _whole_guarantees(self) -> dict[str, Charge]:
        """The guarantees as they are declared, and not cut down to the nodes that exist."""
        return ValidatedTree(self._state.queues.declared, lambda _: ENDLESS).guarantees
