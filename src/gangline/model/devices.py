"""Devices that are handed out by name, and what pods claim of them."""

from typing import NamedTuple, Protocol, runtime_checkable

from msgspec import Struct


class Device(Struct, frozen=True, cache_hash=True):
    driver: str
    pool: str
    name: str
    attributes: tuple[tuple[str, str | int | bool], ...] = ()
    """By full name, `domain/name`."""
    capacity: tuple[tuple[str, int], ...] = ()
    milli: int = 0
    """The thousandths of a GPU that it is."""

    @property
    def id(self) -> tuple[str, str, str]:
        return self.driver, self.pool, self.name


@runtime_checkable
class Sieve(Protocol):
    """It must be hashable, and always give the same answer."""

    def passes(self, device: Device) -> bool: ...


class Want(NamedTuple):
    name: str
    sieve: Sieve
    number: int | None = 1
    """None for all on the node that pass."""


class Claim(NamedTuple):
    name: str
    """As its pod calls it."""
    requests: tuple[tuple[Want, ...], ...]
    """Each has alternatives, the best first."""
    alike: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """An attribute, and the requests whose devices must agree in it. None stands for all."""
    shared: str = ""
    """If set, the pods that give this name get the same devices."""


class Grant(NamedTuple):
    claim: str
    request: str
    device: tuple[str, str, str]


class Claims(Struct, frozen=True, cache_hash=True):
    """All of one pod's, which must be met on one node."""

    wanted: tuple[Claim, ...] = ()
    held: tuple[tuple[str, str, str], ...] = ()
    """The devices of those that are allocated already."""
    own: int = 0
    """The thousandths of a GPU that it is charged for those that are its alone."""
    shared: tuple[tuple[str, int], ...] = ()
    """The same for each that others may use, which a gang is charged once."""

    @property
    def milli(self) -> int:
        return self.own + sum(milli for _, milli in self.shared)

    def __str__(self) -> str:
        return f"the claim {' and '.join(each.name for each in self.wanted)}" * bool(self.wanted)
