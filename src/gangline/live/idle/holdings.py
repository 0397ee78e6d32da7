"""What must be seen of a running gang before it counts as idle."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gangline.dialects.core.store import Name
from gangline.dialects.gpus.keeper import Slot
from gangline.live.idle.dcgm import Card, Quiet
from gangline.model.accelerators import other_milli
from gangline.model.facts import Node, Pod
from gangline.model.quantity import GPU
from gangline.model.quota import MILLI


class Holder(NamedTuple):
    """A pod that has GPUs."""

    name: Name
    cards: int
    """How many cards, slices or MIG instances it has."""
    keepers: tuple[Name, ...]
    """The keepers of the cards that it shares. A real node's series name those, and not the pod."""

    def quiet_cards(self, quiet: Quiet) -> set[Card]:
        return {card for name in (self.name, *self.keepers) for card in quiet.get(name, ())}


class Holdings(NamedTuple):
    """A gang's GPUs."""

    holders: tuple[Holder, ...]
    up_since: float
    """When its last container started. Older series are of an image's pull, or of a namesake."""
    last_ending: float
    """When one of its pods last ended, which may have worked until then."""

    def are_idle(self, quiet: Quiet) -> bool:
        return all(len(each.quiet_cards(quiet)) >= each.cards for each in self.holders)

    def quiet_cards(self, quiet: Quiet) -> set[Card]:
        return {card for each in self.holders for card in each.quiet_cards(quiet)}


def keepers_of(pod: Pod, home: str) -> tuple[Name, ...]:
    return tuple((home, Slot(pod.node or "", number).keeper) for number in pod.devices)


def holdings_of(
    pods: Iterable[Pod], nodes: Mapping[str, Node], starts: Mapping[str, float], home: str
) -> Holdings | None:
    """A gang's holdings, from its bound pods. None unless DCGM can speak for them all.

    `starts` has `up_since` by UID, and `home` is the keepers' namespace.
    """
    holders, latest, last_ending = [], 0.0, 0.0
    for pod in pods:
        if pod.ending:
            last_ending = max(last_ending, pod.ending.at)
        if pod.finished or pod.terminating:
            continue
        node = nodes.get(pod.node or "")
        if not node or other_milli(pod.shape.requests):
            return None
        latest = max(latest, starts.get(pod.uid, math.inf), pod.tenure.started or 0)
        if cards := _cards(pod, node):
            holders.append(Holder((pod.namespace, pod.name), cards, keepers_of(pod, home)))
    return Holdings(tuple(holders), latest, last_ending) if holders else None


def _cards(pod: Pod, node: Node) -> int:
    shape = pod.shape
    plain = sum(map(shape.request, {GPU, *dict(node.slices)}))
    shared = shape.share.cards if shape.share else 0
    if not (claims := shape.claims):
        return plain + shared
    devices = sum(each.milli > 0 and each.id in claims.held for each in node.devices)
    claimed = max(devices, math.ceil(claims.milli / MILLI))
    return shared + (max(plain, claimed) if claims.meets_plain else plain + claimed)
