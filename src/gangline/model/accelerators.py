"""Counts the accelerators that are not NVIDIA's GPUs, so that each is shown and packed as one."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from gangline.model.quantity import GPU, is_accelerator, is_named_accelerator
from gangline.model.quota import MILLI, Charge, model_of, resource_and_flavor

# Neuron's device plugin offers each chip three times: under two names, and by its cores.
_NEURON, _NEURON_CORE = "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"
MIG_PREFIX = "nvidia.com/mig-"
"""How the resources for MIG profiles begin."""
_NEURON_ALIASES = ("aws.amazon.com/neurondevice", _NEURON_CORE)
_USUAL_NEURON_CORES = 2
_MEASURE = re.compile(r"/.*(mem|core|tiles|monitoring|ratio|percent|number|shared)")
_COUNTED_AS_GPUS = (GPU, f"{GPU}.shared")
_NO_NODE: Mapping[str, int] = {}


def unit_of(resource: str, allocatable: Mapping[str, int] = _NO_NODE) -> int:
    """The thousandths of a card in one unit of such an accelerator, and 0 for anything else."""
    if not is_accelerator(resource):
        return 0
    if resource == _NEURON_CORE:
        chips, cores = allocatable.get(_NEURON, 0), allocatable.get(resource, 0)
        return (
            max(1, MILLI * chips // cores) if 0 < chips <= cores else MILLI // _USUAL_NEURON_CORES
        )
    if resource in _COUNTED_AS_GPUS or resource.startswith(MIG_PREFIX):
        return 0
    if is_named_accelerator(resource):
        return MILLI
    # A meter with an `@` counts one flavor of a resource that is counted already.
    return 0 if "nvidia.com/" in resource or "@" in resource or _MEASURE.search(resource) else MILLI


def other_milli(
    amounts: Iterable[tuple[str, int]], allocatable: Mapping[str, int] = _NO_NODE
) -> int:
    """The thousandths of such cards in some requests, or in a charge."""
    return sum([n * unit_of(name, allocatable) for name, n in amounts if "/" in name])


def other_cards(allocatable: Mapping[str, int]) -> dict[str, int]:
    """The number of such cards on a node, by resource. Each card is counted once."""
    return {
        name: count * unit // MILLI
        for name, count in allocatable.items()
        if count and (unit := unit_of(name, allocatable))
        if not (name in _NEURON_ALIASES and allocatable.get(_NEURON))
    }


def all_cards(allocatable: Mapping[str, int]) -> int:
    return allocatable.get(GPU, 0) + sum(other_cards(allocatable).values())


def all_milli(charge: Charge) -> int:
    """The thousandths of accelerators of every kind in a charge."""
    return charge.get(GPU, 0) + other_milli(charge.items())


def bound_on_all(bounds: Charge, used: Charge) -> int | None:
    """The sum of a queue's bounds on accelerators, unless it uses a kind that has none."""
    bounds = _over_flavors(bounds)
    bounded = {meter for meter in bounds if meter == GPU or unit_of(meter)}
    in_use = {meter for meter, n in used.items() if n and (meter == GPU or unit_of(meter))}
    return all_milli(bounds) if bounded and in_use <= bounded else None


def guarantee_on_all(guarantee: Charge) -> int | None:
    """The accelerators that a queue is guaranteed in all, be it by flavor or by GPU model."""
    if by_model := [amount for meter, amount in guarantee.items() if model_of(meter)]:
        guarantee = {**guarantee, GPU: max(guarantee.get(GPU, 0), sum(by_model))}
    return bound_on_all(guarantee, {})


def _over_flavors(bounds: Charge) -> Charge:
    """The bounds, with one on each resource that is bounded only flavor by flavor, as in Kueue."""
    sums = Counter[str]()
    for meter, amount in bounds.items():
        resource, flavor = resource_and_flavor(meter)
        if flavor:
            sums[resource] += amount
    return {**sums, **bounds}
