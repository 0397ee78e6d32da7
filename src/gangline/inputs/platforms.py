"""How managed platforms label and taint a pool's nodes, and what their API servers add."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from gangline.dialects.core.objects import TaintSpec
from gangline.errors import InputError
from gangline.inputs.pools import Pool
from gangline.model.quantity import GPU

_Names = TypeVar("_Names")

_MACHINE = "node.kubernetes.io/instance-type"
_REGION = "topology.kubernetes.io/region"
_ZONE = "topology.kubernetes.io/zone"

# Each cloud's names for a model. The first key that is a word of the model's name applies.
_GKE = {
    "A100-SXM4-40GB": ("nvidia-tesla-a100", "a2-highgpu-8g"),
    "A100": ("nvidia-a100-80gb", "a2-ultragpu-8g"),
    "B200": ("nvidia-b200", "a4-highgpu-8g"),
    "GB200": ("nvidia-gb200", "a4x-highgpu-4g"),
    "H100": ("nvidia-h100-80gb", "a3-highgpu-8g"),
    "H200": ("nvidia-h200-141gb", "a3-ultragpu-8g"),
    "L4": ("nvidia-l4", "g2-standard-96"),
    "P100": ("nvidia-tesla-p100", "n1-standard-64"),
    "T4": ("nvidia-tesla-t4", "n1-standard-64"),
    "V100": ("nvidia-tesla-v100", "n1-standard-64"),
}
_EKS = {
    "A100-SXM4-40GB": ("nvidia-tesla-a100", "p4d.24xlarge"),
    "A100": ("nvidia-tesla-a100", "p4de.24xlarge"),
    "A10G": ("nvidia-a10g", "g5.48xlarge"),
    "B200": ("nvidia-b200", "p6-b200.48xlarge"),
    "H100": ("nvidia-h100", "p5.48xlarge"),
    "H200": ("nvidia-h200", "p5en.48xlarge"),
    "L4": ("nvidia-l4", "g6.48xlarge"),
    "L40S": ("nvidia-l40s", "g6e.48xlarge"),
    "T4": ("nvidia-tesla-t4", "g4dn.metal"),
    "V100": ("nvidia-tesla-v100", "p3dn.24xlarge"),
}
_AKS = {
    "A100-SXM4-40GB": "Standard_ND96asr_v4",
    "A100": "Standard_ND96amsr_A100_v4",
    "A10": "Standard_NV72ads_A10_v5",
    "H100": "Standard_ND96isr_H100_v5",
    "H200": "Standard_ND96isr_H200_v5",
    "T4": "Standard_NC64as_T4_v3",
    "V100": "Standard_ND40rs_v2",
}


class Platform(NamedTuple):
    """What sets a platform's clusters apart, as far as a scheduler can tell."""

    labels: Callable[[Pool], dict[str, str]]
    has_discovery: Callable[[Pool], bool]
    """Whether the pool's nodes would have the labels of NVIDIA's feature discovery."""
    gpu_taints: tuple[TaintSpec, ...]
    plugins: tuple[str, ...]
    """The admission plugins that it runs beyond Kubernetes' default ones."""
    pod_security: Mapping[str, str] = {}
    """The level of each mode of Pod Security, in a namespace that names none."""


def _names_for(pool: Pool, platform: str, names: Mapping[str, _Names]) -> _Names:
    for model, found in names.items():
        if re.search(rf"\b{model}\b", pool.gpu_model.replace(" ", "-"), re.I):
            return found
    raise InputError(
        f"--like {platform} knows no {pool.gpu_model}; use one of {', '.join(names)}",
        value=pool.gpu_model,
    )


def _is_sliced(pool: Pool) -> bool:
    return bool(pool.replicas > 1 or pool.mig or pool.dra)


def _is_beyond_gke(pool: Pool) -> bool:
    """Whether the pool needs NVIDIA's operator: GKE's plugin offers every slice as a plain GPU."""
    is_renamed = pool.replicas > 1 and pool.rename
    return bool(is_renamed or pool.dra or (pool.mig and pool.mig_strategy == "mixed"))


def _gke(pool: Pool) -> dict[str, str]:
    own = {"nodepool": pool.name}
    machine = "n2-standard-128"
    if pool.gpus:
        own["accelerator"], machine = _names_for(pool, "gke", _GKE)
        own["gpu"] = "true"
    if pool.gpus and not _is_beyond_gke(pool):
        if pool.replicas > 1:
            own["gpu-sharing-strategy"] = "mps" if pool.sharing == "mps" else "time-sharing"
            own["max-shared-clients-per-gpu"] = str(pool.replicas)
        if pool.mig:
            own["gpu-partition-size"] = next(iter(pool.mig))
    labels = {f"cloud.google.com/gke-{key}": value for key, value in own.items()}
    return labels | {_MACHINE: machine, _REGION: "us-central1", _ZONE: "us-central1-a"}


def _eks(pool: Pool) -> dict[str, str]:
    labels = {
        "eks.amazonaws.com/nodegroup": pool.name,
        "eks.amazonaws.com/capacityType": "ON_DEMAND",
        _MACHINE: "m7i.48xlarge",
    }
    if pool.gpus:
        labels["k8s.amazonaws.com/accelerator"], labels[_MACHINE] = _names_for(pool, "eks", _EKS)
    return labels | {_REGION: "us-east-1", _ZONE: "us-east-1a"}


def _aks(pool: Pool) -> dict[str, str]:
    labels = {
        "agentpool": pool.name,
        "kubernetes.azure.com/agentpool": pool.name,
        "kubernetes.azure.com/mode": "user",
        _MACHINE: "Standard_D96s_v5",
    }
    if pool.gpus:
        labels["accelerator"] = labels["kubernetes.azure.com/accelerator"] = "nvidia"
        labels[_MACHINE] = _names_for(pool, "aks", _AKS)
    return labels | {_REGION: "eastus", _ZONE: "eastus-1"}


def _openshift(pool: Pool) -> dict[str, str]:
    labels = {"node-role.kubernetes.io/worker": "", "node.openshift.io/os_id": "rhcos"}
    return labels | ({"feature.node.kubernetes.io/pci-10de.present": "true"} if pool.gpus else {})


def _taint(key: str, value: str) -> tuple[TaintSpec, ...]:
    return (TaintSpec(key=key, value=value, effect="NoSchedule"),)


_TOLERATES_GPUS = ("ExtendedResourceToleration",)
_NAMESPACE_RULES = ("PodNodeSelector", "PodTolerationRestriction")

PLAIN = Platform(lambda pool: {}, lambda pool: True, (), ())
PLATFORMS = {
    "gke": Platform(_gke, _is_beyond_gke, _taint(GPU, "present"), _TOLERATES_GPUS),
    "eks": Platform(_eks, _is_sliced, _taint(GPU, "true"), _TOLERATES_GPUS),
    "aks": Platform(_aks, _is_sliced, _taint("sku", "gpu"), _TOLERATES_GPUS + _NAMESPACE_RULES),
    "openshift": Platform(
        _openshift,
        PLAIN.has_discovery,
        (),
        ("OwnerReferencesPermissionEnforcement", *_NAMESPACE_RULES),
        {"enforce": "privileged", "warn": "restricted", "audit": "restricted"},
    ),
}
