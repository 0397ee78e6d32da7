"""Dynamic resource allocation (DRA): named devices, and the ResourceClaims that ask for them."""

from typing import NamedTuple, Protocol, runtime_checkable

from msgspec import Struct

PLAIN = "@plain"
"""A pod's name for the claim that meets its plain requests. No real claim can be called this."""


class Device(Struct, frozen=True, cache_hash=True):
    """One device that a DRA driver offers on a node."""

    driver: str
    pool: str
    name: str
    attributes: tuple[tuple[str, str | int | bool], ...] = ()
    """The device's attributes, each under its full name, `domain/name`."""
    capacity: tuple[tuple[str, int], ...] = ()
    milli: int = 0
    """How much of a GPU the device counts as, in thousandths."""
    serves: tuple[str, ...] = ()
    """The node's resources of which this device is one unit, for pods that have no claim."""
    parent: str = ""
    """For a MIG instance, a name for the card that it is a part of."""

    @property
    def id(self) -> tuple[str, str, str]:
        return self.driver, self.pool, self.name


@runtime_checkable
class Sieve(Protocol):
    """A test of which devices suit a request. It must be hashable and always answer alike."""

    def passes(self, device: Device) -> bool: ...


class Want(NamedTuple):
    """One way to meet a claim's request: a number of devices that pass a sieve."""

    name: str
    sieve: Sieve
    number: int | None = 1
    """How many devices are wanted. None means all on the node that pass the sieve."""


class Claim(NamedTuple):
    """A ResourceClaim that has yet to be allocated."""

    name: str
    """The name by which the pod refers to the claim."""
    requests: tuple[tuple[Want, ...], ...]
    """The claim's requests, each as its alternatives with the best first."""
    alike: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Constraints: an attribute, and the requests whose devices must agree in it.

    A constraint that names no request applies to all of them.
    """
    shared: str = ""
    """A name for a claim that several pods use. Pods that give one name get the same devices."""


class Grant(NamedTuple):
    """One device, by its `id`, given to one request of a claim."""

    claim: str
    request: str
    device: tuple[str, str, str]


class Claims(Struct, frozen=True, cache_hash=True):
    """All of one pod's ResourceClaims, which must be met on one node."""

    wanted: tuple[Claim, ...] = ()
    held: tuple[tuple[str, str, str], ...] = ()
    """The IDs of the devices in the claims that are already allocated."""
    own: int = 0
    """The thousandths of a GPU charged for the claims that only this pod uses."""
    shared: tuple[tuple[str, int], ...] = ()
    """The thousandths of a GPU for each claim that pods may share. A gang pays for it once."""
    meets_plain: bool = False
    """Whether `held` has the devices for the pod's plain requests."""

    @property
    def milli(self) -> int:
        return self.own + sum(milli for _, milli in self.shared)

    @property
    def shared_names(self) -> list[str]:
        """The names of the wanted claims that other pods may use too."""
        return [claim.shared for claim in self.wanted if claim.shared]

    def __str__(self) -> str:
        if not self.wanted:
            return ""
        return f"the claim {' and '.join(each.name for each in self.wanted)}"
