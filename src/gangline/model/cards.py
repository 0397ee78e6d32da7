"""The one count of a node's physical cards, and whether the node is in service.

Every command, page, report and metric counts with `cards_on`. A slice is a part of a card.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gangline.model.accelerators import other_cards
from gangline.model.decisions import CardState, NodeStatus
from gangline.model.devices import Device
from gangline.model.facts import Node
from gangline.model.quantity import GPU
from gangline.model.quota import MILLI
from gangline.model.selectors import CORDON, FAILING, Effect

ROUNDING = 0.05
"""The cards by which a sum of slices may be off, since a seventh is kept in whole thousandths."""

# The taints that Kubernetes and the node autoscalers set by themselves. Memory pressure is left
# out, since every pod that requests CPU or memory tolerates it.
OUTAGES = {
    "node.kubernetes.io/not-ready": CardState.NOT_READY,
    "node.kubernetes.io/unreachable": CardState.NOT_READY,
    "node.kubernetes.io/out-of-service": CardState.NOT_READY,
    "node.kubernetes.io/network-unavailable": CardState.NOT_READY,
    "node.kubernetes.io/disk-pressure": CardState.NOT_READY,
    "node.kubernetes.io/pid-pressure": CardState.NOT_READY,
    "node.cloudprovider.kubernetes.io/uninitialized": CardState.NOT_READY,
    "node.cloudprovider.kubernetes.io/shutdown": CardState.NOT_READY,
    "karpenter.sh/unregistered": CardState.NOT_READY,
    FAILING: CardState.FAILED,
    CORDON.key: CardState.CORDONED,
    "karpenter.sh/disrupted": CardState.DRAINING,
    "ToBeDeletedByClusterAutoscaler": CardState.DRAINING,
}


class Cards(NamedTuple):
    """A node's physical accelerators, of every vendor."""

    whole: int
    """The working cards that pods get whole, or by shares that Gangline books."""
    sliced: int
    """The working cards that are offered as MIG instances or time slices."""
    failed: int
    """The cards that the node has, and does not offer."""

    @property
    def working(self) -> int:
        return self.whole + self.sliced

    @property
    def total(self) -> int:
        return self.working + self.failed


def cards_on(node: Node) -> Cards:
    installed = Counter(node.allocatable)
    installed.update(dict(node.unhealthy))
    devices = gpu_devices(node)
    named = sum(each.milli >= MILLI for each in devices)
    whole, whole_installed = (
        named + (0 if GPU in dict(node.slices) else amounts.get(GPU, 0))
        for amounts in (node.allocatable, installed)
    )
    sliced, sliced_installed = _sliced_cards(node, installed, node.cards - whole_installed)
    others, others_installed = (
        sum(other_cards(amounts).values()) for amounts in (node.allocatable, installed)
    )
    total = max(node.cards, whole_installed + sliced_installed) + others_installed
    return Cards(whole + others, sliced, max(0, total - whole - sliced - others))


def totals(nodes: Iterable[NodeStatus]) -> dict[CardState, int]:
    """How many of the nodes' cards are in each state."""
    found = Counter(state for node in nodes for state in node.cards)
    return {state: found[state] for state in CardState}


def gpu_devices(node: Node) -> list[Device]:
    """The node's GPUs and slices that only a ResourceClaim can get. Resources count the rest."""
    if not node.devices:
        return []
    counted = {GPU, *dict(node.slices), *other_cards(node.allocatable)}
    return [each for each in node.devices if each.milli and counted.isdisjoint(each.serves)]


def outage_of(node: Node) -> CardState | None:
    """Why the node is out of service, if it is. Of several reasons, the gravest counts."""
    keys = (taint.key for taint in node.taints if taint.effect is not Effect.PREFER_NO_SCHEDULE)
    found = {OUTAGES[key] for key in keys if key in OUTAGES}
    if node.cordoned:
        found.add(CardState.CORDONED)
    if node.closes < math.inf:
        found.add(CardState.DRAINING)
    return next((state for state in OUTAGES.values() if state in found), None) if found else None


def _sliced_cards(node: Node, installed: Mapping[str, int], labelled: int) -> tuple[int, int]:
    """How many sliced cards work, and how many there are. `labelled` is the labels' number."""
    if parents := {each.parent for each in node.devices if each.parent}:
        return len(parents), len(parents)
    kinds = [
        (milli, node.allocatable.get(resource, 0), installed[resource])
        for resource, milli in node.slices
        if installed.get(resource)
    ]
    parts = Counter(each.milli for each in gpu_devices(node) if each.milli < MILLI)
    kinds += [(milli, count, count) for milli, count in parts.items()]
    if not kinds:
        return 0, 0
    cards = labelled if labelled > 0 else _fewest_cards([(milli, n) for milli, _, n in kinds])
    working = sum(milli * offered for milli, offered, _ in kinds)
    every = sum(milli * count for milli, _, count in kinds)
    return max(min(1, working), math.floor(cards * working / every + ROUNDING)), cards


def _fewest_cards(kinds: list[tuple[int, int]]) -> int:
    """The fewest cards that hold these slices, each kind given as its thousandths and number."""
    if len(kinds) == 1:
        milli, count = kinds[0]
        return -(-count // max(1, MILLI // milli))
    return -(-sum(milli * count for milli, count in kinds) // MILLI)
