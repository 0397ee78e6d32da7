"""Plays a cloud's part for pools that grow: the delays. The engine says which nodes are needed."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from gangline.engine import Engine
from gangline.model import replace
from gangline.model.facts import HOSTNAME, GrowablePool, Node, NodeGone


class NodeGroup(NamedTuple):
    """A pool that grows and shrinks. Its delays are in seconds."""

    nodes: list[Node]
    """Every node that it may have, in the order in which they are added."""
    least: int
    scale_up_delay: float
    scale_down_delay: float

    def as_facts(self) -> Iterator[GrowablePool]:
        """What the engine is told of the pool. Each rack is a fact, as their labels differ."""
        for labels, run in groupby(self.nodes, key=_shared_labels):
            nodes = list(run)
            yield GrowablePool(replace(nodes[0], labels=labels), len(nodes))


def _shared_labels(node: Node) -> dict[str, str]:
    return {key: value for key, value in node.labels.items() if key != HOSTNAME}


class Autoscaler:
    """Which nodes of the groups exist, which are coming, and since when each has been idle."""

    def __init__(self, engine: Engine, groups: Sequence[NodeGroup], present: Iterable[str]) -> None:
        self.deadline = math.inf
        """When `act` is next due, even if nothing else happens."""
        self._engine, self._groups = engine, groups
        self._nodes = {node.name: node for group in groups for node in group.nodes}
        self._group_of = {node.name: group for group in groups for node in group.nodes}
        self._present = self._nodes.keys() & present
        self._coming: dict[str, float] = {}
        self._idle_since: dict[str, float] = {}
        self._awaited: set[str] = set()
        """The idle nodes that a waiting gang needs, beside those that are coming."""
        self._tried: set[str] = set()
        """The nodes ordered since the jobs last moved. None is ordered twice, so every run ends."""
        self._progress: object = None

    def act(
        self, now: float, pods_on: Mapping[str, int], progress: object
    ) -> Iterator[Sequence[Node | NodeGone]]:
        """Yield the changes that are due. The caller lets the engine decide after each.

        The caller keeps `pods_on` counting each node's pods. `progress` changes when a job moves.
        """
        if progress != self._progress:
            self._progress, self._tried, self._awaited = progress, set(), set()
        if arrived := [name for name, due in self._coming.items() if due <= now]:
            self._coming = {name: due for name, due in self._coming.items() if due > now}
            self._awaited.clear()
            yield self._added(arrived)
        self._note_idle(now, pods_on)
        if leaving := [name for name, due in self._departures() if due <= now]:
            self._present.difference_update(leaving)
            yield [NodeGone(name) for name in leaving]
        # Only with the idle nodes out of the way can the engine tell whether a gang needs them.
        if needed := self._order(now, leaving):
            self._awaited.update(needed)
            yield self._added(needed)
        self._note_idle(now, pods_on)
        dues = (*self._coming.values(), *(due for _, due in self._departures()))
        self.deadline = max(now, min(dues, default=math.inf))

    def _added(self, names: list[str]) -> list[Node]:
        self._present.update(names)
        return [self._nodes[name] for name in names]

    def _note_idle(self, now: float, pods_on: Mapping[str, int]) -> None:
        unkept = self._present - self._awaited - self._engine.kept_nodes()
        self._idle_since = {n: self._idle_since.get(n, now) for n in unkept if not pods_on[n]}

    def _departures(self) -> Iterator[tuple[str, float]]:
        """The idle nodes that their groups can spare, each with the time at which it goes."""
        for group in self._groups if self._idle_since else ():
            own = [node.name for node in reversed(group.nodes) if node.name in self._present]
            idle = [name for name in own if name in self._idle_since]
            idle.sort(key=self._idle_since.__getitem__)
            for name in idle[: max(0, len(own) - group.least)]:
                yield name, self._idle_since[name] + group.scale_down_delay

    def _order(self, now: float, leaving: list[str]) -> list[str]:
        """Order the nodes that gangs need. Returns those of the `leaving` that must stay."""
        taken = {*self._present, *self._coming, *self._tried, *leaving}
        candidates = [*leaving, *(name for name in self._nodes if name not in taken)]
        needed = self._engine.nodes_to_add(
            [self._nodes[name] for name in self._coming], [self._nodes[n] for n in candidates]
        )
        names = dict.fromkeys(node.name for node in needed)
        staying = dict.fromkeys(name for name in leaving if name in names)
        for name in (name for name in names if name not in staying):
            self._coming[name] = now + self._group_of[name].scale_up_delay
            self._tried.add(name)
        return list(staying)
