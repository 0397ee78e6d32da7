"""The nodes and every booking on them, behind an undo log."""

from dataclasses import dataclass, field
from typing import Self

from gangline.engine.eligibility import Eligibility
from gangline.engine.host import Booking, Host
from gangline.engine.neighbours import Neighbours, Tally
from gangline.engine.table import Table
from gangline.model.facts import Node, Pod
from gangline.model.selectors import Labels, PodSelector


@dataclass(slots=True)
class Changes:
    """What has happened for good, which is what may let a waiting gang in."""

    nodes: bool = False
    namespaces: bool = False
    touched: set[Host] = field(default_factory=set)
    freed: set[Host] = field(default_factory=set)
    selectors: set[PodSelector] = field(default_factory=set)


class Cluster:
    def __init__(self) -> None:
        self.neighbours = Neighbours()
        self._hosts: dict[str, Host] = {}
        self._known: set[Host] = set()
        self._view: tuple[Table, Eligibility] | None = None
        self._log: list[tuple[Booking, bool, frozenset[Tally]]] = []
        """Each booking made (True) or released, with the tallies that it changed."""
        self._changes: Changes | None = None

    @property
    def table(self) -> Table:
        return (self._view or self._build_view())[0]

    @property
    def eligibility(self) -> Eligibility:
        return (self._view or self._build_view())[1]

    def host(self, name: str) -> Host:
        if name not in self._hosts:
            self._hosts[name] = Host(name)
        return self._hosts[name]

    def set_node(self, node: Node) -> None:
        host = self.host(node.name)
        if host not in self._known or host.node != node:
            host.set_node(node)
            self._known.add(host)
            self._nodes_changed()

    def remove_node(self, name: str) -> None:
        host = self._hosts.get(name)
        if host and host in self._known:
            self._known.remove(host)
            host.set_node(Node(name, {}))
            host.row = -1
            self._nodes_changed()
            self._pending_changes().freed.add(host)

    def label_namespace(self, name: str, labels: Labels) -> None:
        if self.neighbours.label_namespace(name, labels):
            self._pending_changes().namespaces = True

    def book(self, pod: Pod, host: Host, devices: tuple[int, ...] | None = None) -> Booking:
        """Take room without asking whether there is any: a bound pod is a fact."""
        booking = Booking(pod, host, host.choose_devices(pod) if devices is None else devices)
        self._log.append((booking, True, self._add(booking)))
        return booking

    def release(self, booking: Booking) -> None:
        self._log.append((booking, False, self._remove(booking)))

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
            changes.freed.update([booking.host for booking, made, _ in self._log if not made])
            for tallies in {tallies for _, _, tallies in self._log}:
                changes.selectors.update(tally.selector for tally in tallies)
            self._log.clear()
        committed, self._changes = self._changes, None
        for host in committed.freed if committed else ():
            if not host.bookings and host not in self._known:
                self._hosts.pop(host.name, None)
        return committed

    def _add(self, booking: Booking) -> frozenset[Tally]:
        booking.host.add(booking)
        if self._view:
            self._view[0].touch(booking.host)
        return self.neighbours.add(booking)

    def _remove(self, booking: Booking) -> frozenset[Tally]:
        booking.host.remove(booking)
        if self._view:
            self._view[0].touch(booking.host)
        return self.neighbours.remove(booking)

    def _pending_changes(self) -> Changes:
        self._changes = self._changes or Changes()
        return self._changes

    def _nodes_changed(self) -> None:
        self._view = None
        self._pending_changes().nodes = True

    def _build_view(self) -> tuple[Table, Eligibility]:
        table = Table(self._known)
        self._view = table, Eligibility(table)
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
