"""What one pod needs: resources and placement constraints."""

import math
from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gangline.model.devices import Claims
from gangline.model.quantity import GPU, PODS, format_amount
from gangline.model.selectors import (
    FAILING,
    NodeSelector,
    PodSelector,
    Requirement,
    Selector,
    Toleration,
)

Resources: TypeAlias = tuple[tuple[str, int], ...]
"""Positive amounts, sorted by resource name."""

ANY_ADDRESS = "0.0.0.0"

# The prefix of the labels that the engine itself gives to pods. No real key can begin like this.
MARK = "@gang/"

_OUTAGES = (
    "unschedulable",
    "not-ready",
    "unreachable",
    "out-of-service",
    "network-unavailable",
    "disk-pressure",
    "pid-pressure",
)
_PASSING = (*(Toleration(f"node.kubernetes.io/{each}") for each in _OUTAGES), Toleration(FAILING))


class Share(Struct, frozen=True):
    """Part of each of some GPUs: thousandths of whichever card it gets, or an amount of memory.

    A share of nothing only keeps its card from being given out whole.
    """

    milli: int = 0
    mib: int = 0
    cards: int = 1

    def of(self, card_mib: int) -> int:
        """The MiB to book on a card of this size, rounded down so that 1/n fits n times."""
        return self.mib or (self.milli and max(1, card_mib * self.milli // 1000))

    def part_of(self, card_mib: int) -> int:
        """The share in thousandths of a card of this size."""
        return self.milli or (self.mib and max(1, 1000 * self.mib // max(card_mib, self.mib)))

    def __str__(self) -> str:
        part = f"{self.mib:,} MiB" if self.mib else f"{self.milli / 1000:g}"
        return f"{part} of a GPU" if self.cards == 1 else f"{part} of each of {self.cards} GPUs"


KEEPING = Share()
"""The share of a keeper pod, which takes no memory but marks its card as shared."""


class Ask(Struct, frozen=True):
    """One of the resources in which a pod asked for its share. Queues count it; nodes do not."""

    resource: str
    requested: int
    """The amount as the pod wrote it, which is what a flavor counts."""
    held: int
    """The amount that the pod holds on all of its cards together."""
    card_milli: int = 0
    """Thousandths of a card whose MiB the pod holds besides."""

    def on(self, card_mib: int) -> int:
        return self.held + card_mib * self.card_milli // 1000


class GpuChoice(Struct, frozen=True):
    """Which GPUs a pod accepts: by model, by memory, and whole or sliced.

    A name in `wanted` or `shunned` matches a model if it occurs in the model's name, written in
    capitals with a dash at each end.
    """

    wanted: tuple[str, ...] = ()
    shunned: tuple[str, ...] = ()
    min_mib: int = 0
    slices: bool = False
    """Whether a slice of a card will do for a GPU."""

    def accepts(self, model: str) -> bool:
        name = f"-{model.upper()}-"
        is_wanted = not self.wanted or any(part in name for part in self.wanted)
        return is_wanted and not any(part in name for part in self.shunned)

    def __str__(self) -> str:
        wanted = " or ".join(part.strip("-") for part in self.wanted)
        shunned = f"other than {' and '.join(self.shunned)}" if self.shunned else ""
        return " ".join(filter(None, (wanted, shunned)))


class HostPort(Struct, frozen=True, order=True):
    """A port that a pod takes on its node."""

    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def clashes(self, other: "HostPort") -> bool:
        return (self.port, self.protocol) == (other.port, other.protocol) and (
            self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        )

    def __str__(self) -> str:
        return f"host port {self.port}/{self.protocol}"


class NodeRules(Struct, frozen=True, cache_hash=True):
    """The constraints that depend on a node alone, and not on the pods that it runs."""

    selectors: tuple[NodeSelector, ...] = ()
    volumes: tuple[NodeSelector, ...] = ()
    gpu_models: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    preferences: tuple[tuple[int, Selector], ...] = ()
    gpus: GpuChoice | None = None
    """Which GPUs the pod accepts. None if it asks for no GPUs."""
    sharing: tuple[NodeSelector, ...] = ()
    """The nodes that could hand the pod its GPU share, if only some could."""
    devices: tuple[NodeSelector, ...] = ()
    """The nodes that can reach the devices already allocated to the pod."""
    gone_by: float = math.inf
    """When the pod will be gone, so that it may use a node that is drained no earlier.

    Only the engine sets it.
    """
    features: tuple[str, ...] = ()
    """What the node must declare that it can do."""
    offered: Selector = ()
    """The nodes that the pod's queue may use. Only the engine sets it."""
    reserved: tuple[tuple[str, Requirement], ...] = ()
    """Other queues, each with what keeps the pod off its reservation. Only the engine sets it."""

    def lasting(self) -> "NodeRules":
        """A copy of these rules that ignores temporary states, such as cordons and drains."""
        return _lasting(self)

    def among(self, gpu_models: tuple[str, ...]) -> "NodeRules":
        return replace(self, gpu_models=gpu_models)


@lru_cache(maxsize=4096)
def _lasting(rules: NodeRules) -> NodeRules:
    tolerations = (*rules.tolerations, *_PASSING)
    return replace(rules, tolerations=tolerations, gone_by=-math.inf, reserved=())


class PodTerm(Struct, frozen=True, cache_hash=True):
    """A pod affinity term: run in a domain with the selected pods or, if `anti`, without them.

    A domain is the nodes that have one value of the label `key`. A term with no weight is required.
    """

    selector: PodSelector
    key: str
    anti: bool = False
    weight: int = 0

    @property
    def is_locality(self) -> bool:
        """Whether the engine made this term from one of the gang's localities."""
        return bool(self.selector.labels) and self.selector.labels[0].key.startswith(MARK)


class Spread(Struct, frozen=True):
    """Keep the number of selected pods even across the domains of the label `key`."""

    selector: PodSelector
    key: str
    max_skew: int = 1
    required: bool = True
    min_domains: int = 1
    honours_selectors: bool = True
    honours_taints: bool = False


class Shape(Struct, frozen=True, cache_hash=True):
    """What one pod needs of a node. Pods with equal shapes share the work of placing them."""

    requests: Resources = ((PODS, 1),)
    share: Share | None = None
    ports: tuple[HostPort, ...] = ()
    nodes: NodeRules = NodeRules()
    terms: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    flavors: tuple[tuple[str, str], ...] = ()
    """Resources, each with the flavor that it is taken from. Only the engine sets it."""
    claims: Claims | None = None
    asks: tuple[Ask, ...] = ()
    uncharged: Resources = ()
    """The part of `requests` that takes room on a node, and that no queue counts."""
    quota_of: "Shape | None" = None
    """If set, this shape takes no room, and is charged as that one is. Only the engine sets it."""

    @property
    def charged(self) -> Resources:
        """The requests that a queue counts."""
        if not self.uncharged:
            return self.requests
        free = dict(self.uncharged)
        return resources({name: amount - free.get(name, 0) for name, amount in self.requests})

    @property
    def flavor_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for _, name in self.flavors))

    def request(self, resource: str) -> int:
        for name, amount in self.requests:
            if name == resource:
                return amount
        return 0

    @property
    def uses_gpus(self) -> bool:
        return bool(self.share or self.request(GPU))

    def __str__(self) -> str:
        ordered = sorted(self.requests, key=lambda request: request[0] != GPU)
        parts = [format_amount(*request) for request in ordered if request[0] != PODS]
        named = (str(each) for each in (self.share, self.claims) if each)
        return ", ".join(filter(None, (*named, *parts))) or "no resources"


def quota_only(shape: Shape) -> Shape:
    """A shape that takes this one's quota, and that any node has room for."""
    anywhere = NodeRules(tolerations=(Toleration(),), gone_by=-math.inf)
    return intern(Shape((), nodes=anywhere, flavors=shape.flavors, quota_of=shape))


def resources(amounts: dict[str, int]) -> Resources:
    return tuple(sorted(item for item in amounts.items() if item[1] > 0))


@lru_cache(maxsize=4096)
def intern(shape: Shape) -> Shape:
    """Equal shapes become one object, which saves memory and makes comparing them free."""
    return shape
