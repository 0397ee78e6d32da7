"""Who uses each fake card. It is worked out from the pods when asked, so nothing goes stale."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gangline.dialects.core import keys
from gangline.dialects.core.pod_objects import Container, PodObject
from gangline.dialects.core.store import Name
from gangline.dialects.dra.claims import claim_names, devices_of
from gangline.dialects.dra.objects import ClaimObject
from gangline.dialects.fake.gpus import FakeGpus, Unit
from gangline.dialects.gpus.fractions import named_container
from gangline.dialects.pods.pod import read_pod
from gangline.model.quantity import GPU, parse_amount


class Use(NamedTuple):
    """One container's use of a card, or of a slice of one."""

    unit: Unit
    pod: PodObject
    container: str
    part: float = 1.0
    """The part of the unit's memory that the container takes."""


class Cards:
    """Assigns one node's fake GPUs to containers. Each keeps the units that it first got."""

    def __init__(self, gpus: FakeGpus) -> None:
        self.gpus = gpus
        self._given: dict[tuple[str, str, str, int], int] = {}

    def uses(self, pods: Iterable[PodObject], claims: Mapping[Name, ClaimObject]) -> list[Use]:
        named: list[Use] = []  # Units that a claim or an annotation names.
        # One for each unit that a container's limits ask for: pod UID, container, resource, number.
        asks: dict[tuple[str, str, str, int], PodObject] = {}
        for pod in sorted(pods, key=lambda pod: (pod.metadata.created, pod.metadata.name)):
            if pod.spec.resource_claims:
                named += self._claimed(pod, claims)
            if keys.DEVICES in pod.metadata.annotations:
                named += self._shared(pod)
                continue
            for container in pod.spec.containers:
                asks |= {(pod.metadata.uid, *ask): pod for ask in self._asks(container)}
        units = self.gpus.units
        taken = {use.unit for use in named}
        free = {index: unit for index, unit in enumerate(units) if unit not in taken}
        kept = {ask: i for ask, i in self._given.items() if ask in asks and i in free}
        free = {index: free[index] for index in sorted(free.keys() - kept.values())}
        for ask in (ask for ask in asks if ask not in kept):
            working = (
                i
                for i, u in free.items()
                if u.resource == ask[2] and u.card not in self.gpus.failed
            )
            if (index := next(working, None)) is not None:
                kept[ask] = index
                del free[index]
        self._given = kept
        # Time slices of one card are equal units.
        return named + [
            Use(units[i], asks[a], a[1], 1 / units.count(units[i])) for a, i in kept.items()
        ]

    def _asks(self, container: Container) -> Iterator[tuple[str, str, int]]:
        limits = container.resources.limits if container.resources else {}
        for resource in limits.keys() & {unit.resource for unit in self.gpus.units}:
            count = min(parse_amount(resource, limits[resource]), len(self.gpus.units))
            yield from ((container.name, resource, number) for number in range(count))

    def _shared(self, item: PodObject) -> Iterator[Use]:
        """The uses of a pod that shares the cards which its annotation names."""
        pod = read_pod(item)
        container = named_container(item.metadata.annotations) or item.spec.containers[0].name
        if share := pod.shape.share:
            part = share.part_of(self.gpus.mib) / 1000
            yield from (Use(Unit(GPU, card), item, container, part) for card in pod.devices)

    def _claimed(self, pod: PodObject, claims: Mapping[Name, ClaimObject]) -> Iterator[Use]:
        """The uses of the devices that are allocated to the pod's ResourceClaims."""
        for own, name in claim_names(pod).items():
            devices = {each[2] for each in devices_of(claims[name])} if name in claims else ()
            for container in pod.spec.containers:
                if container.resources and any(c.name == own for c in container.resources.claims):
                    units = (unit for unit in self.gpus.units if unit.device in devices)
                    yield from (Use(unit, pod, container.name) for unit in units)
