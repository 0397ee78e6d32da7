"""The pod that a template will become, once admission has had its say."""

from collections import Counter

from msgspec.structs import replace

from gangline.dialects.core.amendments import Amendment
from gangline.dialects.core.nodes import SLICE_RESOURCES
from gangline.dialects.core.pod_objects import (
    Affinity,
    NodeAffinity,
    PodObject,
    PodSpec,
    TolerationSpec,
)
from gangline.dialects.core.resource_quota import limits_of
from gangline.dialects.pods.shape import Shapes
from gangline.model.quantity import ATTACHMENTS, MAX_AMOUNT, is_accelerator
from gangline.model.shape import Resources, Shape, intern, resources


def tolerating_its_resources(spec: PodSpec) -> PodSpec:
    """The spec as the plugin ExtendedResourceToleration leaves it, which managed clouds run.

    It is assumed wherever no API server tells otherwise.
    """
    sizes = filter(None, (each.resources for each in (*spec.containers, *spec.init_containers)))
    names = {name for each in sizes for name in each.limits | each.requests}
    extended = sorted(name for name in names if "/" in name and "kubernetes.io/" not in name)
    wanted = (TolerationSpec(key=each, operator="Exists", effect="NoSchedule") for each in extended)
    added = tuple(each for each in wanted if each not in spec.tolerations)
    return replace(spec, tolerations=spec.tolerations + added) if added else spec


def with_amended_rules(spec: PodSpec, amendment: Amendment | None) -> PodSpec:
    """The spec with the amendment's tolerations and choice of nodes, or with those assumed."""
    if not amendment:
        return tolerating_its_resources(spec)
    if amendment.node_affinity:
        affinity = replace(spec.affinity or Affinity(), node_affinity=amendment.node_affinity)
        spec = replace(spec, affinity=affinity)
    return replace(
        spec,
        tolerations=spec.tolerations + amendment.tolerations,
        node_selector=spec.node_selector | amendment.node_selector,
    )


def with_amended_size(shape: Shape, amendment: Amendment | None) -> Shape:
    if not (amendment and amendment.requests):
        return shape
    amounts = Counter(dict(shape.requests))
    amounts.update(amendment.requests)
    bounded = {name: min(amount, MAX_AMOUNT) for name, amount in amounts.items()}
    return intern(replace(shape, requests=resources(bounded)))


def charged_as(shape: Shape, declared: Resources) -> Shape:
    """The shape, charged for no more than was declared. Accelerators always count in full."""
    own = dict(declared)
    added = {
        name: amount - own.get(name, 0)
        for name, amount in shape.requests
        if not (is_accelerator(name) or name.startswith((ATTACHMENTS, *SLICE_RESOURCES)))
    }
    uncharged = resources(added)
    return intern(replace(shape, uncharged=uncharged)) if uncharged else shape


def amendment_between(template: PodObject, pod: PodObject) -> Amendment | None:
    """How the pod differs from its template. None if either cannot be read."""
    before, after = Shapes().read(template), Shapes().read(pod)
    if before.error or after.error:
        return None
    more = Counter(dict(after.shape.requests))
    more.subtract(dict(before.shape.requests))
    old, new = template.spec, pod.spec
    return Amendment(
        {name: amount for name, amount in sorted(more.items()) if amount},
        tuple(each for each in new.tolerations if each not in old.tolerations),
        dict(sorted(new.node_selector.items() - old.node_selector.items())),
        _node_affinity(new) if _node_affinity(new) != _node_affinity(old) else None,
        dict(limits_of(new) - limits_of(old)),
    )


def _node_affinity(spec: PodSpec) -> NodeAffinity | None:
    return spec.affinity.node_affinity if spec.affinity else None
