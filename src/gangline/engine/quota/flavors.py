"""Giving pods their flavors, each of which narrows their nodes and adds meters to their charge."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain, islice, product
from typing import TypeAlias

from gangline.model import replace
from gangline.model.facts import Pod
from gangline.model.flavors import Flavor, FlavorGroup, Menu
from gangline.model.quantity import ATTACHMENTS, GPU, PODS
from gangline.model.selectors import Labels, Operator, Requirement, tolerates
from gangline.model.shape import Shape, intern

Choice: TypeAlias = Mapping[str, tuple[str, ...]]
"""The names of each role's flavors."""

_MOST_CHOICES = 24


def choices(menu: Menu, pods: list[Pod]) -> list[Choice]:
    """The ways to give a gang flavors, best first. Ways in which all roles agree come early."""
    by_role: dict[str, dict[tuple[str, ...], None]] = {}
    for role, shape in dict.fromkeys((pod.role, pod.shape) for pod in pods):
        by_role.setdefault(role, {}).update(dict.fromkeys(_variants(menu, shape)))
    alike = (
        tuple(names if names in own else next(iter(own)) for own in by_role.values())
        for names in chain.from_iterable(by_role.values())
    )
    mixed = islice(product(*by_role.values()), _MOST_CHOICES)
    return [dict(zip(by_role, each, strict=True)) for each in dict.fromkeys(chain(alike, mixed))]


def flavored(menu: Menu, pod: Pod, names: tuple[str, ...], node: Labels | None = None) -> Pod:
    """The pod with the named flavors or, if they do not suit it, the first that its node has."""
    variants = _variants(menu, pod.shape)
    shape = variants.get(names) or next(
        (
            variant
            for own, variant in variants.items()
            if (names and set(own) <= set(names)) or (node and _is_on(menu, own, node))
        ),
        next(iter(variants.values()), pod.shape),
    )
    return replace(pod, shape=shape)


@lru_cache(maxsize=1024)
def unserved(menu: Menu, shape: Shape) -> str | None:
    """A resource that the pod requests, and can get from no flavor."""
    for resource in _requested(shape):
        group = next((each for each in menu.groups if resource in each.resources), None)
        if not any(_suitable(group, shape)) if group else menu.exhaustive and resource != PODS:
            return resource
    return None


@lru_cache(maxsize=1024)
def _variants(menu: Menu, shape: Shape) -> dict[tuple[str, ...], Shape]:
    groups = [each for each in menu.groups if not each.resources.isdisjoint(_requested(shape))]
    ways = islice(product(*(_suitable(group, shape) for group in groups)), _MOST_CHOICES)
    variants = (_with(shape, groups, flavors) for flavors in ways)
    return {variant.flavor_names: variant for variant in variants}


def _with(shape: Shape, groups: list[FlavorGroup], flavors: tuple[Flavor, ...]) -> Shape:
    labels = sorted({label for flavor in flavors for label in flavor.labels})
    selector = tuple(Requirement(key, Operator.IN, (value,)) for key, value in labels)
    nodes = replace(
        shape.nodes,
        selectors=(*shape.nodes.selectors, (selector,)) if labels else shape.nodes.selectors,
        tolerations=shape.nodes.tolerations + tuple(t for f in flavors for t in f.tolerations),
    )
    sources = tuple(
        (resource, flavor.name)
        for group, flavor in zip(groups, flavors, strict=True)
        for resource in _requested(shape)
        if resource in group.resources
    )
    return intern(replace(shape, nodes=nodes, flavors=sources))


def _requested(shape: Shape) -> list[str]:
    has_part = shape.share or (shape.claims and shape.claims.milli and not shape.request(GPU))
    requested = [name for name, _ in shape.requests if not name.startswith(ATTACHMENTS)]
    return [GPU, *requested] if has_part else requested


def _suitable(group: FlavorGroup, shape: Shape) -> Iterator[Flavor]:
    for flavor in group.flavors:
        labels, tolerations = dict(flavor.labels), shape.nodes.tolerations + flavor.tolerations
        agrees = all(
            any(all(r.accepts(labels[r.key]) for r in each if r.key in labels) for each in either)
            for either in shape.nodes.selectors
        )
        if agrees and all(tolerates(tolerations, taint) for taint in flavor.taints):
            yield flavor


def _is_on(menu: Menu, names: tuple[str, ...], node: Labels) -> bool:
    flavors = (each for group in menu.groups for each in group.flavors if each.name in names)
    return all(node.get(key) == value for flavor in flavors for key, value in flavor.labels)
