"""Accelerators as GKE, EKS, AKS and Karpenter label them, where no feature discovery runs."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from gangline.model.selectors import Labels

_PRODUCT = "nvidia.com/gpu.product"
_GKE = "cloud.google.com/gke-accelerator"
_BY_ACCELERATOR = (_GKE, "k8s.amazonaws.com/accelerator", "kubernetes.azure.com/accelerator")
# EKS Auto Mode is Karpenter under another prefix.
_AWS = ("karpenter.k8s.aws/instance-", "eks.amazonaws.com/instance-")
_AZURE = "karpenter.azure.com/sku-"
_NAMES = (*_BY_ACCELERATOR, *(f"{prefix}gpu-name" for prefix in (*_AWS, _AZURE)))
_FAMILIES = tuple(f"{prefix}family" for prefix in _AWS)
_TYPES = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type", f"{_AZURE}name")

_OTHER_NAMES = (
    "amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "habana.ai/product.name",
    "cloud.google.com/gke-tpu-accelerator",
    *(f"{prefix}accelerator-name" for prefix in _AWS),
)

MEMORY_LABELS = tuple(f"{prefix}gpu-memory" for prefix in _AWS)
COUNT_LABELS = (f"{_GKE}-count", *(f"{prefix}gpu-count" for prefix in (*_AWS, _AZURE)))
PARTITION = "cloud.google.com/gke-gpu-partition-size"
STRATEGY = "cloud.google.com/gke-gpu-sharing-strategy"
CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"


class KnownModel(NamedTuple):
    """A GPU model, with the name and memory that feature discovery gives it."""

    product: str
    mib: int
    labels: tuple[tuple[str, str], ...] = ()
    """The labels that its nodes may have. Models share some, as both sizes of A100 do a name."""


class _Row(NamedTuple):
    """One model in the table. Each text is a list of words."""

    product: str
    mib: int
    accelerators: str = ""
    """Its values in the clouds' `accelerator` labels."""
    short: str = ""
    """Karpenter's name for it."""
    families: str = ""
    """Its instance families on AWS."""
    types: str = ""
    """Patterns for its instance types on Google's cloud and Azure, in lower case."""


# Of the models that share a name, the one with the least memory is first, and stands for them all.
_TABLE = (
    _Row("Tesla-K80", 11441, "nvidia-tesla-k80", "k80", "p2"),
    _Row("Tesla-M60", 7680, "", "m60", "g3 g3s", "standard_nv*s_v3"),
    _Row("Tesla-P4", 7680, "nvidia-tesla-p4"),
    _Row("Tesla-P100-PCIE-16GB", 16384, "nvidia-tesla-p100", types="standard_nc*s_v2"),
    _Row("Tesla-V100-SXM2-16GB", 16384, "nvidia-tesla-v100", "v100", "p3"),
    _Row("Tesla-V100-PCIE-16GB", 16384, "", "v100", "", "standard_nc*s_v3"),
    _Row("Tesla-V100-SXM2-32GB", 32768, "", "v100", "p3dn", "standard_nd40rs_v2"),
    _Row("Tesla-T4", 15360, "nvidia-tesla-t4", "t4", "g4dn", "standard_nc*_t4_v3"),
    _Row("NVIDIA-T4G", 15360, "", "t4g", "g5g"),
    _Row("NVIDIA-A10", 23028, "", "a10", "", "standard_nc*_a10_v4"),
    _Row("NVIDIA-A10-4Q", 4096, types="standard_nv6ads_a10_v5"),
    _Row("NVIDIA-A10-8Q", 8192, types="standard_nv12ads_a10_v5"),
    _Row("NVIDIA-A10-12Q", 12288, types="standard_nv18ads_a10_v5"),
    _Row("NVIDIA-A10-24Q", 24512, types="standard_nv36*_a10_v5 standard_nv72*_a10_v5"),
    _Row("NVIDIA-A10G", 23028, "nvidia-a10g", "a10g", "g5"),
    _Row("NVIDIA-L4", 23034, "nvidia-l4", "l4", "g6 gr6", "g2-standard-*"),
    _Row("NVIDIA-L40S", 46068, "nvidia-l40s", "l40s", "g6e"),
    _Row(
        "NVIDIA-A100-SXM4-40GB",
        40960,
        "nvidia-tesla-a100",
        "a100",
        "p4d",
        "a2-highgpu-* a2-megagpu-* standard_nd96asr_v4 standard_nd*asr_a100_v4",
    ),
    _Row(
        "NVIDIA-A100-SXM4-80GB",
        81920,
        "nvidia-a100-80gb",
        "a100",
        "p4de",
        "a2-ultragpu-* standard_nd*amsr_a100_v4",
    ),
    _Row("NVIDIA-A100-80GB-PCIe", 81920, "", "a100", "", "standard_nc*_a100_v4"),
    _Row(
        "NVIDIA-H100-80GB-HBM3",
        81559,
        "nvidia-h100-80gb nvidia-h100-mega-80gb",
        "h100",
        "p5",
        "a3-highgpu-* a3-megagpu-* a3-edgegpu-* standard_nd*_h100_v5",
    ),
    _Row("NVIDIA-H100-NVL", 95830, "", "h100", "", "standard_nc*_h100_v5"),
    _Row(
        "NVIDIA-H200",
        143771,
        "nvidia-h200-141gb",
        "h200",
        "p5e p5en",
        "a3-ultragpu-* standard_nd*_h200_v5",
    ),
    _Row("NVIDIA-B200", 183359, "nvidia-b200", "b200", "p6-b200", "a4-highgpu-*"),
    _Row("NVIDIA-B300-SXM6-AC", 275040, "", "b300", "p6-b300"),
    _Row(
        "NVIDIA-GB200",
        189471,
        "nvidia-gb200",
        "gb200",
        "p6e-gb200",
        "a4x-highgpu-* standard_nd*_gb200_v6",
    ),
    _Row("NVIDIA-GB300", 284208, "nvidia-gb300"),
    _Row("NVIDIA-RTX-PRO-4500-Blackwell-Server-Edition", 32623, "", "rtx-pro-4500", "g7"),
    _Row(
        "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition",
        97887,
        "nvidia-rtx-pro-6000",
        "rtx-pro-server-6000",
        "g7e",
    ),
)


def known_models() -> Iterable[KnownModel]:
    return [KnownModel(row.product, row.mib, tuple(_labels_of(row))) for row in _TABLE]


def mib_of(product: str) -> int:
    """The memory of a whole card of this model, or 0 if it is not in the table."""
    return next((row.mib for row in _TABLE if product and row.product.endswith(product)), 0)


def model_named_by(labels: Labels, mib: int) -> KnownModel | None:
    """The model that a cloud's labels name. `mib` is the memory that they give, if any."""
    name = _first(labels, _NAMES)
    # AKS says only who made the GPU.
    return _model("" if name == "nvidia" else name, _first(labels, (*_TYPES, *_FAMILIES)), mib)


def other_model_named_by(labels: Labels) -> KnownModel | None:
    """The model of another vendor's accelerator, in the words of its labeller or of a cloud."""
    name = next(filter(None, map(labels.get, _OTHER_NAMES)), "").replace("_", "-")
    size = re.fullmatch("([0-9]{1,4})G", labels.get("amd.com/gpu.vram", ""))
    return KnownModel(name, 1024 * int(size[1]) if size else 0) if name else None


def _first(labels: Labels, keys: tuple[str, ...]) -> str:
    values = (labels[key].lower() for key in keys if labels.get(key))
    return min(values, key=lambda value: value == "nvidia", default="")


@lru_cache(maxsize=1024)
def _model(name: str, instance_type: str, mib: int) -> KnownModel | None:
    named = [row for row in _TABLE if name and name in (*row.accelerators.split(), row.short)]
    if typed := [row for row in _TABLE if _is_sold_as(row, instance_type)]:
        return KnownModel(typed[0].product, typed[0].mib)
    if named:
        row = min(named, key=lambda row: abs(row.mib - mib))
        # Some instances get only a part of their card, and the label has that part's memory.
        return KnownModel(row.product, mib if 0 < 3 * mib < 2 * row.mib else row.mib)
    size = re.search(r"-([0-9]{1,4})gb$", name)
    mib = mib or (int(size[1]) * 10**9 >> 20 if size else 0)
    return KnownModel(name.upper(), mib) if name else None


def _is_sold_as(row: _Row, instance_type: str) -> bool:
    if instance_type.partition(".")[0] in row.families.split():
        return True
    return any(fnmatchcase(instance_type, pattern) for pattern in row.types.split())


def _labels_of(row: _Row) -> Iterator[tuple[str, str]]:
    yield _PRODUCT, row.product
    yield from ((key, name) for key in _BY_ACCELERATOR for name in row.accelerators.split())
    yield from ((key, family) for key in _FAMILIES for family in row.families.split())
    if row.short and row.families:
        yield from ((f"{prefix}gpu-name", row.short) for prefix in _AWS)
    if row.short and "standard_n" in row.types:
        yield f"{_AZURE}gpu-name", row.short.upper()
