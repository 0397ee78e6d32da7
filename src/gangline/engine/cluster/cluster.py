"""The nodes and every booking on them, behind an undo log."""

from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from gangline.engine.cluster.demand import Demand
from gangline.engine.cluster.fragmentation import FragmentationScore
from gangline.engine.cluster.node import Booking, Need, NodeState, Tenant
from gangline.engine.cluster.node_filters import NodeFilters
from gangline.engine.cluster.pod_index import PodIndex, SelectorCounts
from gangline.engine.cluster.table import Ints, Mask, Table
from gangline.model.devices import Grant
from gangline.model.facts import Node, Pod
from gangline.model.quantity import GPU
from gangline.model.selectors import Labels, PodSelector
from gangline.model.shape import KEEPING, Share


@dataclass(slots=True)
class Changes:
    """What has happened for good, which is what may let a waiting gang in."""

    nodes: bool = False
    namespaces: bool = False
    services: bool = False
    touched: set[NodeState] = field(default_factory=set)
    freed: set[NodeState] = field(default_factory=set)
    reopened: set[NodeState] = field(default_factory=set)
    """Where a reservation may keep out fewer gangs than before."""
    selectors: set[PodSelector] = field(default_factory=set)


class Fence(NamedTuple):
    """What one gang may not use of the room that is free."""

    reserved: Ints
    """The rows where it may take only what their reservation can spare."""
    barred: Mask | None = None
    """The nodes whose GPUs it has no quota for."""
    whole: bool = False
    """Whether the reserved rows have nothing to spare."""
    within: Mask | None = None
    """If it has to keep to some nodes."""

    def bars(self, need: Need) -> bool:
        return self.barred is not None and (need == GPU or isinstance(need, Share))


class Cluster:
    def __init__(self) -> None:
        self.pod_index = PodIndex()
        self.fence: Fence | None = None
        self.demand = Demand()
        self.fragmentation: FragmentationScore | None = None
        self._hosts: dict[str, NodeState] = {}
        self._known: set[NodeState] = set()
        self._view: tuple[Table, NodeFilters] | None = None
        self._log: list[tuple[Booking, bool, frozenset[SelectorCounts]]] = []
        """Each booking made (True) or released, with the tallies that it changed."""
        self._changes: Changes | None = None

    @property
    def table(self) -> Table:
        return (self._view or self._build_view())[0]

    @property
    def node_filters(self) -> NodeFilters:
        return (self._view or self._build_view())[1]

    @property
    def has_new_nodes(self) -> bool:
        """Whether a node has come, gone or changed since the last commit."""
        return bool(self._changes and self._changes.nodes)

    def refresh_fragmentation(self) -> None:
        """Never in a trial, since it takes stock of the room that is free."""
        if self.demand.has_news or (
            self.fragmentation and self.fragmentation.table is not self.table
        ):
            kinds = self.demand.study()
            is_shared = kinds and self.table.size
            self.fragmentation = (
                FragmentationScore(self.table, self.node_filters, kinds) if is_shared else None
            )

    def supply(self, need: Need) -> Ints:
        """What is free on each node, within the fence."""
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

    @contextmanager
    def fenced(self, fence: Fence | None) -> Iterator[None]:
        outer, self.fence = self.fence, fence
        try:
            yield
        finally:
            self.fence = outer

    def confined(self, nodes: Mask) -> AbstractContextManager[None]:
        fence = self.fence or Fence(np.zeros(0, np.int64))
        return self.fenced(fence._replace(within=nodes & (fence.within is None or fence.within)))

    def set_future(
        self,
        host: NodeState,
        future: NodeState | None,
        gone_in_time: Container[Tenant],
        *,
        reopens: bool = False,
    ) -> None:
        host.future, host.gone_in_time = future, gone_in_time
        self.table.touch(host)
        changes = self._pending_changes()
        if reopens:
            changes.reopened.add(host)

    def let_pass(self, booking: Booking) -> None:
        if (future := booking.host.future) and booking in future.bookings:
            future.remove(booking)
            self.table.touch(booking.host)

    def host(self, name: str) -> NodeState:
        if name not in self._hosts:
            self._hosts[name] = NodeState(name)
        return self._hosts[name]

    def node(self, name: str) -> Node | None:
        host = self._hosts.get(name)
        return host.node if host and host in self._known else None

    def has_sharers(self, node: str, card: int) -> bool:
        bookings = self._hosts[node].bookings if node in self._hosts else ()
        return any(card in b.devices and b.pod.shape.share not in (None, KEEPING) for b in bookings)

    def set_node(self, node: Node) -> None:
        host = self.host(node.name)
        if host not in self._known or host.node != node:
            host.set_node(node)
            self._known.add(host)
            self.nodes_changed()

    def remove_node(self, name: str) -> None:
        host = self._hosts.get(name)
        if host and host in self._known:
            self._known.remove(host)
            host.set_node(Node(name, {}))
            host.row = -1
            self.nodes_changed()
            self._pending_changes().freed.add(host)

    def label_namespace(self, name: str, labels: Labels) -> None:
        if self.pod_index.label_namespace(name, labels):
            self._pending_changes().namespaces = True

    def book(
        self,
        pod: Pod,
        host: NodeState,
        devices: tuple[int, ...] | None = None,
        grants: tuple[Grant, ...] = (),
    ) -> Booking:
        """Take room without asking whether there is any: a bound pod is a fact."""
        if (claims := pod.shape.claims) and claims.wanted and not grants:
            grants = host.device_usage.choose(claims, host.node.devices) or ()
        devices = host.choose_devices(pod) if devices is None else devices
        booking = Booking(pod, host, devices, grants)
        self._log.append((booking, True, self._add(booking)))
        return booking

    def release(self, booking: Booking) -> None:
        self._log.append((booking, False, self._remove(booking)))

    def restore(self, booking: Booking) -> None:
        self._log.append((booking, True, self._add(booking)))

    def trial(self) -> "Trial":
        return Trial(self)

    def mark(self) -> int:
        return len(self._log)

    def undo(self, mark: int) -> None:
        while len(self._log) > mark:
            booking, made, _ = self._log.pop()
            if made:
                self._remove(booking)
            else:
                self._add(booking)

    def commit(self) -> Changes | None:
        """Make the log final, and say what has changed since the last call."""
        if self._log:
            changes = self._pending_changes()
            changes.touched.update([booking.host for booking, _, _ in self._log])
            released = [booking for booking, made, _ in self._log if not made]
            changes.freed.update([booking.host for booking in released])
            changes.reopened.update([host for host in changes.freed if host.future])
            changes.services |= any(booking.pod.tenure.endless for booking in released)
            for tallies in {tallies for _, _, tallies in self._log}:
                changes.selectors.update(tally.selector for tally in tallies)
            self._log.clear()
        self.pod_index.tidy()
        committed, self._changes = self._changes, None
        for host in committed.freed if committed else ():
            if not host.bookings and host not in self._known:
                self._hosts.pop(host.name, None)
        return committed

    def _add(self, booking: Booking) -> frozenset[SelectorCounts]:
        booking.host.add(booking)
        if self._view:
            self._view[0].touch(booking.host)
        return self.pod_index.add(booking)

    def _remove(self, booking: Booking) -> frozenset[SelectorCounts]:
        booking.host.remove(booking)
        if self._view:
            self._view[0].touch(booking.host)
        return self.pod_index.remove(booking)

    def _pending_changes(self) -> Changes:
        self._changes = self._changes or Changes()
        return self._changes

    def nodes_changed(self) -> None:
        self._view = None
        self._pending_changes().nodes = True

    def _build_view(self) -> tuple[Table, NodeFilters]:
        table = Table(self._known)
        self._view = table, NodeFilters(table)
        return self._view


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
