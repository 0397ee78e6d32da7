"""One node's named devices, and who has them."""

from collections.abc import Sequence

from gangline.engine.cluster.device_matching import allocate
from gangline.model.devices import Claims, Device, Grant

_MOST_PODS = 256


class DeviceUsage:
    """The devices of one node that are allocated to claims."""

    __slots__ = ("_shared", "_taken")

    def __init__(self) -> None:
        self._taken: dict[object, int] = {}
        """How many bookings have each device, and each shared claim."""
        self._shared: dict[str, list[Grant]] = {}

    def add(self, claims: Claims, grants: tuple[Grant, ...]) -> None:
        for key in _keys(claims, grants):
            self._taken[key] = self._taken.get(key, 0) + 1
        for claim in claims.wanted:
            if claim.shared:
                self._shared.setdefault(claim.shared, [g for g in grants if g.claim == claim.name])

    def remove(self, claims: Claims, grants: tuple[Grant, ...]) -> None:
        for key in _keys(claims, grants):
            self._taken[key] -= 1
            if not self._taken[key]:
                del self._taken[key]
        self._shared = {name: own for name, own in self._shared.items() if name in self._taken}

    def is_taken(self, device: Device) -> bool:
        return device.id in self._taken

    def choose(self, claims: Claims, devices: Sequence[Device]) -> tuple[Grant, ...] | None:
        """The devices that would meet a pod's claims, or None if they cannot be met."""
        own = [claim for claim in claims.wanted if not self._shared.get(claim.shared)]
        if (grants := allocate(own, devices, self._taken)) is None:
            return None
        shared = (
            g._replace(claim=c.name) for c in claims.wanted for g in self._shared.get(c.shared, ())
        )
        return (*grants, *shared)

    def room(self, claims: Claims, devices: Sequence[Device]) -> int:
        """How many pods with these claims fit, if each takes what `choose` would give it."""
        if not devices:
            return 0
        if all(claim.shared for claim in claims.wanted):
            return 0 if self.choose(claims, devices) is None else _MOST_PODS
        given: list[tuple[Grant, ...]] = []
        while len(given) < _MOST_PODS and (grants := self.choose(claims, devices)) is not None:
            self.add(claims, grants)
            given.append(grants)
        for grants in given:
            self.remove(claims, grants)
        return len(given)


def _keys(claims: Claims, grants: tuple[Grant, ...]) -> list[object]:
    shared = (claim.shared for claim in claims.wanted if claim.shared)
    return [*claims.held, *(each.device for each in grants), *shared]
