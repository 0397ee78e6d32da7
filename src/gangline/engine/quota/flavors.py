"""Giving pods their flavors, each of which narrows their nodes and adds meters to their charge."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache, reduce
from itertools import chain, islice, product
from operator import and_
from typing import TypeAlias

from gangline.engine.cluster.node_filters import NodeFilters
from gangline.engine.cluster.table import Mask
from gangline.model import replace
from gangline.model.facts import Pod
from gangline.model.flavors import Flavor, FlavorGroup, Menu
from gangline.model.quantity import ATTACHMENTS, GPU, MAX_AMOUNT, PODS
from gangline.model.selectors import Labels, NodeSelector, Operator, Requirement, tolerates
from gangline.model.shape import Ask, Shape, intern

Names: TypeAlias = tuple[str, ...]
Choice: TypeAlias = Mapping[str, Names]
"""The names of each role's flavors."""
_Mix: TypeAlias = tuple[Flavor, ...]
"""One flavor from each group that a pod needs."""

MOST_MIXES = 64 * 64
"""The most mixes that one pod may have: all those of two groups of Kueue's largest size."""
# So many mixes are tried though no node has them, since an autoscaler may add one.
_TRIED_UNSEEN = 24
_MOST_DISAGREEMENTS = 24


def choices(menu: Menu, pods: list[Pod], filters: NodeFilters) -> list[Choice]:
    """The ways to give a gang flavors, best first. Ways in which all roles agree come early."""
    by_role: dict[str, dict[Names, None]] = {}
    for role, shape in dict.fromkeys((pod.role, pod.shape) for pod in pods):
        mixes = _worth_trying(_mixes(menu, shape), shape, filters)
        by_role.setdefault(role, {}).update(dict.fromkeys(map(_names, mixes)))
    known = {role: set(chain.from_iterable(own)) for role, own in by_role.items()}

    def nearest(role: str, names: Names) -> Names:
        """The role's part of another's mix, such as a launcher's CPUs, or else its own first."""
        part = tuple(name for name in names if name in known[role])
        return part if part in by_role[role] else next(iter(by_role[role]))

    alike = (
        tuple(nearest(role, names) for role in by_role)
        for names in chain.from_iterable(by_role.values())
    )
    mixed = islice(product(*by_role.values()), _MOST_DISAGREEMENTS)
    return [dict(zip(by_role, each, strict=True)) for each in dict.fromkeys(chain(alike, mixed))]


def flavored(menu: Menu, pod: Pod, names: Names, node: Labels | None = None) -> Pod:
    """The pod with the named flavors or, if they do not suit it, the first that its node has."""
    shape = _named(menu, pod.shape, names)
    if not shape and node:
        offered = (each for group in _offers(menu, pod.shape) for each in group)
        on_node = (each for each in offered if all(node.get(k) == v for k, v in each.labels))
        shape = _named(menu, pod.shape, _names(tuple(on_node)))
    if not shape and (mixes := _mixes(menu, pod.shape)):
        shape = _named(menu, pod.shape, _names(mixes[0]))
    return replace(pod, shape=shape or pod.shape)


@lru_cache(maxsize=1024)
def unserved(menu: Menu, shape: Shape) -> str | None:
    """A resource that the pod requests, and can get from no flavor."""
    for resource in _requested(menu, shape):
        group = next((each for each in menu.groups if resource in each.resources), None)
        if not any(_suitable(group, shape)) if group else menu.exhaustive and resource != PODS:
            return resource
    return None


def has_too_many_mixes(menu: Menu, shape: Shape) -> bool:
    return len(_mixes(menu, shape)) > MOST_MIXES


def _worth_trying(mixes: list[_Mix], shape: Shape, filters: NodeFilters) -> list[_Mix]:
    """The mixes in order. Of many, those that no node has go last, and most are left out."""
    if len(mixes) <= _TRIED_UNSEEN:
        return mixes

    @cache
    def nodes_with(labels: tuple[tuple[str, str], ...]) -> Mask:
        return filters.selected((*shape.nodes.selectors, _selector(labels)))

    def has_nodes(mix: _Mix) -> bool:
        return bool(reduce(and_, (nodes_with(flavor.labels) for flavor in mix)).any())

    unseen = (mix for mix in mixes[:_TRIED_UNSEEN] if not has_nodes(mix))
    return [*filter(has_nodes, mixes), *unseen]


@lru_cache(maxsize=256)
def _mixes(menu: Menu, shape: Shape) -> list[_Mix]:
    """The mixes whose flavors could be on one node, best first, up to one past `MOST_MIXES`."""
    offers = _offers(menu, shape)
    mixes: list[_Mix] = [()]
    for offer in offers:
        longer = ((*mix, each) for mix in mixes for each in offer if _agrees(mix, each))
        mixes = list(islice(longer, MOST_MIXES + 1))
    # If all contradict themselves, one is still tried, so that the gang is told of its labels.
    return mixes or list(islice(product(*offers), 1))


def _agrees(mix: _Mix, flavor: Flavor) -> bool:
    own = dict(flavor.labels)
    return all(own.get(key, value) == value for each in mix for key, value in each.labels)


def _names(mix: _Mix) -> Names:
    return tuple(dict.fromkeys(flavor.name for flavor in mix))


def _groups(menu: Menu, shape: Shape) -> list[FlavorGroup]:
    requested = _requested(menu, shape)
    return [each for each in menu.groups if not each.resources.isdisjoint(requested)]


@lru_cache(maxsize=1024)
def _offers(menu: Menu, shape: Shape) -> list[list[Flavor]]:
    """The flavors that suit the pod, in each group that it needs."""
    return [list(_suitable(group, shape)) for group in _groups(menu, shape)]


@lru_cache(maxsize=8192)
def _named(menu: Menu, shape: Shape, names: Names) -> Shape | None:
    """The shape with a named flavor from each group, unless some group has none that suits."""
    mix: list[Flavor] = []
    for offer in _offers(menu, shape):
        if not (own := [flavor for flavor in offer if flavor.name in names]):
            return None
        # A flavor may be in two groups, so one that no earlier group took is preferred.
        mix.append(min(own, key=lambda flavor: flavor in mix))
    return _with(menu, shape, tuple(mix))


def _selector(labels: tuple[tuple[str, str], ...]) -> NodeSelector:
    return (tuple(Requirement(key, Operator.IN, (value,)) for key, value in labels),)


def _with(menu: Menu, shape: Shape, mix: _Mix) -> Shape:
    labels = tuple(sorted({label for flavor in mix for label in flavor.labels}))
    nodes = replace(
        shape.nodes,
        selectors=(*shape.nodes.selectors, _selector(labels)) if labels else shape.nodes.selectors,
        tolerations=shape.nodes.tolerations + tuple(t for f in mix for t in f.tolerations),
        offered=menu.nodes,
        preferences=(
            *shape.nodes.preferences,
            *(each for each in menu.preferences if each not in shape.nodes.preferences),
        ),
    )
    if nodes.gpus and any(flavor.slices for flavor in mix):
        nodes = replace(nodes, gpus=replace(nodes.gpus, slices=True))
    sources = tuple(
        (resource, flavor.name)
        for group, flavor in zip(_groups(menu, shape), mix, strict=True)
        for resource in _requested(menu, shape)
        if resource in group.resources
    )
    converted = _converted(menu, shape)
    asks = (*shape.asks, *(Ask(name, amount, amount) for name, amount in converted.items()))
    return intern(replace(shape, nodes=nodes, flavors=sources, asks=asks))


def _converted(menu: Menu, shape: Shape) -> dict[str, int]:
    """The pod's whole amount of each resource that a conversion adds to."""
    own, amounts = dict(shape.charged), dict[str, int]()
    for each in menu.conversions:
        if each.input in own and not each.input.startswith(menu.ignored):
            amount = own[each.input] * own.get(each.times, 1) * each.numerator
            kept = 0 if each.output in menu.replaced else own.get(each.output, 0)
            amount = amounts.get(each.output, kept) - (-amount // each.denominator)
            amounts[each.output] = min(amount, MAX_AMOUNT)
    return amounts


def _requested(menu: Menu, shape: Shape) -> list[str]:
    """The resources that the pod needs a flavor of.

    GPUs that were asked for in sharing resources go by those, if the menu covers any of them.
    """
    uncounted = ATTACHMENTS, *menu.ignored
    requested = [name for name, _ in shape.charged if not name.startswith(uncounted)]
    if menu.conversions or menu.replaced:
        kept = (name for name in requested if name not in menu.replaced)
        requested = [*dict.fromkeys((*kept, *_converted(menu, shape)))]
    asked = [ask.resource for ask in shape.asks if ask.requested]
    if covered := [name for name in asked if any(name in each.resources for each in menu.groups)]:
        return [*covered, *(name for name in requested if name != GPU)]
    has_part = shape.share or (shape.claims and shape.claims.milli and not shape.request(GPU))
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
