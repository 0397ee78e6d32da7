"""Plain requests, such as `nvidia.com/gpu: 4`, on nodes that offer their devices only to claims.

A DeviceClass's `extendedResourceName` lets its devices meet them. Such a node gets the resource,
so a pod can go there or to a node with a device plugin. The pod's claim is made as it is bound.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from gangline.dialects.core.objects import Json
from gangline.dialects.core.pod_objects import Container, PodObject, PodSpec
from gangline.dialects.core.requests import is_sidecar
from gangline.dialects.core.store import Store
from gangline.dialects.dra.objects import DEVICE_CLASS, ClassObject
from gangline.dialects.dra.selectors import Selectors, check_cost
from gangline.errors import InputError
from gangline.model.devices import PLAIN, Device, Grant
from gangline.model.facts import Node
from gangline.model.quantity import GPU, parse_amount
from gangline.model.quota import MILLI
from gangline.model.shape import resources

_MARK = "resource.kubernetes.io/extended-resource-claim"


class _Request(NamedTuple):
    """One request of a pod's claim, with the containers that get its devices."""

    resource: str
    number: int
    containers: list[str]


class PlainClaim(NamedTuple):
    """The claim for a pod's plain requests, in the form that kube-scheduler gives it."""

    manifest: Json
    status: Json
    """The pod's `extendedResourceClaimStatus`, which tells the kubelet who gets which devices."""
    grants: tuple[Grant, ...]
    """The engine's grants, under the names of this claim's requests."""


def classes_by_resource(store: Store) -> dict[str, ClassObject]:
    """The class that serves each resource: of several, the newest, and then the first by name."""
    classes = (each for each in store.all(DEVICE_CLASS) if isinstance(each, ClassObject))
    ranked = sorted(classes, key=lambda c: (-c.metadata.created, c.metadata.name), reverse=True)
    return {name: each for each in ranked if (name := each.spec.extended_resource_name)}


def with_plain_resources(node: Node, classes: Mapping[str, ClassObject]) -> Node:
    """The node with each resource that its devices serve, unless a device plugin offers it."""
    for resource, found in sorted(classes.items()):
        if not node.allocatable.get(resource) and (serving := _selected(node.devices, found)):
            node = _offering(node, resource, serving)
    return node


def claim_for(
    pod: PodObject, grants: Iterable[Grant], classes: Mapping[str, str]
) -> PlainClaim | None:
    """The claim for these grants, or None if they do not meet the pod's requests.

    `classes` names the DeviceClass of each resource that the pod asks of the node's devices.
    """
    asked = (request for resource in sorted(classes) for request in _requests(pod.spec, resource))
    named = {f"request-{number}": request for number, request in enumerate(asked)}
    takers = [(name, each.resource) for name, each in named.items() for _ in range(each.number)]
    given = sorted(each for each in grants if each.claim == PLAIN)
    if [resource for _, resource in takers] != [each.request for each in given]:
        return None
    requests = [
        {"name": name, "exactly": {"deviceClassName": classes[each.resource], "count": each.number}}
        for name, each in named.items()
    ]
    meta = pod.metadata
    # A second try finds the claim of the first by this name.
    digest = sha256(f"{meta.uid} {requests}".encode()).hexdigest()[:10]
    claim = f"{meta.name[:32].rstrip('-.')}-extended-resources-{digest}"
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
    metadata = {"name": claim, "annotations": {_MARK: "true"}}
    mappings = [
        {"containerName": container, "resourceName": each.resource, "requestName": name}
        for name, each in named.items()
        for container in each.containers
    ]
    return PlainClaim(
        {
            "metadata": metadata | {"ownerReferences": [owner | {"controller": True}]},
            "spec": {"devices": {"requests": requests}},
        },
        {"resourceClaimName": claim, "requestMappings": mappings},
        tuple(g._replace(request=name) for g, (name, _) in zip(given, takers, strict=True)),
    )


def _selected(devices: Iterable[Device], found: ClassObject) -> set[Device]:
    expressions = tuple(each.cel.expression for each in found.spec.selectors if each.cel)
    with suppress(InputError):  # A class that cannot be read offers nothing.
        check_cost(expressions)
        return set(filter(Selectors(expressions).passes, devices))
    return set()


def _offering(node: Node, resource: str, serving: set[Device]) -> Node:
    def marked(device: Device) -> Device:
        # The node's GPU resource counts the device from now on, and nothing may count twice.
        milli = 0 if resource == GPU else device.milli
        return replace(device, serves=(*device.serves, resource), milli=milli)

    if resource == GPU:
        unit = min(device.milli or MILLI for device in serving)
        slices = dict(node.slices) | {GPU: unit if unit < MILLI else 0}
        # A keeper takes its card from a device plugin.
        node = replace(node, shares_gpus=False, slices=resources(slices))
    devices = tuple(marked(each) if each in serving else each for each in node.devices)
    return replace(node, allocatable=node.allocatable | {resource: len(serving)}, devices=devices)


def _requests(spec: PodSpec, resource: str) -> Iterator[_Request]:
    """A request for each container that stays. Init containers use those of the ones after them."""

    def amount(container: Container) -> int:
        sizes = container.resources
        return parse_amount(
            resource, (sizes.limits | sizes.requests).get(resource, 0) if sizes else 0
        )

    later = [_Request(resource, amount(each), [each.name]) for each in spec.containers]
    extra = _Request(resource, 0, [])
    for container in reversed(spec.init_containers):
        lacking = amount(container)
        if is_sidecar(container):
            later.insert(0, _Request(resource, lacking, [container.name]))
            continue
        for request in later:
            if lacking > 0:
                request.containers.append(container.name)
                lacking -= request.number
        if lacking > 0:
            extra = _Request(
                resource, max(extra.number, lacking), [*extra.containers, container.name]
            )
    return (each for each in (*later, extra) if each.number)
