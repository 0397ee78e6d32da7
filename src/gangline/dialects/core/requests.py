"""A pod's size, as the kubelet computes it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from heapq import nsmallest
from typing import TypeAlias

from gangline.dialects.core import keys
from gangline.dialects.core.limits import MOST_RESOURCES, at_most
from gangline.dialects.core.objects import Quantities, ResourceRequirements, find_condition
from gangline.dialects.core.pod_objects import (
    Container,
    ContainerStatus,
    PodObject,
    PodSpec,
    PodStatus,
)
from gangline.errors import InputError
from gangline.model.quantity import CPU, GPU, MEMORY, PODS, parse_milli, to_amount
from gangline.model.shape import ANY_ADDRESS, HostPort, Resources, resources

_Milli: TypeAlias = dict[str, int]

_RESIZE = "PodResizePending"
_UNSIZED = PodStatus()
_MOST_CONTAINERS = 256
_MOST_PORTS = 256


def pod_requests(pod: PodObject) -> Resources:
    """The most that the pod needs at any moment, from its first init container on."""
    spec, status = pod.spec, pod.status
    at_most(_MOST_CONTAINERS, (*spec.containers, *spec.init_containers), "containers")
    at_most(MOST_RESOURCES, {name for each in sizes_in(spec) for name in each}, "resources")
    actual = {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}
    resize = find_condition(status.conditions, _RESIZE) if actual else None
    refused = resize is not None and resize.reason == "Infeasible"

    running: _Milli = {}
    peak: _Milli = {}
    for container in spec.init_containers:
        if is_sidecar(container):
            _add(running, _running_requests(container, actual.get(container.name), refused))
        else:
            step = _declared(container.resources)
            _add(step, running)
            _raise(peak, step)
    for container in spec.containers:
        _add(running, _running_requests(container, actual.get(container.name), refused))
    _raise(peak, running)

    if spec.resources:
        for resource, milli in _declared(spec.resources).items():
            # A pod-level limit stands in for the request only where no container makes one.
            overrides = resource in spec.resources.requests or resource not in peak
            if (resource in (CPU, MEMORY) and overrides) or resource.startswith("hugepages-"):
                peak[resource] = milli
    _add(peak, _milli(spec.overhead))
    if peak.get(GPU, 0) % 1000:
        part = f"{peak[GPU] / 1000:g}"
        raise InputError(
            f"{GPU} is {part}; give a whole number, or use {keys.GPU_FRACTION}", value=part
        )
    amounts = {resource: to_amount(resource, peak[resource]) for resource in foremost(peak)}
    return resources(amounts | {PODS: 1})


def rough_requests(pod: PodObject) -> Resources:
    """All that a pod's containers ask for in sum, for a pod whose size cannot be worked out."""
    total = {PODS: 1000}
    for amounts in sizes_in(pod.spec):
        for resource, quantity in amounts.items():
            with suppress(InputError):
                _add(total, {resource: parse_milli(quantity)})
    return resources({name: to_amount(name, total[name]) for name in foremost(total)})


def sizes_in(spec: PodSpec) -> list[Quantities]:
    sizes = (spec.resources, *(c.resources for c in (*spec.containers, *spec.init_containers)))
    return [spec.overhead, *(each.limits | each.requests for each in sizes if each)]


def foremost(names: Collection[str], most: int = MOST_RESOURCES) -> Collection[str]:
    """The resources that count, of an object that cannot be refused for having too many."""
    if len(names) <= most:
        return names

    def obscurity(name: str) -> tuple[object, ...]:
        return (
            name not in (CPU, MEMORY, PODS, GPU),
            not name.startswith("nvidia.com/"),
            len(name),
            name,
        )

    return nsmallest(most, names, key=obscurity)


def resizing(status: PodStatus) -> PodStatus:
    """The part of a status that bears on the pod's size."""
    if not (containers := (*status.container_statuses, *status.init_container_statuses)):
        return _UNSIZED
    resize = find_condition(status.conditions, _RESIZE)
    sizes = (
        ContainerStatus(
            name=s.name, resources=s.resources, allocated_resources=s.allocated_resources
        )
        for s in containers
    )
    return PodStatus(conditions=(resize,) if resize else (), container_statuses=tuple(sizes))


def read_floor(amounts: Quantities) -> Resources:
    """A pod group's `minResources`, without the ResourceQuota keys that some operators add."""
    quota_only = ("requests.", "limits.", "count/")
    wanted = {name: amount for name, amount in amounts.items() if not name.startswith(quota_only)}
    at_most(MOST_RESOURCES, wanted, "resources")
    return resources({name: to_amount(name, milli) for name, milli in _milli(wanted).items()})


def host_ports(pod: PodObject) -> tuple[HostPort, ...]:
    spec = pod.spec
    ports = {
        HostPort(number, port.protocol, port.host_ip or ANY_ADDRESS)
        for container in (*spec.containers, *filter(is_sidecar, spec.init_containers))
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    }
    at_most(_MOST_PORTS, ports, "host ports")
    return tuple(sorted(ports))


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def _running_requests(
    container: Container, actual: ContainerStatus | None, refused: bool
) -> _Milli:
    """A container's requests. In a resize the larger size counts, unless the new was refused."""
    if not actual or not actual.resources:
        return _declared(container.resources)
    requests = {} if refused else _declared(container.resources)
    _raise(requests, _milli(actual.resources.requests))
    _raise(requests, _milli(actual.allocated_resources))
    return requests


def _declared(requirements: ResourceRequirements | None) -> _Milli:
    """The requests as the API server would default them: a limit stands in for a missing one."""
    return _milli(requirements.limits | requirements.requests) if requirements else {}


def _milli(quantities: Quantities) -> _Milli:
    return {resource: parse_milli(quantity) for resource, quantity in quantities.items()}


def _add(total: _Milli, more: Mapping[str, int]) -> None:
    for resource, milli in more.items():
        total[resource] = total.get(resource, 0) + milli


def _raise(peak: _Milli, other: Mapping[str, int]) -> None:
    """Raise each amount in `peak` to at least that in `other`."""
    for resource, milli in other.items():
        peak[resource] = max(peak.get(resource, 0), milli)
