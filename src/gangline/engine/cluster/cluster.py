"""The nodes and every booking on them, behind an undo log."""

from collections import Counter
from collections.abc import Container
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gangline.engine.changes import Changes
from gangline.engine.cluster.demand import Demand
from gangline.engine.cluster.fragmentation import FragmentationScore
from gangline.engine.cluster.node import Booking, Need, NodeState, Tenant
from gangline.engine.cluster.node_filters import NodeFilters
from gangline.engine.cluster.pod_index import PodIndex, SelectorCounts
from gangline.engine.cluster.services import ServiceIndex
from gangline.engine.cluster.table import Ints, Mask, Table
from gangline.engine.work import Work
from gangline.model.devices import Claims, Grant
from gangline.model.facts import Node, Pod
from gangline.model.quantity import is_accelerator
from gangline.model.selectors import Labels
from gangline.model.shape import KEEPING, Share


class Fence(NamedTuple):
    """The part of the free room that one gang may not use."""

    reserved: Ints
    """The rows on which the gang may take only what their reservation can spare."""
    barred: Mask | None = None
    """The nodes for whose GPU model the gang has no quota left."""
    whole: bool = False
    """Whether the reserved rows have nothing to spare."""
    within: Mask | None = None
    """The only nodes that the gang may use, if it has to keep to some."""

    @classmethod
    def barring(cls, table: Table, models: tuple[str, ...]) -> "Fence":
        """A fence around these GPU models alone."""
        return cls(np.zeros(0, np.int64), table.has_model(models) if models else None)

    def bars(self, need: Need) -> bool:
        if self.barred is None:
            return False
        return is_accelerator(need) if isinstance(need, str) else isinstance(need, Share | Claims)


class Cluster:
    """Every node's bookings, with the undo log on which trials run."""

    def __init__(self, changes: Changes | None = None) -> None:
        self.pod_index = PodIndex()
        self.services = ServiceIndex()
        self.fence: Fence | None = None
        self.demand = Demand()
        self.work = Work()
        self.fragmentation: FragmentationScore | None = None
        self._nodes: dict[str, NodeState] = {}
        self._known: set[NodeState] = set()
        self._shared_claims: Counter[str] = Counter()
        self._built: Table | None = None
        self._log: list[tuple[Booking, bool, frozenset[SelectorCounts]]] = []
        """Each booking made (True) or released, with the selectors' counts that it changed."""
        self._changes = changes or Changes()

    @cached_property
    def table(self) -> Table:
        """The nodes as arrays. It is made anew when first read after a node has changed."""
        self._built = Table(self._known, self.work, self._shared_claims)
        return self._built

    @cached_property
    def node_filters(self) -> NodeFilters:
        return NodeFilters(self.table)

    def copy(self) -> "Cluster":
        """A cluster with the same nodes and bookings, and no reservations."""
        copy = Cluster()
        for node in self.table.nodes:
            copy.set_node(node.spec)
            for each in node.bookings:
                copy.book(each.pod, copy.node(node.name), each.devices, each.grants)
        copy.commit()
        return copy

    def refresh_fragmentation(self) -> None:
        """Score nodes anew if demand has moved. It reads free room: never call it in a trial."""
        if self.demand.has_news or (
            self.fragmentation and self.fragmentation.table is not self.table
        ):
            kinds = self.demand.study()
            is_shared = kinds and self.table.size
            self.fragmentation = (
                FragmentationScore(self.table, self.node_filters, kinds) if is_shared else None
            )

    def supply(self, need: Need) -> Ints:
        """What is free on each node, less the room that the gang being placed must keep off."""
        free = self.table.free(need)
        if fence := self.fence:
            free = free.copy()
            if fence.reserved.size:
                spare = (
                    0 if fence.whole else self.table.column(NodeState.spare, need)[fence.reserved]
                )
                free[fence.reserved] = spare
            if fence.bars(need):
                free[fence.barred] = 0
            if fence.within is not None:
                free *= fence.within
        return free

    def supply_on(self, node: NodeState, need: Need) -> int:
        """One node's entry in `supply`, which is cheap since it needs no array."""
        if not (fence := self.fence):
            return node.free(need)
        if fence.barred is not None and fence.bars(need) and fence.barred[node.row]:
            return 0
        if fence.within is not None and not fence.within[node.row]:
            return 0
        if node.future and node.row in fence.reserved:
            return 0 if fence.whole else node.spare(need)
        return node.free(need)

    def fenced(self, fence: Fence | None) -> AbstractContextManager[None]:
        return _Fenced(self, fence)

    def confined(self, nodes: Mask) -> AbstractContextManager[None]:
        """Keep the gang that is being placed to these nodes, for a while."""
        fence = self.fence or Fence(np.zeros(0, np.int64))
        if fence.within is not None:
            nodes = nodes & fence.within
        return self.fenced(fence._replace(within=nodes))

    def set_future(
        self,
        node: NodeState,
        future: NodeState | None,
        gone_in_time: Container[Tenant],
        *,
        reopens: bool = False,
    ) -> None:
        """Mark a node as reserved or, with no `future`, as no longer so."""
        node.future, node.gone_in_time = future, gone_in_time
        self.table.touch(node)
        changes = self._changes.in_room()
        if reopens:
            changes.reopened.add(node)

    def drop_from_future(self, booking: Booking) -> None:
        """Record that a booking on a reserved node will be gone before the holder starts."""
        if (future := booking.node.future) and booking in future.bookings:
            future.remove(booking)
            self.table.touch(booking.node)

    def node(self, name: str) -> NodeState:
        """The node's state, which is made if need be: a bound pod may come before its node."""
        if name not in self._nodes:
            self._nodes[name] = NodeState(name)
        return self._nodes[name]

    def spec_of(self, name: str) -> Node | None:
        node = self._nodes.get(name)
        return node.spec if node and node in self._known else None

    def has_sharers(self, name: str, card: int) -> bool:
        bookings = self._nodes[name].bookings if name in self._nodes else ()
        return any(card in b.devices and b.pod.shape.share not in (None, KEEPING) for b in bookings)

    def set_node(self, spec: Node) -> None:
        node = self.node(spec.name)
        if node not in self._known or node.spec != spec:
            node.set_node(spec)
            self._known.add(node)
            self.nodes_changed()

    def remove_node(self, name: str) -> None:
        node = self._nodes.get(name)
        if node and node in self._known:
            self._known.remove(node)
            node.set_node(Node(name, {}))
            node.row = -1
            self.nodes_changed()
            self._changes.in_room().freed.add(node)

    def label_namespace(self, name: str, labels: Labels) -> None:
        if self.pod_index.label_namespace(name, labels):
            self._changes.in_room().namespaces = True

    def book(
        self,
        pod: Pod,
        node: NodeState,
        devices: tuple[int, ...] | None = None,
        grants: tuple[Grant, ...] = (),
    ) -> Booking:
        """Take room without asking whether there is any: a bound pod is a fact."""
        if node.spec.devices and not grants:
            grants = node.choose_grants(pod.shape)
        devices = node.choose_devices(pod) if devices is None else devices
        booking = Booking(pod, node, devices, grants)
        self._log.append((booking, True, self._add(booking)))
        return booking

    def release(self, booking: Booking) -> None:
        self._log.append((booking, False, self._remove(booking)))

    def restore(self, booking: Booking) -> None:
        """Book a released booking again."""
        self._log.append((booking, True, self._add(booking)))

    def trial(self) -> "Trial":
        return Trial(self)

    def mark(self) -> int:
        """The present point in the log, for `undo` to go back to."""
        return len(self._log)

    def uncommitted(self) -> list[Booking]:
        """The bookings that were made since the last commit."""
        return [booking for booking, made, _ in self._log if made]

    def undo(self, mark: int) -> None:
        while len(self._log) > mark:
            booking, made, _ = self._log.pop()
            if made:
                self._remove(booking)
            else:
                self._add(booking)

    def commit(self) -> None:
        """Make the log final, and write what it has changed to the record of changes."""
        if self._log:
            room = self._changes.in_room()
            released = [booking for booking, made, _ in self._log if not made]
            room.touched.update([booking.node for booking, _, _ in self._log])
            room.freed.update([booking.node for booking in released])
            room.reopened.update([node for node in room.freed if node.future])
            room.services |= any(booking.pod.tenure.endless for booking in released)
            for changed in {changed for _, _, changed in self._log}:
                room.selectors.update(counts.selector for counts in changed)
            self._log.clear()
        self.pod_index.tidy()
        if self._changes.room:
            for node in self._changes.room.freed:
                if not node.bookings and node not in self._known:
                    self._nodes.pop(node.name, None)

    def _add(self, booking: Booking) -> frozenset[SelectorCounts]:
        self.work.steps += 1
        booking.node.add(booking)
        if booking.pod.replica:
            self.services.add(booking)
        if claims := booking.pod.shape.claims:
            self._shared_claims.update(claims.shared_names)
        if self._built:
            self._built.touch(booking.node)
        return self.pod_index.add(booking)

    def _remove(self, booking: Booking) -> frozenset[SelectorCounts]:
        self.work.steps += 1
        booking.node.remove(booking)
        if booking.pod.replica:
            self.services.remove(booking)
        for name in claims.shared_names if (claims := booking.pod.shape.claims) else ():
            self._shared_claims[name] -= 1
            if not self._shared_claims[name]:
                del self._shared_claims[name]
        if self._built:
            self._built.touch(booking.node)
        return self.pod_index.remove(booking)

    def nodes_changed(self) -> None:
        self._built = None
        for cached in ("table", "node_filters"):
            vars(self).pop(cached, None)
        self._changes.in_room().nodes = True


class _Fenced:
    """Puts up a fence for a while. Every try does, and a class costs less than a generator."""

    __slots__ = ("_cluster", "_fence")

    def __init__(self, cluster: Cluster, fence: Fence | None) -> None:
        self._cluster, self._fence = cluster, fence

    def __enter__(self) -> None:
        self._cluster.fence, self._fence = self._fence, self._cluster.fence

    def __exit__(self, *exc_info: object) -> None:
        self._cluster.fence = self._fence


class Trial:
    """Bookings and releases that are undone on exit unless kept. Trials nest."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._mark = cluster.mark()

    def __enter__(self) -> Self:
        return self

    def keep(self) -> None:
        self._mark = self._cluster.mark()

    def __exit__(self, *exc_info: object) -> None:
        self._cluster.undo(self._mark)
