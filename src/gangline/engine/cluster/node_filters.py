"""Which nodes a pod may use, and which it prefers, whatever runs on them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from gangline.engine.cluster.table import Domains, Ints, Mask, Table
from gangline.model.cards import OUTAGES
from gangline.model.decisions import CardState
from gangline.model.quantity import GPU
from gangline.model.reasons import Cause
from gangline.model.selectors import (
    CORDON,
    Effect,
    NodeSelector,
    Operator,
    Requirement,
    Selector,
    Taint,
    Toleration,
    tolerates,
)
from gangline.model.shape import NodeRules

# kube-scheduler's default plugin weights, so that preferences trade off as users know them to.
_TAINT_WEIGHT = 3
_NODE_AFFINITY_WEIGHT = 2

_CACHE_SIZE = 2048
_VALUES_SHOWN = 8
_PLAIN_GPUS = "GPUs for pods with no claim, since no DeviceClass has their extendedResourceName"

_CAUSES = {
    CardState.NOT_READY: Cause.UNWELL,
    CardState.FAILED: Cause.FAILING,
    CardState.CORDONED: Cause.CORDON,
    CardState.DRAINING: Cause.REMOVAL,
}
# A reason names any other taint that makes a node not ready, as kubectl may show it as Ready.
_PLAINLY_NOT_READY = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_GRAVER_THAN_A_CORDON = (Cause.NOT_READY, Cause.UNWELL, Cause.FAILING)

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Check(NamedTuple):
    """One rule's verdict on every node. Placing and explaining read the same checks."""

    cause: Cause
    subject: str
    passes: Mask


class NodeFilters:
    """Cached masks and scores for one table. Callers must not write to the arrays."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._allowed: dict[NodeRules, Mask] = {}
        self._preferred: dict[NodeRules, Ints | None] = {}
        self._models: dict[NodeRules, tuple[str, ...]] = {}
        self._satisfying: dict[Requirement, Mask] = {}

    def allowed(self, rules: NodeRules) -> Mask:
        mask = self._allowed.get(rules)
        return _cached(self._allowed, rules, self._find_allowed) if mask is None else mask

    def preference(self, rules: NodeRules) -> Ints | None:
        """A score for each node, the higher the better. None if the pod likes all alike."""
        return _cached(self._preferred, rules, self._find_preference)

    def models(self, rules: NodeRules) -> tuple[str, ...]:
        """The GPU models of the nodes that the rules allow, in service or not."""
        return _cached(self._models, rules, self._find_models)

    def checks(self, rules: NodeRules) -> Iterator[Check]:
        table = self._table
        if rules.selectors:
            yield Check(Cause.SELECTOR, "", self.selected(rules.selectors))
        for each in rules.offered:
            values = ", ".join(each.values[:_VALUES_SHOWN]) + "..." * bool(
                each.values[_VALUES_SHOWN:]
            )
            rule = f"{each.key} {each.operator} {values}".strip()
            yield Check(Cause.QUEUE, rule, self._matching((each,)))
        if rules.gpu_models:
            models = rules.gpu_models
            yield Check(Cause.GPU_MODEL, " or ".join(models), table.has_model(models))
        if choice := rules.gpus:
            models = tuple(filter(choice.accepts, table.gpu_models.names))
            if choice.wanted or choice.shunned:
                yield Check(Cause.GPU_MODEL, str(choice), table.has_model(models))
            if choice.min_mib:
                yield Check(
                    Cause.GPU_MEMORY, f"{choice.min_mib:,}", table.card_mib >= choice.min_mib
                )
            if not choice.slices and GPU in table.thinnest_slices:
                yield Check(Cause.SLICED, "", ~table.is_sliced)
            if not choice.slices and table.offers_only_to_claims.any():
                yield Check(Cause.RESOURCE, _PLAIN_GPUS, ~table.offers_only_to_claims)
        # Where no node declares anything, the cluster is too old to say what its nodes can do.
        for feature in rules.features if rules.features and table.features else ():
            yield Check(Cause.RESOURCE, f"the declared feature {feature}", table.declares(feature))
        if rules.sharing:
            yield Check(Cause.UNPREPARED, "", self.selected(rules.sharing))
        if rules.devices:
            yield Check(Cause.DEVICE, "", self.selected(rules.devices))
        if rules.volumes:
            yield Check(Cause.VOLUME, "", self.selected(rules.volumes))
        tainted = list(self.taint_checks(rules.tolerations))
        yield from (check for check in tainted if check.cause in _GRAVER_THAN_A_CORDON)
        if not tolerates(rules.tolerations, CORDON):
            yield Check(Cause.CORDON, "", ~table.cordoned)
        if table.closings:
            yield Check(Cause.DRAINING, "", table.closes >= rules.gone_by)
        for queue, requirement in rules.reserved:
            yield Check(Cause.RESERVED, queue, self._matching((requirement,)))
        yield from (check for check in tainted if check.cause not in _GRAVER_THAN_A_CORDON)

    def taint_checks(self, tolerations: tuple[Toleration, ...]) -> Iterator[Check]:
        for taint, rows in self._table.taints:
            if taint.effect is not Effect.PREFER_NO_SCHEDULE and not tolerates(tolerations, taint):
                passes = self._table.everywhere()
                passes[rows] = False
                yield Check(*_cause_of(taint), passes)

    def selected(self, selectors: tuple[NodeSelector, ...]) -> Mask:
        mask = self._table.everywhere()
        for alternatives in selectors:
            some = ~self._table.everywhere()
            for selector in alternatives:
                some |= self._matching(selector)
            mask &= some
        return mask

    def _find_allowed(self, rules: NodeRules) -> Mask:
        mask = self._table.everywhere()
        for check in self.checks(rules):
            mask &= check.passes
        return mask

    def _find_models(self, rules: NodeRules) -> tuple[str, ...]:
        models = self._table.gpu_models
        ids = np.unique(models.ids[self.allowed(rules.lasting()) & self._table.has_gpus]).tolist()
        return tuple(sorted(name for name, number in models.names.items() if number in ids))

    def _find_preference(self, rules: NodeRules) -> Ints | None:
        weights = np.zeros(self._table.size, np.int64)
        for weight, selector in rules.preferences:
            weights += weight * self._matching(selector)
        taints = np.zeros(self._table.size, np.int64)
        for taint, rows in self._table.taints:
            if taint.effect is Effect.PREFER_NO_SCHEDULE:
                taints[rows] += not tolerates(rules.tolerations, taint)
        score = _NODE_AFFINITY_WEIGHT * percent(weights) - _TAINT_WEIGHT * percent(taints)
        return score if score.any() else None

    def _matching(self, selector: Selector) -> Mask:
        mask = self._table.everywhere()
        for requirement in selector:
            mask &= _cached(self._satisfying, requirement, self._find_satisfying)
        return mask

    def _find_satisfying(self, requirement: Requirement) -> Mask:
        passes = _pick(self._table.domains(requirement.key), requirement)
        if rows := self._table.implied.get(requirement.key):
            passes[rows] = requirement.accepts(None)
        return passes


def percent(scores: Ints) -> Ints:
    """Stretch scores over 0 to 100."""
    if not scores.size:
        return scores
    lifted: Ints = scores - scores.min()
    return 100 * lifted // max(int(lifted.max()), 1)


def _cause_of(taint: Taint) -> tuple[Cause, str]:
    """A taint that stands for an outage goes by the node's state, as `gangline nodes` shows it."""
    if not (state := OUTAGES.get(taint.key)):
        return Cause.TAINT, str(taint)
    if taint.key in _PLAINLY_NOT_READY:
        return Cause.NOT_READY, ""
    return _CAUSES[state], taint.key if state is CardState.NOT_READY else ""


def _cached(cache: dict[_Key, _Value], key: _Key, find: Callable[[_Key], _Value]) -> _Value:
    """Look a value up, or find it. `lru_cache` on a method would keep old tables alive."""
    if key not in cache:
        if len(cache) == _CACHE_SIZE:
            del cache[next(iter(cache))]
        cache[key] = find(key)
    return cache[key]


def _pick(domains: Domains, requirement: Requirement) -> Mask:
    """Judge each distinct value once. The last verdict is for nodes that have none."""
    names, unlisted = domains.names, requirement.accepts(None)
    if requirement.operator in (Operator.IN, Operator.NOT_IN):
        verdicts = np.full(len(names) + 1, unlisted)
        verdicts[[names[value] for value in requirement.values if value in names]] = not unlisted
    else:
        verdicts = np.array([*map(requirement.accepts, names), unlisted])
    return verdicts[domains.ids]
