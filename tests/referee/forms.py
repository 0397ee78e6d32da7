"""The forms that a scenario's unit of GPU can take, each as the facts that the engine is told."""

from dataclasses import dataclass

from gangline.model.devices import Claim, Claims, Device, Want
from gangline.model.facts import Node
from gangline.model.quantity import CPU, GPU, MEMORY, PODS
from gangline.model.quota import model_meter
from gangline.model.shape import GpuChoice, Share

MIG, AMD = "nvidia.com/mig-1g.10gb", "amd.com/gpu"
SCALES = {"cpu": (CPU, 1000), "memory": (MEMORY, 2**30)}


@dataclass(frozen=True)
class AnyDevice:
    def passes(self, device):
        return True


@dataclass(frozen=True)
class Form:
    name: str
    resource: str = GPU
    milli: int = 1000
    """The thousandths of a GPU that a queue is charged for a unit, or 0 if it counts the units."""

    def can_say(self, scenario):
        if scenario.cluster.by_flavor:
            return self.name == "whole GPUs"
        if self.name == "quarters of a card":
            sizes = {node.room["gpu"] for node in scenario.cluster.nodes.values()}
            return sizes == {4} and "fail card" not in {event[0] for event in scenario.events}
        return bool(self.milli) or not scenario.has_model_bounds  # Only GPUs have known models.

    def node(self, name, room, **fields):
        amounts = {resource: scale * room[each] for each, (resource, scale) in SCALES.items()}
        if self.name == "claims":
            units = range(room["gpu"])
            fields["devices"] = tuple(Device("gpus", name, f"gpu-{n}", milli=1000) for n in units)
        else:
            amounts[self.resource] = 1 if self.name == "quarters of a card" else room["gpu"]
        if self.name in ("MIG", "time slices"):
            fields["slices"] = ((self.resource, self.milli),)
        return Node(name, amounts | {PODS: 110}, shares_gpus=True, **fields)

    def needs(self, asks):
        """A pod's requests, the other fields of its shape, and its choice of GPUs."""
        requests = {
            SCALES[each][0]: SCALES[each][1] * n for each, n in asks.items() if each != "gpu"
        }
        if not (units := asks.get("gpu")):
            return requests, {}, None
        if self.name == "claims":
            claim = Claim("gpus", ((Want("gpu", AnyDevice(), units),),))
            return requests, {"claims": Claims((claim,), own=1000 * units)}, None
        if self.name == "shares":
            return requests, {"share": Share(self.milli, cards=units)}, None
        if self.name == "quarters of a card":
            return requests, {"share": Share(self.milli * units)}, None
        choice = GpuChoice(slices=True) if self.name == "time slices" else None
        return requests | {self.resource: units}, {}, choice

    def bounds(self, amounts):
        return dict(self._bound(*each) for each in amounts.items())

    def _bound(self, meter, amount):
        if meter in SCALES:
            return SCALES[meter][0], SCALES[meter][1] * amount
        if not self.milli:
            return self.resource, amount
        return model_meter(meter[4:]) if ":" in meter else GPU, self.milli * amount


WHOLE = Form("whole GPUs")
FORMS = (
    WHOLE,
    Form("MIG", MIG, 125),
    Form("time slices", GPU, 250),
    Form("shares"),
    Form("quarters of a card", GPU, 250),
    Form("claims"),
    Form("another vendor", AMD, 0),
)
