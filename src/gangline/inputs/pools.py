"""Pools of equal fake nodes, in our form and in that of fake-gpu-operator's Helm values."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gangline.dialects.core import keys
from gangline.dialects.core.nodes import GPU_MEMORY, GPU_PRODUCT
from gangline.dialects.core.objects import Fields, Quantities, TaintSpec
from gangline.errors import InputError
from gangline.model.accelerators import MIG_PREFIX
from gangline.model.quantity import GPU, parse_duration, parse_milli

MAX_NODES = 100_000
MAX_GPUS = 1024

_SCALE_UP_SECONDS = 10.0
_SCALE_DOWN_SECONDS = 30.0

# GPU models by short name: the product name, and the MiB that nvidia-smi reports.
# The last few short names are the spellings of Alibaba's traces.
_MODELS = {
    "A100-SXM4-40GB": ("NVIDIA-A100-SXM4-40GB", 40960),
    "A100": ("NVIDIA-A100-SXM4-80GB", 81920),
    "A10": ("NVIDIA-A10", 23028),
    "A30": ("NVIDIA-A30", 24576),
    "B200": ("NVIDIA-B200", 183359),
    "GB200": ("NVIDIA-GB200", 189471),
    "H100": ("NVIDIA-H100-80GB-HBM3", 81559),
    "H200": ("NVIDIA-H200", 143771),
    "L4": ("NVIDIA-L4", 23034),
    "L40S": ("NVIDIA-L40S", 46068),
    "T4": ("Tesla-T4", 15360),
    "V100": ("Tesla-V100-SXM2-32GB", 32768),
    "P100": ("Tesla-P100", 16384),
    "V100M16": ("Tesla-V100-SXM2-16GB", 16384),
    "V100M32": ("Tesla-V100-SXM2-32GB", 32768),
}
_Gpus = Annotated[int, Meta(ge=0, le=MAX_GPUS)]
_Nodes = Annotated[int, Meta(ge=0, le=MAX_NODES)]


class Pool(Struct, rename="camel", forbid_unknown_fields=True):
    """A number of equal fake nodes. By default, each is a server with eight H100s."""

    nodes: _Nodes | None = None
    name: str = "h100"
    gpus: _Gpus = 8
    gpu_model: str = _MODELS["H100"][0]
    gpu_memory: str | int | None = None
    cpu: str | int | float = 224
    memory: str | int = "2Ti"
    pods: Annotated[int, Meta(ge=0)] = 110
    resources: Quantities = {}
    nodes_per_rack: Annotated[int, Meta(ge=1)] = 8
    labels: dict[str, str] = {}
    taints: tuple[TaintSpec, ...] = ()
    replicas: Annotated[int, Meta(ge=1, le=64)] = 1
    sharing: Literal["time-slicing", "mps"] = "time-slicing"
    rename: bool = False
    mig: dict[str, Annotated[int, Meta(ge=1, le=7)]] = {}
    mig_strategy: Literal["mixed", "single"] = "mixed"
    dra: bool = False
    min_nodes: _Nodes | None = None
    max_nodes: _Nodes | None = None
    scale_up_delay: str | int | float | None = None
    scale_down_delay: str | int | float | None = None

    def sizes(self) -> tuple[int, int, int]:
        """The fewest nodes that the pool may have, the number that it starts with, and the most."""
        if self.max_nodes is None:
            if (self.min_nodes, self.scale_up_delay, self.scale_down_delay) != (None, None, None):
                raise InputError(
                    f"the pool {self.name} needs maxNodes, to go with minNodes or a delay",
                    value=self.name,
                )
            if self.nodes is None:
                raise InputError(f"the pool {self.name} needs nodes or maxNodes", value=self.name)
            return self.nodes, self.nodes, self.nodes
        least = self.min_nodes or 0
        first = least if self.nodes is None else self.nodes
        if not least <= first <= self.max_nodes:
            raise InputError(
                f"the pool {self.name} has minNodes {least:,}, nodes {first:,} and maxNodes "
                f"{self.max_nodes:,}; none may be above the next",
                value=self.name,
            )
        return least, first, self.max_nodes

    def delays(self) -> tuple[float, float]:
        """The seconds that a new node takes to come, and that an idle one stays."""
        up, down = self.scale_up_delay, self.scale_down_delay
        return (
            _SCALE_UP_SECONDS if up is None else parse_duration(str(up)),
            _SCALE_DOWN_SECONDS if down is None else parse_duration(str(down)),
        )

    def gpu_labels(self) -> dict[str, str]:
        """A node's GPU labels, as the GPU operator's feature discovery writes them."""
        if not self.gpus:
            return {}
        model = self.gpu_model.replace(" ", "-")
        known = (
            mib for name, (_, mib) in _MODELS.items() if re.search(rf"\b{name}\b", model, re.I)
        )
        mib = parse_milli(self.gpu_memory) // 1000 >> 20 if self.gpu_memory else next(known, "")
        if mib == 0:
            raise InputError("gpuMemory is under 1Mi; write it like 80Gi", value=self.gpu_memory)
        if self.replicas > 1 and (self.mig or self.dra):
            raise InputError("replicas cannot be combined with mig or dra", value="replicas")
        is_marked_shared = self.replicas > 1 and not self.rename
        labels = {
            f"{GPU}.present": "true",
            f"{GPU}.count": str(self.gpus),
            f"{GPU}.replicas": str(self.replicas),
            f"{GPU}.sharing-strategy": self.sharing if self.replicas > 1 else "none",
            GPU_PRODUCT: f"{model}-SHARED" if is_marked_shared else model,
            GPU_MEMORY: str(mib),
            keys.FAKE_DRA: "true" if self.dra else "",
        }
        if self.mig:
            labels |= self._mig_labels(model, str(mib))
        return {key: value for key, value in labels.items() if value}

    def _mig_labels(self, model: str, card_mib: str) -> dict[str, str]:
        sizes = [re.fullmatch(r"([1-7])g\.([0-9]{1,3})gb", profile) for profile in self.mig]
        counts = zip(sizes, self.mig.values(), strict=True)
        if not 0 < sum(int(size[1]) * count if size else 8 for size, count in counts) <= 7:
            raise InputError("mig needs profiles like 1g.10gb, of 7g at most in all", value="mig")
        labels = {"nvidia.com/mig.strategy": self.mig_strategy}
        if self.mig_strategy == "mixed":
            return labels | {
                f"{MIG_PREFIX}{p}.count": str(self.gpus * n) for p, n in self.mig.items()
            }
        (profile, count), *others = self.mig.items()
        if others:
            raise InputError("the single strategy has one profile", value="migStrategy")
        return labels | {
            GPU_PRODUCT: f"{model}-MIG-{profile}",
            GPU_MEMORY: str(1024 * int(profile[3:-2])),
            f"{GPU}.count": str(self.gpus * count),
            keys.FAKE_CARDS: str(self.gpus),
            keys.FAKE_CARD_MIB: card_mib,
        }


class Pools(Struct, forbid_unknown_fields=True):
    """A cluster file in Gangline's own form."""

    pools: list[Pool]


class _Overrides(Struct):
    """The one override of a fake-gpu-operator profile that is read."""

    device_count: _Gpus = 8


class _Profile(Fields):
    """A GPU model, as fake-gpu-operator names it by profile."""

    profile: str
    overrides: _Overrides = field(default_factory=_Overrides)


class _Device(Fields):
    """An extended resource other than GPUs, and how much of it each node has."""

    name: str
    count: int


class _OperatorPool(Fields):
    """One of fake-gpu-operator's `nodePools`. `nodes` is Gangline's own addition."""

    nodes: _Nodes = 2
    gpu_product: str = "Tesla-K80"
    gpu_count: _Gpus = 2
    gpu_memory: int = 11441
    other_devices: tuple[_Device, ...] = ()
    gpu: _Profile | None = None


class OperatorValues(Fields):
    """The part of fake-gpu-operator's Helm values that describes nodes."""

    node_pools: dict[str, _OperatorPool]
    node_pool_label_key: str = "run.ai/simulated-gpu-node-pool"

    def pools(self) -> Iterator[Pool]:
        for name, each in self.node_pools.items():
            product, mib, gpus = each.gpu_product, each.gpu_memory, each.gpu_count
            if each.gpu:
                if (profile := each.gpu.profile.upper()) not in _MODELS:
                    known = ", ".join(_MODELS).lower()
                    raise InputError(f"use one of the profiles {known}", value=each.gpu.profile)
                product, mib = _MODELS[profile]
                gpus = each.gpu.overrides.device_count
            yield Pool(
                nodes=each.nodes,
                name=name,
                gpus=gpus,
                gpu_model=product,
                gpu_memory=f"{mib}Mi",
                resources={device.name: device.count for device in each.other_devices},
                labels={self.node_pool_label_key: name, "run.ai/fake.gpu": "true"},
            )


def product_of(model: str) -> str:
    """The product name for a GPU model's short name, such as H100."""
    if model.upper() not in _MODELS:
        raise InputError(f"no node has a {model}, and it is none of {', '.join(_MODELS)}")
    return _MODELS[model.upper()][0]
