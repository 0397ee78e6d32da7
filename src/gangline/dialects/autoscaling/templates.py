"""Pod templates that ask an autoscaler for the nodes that a gang's pods could really use."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from gangline.dialects.autoscaling.models import ModelLabels
from gangline.dialects.core.nodes import GPU_PRODUCT
from gangline.dialects.core.objects import Json
from gangline.dialects.core.pod_objects import RESTRICTED
from gangline.model.facts import Pod
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.quota import MILLI
from gangline.model.selectors import (
    CLUSTER_WIDE,
    NODE_NAME,
    NodeSelector,
    PodSelector,
    Selector,
    Toleration,
    matches,
)
from gangline.model.shape import ANY_ADDRESS, NodeRules, PodTerm, Shape

SCHEDULER = "gangline-placeholder"
"""No scheduler has this name, so a placeholder is never bound."""

_SELECTED_BY = "gangline.dev/selected-by-"
# Terms that are left out only narrow the choice of nodes.
_MOST_NODE_TERMS = 64


class PodSet(NamedTuple):
    """A number of like pods."""

    template: Json
    pods: int


def speaks_for_itself(pod: Pod) -> bool:
    """Whether the pod exists, and its spec says all that it needs of a node."""
    shape, choice = pod.shape, pod.shape.nodes.gpus
    is_choosy = shape.nodes.gpu_models or (choice and (str(choice) or choice.min_mib))
    has_topology = any(term.is_locality and not term.weight for term in shape.terms)
    return bool(pod.uid) and not (shape.share or shape.flavors or is_choosy or has_topology)


def sharers_of_a_card(shape: Shape) -> int:
    """How many such pods would surely share one card, of whatever size."""
    is_free = not (shape.ports or shape.terms or shape.spreads)
    return MILLI // shape.share.milli if is_free and shape.share and shape.share.milli else 1


def pod_sets(pods: Sequence[Pod], models: ModelLabels, gang_label: str) -> list[PodSet]:
    """Templates for all of the pods, or none if some pod cannot be described.

    `gang_label` is a label value that tells this gang's placeholders from all others.
    """
    shapes = dict.fromkeys(pod.shape for pod in pods)
    # A claim can be named only from its own namespace, and without it the node would have no GPU.
    if any(shape.claims and shape.claims.milli for shape in shapes):
        return []
    selectors = dict.fromkeys(each for shape in shapes for each in _selectors_of(shape))
    kinds = Counter(
        (pod.shape, tuple(each for each in selectors if matches(each.labels, pod.labels)))
        for pod in pods
    )
    # Only the rules among the gang's own pods are kept, each under a label of its own.
    own = dict.fromkeys(each for _, selecting in kinds for each in selecting)
    labels = {each: {f"{_SELECTED_BY}{number}": gang_label} for number, each in enumerate(own)}
    sets = []
    for (shape, selecting), count in kinds.items():
        if not (node_terms := _node_terms(shape.nodes, models)):
            return []
        marks = {key: value for each in selecting for key, value in labels[each].items()}
        for together, times in _per_card(shape, count):
            spec = _spec(shape, together, node_terms, labels)
            sets.append(PodSet({"metadata": {"labels": marks}, "spec": spec}, times))
    return sets


def _selectors_of(shape: Shape) -> Iterator[PodSelector]:
    yield from (term.selector for term in _required_terms(shape))
    yield from (spread.selector for spread in shape.spreads if spread.required)


def _required_terms(shape: Shape) -> list[PodTerm]:
    """A gang that keeps to one GPU model has a term for that, whose label a new node may lack."""
    return [
        term
        for term in shape.terms
        if not term.weight and term.key != GPU_PRODUCT and not term.key.startswith(CLUSTER_WIDE)
    ]


def _per_card(shape: Shape, count: int) -> Iterable[tuple[int, int]]:
    """How many pods one placeholder stands for, and how often. Pods that share a card have one."""
    most = sharers_of_a_card(shape)
    return [each for each in ((most, count // most), (count % most, 1)) if all(each)]


def _spec(
    shape: Shape, together: int, node_terms: list[Selector], labels: dict[PodSelector, Json]
) -> Json:
    amounts = {name: together * amount for name, amount in shape.requests if _is_requestable(name)}
    if shape.share:
        amounts[GPU] = shape.share.cards
    quantities = {name: f"{n}m" if name == CPU else str(n) for name, n in amounts.items()}
    container = {
        "name": "placeholder",
        "image": "never-pulled",
        "resources": {"requests": quantities, "limits": quantities},
        "ports": [
            {"containerPort": each.port, "hostPort": each.port, "protocol": each.protocol}
            | ({} if each.address == ANY_ADDRESS else {"hostIP": each.address})
            for each in shape.ports
        ],
        "securityContext": RESTRICTED,
    }
    spreads = {
        each.key: {
            "maxSkew": each.max_skew,
            "topologyKey": each.key,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": labels[each.selector]},
        }
        for each in shape.spreads
        if each.required and each.selector in labels
    }
    return {
        "schedulerName": SCHEDULER,
        "automountServiceAccountToken": False,
        "containers": [container],
        "tolerations": [*map(_toleration, shape.nodes.tolerations)],
        "affinity": _affinity(shape, node_terms, labels),
        "topologySpreadConstraints": [*spreads.values()],
    }


def _is_requestable(name: str) -> bool:
    """The engine counts some things as resources that a container cannot ask for."""
    is_native = name in (CPU, MEMORY, "ephemeral-storage") or name.startswith("hugepages-")
    return is_native or ("/" in name and name[0].isalnum())


def _toleration(toleration: Toleration) -> Json:
    key, value = toleration.key, toleration.value
    test = {"operator": "Exists"} if value is None else {"operator": "Equal", "value": value}
    return {"key": key or "", "effect": toleration.effect or "", **test}


def _affinity(shape: Shape, node_terms: list[Selector], labels: dict[PodSelector, Json]) -> Json:
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity: Json = {}
    if all(node_terms):  # A term with no requirement lets in every node.
        affinity["nodeAffinity"] = {required: {"nodeSelectorTerms": [*map(_term, node_terms)]}}
    for term in _required_terms(shape):
        if term.selector in labels:
            rule = affinity.setdefault("podAntiAffinity" if term.anti else "podAffinity", {})
            rule.setdefault(required, []).append(
                {"topologyKey": term.key, "labelSelector": {"matchLabels": labels[term.selector]}}
            )
    return affinity


def _node_terms(rules: NodeRules, models: ModelLabels) -> list[Selector]:
    """The rules as one list of alternatives. It is empty if no node could meet them."""
    selectors: list[NodeSelector] = [*rules.selectors, *rules.volumes, *rules.devices]
    selectors += (models.selector_for(rules), (rules.offered,))
    possible = ([term for term in each if all(r.key for r in term)] for each in selectors)
    return [sum(terms, ()) for terms in islice(product(*possible), _MOST_NODE_TERMS)]


def _term(selector: Selector) -> Json:
    term: Json = {}
    for each in dict.fromkeys(selector):
        is_name = each.key == NODE_NAME
        term.setdefault("matchFields" if is_name else "matchExpressions", []).append(
            {
                "key": "metadata.name" if is_name else each.key,
                "operator": each.operator,
                "values": each.values,
            }
        )
    return term
