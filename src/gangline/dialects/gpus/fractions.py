"""Parts of a GPU: in our annotations and KAI's, and in HAMi's and Volcano's resources."""

import re
from collections.abc import Mapping
from copy import deepcopy
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from msgspec import convert

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json
from gangline.dialects.core.parsing import parse_size
from gangline.dialects.core.pod_objects import Container, PodSpec, TolerationSpec
from gangline.dialects.core.requests import is_sidecar
from gangline.dialects.gpus import asks
from gangline.errors import InputError
from gangline.model.quantity import GPU, MAX_AMOUNT, MEMORY, MIB, parse_amount
from gangline.model.shape import Share

_KAI_FRACTION, _KAI_MEMORY = "gpu-fraction", "gpu-memory"
_KAI_CARDS, _CONTAINER = "gpu-fraction-num-devices", "gpu-fraction-container-name"
ANNOTATIONS = (keys.GPU_FRACTION, keys.GPU_MEMORY, _KAI_FRACTION, _KAI_MEMORY)

COUNTS = (keys.GPU_COUNT, _KAI_CARDS)
_NUMBERS = ("volcano.sh/vgpu-number", "volcano.sh/gpu-number")
_MIB = ("nvidia.com/gpumem", "volcano.sh/vgpu-memory", "volcano.sh/gpu-memory")
_PERCENT = ("nvidia.com/gpumem-percentage", "volcano.sh/vgpu-memory-percentage")
_UNBOOKED = ("nvidia.com/gpucores", "volcano.sh/vgpu-cores", "nvidia.com/priority")
RESOURCES = (*_NUMBERS, *_MIB, *_PERCENT, *_UNBOOKED)

TOLERATION = TolerationSpec(key=GPU, operator="Exists", effect="NoSchedule")

_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_MOST_CARDS = 64


class Asked(NamedTuple):
    """What a pod's sharing resources come to: a share, or else whole GPUs."""

    share: Share | None
    whole: int = 0


def share_in_annotations(notes: Mapping[str, str]) -> Share | None:
    if not (given := [key for key in ANNOTATIONS if key in notes]):
        return None
    key = given[0]
    text = notes[key]
    if len(given) > 1:
        raise InputError(f"ask for only one of {' and '.join(given)}", value=text)
    count = next((each for each in COUNTS if each in notes), None)
    cards = _cards(parse_size(notes[count], count)) if count else 1
    if key in (keys.GPU_FRACTION, _KAI_FRACTION):
        return Share(_thousandths(text), cards=cards)
    mib = parse_mib(f"{text}Mi" if key == _KAI_MEMORY and text.isdecimal() else text, key)
    return Share(mib=mib, cards=cards)


def share_in_resources(spec: PodSpec) -> Asked:
    """What the pod's sharing resources ask for. Containers that run together add up their parts."""
    together = (*spec.containers, *filter(is_sidecar, spec.init_containers))
    running = [share for each in together if (share := _of_container(each))]
    first = [share for each in spec.init_containers if (share := _of_container(each))]
    shares = running + first
    if all(each.milli == 1000 for each in shares):
        cards = max([sum(each.cards for each in running), *(each.cards for each in first)])
        return Asked(None, min(cards, MAX_AMOUNT))
    if len({bool(each.mib) for each in shares}) > 1:
        raise InputError("some of its containers give GPU memory in MiB; have all of them do so")
    milli, mib = (
        max([sum(getattr(s, part) for s in running), *(getattr(s, part) for s in first)])
        for part in ("milli", "mib")
    )
    cards = max(each.cards for each in shares)
    if milli > 1000:
        raise InputError("its containers share the same GPUs, and ask for over 100% of each")
    return Asked(Share(milli, min(mib, MAX_AMOUNT), _cards(cards)))


def comes_to(written: asks.Written, asked: Asked) -> bool:
    """Whether the recorded resources account for the pod's GPUs. Anyone can write a record."""
    containers = [{"resources": {"limits": own}} for own in written]
    try:
        return (
            bool(written)
            and share_in_resources(convert({"containers": containers}, PodSpec)) == asked
        )
    except InputError:
        return False


def named_container(notes: Mapping[str, str]) -> str | None:
    return notes.get(keys.GPU_CONTAINER) or notes.get(_CONTAINER)


def parse_mib(text: str, key: str) -> int:
    if (size := parse_amount(MEMORY, text)) < MIB:
        raise InputError(f"{key} is {size} bytes; write it like 20Gi", value=text)
    return ceil(size / MIB)


def prepared(pod: Json, spec: PodSpec, runtime_class: str) -> Json:
    """A new pod as it must be made: itself or, if it asks for part of a GPU, a rewritten copy.

    The kubelet must see no request for the share, and the container runtime must see the cards.
    """
    if has_resources(spec) or share_in_annotations(pod["metadata"].get("annotations", {})):
        _rewrite(pod := deepcopy(pod), spec, runtime_class)
    return pod


def _rewrite(pod: Json, spec: PodSpec, runtime_class: str) -> None:
    notes = dict(pod["metadata"].get("annotations", {}))
    containers = [*pod["spec"].get("containers", ()), *pod["spec"].get("initContainers", ())]
    decoded = (*spec.containers, *spec.init_containers)
    pairs = [*zip(containers, map(_of_container, decoded), strict=True)]
    askers = [(container, own) for container, own in pairs if own] if has_resources(spec) else []
    share = share_in_resources(spec).share if askers else None
    if askers:
        notes |= asks.as_annotation(spec)
        pod["metadata"]["annotations"] = notes
    for container, own in askers:
        for amounts in filter(None, map(container["resources"].get, ("limits", "requests"))):
            for name in (GPU, *RESOURCES):
                amounts.pop(name, None)
        if not share:
            container["resources"].setdefault("limits", {})[GPU] = own.cards
    if share:
        key = keys.GPU_MEMORY if share.mib else keys.GPU_FRACTION
        notes[key] = f"{share.mib}Mi" if share.mib else f"{share.milli / 1000:g}"
        notes[keys.GPU_COUNT] = str(share.cards)
        users = [container for container, _ in askers]
        notes[keys.GPU_CONTAINER] = users[0].get("name", "")
    elif share_in_annotations(notes):
        named = named_container(notes)
        if not (users := [each for each in containers if named in (None, each.get("name"))][:1]):
            raise InputError(f"it has no container {named}", value=named)
    else:
        return
    pod["metadata"]["annotations"] = notes | {keys.PREPARED: "true"}
    source = {"fieldRef": {"fieldPath": f"metadata.annotations['{keys.DEVICES}']"}}
    for container in users:
        others = [each for each in container.get("env", ()) if each.get("name") != _VISIBLE]
        container["env"] = [*others, {"name": _VISIBLE, "valueFrom": source}]
    if runtime_class and not spec.runtime_class_name:
        pod["spec"]["runtimeClassName"] = runtime_class
    # Clouds taint their GPU nodes, and admission lets only the pods that request a GPU past that.
    if TOLERATION not in spec.tolerations:
        added = {"key": GPU, "operator": TOLERATION.operator, "effect": TOLERATION.effect}
        pod["spec"]["tolerations"] = [*pod["spec"].get("tolerations", ()), added]


def has_resources(spec: PodSpec) -> bool:
    """Whether any container asks for one of HAMi's or Volcano's sharing resources."""
    asked = (each.resources for each in (*spec.containers, *spec.init_containers))
    return any(name in RESOURCES for each in asked if each for name in each.limits | each.requests)


def _of_container(container: Container) -> Share | None:
    """One container's share. With no amount of memory, each card is asked for whole."""
    asked = container.resources.limits | container.resources.requests if container.resources else {}

    def amount(*names: str) -> int:
        return max((parse_amount(name, asked[name]) for name in names if name in asked), default=0)

    cards, mib, percent = amount(GPU, *_NUMBERS), amount(*_MIB), amount(*_PERCENT)
    if percent > 100:
        raise InputError(f"it asks for {percent}% of a GPU's memory; 100 is all", value=percent)
    if not (cards or mib or percent or amount(*_UNBOOKED[:2])):
        return None
    milli = 10 * percent if percent else 1000
    return Share(0 if mib else milli, mib, cards or 1)


def _thousandths(text: str) -> int:
    if not re.fullmatch(r"[01]?\.?[0-9]{1,20}", text.strip()) or not 0 < Fraction(text) <= 1:
        raise InputError(f"{text!r} is not a part of a GPU; write it like 0.25", value=text)
    return max(1, int(1000 * Fraction(text)))  # Down, so that three of 0.3333 fill a card.


def _cards(count: int) -> int:
    if count > _MOST_CARDS:
        raise InputError(f"it shares {count} GPUs, and {_MOST_CARDS} is the most", value=count)
    return count
