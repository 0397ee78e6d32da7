"""Devices that meet both claims and plain requests, so that what one takes the other lacks."""

from collections.abc import Iterable
from typing import NamedTuple

from gangline.engine.cluster.device_usage import DeviceUsage
from gangline.model import replace
from gangline.model.devices import PLAIN, Claim, Claims, Device, Want
from gangline.model.shape import Shape


class _Serving(NamedTuple):
    """Passes the devices that meet a plain request for the resource."""

    resource: str

    def passes(self, device: Device) -> bool:
        return self.resource in device.serves


class PlainDevices:
    """One node's devices that serve plain requests, and how many of them claims have taken."""

    __slots__ = ("_serving", "claimed")

    def __init__(self, devices: Iterable[Device]) -> None:
        self._serving: dict[str, list[Device]] = {}
        for device in devices:
            for resource in device.serves:
                self._serving.setdefault(resource, []).append(device)
        self.claimed = dict.fromkeys(self._serving, 0)

    def claims_of(self, shape: Shape) -> Claims | None:
        """The pod's claims, and one more for those of its requests that devices must meet."""
        claims = shape.claims or Claims()
        asked = [(name, n) for name, n in shape.requests if name in self._serving]
        if claims.meets_plain or not asked:
            return shape.claims
        plain = Claim(PLAIN, tuple((Want(name, _Serving(name), n),) for name, n in asked))
        return replace(claims, wanted=(*claims.wanted, plain))

    def deduct(self, left: dict[str, int], usage: DeviceUsage) -> None:
        """Lower what is `left` of each resource to the number of its devices that are not taken."""
        self.give_back(left)
        for resource, devices in self._serving.items():
            untaken = sum(not usage.is_taken(each) for each in devices)
            self.claimed[resource] = max(0, left.setdefault(resource, 0) - untaken)
            left[resource] -= self.claimed[resource]

    def give_back(self, left: dict[str, int]) -> None:
        """Undo the last `deduct`."""
        for resource, claimed in self.claimed.items():
            left[resource] = left.get(resource, 0) + claimed
            self.claimed[resource] = 0
