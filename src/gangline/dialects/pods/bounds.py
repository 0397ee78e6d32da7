"""The most that one pod may ask. The cost of placing a pod grows with each of these counts."""

from collections.abc import Iterator

from gangline.dialects.core.limits import (
    LONGEST_NAME,
    MOST_DEVICE_CLAIMS,
    MOST_VOLUME_CLAIMS,
    at_most,
)
from gangline.dialects.core.pod_objects import PodSpec
from gangline.errors import InputError
from gangline.model.selectors import Selector
from gangline.model.shape import Shape

_MOST_TERMS = 64
_MOST_TOLERATIONS = 256
_MOST_MODELS = 64
_MOST_REQUIREMENTS = 2048
_MOST_VALUES = 20_000


def check_terms(spec: PodSpec) -> None:
    """Raise InputError unless the pod's constraints are quick to read."""
    at_most(_MOST_TOLERATIONS, spec.tolerations, "tolerations")
    affinity, terms = spec.affinity, len(spec.topology_spread_constraints)
    for rules in (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ():
        terms += len(rules.required) + len(rules.preferred) if rules else 0
    at_most(_MOST_TERMS, terms, "pod affinity terms and spread constraints")


def excess_of_claims(spec: PodSpec) -> InputError | None:
    try:
        if len(spec.volumes) > MOST_VOLUME_CLAIMS:
            claimed = [v for v in spec.volumes if v.persistent_volume_claim or v.ephemeral]
            at_most(MOST_VOLUME_CLAIMS, claimed, "volume claims")
        at_most(MOST_DEVICE_CLAIMS, spec.resource_claims, "resource claims")
    except InputError as error:
        return error
    return None


def check_shape(shape: Shape) -> None:
    """Raise InputError unless the shape is quick to test, and its numbers are Kubernetes' own."""
    rules = shape.nodes
    requirements = [each for selector in _selectors(shape) for each in selector]
    at_most(_MOST_REQUIREMENTS, requirements, "requirements in its selectors")
    scopes = (scope for term in shape.terms for scope in term.selector.scopes)
    values = sum(len(e.values) for e in requirements) + sum(len(e.names) for e in scopes)
    at_most(_MOST_VALUES, values, "values in its selectors")
    if rules.gpus:
        at_most(_MOST_MODELS, (*rules.gpus.wanted, *rules.gpus.shunned), "GPU models")
    for key in (*(each.key for each in shape.terms), *(each.key for each in shape.spreads)):
        at_most(LONGEST_NAME, key, "characters in a topologyKey")
    for weight in (*(weight for weight, _ in rules.preferences), *(t.weight for t in shape.terms)):
        _check_number("a weight", weight, 0, 100)
    for spread in shape.spreads:
        _check_number("maxSkew", spread.max_skew, 1, 2**31 - 1)
        _check_number("minDomains", spread.min_domains, 1, 2**31 - 1)


def _selectors(shape: Shape) -> Iterator[Selector]:
    for alternatives in shape.nodes.selectors:
        yield from alternatives
    yield from (selector for _, selector in shape.nodes.preferences)
    for pods in (*(t.selector for t in shape.terms), *(s.selector for s in shape.spreads)):
        yield pods.labels
        yield from (scope.selector for scope in pods.scopes)


def _check_number(name: str, number: int, least: int, most: int) -> None:
    if not least <= number <= most:
        raise InputError(f"{name} is {number}; give {least:,} to {most:,}", value=number)
