"""HAMi's and Volcano's sharing resources as a pod wrote them, for the quotas that name them."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, TypeAlias

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.pod_objects import Container, PodSpec
from gangline.dialects.core.requests import is_sidecar
from gangline.model.quantity import GPU, MAX_AMOUNT, measures_shares, parse_amount
from gangline.model.shape import Ask

Written: TypeAlias = list[dict[str, Annotated[int, msgspec.Meta(gt=0, le=MAX_AMOUNT)]]]
"""What each container asks for."""

_NUMBER, _MEMORY = "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory"
_CORES, _PERCENT = "volcano.sh/vgpu-cores", "volcano.sh/vgpu-memory-percentage"


def in_containers(spec: PodSpec) -> Written:
    """What the containers that run together ask for, or an init container if that asks more."""
    together = [*spec.containers, *filter(is_sidecar, spec.init_containers)]
    stages = (together, *([each] for each in spec.init_containers))
    asked = ([own for each in stage if (own := _of_container(each))] for stage in stages)
    return max(asked, key=lambda stage: sum(sum(own.values()) for own in stage))


def as_annotation(spec: PodSpec) -> dict[str, str]:
    """A record of the resources, which the webhook takes out of the containers."""
    return {keys.GPU_REQUESTS: msgspec.json.encode(in_containers(spec), order="sorted").decode()}


def in_annotation(notes: Mapping[str, str]) -> Written:
    """What the webhook recorded. A spoilt record counts as none, so the pod keeps its room."""
    try:
        written = msgspec.json.decode(notes.get(keys.GPU_REQUESTS, "[]"), type=Written)
    except (msgspec.DecodeError, RecursionError):
        return []
    return [{name: n for name, n in own.items() if _is_counted(name)} for own in written]


def asks_of(written: Written) -> tuple[Ask, ...]:
    """The totals. Volcano's queues count memory and cores on each card that a container has."""
    requested, held, card_milli = Counter[str](), Counter[str](), Counter[str]()
    for own in written:
        cards = own.get(_NUMBER, 1)
        requested.update(own)
        held.update(
            {name: n * cards if name in (_MEMORY, _CORES) else n for name, n in own.items()}
        )
        if _MEMORY not in own and (_NUMBER in own or _PERCENT in own):
            card_milli[_MEMORY] += 10 * own.get(_PERCENT, 100) * cards
    return tuple(
        Ask(name, *(min(each[name], MAX_AMOUNT) for each in (requested, held, card_milli)))
        for name in sorted({*requested, *card_milli})
    )


def _of_container(container: Container) -> dict[str, int]:
    asked = container.resources.limits | container.resources.requests if container.resources else {}
    amounts = {name: parse_amount(name, n) for name, n in asked.items() if _is_counted(name)}
    return {name: n for name, n in amounts.items() if n}


def _is_counted(resource: str) -> bool:
    return resource == GPU or measures_shares(resource)
