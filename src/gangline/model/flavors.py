"""Flavors: kinds of node whose resources a queue counts apart."""

from msgspec import Struct

from gangline.model.selectors import Taint, Toleration


class Flavor(Struct, frozen=True):
    name: str
    labels: tuple[tuple[str, str], ...] = ()
    """Of its nodes."""
    taints: tuple[Taint, ...] = ()
    """A pod must tolerate these to get it, whether or not its nodes have them."""
    tolerations: tuple[Toleration, ...] = ()
    """A pod that gets it gains these."""


class FlavorGroup(Struct, frozen=True):
    """Resources that a pod takes from one flavor: the first in which its gang fits."""

    resources: frozenset[str]
    flavors: tuple[Flavor, ...]


class Menu(Struct, frozen=True, cache_hash=True):
    groups: tuple[FlavorGroup, ...] = ()
    exhaustive: bool = True
    """A pod may request no resource that is in no group."""
    protected_only: bool = False
    """It applies only to jobs that may not be evicted."""
