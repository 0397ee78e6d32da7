"""ResourceQuotas, and what Kubernetes counts against them for a pod."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.core.objects import (
    Fields,
    Kind,
    Metadata,
    Object,
    Quantities,
    ResourceRequirements,
)
from gangline.dialects.core.pod_objects import Container, PodObject, PodSpec
from gangline.dialects.core.requests import pod_requests
from gangline.errors import InputError
from gangline.model.quantity import CPU, MEMORY, PODS, parse_amount

Amounts: TypeAlias = Counter[tuple[str, str]]
"""Amounts by the name of a ResourceQuota and a key in its `hard`."""

_REQUESTS, _LIMITS = "requests.", "limits."
_STANDARD = (CPU, MEMORY, "ephemeral-storage")


class Scope(Fields):
    """One of the `matchExpressions` of a ResourceQuota's `scopeSelector`."""

    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Fields):
    """A ResourceQuota's `spec.scopeSelector`."""

    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Fields):
    """A ResourceQuota's `spec`."""

    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = field(default_factory=ScopeSelector)


class QuotaStatus(Fields):
    """A ResourceQuota's `status`."""

    used: Quantities = {}


class QuotaObject(Object):
    """A ResourceQuota."""

    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)

    def read(self, quantities: Quantities) -> Amounts:
        """The quota's `hard` or `used`, as amounts. May raise InputError."""
        return Counter(
            {
                (self.metadata.name, key): parse_amount(resource_of(key), quantity)
                for key, quantity in quantities.items()
            }
        )

    def covers(self, pod: PodSpec) -> bool:
        scopes = (Scope(scope_name=name) for name in self.spec.scopes)
        return all(_is_in(s, pod) for s in (*scopes, *self.spec.scope_selector.match_expressions))


RESOURCE_QUOTA = Kind(
    "v1", "ResourceQuota", "resourcequotas", QuotaObject, optional=True, is_extra=True
)


def resource_of(key: str) -> str:
    return key.removeprefix(_REQUESTS).removeprefix(_LIMITS)


def charge_of(pod: PodSpec, quotas: Iterable[QuotaObject]) -> Amounts:
    """What the pod counts against each quota. Nothing, if its size cannot be read."""
    with suppress(InputError):
        requests, limits = (
            dict(pod_requests(PodObject(metadata=Metadata(), spec=each)))
            for each in (pod, _by_limits(pod))
        )
        return charge_for(requests, limits, (each for each in quotas if each.covers(pod)))
    return Counter()


def limits_of(pod: PodSpec) -> Counter[str]:
    """The pod's limits that a quota can count. Empty, if they cannot be read."""
    with suppress(InputError):
        limits = pod_requests(PodObject(metadata=Metadata(), spec=_by_limits(pod)))
        return Counter({name: amount for name, amount in limits if name in _STANDARD})
    return Counter()


def charge_for(
    requests: Mapping[str, int], limits: Mapping[str, int], quotas: Iterable[QuotaObject]
) -> Amounts:
    # The loop is over the pod's keys, since a quota may have thousands and is asked of every pod.
    amounts = _by_quota_key(requests, limits)
    found = {
        (quota.metadata.name, key): amount
        for quota in quotas
        for key, amount in amounts.items()
        if key in quota.spec.hard
    }
    return +Counter(found)


def _by_quota_key(requests: Mapping[str, int], limits: Mapping[str, int]) -> dict[str, int]:
    """The pod's amounts, under every key by which a quota can limit them."""
    amounts = {_LIMITS + name: limits.get(name, 0) for name in _STANDARD}
    amounts |= dict.fromkeys((PODS, "count/pods"), requests.get(PODS, 0))
    for name, amount in requests.items():
        amounts[_REQUESTS + name] = amount
        # Kubernetes limits an extended resource only under `requests.`.
        if name in _STANDARD or name.startswith("hugepages-"):
            amounts[name] = amount
    return amounts


def _by_limits(pod: PodSpec) -> PodSpec:
    """The pod as if it requested its limits, since those add up by the same rules."""

    def limits(resources: ResourceRequirements | None) -> ResourceRequirements | None:
        return resources and ResourceRequirements(requests=resources.limits)

    def limited(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(each, resources=limits(each.resources)) for each in containers)

    return replace(
        pod,
        containers=limited(pod.containers),
        init_containers=limited(pod.init_containers),
        resources=limits(pod.resources),
    )


def _is_in(scope: Scope, pod: PodSpec) -> bool:
    """Whether the pod is in the scope. It is in none that is not known here."""
    name = pod.priority_class_name
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (pod.active_deadline_seconds is not None) == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            sizes = (pod.resources, *(c.resources for c in (*pod.containers, *pod.init_containers)))
            asks = any({CPU, MEMORY} & {*each.requests, *each.limits} for each in sizes if each)
            return asks == (scope.scope_name == "NotBestEffort")
        case "PriorityClass" if scope.operator in ("In", "NotIn"):
            return (name in scope.values) == (scope.operator == "In")
        case "PriorityClass":
            return bool(name) == (scope.operator == "Exists")
    return False
