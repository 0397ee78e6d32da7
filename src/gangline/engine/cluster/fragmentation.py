"""Packing where GPUs are shared: a pod goes where it lowers a node's worth least.

A node is worth the work that it could still take. That has two parts: its room for each common kind
of request, priced by how scarce such room is; and how well the sizes in demand would fill its
cards, less if CPU or memory would run out first. docs/performance.md has the evidence.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.node_filters import NodeFilters
from gangline.engine.cluster.table import Floats, Ints, Table
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.quota import MILLI
from gangline.model.shape import Shape, resources

# A node's state: a hash of the rest, free cards, CPU and memory, and the gaps on its shared cards.
_HASH, _CARDS, _CPU, _MEMORY, _GAPS = range(5)
_MOST_GAPS = 8

_FILL_WEIGHT = 4
_PATIENCE = 0.99
_SCARCITY_FLOOR = 20 * MILLI
_MOST_SORTS = 3
_MOST_CACHED = 512
_FEW = 64


class FragmentationScore:
    """Prices nodes for one table, by the demand and the scarcity at the time that it is made."""

    def __init__(self, table: Table, node_filters: NodeFilters, kinds: Mapping[Shape, int]) -> None:
        self.table = table
        self._costs: dict[Shape, tuple[Ints, Ints]] = {}
        kinds = Counter(kinds) + _whole_nodes(table)
        often = np.array([*kinds.values()]) / sum(kinds.values())
        card = table.largest_card_mib
        sizes = np.array([kind.share.part_of(card) if kind.share else MILLI for kind in kinds])
        self._cards = np.array([kind.request(GPU) for kind in kinds])
        gpus = sizes * np.maximum(self._cards, 1)
        needs = np.array([[kind.request(each) for kind in kinds] for each in (CPU, MEMORY)])
        self._per_need = (1 / np.maximum(needs, 1e-9)).astype(np.float32)
        self._gpus = gpus.astype(np.float32)
        allowed = np.array([node_filters.allowed(kind.nodes) for kind in kinds])
        allowed &= table.shares_gpus | (self._cards > 0)[:, None]
        self._allowed = allowed.T.copy()
        self._sorts = np.unique(np.packbits(self._allowed, axis=1), axis=0, return_inverse=True)[1]

        # The arrays below are indexed by the thousandths that are free on a card.
        fits = np.arange(MILLI + 1)[:, None] >= sizes
        self._usable = (np.arange(MILLI + 1)[:, None] * fits).astype(np.float32)
        filling = _filling(sizes, often)
        nominated = np.maximum(fits @ (often * gpus), 1e-9)
        wanted = (filling * (fits @ (often * need)) / nominated for need in needs)
        self._per_card = np.array([filling, *wanted]).T.copy()

        states = table.column(_state, width=_GAPS + _MOST_GAPS)
        supply = self._room(states, np.arange(table.size)).sum(axis=0, dtype=np.float64)
        free = MILLI * states[:, _CARDS].sum() + states[:, _GAPS:].sum()
        scarcity = (free + _SCARCITY_FLOOR) / (supply + _SCARCITY_FLOOR)
        # The largest requests are rare, and their room is the hardest to get back.
        largest = np.where(self._cards == self._cards.max(), np.maximum(self._cards, 1), 1)
        self._prices = often * scarcity**2 * largest

    def cost(self, shape: Shape, rows: Ints) -> Ints:
        """The worth that each node would lose to such a pod, cached until the node changes."""
        states = self.table.column(_state, width=_GAPS + _MOST_GAPS)
        if shape not in self._costs:
            if len(self._costs) == _MOST_CACHED:
                self._costs.clear()
            self._costs[shape] = np.zeros(self.table.size, np.int64), states[:, _HASH] + 1
        costs, hashes = self._costs[shape]
        now = states[:, _HASH][rows]
        if (stale := rows[hashes[rows] != now]).size:
            hashes[rows] = now
            if stale.size < _FEW:
                costs[stale] = self._loss(shape, states[stale], stale)
            else:
                alike = hashes[stale] + self._sorts[stale]
                _, first, same = np.unique(alike, return_index=True, return_inverse=True)
                costs[stale] = self._loss(shape, states[stale[first]], stale[first])[same]
        return costs[rows]

    def _loss(self, shape: Shape, states: Ints, rows: Ints) -> Ints:
        after = states.copy()
        after[:, _CARDS:_GAPS] -= [shape.request(each) for each in (GPU, CPU, MEMORY)]
        for _ in range(shape.share.cards if shape.share else 0):
            size = self.table.constant(NodeState.part_of_card, shape.share)[rows]
            gaps, each = after[:, _GAPS:], np.arange(rows.size)
            tightest = np.where(gaps >= size[:, None], gaps, MILLI + 1).argmin(axis=1)
            opens = gaps[each, tightest] < size
            after[:, _CARDS] -= opens
            left = np.where(opens, MILLI, gaps[each, tightest]) - size
            gaps[each, np.where(opens, gaps.argmin(axis=1), tightest)] = left
        both = np.maximum(np.concatenate([states, after]), 0)
        worth = self._worth(both, np.concatenate([rows, rows]))
        return (worth[: rows.size] - worth[rows.size :]).round().astype(np.int64)

    def _worth(self, states: Ints, rows: Ints) -> Floats:
        cards = self._per_card[states[:, _GAPS:]].sum(axis=1)
        cards += states[:, _CARDS, None] * self._per_card[MILLI]
        strain = (cards[:, 1:] / (states[:, _CPU:_GAPS] + 1)).max(axis=1)
        filled = cards[:, 0] / (1 + strain**4) ** 0.25
        priced = (self._room(states, rows) * self._prices).sum(axis=1)
        worth: Floats = priced + _FILL_WEIGHT * filled
        return worth

    def _room(self, states: Ints, rows: Ints) -> NDArray[np.float32]:
        """The GPUs that each kind of pod could use on each node. GPUs without CPU count half."""
        cards, cpu, memory = states[:, _CARDS:_GAPS].T[:, :, None].astype(np.float32)
        usable = self._usable[states[:, _GAPS:].T].sum(axis=0) + MILLI * cards
        pods = np.minimum((cpu + 0.01) * self._per_need[0], (memory + 0.01) * self._per_need[1])
        fits = self._allowed[rows] & (pods > 0.999999) & (cards >= self._cards)
        room: NDArray[np.float32] = (usable + np.minimum(usable, pods * self._gpus)) * fits / 2
        return room


def _whole_nodes(table: Table) -> Counter[Shape]:
    """One request for each common sort of large node, since a real one may come too late."""
    cards, cpu, memory = map(table.capacity, (GPU, CPU, MEMORY))
    sizes = np.array([cards, cpu * 9 // 10, memory * 9 // 10]).T[cards == max(cards.max(), 1)]
    sorts = Counter(map(tuple, sizes.tolist())).most_common(_MOST_SORTS)
    return Counter(
        Shape(resources(dict(zip((GPU, CPU, MEMORY), s, strict=True)))) for s, _ in sorts
    )


def _state(node: NodeState) -> tuple[int, ...]:
    gaps = [*node.gap_parts()[:_MOST_GAPS], *[0] * _MOST_GAPS][:_MOST_GAPS]
    state = node.free(GPU), node.free(CPU), node.free(MEMORY), *gaps
    return hash((*state, node.spec.gpu_mib)), *state


def _filling(sizes: Ints, often: Floats) -> Floats:
    """How much of each gap will be used, if requests come at random and each may be passed over."""
    chances = {size: often[sizes == size].sum() for size in np.unique(sizes).tolist()}
    used = [0.0] * (MILLI + 1)
    for gap in range(1, MILLI + 1):
        offers = sorted(
            ((s + used[gap - s], q) for s, q in chances.items() if s <= gap), reverse=True
        )
        gain = chance = 0.0
        for offer, q in offers:  # A gap takes the best offers while they beat waiting.
            if offer > used[gap]:
                gain, chance = gain + q * offer, chance + q
                used[gap] = _PATIENCE * gain / (1 - _PATIENCE * (1 - chance))
    return np.array([MILLI * each / used[MILLI] for each in used])
