"""What one pod needs: resources and placement constraints."""

import math
from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gangline.model.devices import Claims
from gangline.model.quantity import GPU, PODS, format_amount
from gangline.model.selectors import FAILING, NodeSelector, PodSelector, Selector, Toleration

Resources: TypeAlias = tuple[tuple[str, int], ...]
"""Positive amounts, sorted by resource name."""

ANY_ADDRESS = "0.0.0.0"

# Starts the labels that the engine itself gives to pods. No real key can be spelled like this.
MARK = "@gang/"

_OUTAGES = ("unschedulable", "not-ready", "unreachable")
_PASSING = (*(Toleration(f"node.kubernetes.io/{each}") for each in _OUTAGES), Toleration(FAILING))


class Share(Struct, frozen=True):
    """Part of each of some GPUs: thousandths of whichever card it gets, or an amount of memory.

    A share of nothing only keeps its card from being given out whole.
    """

    milli: int = 0
    mib: int = 0
    cards: int = 1

    def of(self, card_mib: int) -> int:
        """The MiB to book. Rounding down lets shares that add up to one fill a card."""
        return self.mib or (self.milli and max(1, card_mib * self.milli // 1000))

    def part_of(self, card_mib: int) -> int:
        """In thousandths."""
        return self.milli or (self.mib and max(1, 1000 * self.mib // max(card_mib, self.mib)))

    def __str__(self) -> str:
        part = f"{self.mib:,} MiB" if self.mib else f"{self.milli / 1000:g}"
        return f"{part} of a GPU" if self.cards == 1 else f"{part} of each of {self.cards} GPUs"


KEEPING = Share()


class GpuChoice(Struct, frozen=True):
    """A name matches a model if it is part of that model's in capitals, with a dash at each end."""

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
    """For a pod that asks for GPUs."""
    sharing: tuple[NodeSelector, ...] = ()
    """If only some nodes could hand it its share."""
    devices: tuple[NodeSelector, ...] = ()
    """Where the devices are that it has been allocated."""
    gone_by: float = math.inf
    """Set by the engine alone: the pod will not outlast a node that closes then."""

    def lasting(self) -> "NodeRules":
        """The same rules, blind to the cordons and outages that pass by themselves."""
        return replace(self, tolerations=(*self.tolerations, *_PASSING), gone_by=-math.inf)

    def among(self, gpu_models: tuple[str, ...]) -> "NodeRules":
        return replace(self, gpu_models=gpu_models)


class PodTerm(Struct, frozen=True, cache_hash=True):
    """Run in the same domain as the selected pods or, if `anti`, in another.

    A domain is the nodes that have one value of the label `key`. A term with no weight is required.
    """

    selector: PodSelector
    key: str
    anti: bool = False
    weight: int = 0

    @property
    def is_locality(self) -> bool:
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
    requests: Resources = ((PODS, 1),)
    share: Share | None = None
    ports: tuple[HostPort, ...] = ()
    nodes: NodeRules = NodeRules()
    terms: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    flavors: tuple[tuple[str, str], ...] = ()
    """Set by the engine alone: resources, each with the flavor that it comes from."""
    claims: Claims | None = None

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


def resources(amounts: dict[str, int]) -> Resources:
    return tuple(sorted(item for item in amounts.items() if item[1] > 0))


@lru_cache(maxsize=4096)
def intern(shape: Shape) -> Shape:
    """Equal shapes become one object, which saves memory and makes comparing them free."""
    return shape
