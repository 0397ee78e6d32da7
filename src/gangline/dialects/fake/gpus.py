"""A fake node's GPUs, as NVIDIA's operator would publish them: in labels, resources or a slice."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID, uuid5

from gangline.dialects.core import keys
from gangline.dialects.core.nodes import GPU_MEMORY, GPU_PRODUCT, label_number, model_in
from gangline.dialects.core.objects import Json, Metadata, NodeObject
from gangline.model.accelerators import MIG_PREFIX
from gangline.model.quantity import GPU

DRIVER = "gpu.nvidia.com"
UNDISCOVERED = "gangline.dev/fake-gpus"
"""The annotation of a node that has no feature discovery: the labels that it would have given."""

_MULTIPROCESSORS_PER_SLICE = 14


class Unit(NamedTuple):
    """One unit that a fake node offers: a card, a time slice of one, or a MIG instance."""

    resource: str
    card: int
    profile: str = ""
    instance: int = 0

    @property
    def device(self) -> str:
        return f"gpu-{self.card}-mig-{self.instance}" if self.profile else f"gpu-{self.card}"


class FakeGpus:
    """The GPUs of one fake node, read from its labels and annotations."""

    @classmethod
    def of(cls, node: NodeObject) -> "FakeGpus":
        """The node's GPUs. If nothing describes them, each in its capacity is a whole card."""
        return cls(node.metadata, str(node.status.capacity.get(GPU, "")))

    def __init__(self, node: Metadata, offered: str = "") -> None:
        pairs = (each.partition("=") for each in node.annotations.get(UNDISCOVERED, "").split(","))
        labels = {f"{GPU}.count": offered} | {key: value for key, _, value in pairs} | node.labels
        self.node = node.name
        self.model = model_in(labels.get(GPU_PRODUCT, "")).replace("-", " ")
        self.uses_dra = labels.get(keys.FAKE_DRA) == "true"
        count = min(label_number(labels, f"{GPU}.count"), 1024)
        self.cards = label_number(labels, keys.FAKE_CARDS) or count
        self.mib = label_number(labels, keys.FAKE_CARD_MIB) or label_number(labels, GPU_MEMORY)
        failed = node.annotations.get(keys.FAKE_FAILED_GPUS, "").split(",")
        self.failed = {
            int(word) for word in map(str.strip, failed) if re.fullmatch("[0-9]{1,4}", word)
        }
        self.units = list(self._units(labels, count))

    def uuid(self, card: int) -> str:
        """The card's UUID, made as fake-gpu-operator makes it."""
        return f"GPU-{uuid5(UUID(int=0), f'{self.node}-{card}')}"

    def allocatable(self) -> dict[str, str]:
        resources = () if self.uses_dra else dict.fromkeys(unit.resource for unit in self.units)
        working = [unit.resource for unit in self.units if unit.card not in self.failed]
        return {resource: str(working.count(resource)) for resource in resources}

    def resource_slice(self) -> Json:
        devices = [self._device(unit) for unit in self.units if unit.card not in self.failed]
        pool = {"name": self.node, "generation": 1, "resourceSliceCount": 1}
        return {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {"name": f"{self.node}-gpu"},
            "spec": {"driver": DRIVER, "nodeName": self.node, "pool": pool, "devices": devices},
        }

    def _units(self, labels: dict[str, str], count: int) -> Iterator[Unit]:
        single = labels.get(GPU_PRODUCT, "").partition("-MIG-")[2]
        instances = [(GPU, single)] * (count // max(self.cards, 1)) if single else []
        for key in sorted(labels):
            if key.startswith(MIG_PREFIX) and (resource := key.removesuffix(".count")) != key:
                each = label_number(labels, key) // max(self.cards, 1)
                instances += [(resource, resource.removeprefix(MIG_PREFIX))] * min(each, 7)
        replicas = min(max(1, label_number(labels, f"{GPU}.replicas")), 64)
        is_renamed = replicas > 1 and not labels.get(GPU_PRODUCT, "").endswith("-SHARED")
        # Time slices are listed across the cards in turn, since the device plugin spreads them.
        for _ in range(1 if instances else replicas):
            for card in range(self.cards):
                yield from (Unit(r, card, profile, i) for i, (r, profile) in enumerate(instances))
                if not instances:
                    yield Unit(f"{GPU}.shared" if is_renamed else GPU, card)

    def _device(self, unit: Unit) -> Json:
        words = {"type": "gpu", "uuid": self.uuid(unit.card), "productName": self.model}
        capacity = {"memory": f"{self.mib}Mi"}
        if size := re.match("([0-9])g.([0-9]+)gb", unit.profile):
            words |= {"type": "mig", "profile": unit.profile, "parentUUID": words["uuid"]}
            words["uuid"] = f"MIG-{uuid5(UUID(int=0), f'{self.node}-{unit.device}')}"
            multiprocessors = str(_MULTIPROCESSORS_PER_SLICE * int(size[1]))
            capacity = {"memory": f"{size[2]}Gi", "multiprocessors": multiprocessors}
        return {
            "name": unit.device,
            "attributes": {name: {"string": word} for name, word in words.items()},
            "capacity": {name: {"value": amount} for name, amount in capacity.items()},
        }


def undiscovered(labels: dict[str, str]) -> dict[str, str]:
    """The annotations that keep a node's fake GPUs working without these labels."""
    return {UNDISCOVERED: ",".join(map("=".join, labels.items()))} if labels else {}


def device_classes() -> Iterator[Json]:
    for kind in ("gpu", "mig"):
        expression = (
            f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'"
        )
        yield {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "DeviceClass",
            "metadata": {"name": f"{kind}.nvidia.com"},
            "spec": {"selectors": [{"cel": {"expression": expression}}]},
        }
