"""All nodes as arrays, so that a question about every node is a few NumPy calls."""

from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.device_usage import nameless
from gangline.engine.cluster.node import Need, NodeState
from gangline.engine.work import Work
from gangline.model.cards import OUTAGES
from gangline.model.devices import Claims
from gangline.model.quantity import GPU, is_accelerator
from gangline.model.selectors import CLUSTER_WIDE, NODE_NAME, Taint

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = Ints | list[int]

_JOURNAL_ENTRIES_PER_NODE = 8
_MAX_CONSTANTS = 256
_MAX_FOOTPRINTS = 4096
# For this many nodes, making an array costs more than it saves.
_FEW_NODES = 8
_MEASURES_PER_STEP = 10
_STEPS_TO_MATCH_DEVICES = 20


@dataclass(slots=True)
class _Column:
    """One measure of every node, and how much of the journal it has caught up with."""

    values: Ints
    replayed: int


@dataclass(frozen=True, slots=True)
class Domains:
    """The nodes grouped by one label. A node without it has the id -1."""

    ids: Ints
    names: dict[str, int]
    """The id of each of the label's values, in the order of the ids."""

    def totals(self, rows: Ints, amounts: Ints) -> Ints:
        """Sum amounts by domain. The result ends with a zero, for `ids` of -1 to pick."""
        totals = np.zeros(len(self.names) + 1, np.int64)
        np.add.at(totals, self.ids[rows], amounts)
        totals[-1] = 0
        return totals


class Table:
    """One row per node, in name order, so that ties never depend on the order of events.

    A table lasts until a node comes, goes or changes. Columns are built when first read; those
    that follow bookings catch up from a journal of touched nodes, so an unread one costs nothing.
    """

    def __init__(
        self, nodes: Iterable[NodeState], work: Work, shared_claims: Container[str]
    ) -> None:
        """`shared_claims` are the names of the claims that some booked pod may share."""
        self._work, self._shared_claims = work, shared_claims
        self.nodes = sorted(nodes, key=lambda node: node.name)
        for row, node in enumerate(self.nodes):
            node.row = row
        self.size = len(self.nodes)
        self._journal: list[NodeState] = []
        self._journal_limit = _JOURNAL_ENTRIES_PER_NODE * self.size + 1024
        self._recent: tuple[tuple[int, int], list[NodeState], Rows] | None = None
        self._columns: dict[Hashable, _Column] = {}
        self._free: dict[Need, _Column] = {}
        self._constants: dict[Hashable, Ints] = {}
        self._domains: dict[str, Domains] = {}
        self.idle_room: dict[Hashable, int] = {}
        """For the footprints that were asked about, how many pods the idle nodes would take."""

    def touch(self, node: NodeState) -> None:
        if node.row >= 0:
            self._journal.append(node)
            if len(self._journal) > self._journal_limit:
                self._trim()

    def column(self, measure: Callable[..., Any], *arguments: Any, width: int = 0) -> Ints:
        """A measure of each node, as it is now. Callers must not write to the array.

        With a `width`, the measure gives that many numbers for a node.
        """
        if arguments and isinstance(arguments[0], Claims):
            arguments = (self._as_measured(arguments[0]),)
        column = self._columns.get((measure, arguments))
        if column is None:
            values = self._measure_all(measure, arguments, width)
            column = self._columns[measure, arguments] = _Column(values, len(self._journal))
        elif column.replayed < (entries := len(self._journal)):
            nodes, rows = self._touched_since(column.replayed)
            if len(nodes) <= _FEW_NODES:
                for node, row in zip(nodes, rows, strict=True):
                    column.values[row] = measure(node, *arguments)
            else:
                column.values[rows] = _measured(nodes, measure, arguments, width)
            column.replayed = entries
        return column.values

    def constant(self, measure: Callable[..., int], *arguments: Any) -> Ints:
        """A measure of each node that bookings do not change."""
        values = self._constants.get((measure, arguments))
        if values is None:
            values = self._constants[measure, arguments] = self._measure_all(measure, arguments)
        return values

    def free(self, need: Need) -> Ints:
        column = self._free.get(need)
        if column and column.replayed == len(self._journal):  # The commonest call of all.
            return column.values
        values = self.column(NodeState.free, need)
        if not isinstance(need, Claims):
            self._free[need] = self._columns[NodeState.free, (need,)]
        return values

    def capacity(self, need: Need) -> Ints:
        return self.constant(
            NodeState.capacity, nameless(need) if isinstance(need, Claims) else need
        )

    def domains(self, key: str) -> Domains:
        if key not in self._domains:
            if key.startswith(CLUSTER_WIDE):
                return Domains(np.zeros(self.size, np.int64), {key: 0})
            self._domains[key] = _group(
                node.name if key == NODE_NAME else node.spec.labels.get(key) for node in self.nodes
            )
        return self._domains[key]

    @cached_property
    def implied(self) -> dict[str, list[int]]:
        """For each label that some nodes only imply, their rows."""
        rows: dict[str, list[int]] = {}
        for node in self.nodes:
            for key in node.spec.implied:
                rows.setdefault(key, []).append(node.row)
        return rows

    @cached_property
    def gpu_models(self) -> Domains:
        return _group(node.spec.gpu_model for node in self.nodes)

    def has_model(self, models: Container[str]) -> Mask:
        is_wanted = np.array([*(name in models for name in self.gpu_models.names), False])
        return is_wanted[self.gpu_models.ids]

    @cached_property
    def card_mib(self) -> Ints:
        return np.array([node.spec.gpu_mib for node in self.nodes], np.int64)

    @cached_property
    def largest_card_mib(self) -> int:
        return int(self.card_mib.max(initial=0))

    @cached_property
    def is_sliced(self) -> Mask:
        """The nodes on which a unit of the GPU resource is a slice of a card."""
        return np.array([GPU in dict(node.spec.slices) for node in self.nodes], np.bool_)

    @cached_property
    def thinnest_slices(self) -> dict[str, int]:
        """For each resource that is sliced somewhere, the fewest thousandths that a unit is."""
        return dict(
            sorted({each for node in self.nodes for each in node.spec.slices}, reverse=True)
        )

    @cached_property
    def other_accelerators(self) -> tuple[str, ...]:
        """The accelerators on offer that are not counted as GPUs or their slices."""
        offered = {resource for node in self.nodes for resource in node.spec.allocatable}
        return tuple(sorted(filter(is_accelerator, offered - {GPU, *self.thinnest_slices})))

    @cached_property
    def has_gpus(self) -> Mask:
        """The nodes that offer GPUs in any form: whole, sliced, or as devices for claims."""
        specs = (node.spec for node in self.nodes)
        in_parts = [bool(each.slices) or any(d.milli for d in each.devices) for each in specs]
        return np.array(in_parts, np.bool_) | (self.capacity(GPU) > 0)

    @cached_property
    def offers_only_to_claims(self) -> Mask:
        """The nodes that have GPUs, but none for a plain request."""
        named = [any(each.milli for each in node.spec.devices) for node in self.nodes]
        only: Mask = np.array(named, np.bool_) & (self.capacity(GPU) == 0)
        return only

    @cached_property
    def features(self) -> frozenset[str]:
        """All that some node declares."""
        return frozenset(each for node in self.nodes for each in node.spec.features)

    def declares(self, feature: str) -> Mask:
        return np.array([feature in node.spec.features for node in self.nodes], np.bool_)

    @cached_property
    def cordoned(self) -> Mask:
        return np.array([node.spec.cordoned for node in self.nodes], np.bool_)

    @cached_property
    def closes(self) -> Floats:
        return np.array([node.spec.closes for node in self.nodes], np.float64)

    @cached_property
    def closings(self) -> list[float]:
        """The times by which nodes are to be drained, in order."""
        return sorted({*self.closes[self.closes < np.inf].tolist()})

    @cached_property
    def shares_gpus(self) -> Mask:
        return np.array([node.spec.shares_gpus for node in self.nodes], np.bool_)

    @cached_property
    def taints(self) -> list[tuple[Taint, Ints]]:
        """Each distinct taint, with the rows that carry it. The gravest outages come first."""
        rows: dict[Taint, list[int]] = {}
        for node in self.nodes:
            for taint in node.spec.taints:
                rows.setdefault(taint, []).append(node.row)
        ranks = {key: rank for rank, key in enumerate(OUTAGES)}
        in_order = sorted(rows, key=lambda taint: (ranks.get(taint.key, len(ranks)), taint))
        return [(taint, np.array(rows[taint], np.int64)) for taint in in_order]

    def everywhere(self) -> Mask:
        return np.ones(self.size, np.bool_)

    def _as_measured(self, claims: Claims) -> Claims:
        """Like claims have one column, whatever their names, until one has devices to share."""
        has_devices = any(name in self._shared_claims for name in claims.shared_names)
        return claims if has_devices else nameless(claims)

    def _measure_all(
        self, measure: Callable[..., Any], arguments: tuple[Any, ...], width: int = 0
    ) -> Ints:
        if arguments and isinstance(arguments[0], Claims):
            self._work.caching += _STEPS_TO_MATCH_DEVICES * self.size
        self._work.caching += self.size // _MEASURES_PER_STEP
        return _measured(self.nodes, measure, arguments, width)

    def _touched_since(self, entry: int) -> tuple[list[NodeState], Rows]:
        """The nodes touched since that entry. Columns are read together, so the answer is kept."""
        span = entry, len(self._journal)
        if not self._recent or self._recent[0] != span:
            nodes = list(dict.fromkeys(self._journal[entry:]))
            rows = [node.row for node in nodes]
            self._recent = span, nodes, rows if len(rows) <= _FEW_NODES else np.array(rows)
        return self._recent[1:]

    def _trim(self) -> None:
        """Drop the older half of the journal, and the columns that were not read during it."""
        half = len(self._journal) // 2
        del self._journal[:half]
        self._recent, self._free = None, {}
        self._columns = {key: each for key, each in self._columns.items() if each.replayed >= half}
        for column in self._columns.values():
            column.replayed -= half
        if len(self._constants) > _MAX_CONSTANTS:
            self._constants.clear()
        if len(self.idle_room) > _MAX_FOOTPRINTS:
            self.idle_room.clear()


def _measured(
    nodes: list[NodeState], measure: Callable[..., Any], arguments: tuple[Any, ...], width: int = 0
) -> Ints:
    kind = np.dtype((np.int64, width)) if width else np.int64
    return np.fromiter(map(measure, nodes, *map(repeat, arguments)), kind, len(nodes))


def _group(values: Iterable[str | None]) -> Domains:
    numbers: dict[str, int] = {}
    ids = [-1 if value is None else numbers.setdefault(value, len(numbers)) for value in values]
    return Domains(np.array(ids, np.int64), numbers)
