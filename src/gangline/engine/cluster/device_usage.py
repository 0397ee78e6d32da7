"""One node's named devices, and who has them."""

from collections.abc import Sequence
from functools import lru_cache

from gangline.engine.cluster.device_matching import allocate
from gangline.model.devices import Claims, Device, Grant

_MOST_PODS = 256
_MOST_COUNTS = 64


class DeviceUsage:
    """The devices of one node that are allocated to claims."""

    __slots__ = ("_capacities", "_rooms", "_shared", "_taken")

    def __init__(self) -> None:
        self._taken: dict[object, int] = {}
        """How many bookings have each device, and each shared claim."""
        self._shared: dict[str, list[Grant]] = {}
        self._rooms: dict[Claims, int] = {}
        self._capacities: dict[Claims, int] = {}
        """What `room` and `capacity` have found, for claims without their names."""

    def forget_counts(self) -> None:
        """Call this when the node's devices may have changed."""
        self._rooms.clear()
        self._capacities.clear()

    def add(self, claims: Claims, grants: tuple[Grant, ...]) -> None:
        self._rooms.clear()
        for key in _keys(claims, grants):
            self._taken[key] = self._taken.get(key, 0) + 1
        for claim in claims.wanted:
            if claim.shared:
                self._shared.setdefault(claim.shared, [g for g in grants if g.claim == claim.name])

    def remove(self, claims: Claims, grants: tuple[Grant, ...]) -> None:
        self._rooms.clear()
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
        if self._shared and any(claim.shared in self._shared for claim in claims.wanted):
            return self._count(claims, devices)
        if (key := nameless(claims)) not in self._rooms:
            _remember(self._rooms, key, self._count(claims, devices))
        return self._rooms[key]

    def capacity(self, claims: Claims, devices: Sequence[Device]) -> int:
        """The `room` if no device were taken."""
        if not devices:
            return 0
        if (key := nameless(claims)) not in self._capacities:
            _remember(self._capacities, key, DeviceUsage()._count(claims, devices))
        return self._capacities[key]

    def _count(self, claims: Claims, devices: Sequence[Device]) -> int:
        if all(claim.shared for claim in claims.wanted):
            return 0 if self.choose(claims, devices) is None else _MOST_PODS
        trial, pods = DeviceUsage(), 0
        trial._taken, trial._shared = dict(self._taken), dict(self._shared)
        while pods < _MOST_PODS and (grants := trial.choose(claims, devices)) is not None:
            trial.add(claims, grants)
            pods += 1
        return pods


def _remember(counts: dict[Claims, int], claims: Claims, count: int) -> None:
    if len(counts) == _MOST_COUNTS:
        counts.clear()
    counts[claims] = count


@lru_cache(maxsize=8192)
def nameless(claims: Claims) -> Claims:
    """The claims with numbers for names. Any number of pods may ask alike under their own names."""
    shared = list(dict.fromkeys(claim.shared for claim in claims.wanted))
    wanted = (
        claim._replace(name=str(number), shared=claim.shared and str(shared.index(claim.shared)))
        for number, claim in enumerate(claims.wanted)
    )
    return _interned(Claims(tuple(wanted)))


@lru_cache(maxsize=1024)
def _interned(claims: Claims) -> Claims:
    """Equal claims become one object, which a dictionary finds without comparing them."""
    return claims


def _keys(claims: Claims, grants: tuple[Grant, ...]) -> list[object]:
    return [*claims.held, *(each.device for each in grants), *claims.shared_names]
