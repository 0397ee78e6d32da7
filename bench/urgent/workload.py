"""A full cluster and a wave of urgent gangs, drawn from a seed, in no scheduler's API.

The queues have equal guarantees, which add up to the cluster. Half of them are owners, which use a
quarter of theirs, and the others have borrowed the rest. The wave comes from the owners and is
within their guarantees. Every contender then allows the same victims: the borrowers' gangs, and
those of the urgent gang's own queue. A wave that went by priority alone would favour Gangline,
whose peers let priority evict only within one queue.
"""

import itertools
import random
from collections import Counter, defaultdict
from typing import NamedTuple

from gangline.dialects.core.keys import RACK
from gangline.inputs.cluster import pool_nodes
from gangline.inputs.pools import Pool

GPUS_PER_NODE = 8
# KAI takes a class of 100 or more for work that is never evicted, and must be within its quota.
PRIORITIES = {"routine": 50, "urgent": 1000}

# Pods, and GPUs for each. The largest running gang fills a rack, and the largest urgent one half.
_RUNNING = ((1, 1), (1, 2), (1, 4), (1, 8), (4, 1), (4, 2), (2, 4), (2, 8), (8, 2), (4, 8), (8, 8))
_URGENT = ((2, 2), (4, 1), (4, 2), (8, 1), (2, 4), (2, 8), (4, 4), (8, 2), (16, 1), (4, 8), (8, 4))


class Size(NamedTuple):
    nodes: int = 1000
    queues: int = 20
    urgent: int = 60
    seed: int = 0


FULL_SIZE = Size()


class Gang(NamedTuple):
    """It must be whole, and in one rack. One that runs from the start has a node for each pod."""

    name: str
    queue: str
    priority: str
    size: int
    gpus_per_pod: int
    nodes: tuple[str, ...] = ()

    @property
    def gpus(self):
        return self.size * self.gpus_per_pod

    @property
    def pods(self):
        return [f"{self.name}-{index}" for index in range(self.size)]

    def resources(self, pods=1):
        gpus = pods * self.gpus_per_pod
        amounts = {"cpu": str(pods + 8 * gpus), "memory": f"{pods + 64 * gpus}Gi"}
        return amounts | ({"nvidia.com/gpu": str(gpus)} if gpus else {})


class Workload:
    def __init__(self, size):
        self._random = random.Random(size.seed)
        self.racks = defaultdict(list)
        for node in pool_nodes(Pool(size.nodes, gpus=GPUS_PER_NODE)):
            self.racks[node["metadata"]["labels"][RACK]].append(node["metadata"]["name"])
        self.guarantee = size.nodes * GPUS_PER_NODE // size.queues
        self._owners = [f"owner-{index}" for index in range(size.queues // 2)]
        self._borrowers = [f"borrower-{index}" for index in range(size.queues - len(self._owners))]
        self.queues = self._owners + self._borrowers
        self._used = Counter()
        self.running = list(self._running_gangs())
        self.urgent = list(self._urgent_gangs(size.urgent))
        self.warm_up = Gang("warm-up", self._owners[0], "urgent", size=2, gpus_per_pod=0)

    def _running_gangs(self):
        placements = [each for nodes in self.racks.values() for each in self._fill(nodes)]
        self._random.shuffle(placements)
        for index, (gpus_per_pod, nodes) in enumerate(placements):
            gpus = gpus_per_pod * len(nodes)
            queue = min(self._owners, key=self._used.__getitem__)
            if self._used[queue] + gpus > self.guarantee // 4:
                queue = min(self._borrowers, key=self._used.__getitem__)
            self._used[queue] += gpus
            yield Gang(f"routine-{index}", queue, "routine", len(nodes), gpus_per_pod, nodes)

    def _fill(self, rack):
        """Placements that leave none of the rack's GPUs free, each pod on the tightest node."""
        free = dict.fromkeys(rack, GPUS_PER_NODE)
        while any(free.values()):
            pods, gpus = self._random.choice(_RUNNING)
            slots = [n for n in sorted(free, key=free.get) for _ in range(free[n] // gpus)]
            if len(slots) >= pods:
                for node in slots[:pods]:
                    free[node] -= gpus
                yield gpus, tuple(slots[:pods])

    def _urgent_gangs(self, count):
        for index, queue in zip(range(count), itertools.cycle(self._owners)):
            gang = Gang(f"urgent-{index}", queue, "urgent", *self._random.choice(_URGENT))
            self._used[queue] += gang.gpus
            if self._used[queue] > self.guarantee:
                raise ValueError("the wave passes a guarantee; use more nodes or fewer queues")
            yield gang
