"""A pod's placement constraints, with Kubernetes' defaults and corner cases made explicit."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import lru_cache

from msgspec.structs import replace

from gangline.dialects.core.features import features_needed
from gangline.dialects.core.objects import (
    Expression,
    LabelSelector,
    Metadata,
    NodeSelectorTerm,
    NodeSelectorTerms,
)
from gangline.dialects.core.parsing import choose
from gangline.dialects.core.pod_objects import AffinityTerm, PodObject, PodSpec
from gangline.model.selectors import (
    NODE_NAME,
    NOTHING,
    Effect,
    NodeSelector,
    Operator,
    PodSelector,
    Requirement,
    Scope,
    Selector,
    Toleration,
)
from gangline.model.shape import NodeRules, PodTerm, Spread


class _Comparison(StrEnum):
    """A toleration's `operator`."""

    EQUAL = "Equal"
    EXISTS = "Exists"


class _Unsatisfiable(StrEnum):
    """A topology spread constraint's `whenUnsatisfiable`."""

    REFUSE = "DoNotSchedule"
    ALLOW = "ScheduleAnyway"


def node_rules(spec: PodSpec) -> NodeRules:
    selectors: list[NodeSelector] = [(_equal_to(spec.node_selector),)] if spec.node_selector else []
    affinity = spec.affinity.node_affinity if spec.affinity else None
    if affinity and affinity.required:
        selectors.append(node_selector(affinity.required))
    preferred = affinity.preferred if affinity else ()
    preferences = [
        (each.weight, selector) for each in preferred if (selector := _node_term(each.preference))
    ]
    tolerations = [_toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations]
    return NodeRules(
        selectors=tuple(selectors),
        tolerations=tuple(tolerations),
        preferences=tuple(preferences),
        features=tuple(features_needed(spec)),
    )


def node_selector(terms: NodeSelectorTerms) -> NodeSelector:
    """The terms as alternatives. An empty term selects no node, unlike an empty label selector."""
    return tuple(filter(None, map(_node_term, terms.node_selector_terms)))


def pod_terms(pod: PodObject) -> tuple[PodTerm, ...]:
    affinity, meta = pod.spec.affinity, pod.metadata
    if not affinity:
        return ()
    terms: list[PodTerm] = []
    for rules, anti in ((affinity.pod_affinity, False), (affinity.pod_anti_affinity, True)):
        if rules:
            required = [_pod_term(term, meta, anti) for term in rules.required]
            terms += required if anti else _all_at_once(required)
            terms += [
                replace(_pod_term(each.pod_affinity_term, meta, anti), weight=each.weight)
                for each in rules.preferred
                if each.weight > 0
            ]
    return tuple(terms)


def spreads(pod: PodObject) -> Iterator[Spread]:
    meta = pod.metadata
    for each in pod.spec.topology_spread_constraints:
        labels = label_selector(each.label_selector)
        labels += _like_own(meta, each.match_label_keys, Operator.IN)
        # kube-scheduler counts no pod for an empty selector here.
        selector = PodSelector(
            _tidy(labels) or NOTHING, (Scope((meta.namespace,)),), counts_terminating=False
        )
        yield Spread(
            selector,
            each.topology_key,
            each.max_skew,
            required=choose(_Unsatisfiable, each.when_unsatisfiable) is _Unsatisfiable.REFUSE,
            min_domains=max(1, each.min_domains),
            honours_selectors=each.node_affinity_policy == "Honor",
            honours_taints=each.node_taints_policy == "Honor",
        )


@lru_cache(maxsize=1024)
def _toleration(key: str, operator: str, value: str, effect: str) -> Toleration:
    any_value = choose(_Comparison, operator or "Equal") is _Comparison.EXISTS
    return Toleration(
        key or None, None if any_value else value, choose(Effect, effect) if effect else None
    )


def _all_at_once(terms: list[PodTerm]) -> list[PodTerm]:
    """Give each term the selectors of all: required affinity needs one pod that all select."""
    labels = _tidy(requirement for term in terms for requirement in term.selector.labels)
    scopes = dict.fromkeys(scope for term in terms for scope in term.selector.scopes)
    return [replace(term, selector=PodSelector(labels, tuple(scopes))) for term in terms]


def _pod_term(term: AffinityTerm, meta: Metadata, anti: bool) -> PodTerm:
    labels = label_selector(term.label_selector)
    labels += _like_own(meta, term.match_label_keys, Operator.IN)
    labels += _like_own(meta, term.mismatch_label_keys, Operator.NOT_IN)
    if term.namespaces or term.namespace_selector:
        scope = Scope(term.namespaces, label_selector(term.namespace_selector))
    else:
        scope = Scope((meta.namespace,))
    return PodTerm(PodSelector(_tidy(labels), (scope,)), term.topology_key, anti)


def _like_own(meta: Metadata, keys: tuple[str, ...], operator: Operator) -> Selector:
    """Requirements that compare these label keys with the pod's own values."""
    return tuple(Requirement(k, operator, (meta.labels[k],)) for k in keys if k in meta.labels)


def label_selector(selector: LabelSelector | None) -> Selector:
    if selector is None:
        return NOTHING
    return _equal_to(selector.match_labels) + tuple(map(_requirement, selector.match_expressions))


def _node_term(term: NodeSelectorTerm) -> Selector:
    names = [replace(_requirement(field), key=NODE_NAME) for field in term.match_fields]
    return (*map(_requirement, term.match_expressions), *names)


def _equal_to(labels: dict[str, str]) -> Selector:
    return tuple(Requirement(key, Operator.IN, (value,)) for key, value in sorted(labels.items()))


def _requirement(expression: Expression) -> Requirement:
    return Requirement(expression.key, choose(Operator, expression.operator), expression.values)


def _tidy(requirements: Iterable[Requirement]) -> Selector:
    """Sort and deduplicate, so that selectors that mean the same are equal and counted once."""
    return tuple(sorted(set(requirements)))
