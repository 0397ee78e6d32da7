"""The protocol of FGD (Weng et al., USENIX ATC 2023) on Alibaba's lists, and its two baselines.

The baselines share no code with the engine.
"""

import csv
import random
from collections import Counter
from typing import NamedTuple

import numpy as np

from bench.replay import TRACES

LOADS = (100, 130)


class Machine(NamedTuple):
    cpu: int
    mib: int
    gpus: int
    model: str


class Ask(NamedTuple):
    cpu: int
    mib: int
    gpus: int
    milli: int
    models: tuple[str, ...]

    @property
    def size(self):
        return self.gpus * self.milli


def _rows(name):
    with (TRACES / "openb" / f"openb_{name}.csv").open() as file:
        return list(csv.DictReader(file))


def workload(name, seed):
    """The nodes and the pods, both shuffled, and the list as it is published."""
    machines = [
        Machine(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]), row["model"])
        for row in _rows("node_list_gpu_node")
    ]
    listed = [
        Ask(
            *(int(row[key]) for key in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")),
            tuple(sorted(set(row.get("gpu_spec", "").split("|")) - {""})),
        )
        for row in _rows(f"pod_list_{name}")
    ]
    draw, asks = random.Random(seed), list(listed)
    draw.shuffle(machines)
    draw.shuffle(asks)
    left = 10 * LOADS[-1] * sum(each.gpus for each in machines) - sum(ask.size for ask in asks)
    while left < 0:
        left += asks.pop().size
    while (ask := draw.choice(listed)).size <= left:
        asks.append(ask)
        left -= ask.size
    return machines, asks, listed


def scores(machines, asks, placed):
    """The percentage allocated at each load, and of 8-GPU pods admitted by the first."""
    sizes, placed = np.array([ask.size for ask in asks]), np.array(placed)
    percent = 10 * sum(each.gpus for each in machines)
    load, allocated = (sizes.cumsum() / percent).round(), (sizes * placed).cumsum() / percent
    large = placed[(sizes == 8000) & (load <= LOADS[0])]
    return *(allocated[load == each].mean() for each in LOADS), large.sum(), large.size


class _Baseline:
    def __init__(self, machines, listed):
        self.cpu, self.mib = (np.array([each[field] for each in machines]) for field in (0, 1))
        self.cards = np.array([[1000] * each.gpus + [0] * (8 - each.gpus) for each in machines])
        self.models = np.array([each.model for each in machines])
        self.allowed = {
            ask.models: np.isin(self.models, ask.models) | (not ask.models) for ask in set(listed)
        }

    def place(self, ask):
        fits = (self.cpu >= ask.cpu) & (self.mib >= ask.mib) & self.allowed[ask.models]
        rows = (fits & ((self.cards >= ask.milli).sum(axis=1) >= ask.gpus)).nonzero()[0]
        if not rows.size:
            return False
        row, cards = self.choose(ask, rows)
        self.cpu[row] -= ask.cpu
        self.mib[row] -= ask.mib
        self.cards[row, cards] -= ask.milli
        return True

    def tightest(self, ask, row):
        free = self.cards[row]
        return np.argsort(np.where(free >= ask.milli, free, 1001), kind="stable")[: ask.gpus]


class BestFit(_Baseline):
    def choose(self, ask, rows):
        cpu, gpu = self.cpu[rows] - ask.cpu, self.cards[rows].sum(axis=1) - ask.size
        row = rows[np.floor(100 * (1 - cpu / 256_000 - gpu / 16_000)).argmax()]
        return row, self.tightest(ask, row)


class Fgd(_Baseline):
    """It knows the whole list beforehand."""

    def __init__(self, machines, listed):
        super().__init__(machines, listed)
        kinds, covered = [], 0
        for kind, count in Counter(ask._replace(mib=0) for ask in listed).most_common():
            if covered < 0.95 * len(listed):
                kinds.append((kind, count))
                covered += count
        self.often = np.array([count for _, count in kinds]) / covered
        self.needs = np.array([kind[:4] for kind, _ in kinds]).T
        self.suits = np.array([self.allowed[kind.models] for kind, _ in kinds]).T
        self.edition = np.zeros(len(machines), int)
        self.known = {}

    def fragments(self, rows, cpu, cards):
        need_cpu, _, gpus, milli = self.needs
        is_enough = cards[:, :, None] >= milli
        fits = (is_enough.sum(axis=1) >= gpus) & (cpu[:, None] >= need_cpu) & self.suits[rows]
        on_large_enough_cards = np.where(is_enough, cards[:, :, None], 0).sum(axis=1)
        usable = np.where(fits & (gpus > 0), on_large_enough_cards, 0)
        return (cards.sum(axis=1)[:, None] - usable) @ self.often

    def choose(self, ask, rows):
        size = self.cpu.size
        best, edition = self.known.setdefault(ask, (np.zeros((size, 2), int), np.full(size, -1)))
        if (stale := rows[edition[rows] != self.edition[rows]]).size:
            best[stale], edition[stale] = self.score(ask, stale), self.edition[stale]
        row = rows[best[rows, 0].argmax()]
        self.edition[row] += 1
        return row, [best[row, 1]] if 0 < ask.size < 1000 else self.tightest(ask, row)

    def score(self, ask, rows):
        """Each node's best score, and the card that gives it."""
        cards, cpu = self.cards[rows], self.cpu[rows]
        if 0 < ask.size < 1000:
            node, card = (cards >= ask.milli).nonzero()
            after = cards[node]
            after[np.arange(node.size), card] -= ask.milli
        else:
            node, card = np.arange(rows.size), np.zeros(rows.size, int)
            is_left = (cards < 1000) | ((cards == 1000).cumsum(axis=1) > ask.gpus)
            after = np.where(is_left, cards, 0)
        before = self.fragments(rows, cpu, cards)[node]
        gain = before - self.fragments(rows[node], cpu[node] - ask.cpu, after)
        table = np.full(cards.shape, -1)
        table[node, card] = np.floor(100 / (1 + np.exp(-gain / 1000)))
        return np.stack([table.max(axis=1), table.argmax(axis=1)], axis=1)
