"""What one pod needs: resources and placement constraints."""

from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gangline.model.quantity import GPU, PODS, format_amount
from gangline.model.selectors import NodeSelector, PodSelector, Selector, Toleration

Resources: TypeAlias = tuple[tuple[str, int], ...]
"""Positive amounts, sorted by resource name."""

ANY_ADDRESS = "0.0.0.0"

_PASSING = tuple(
    Toleration(f"node.kubernetes.io/{state}")
    for state in ("unschedulable", "not-ready", "unreachable")
)


class Share(Struct, frozen=True):
    """Part of one GPU: thousandths of whichever card it lands on, or a fixed amount of memory."""

    milli: int = 0
    mib: int = 0

    def of(self, card_mib: int) -> int:
        """The MiB to book. Rounding down lets shares that add up to one fill a card."""
        return self.mib or max(1, card_mib * self.milli // 1000)

    def __str__(self) -> str:
        return f"{self.mib:,} MiB of a GPU" if self.mib else f"{self.milli / 1000:g} of a GPU"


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

    def lasting(self) -> "NodeRules":
        """The same rules, blind to the cordons and outages that pass by themselves."""
        return replace(self, tolerations=(*self.tolerations, *_PASSING))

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
        return ", ".join([str(self.share), *parts] if self.share else parts) or "no resources"


def resources(amounts: dict[str, int]) -> Resources:
    return tuple(sorted(item for item in amounts.items() if item[1] > 0))


@lru_cache(maxsize=4096)
def intern(shape: Shape) -> Shape:
    """Equal shapes become one object, which saves memory and makes comparing them free."""
    return shape
