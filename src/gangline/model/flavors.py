"""Flavors: kinds of node whose resources a queue counts apart."""

from msgspec import Struct

from gangline.model.selectors import Selector, Taint, Toleration


class Flavor(Struct, frozen=True):
    """One kind of node, like Kueue's ResourceFlavor."""

    name: str
    labels: tuple[tuple[str, str], ...] = ()
    """The labels that select the flavor's nodes."""
    taints: tuple[Taint, ...] = ()
    """Taints that a pod must tolerate to get the flavor, whether or not its nodes have them."""
    tolerations: tuple[Toleration, ...] = ()
    """Tolerations that a pod gains when it gets the flavor."""
    slices: bool = False
    """Whether the labels select nodes with sliced cards, so that a slice will do for a GPU."""


class FlavorGroup(Struct, frozen=True):
    """Resources that a pod takes from one flavor: the first in which its gang fits."""

    resources: frozenset[str]
    flavors: tuple[Flavor, ...]


class Conversion(Struct, frozen=True):
    """An amount of the resource `output` that a queue counts for each unit of another."""

    input: str
    output: str
    numerator: int
    denominator: int = 1
    times: str = ""
    """A third resource, by whose amount the result is multiplied if the pod requests it."""


class Menu(Struct, frozen=True, cache_hash=True):
    """The flavors that a queue offers, by group of resources."""

    groups: tuple[FlavorGroup, ...] = ()
    exhaustive: bool = True
    """Whether a pod is refused if it requests a resource that is in no group."""
    protected_only: bool = False
    """Whether the menu applies only to jobs that are marked as not preemptible."""
    ignored: tuple[str, ...] = ()
    """The prefixes of the resources that the queue does not count."""
    conversions: tuple[Conversion, ...] = ()
    replaced: frozenset[str] = frozenset()
    """The resources that count only as what they are converted to."""
    nodes: Selector = ()
    """The only nodes that the queue's pods may use, whatever their flavors."""
    preferences: tuple[tuple[int, Selector], ...] = ()
    """Weights that are added to those of the pods' own preferred nodes."""
