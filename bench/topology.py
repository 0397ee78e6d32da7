"""How many racks gangs span on the network of Alibaba's Lingjun cluster. Nothing is timed."""

import csv
import random
from collections import Counter

import numpy as np

from bench.engine import ending, timed_pass
from bench.replay import TRACES
from bench.results import Result
from gangline.engine import Engine
from gangline.model.facts import Gang, GangKey, Locality, Node, Pod
from gangline.model.quantity import GPU, PODS
from gangline.model.shape import Shape, resources

GANGS, LOAD = 2000, 0.85
SIZES = (2, 2, 2, 4, 4, 4, 8, 8, 16, 32, 64)
NEAR = Locality("rack", required=False), Locality("group", required=False)
WHOLE_NODE = Shape(resources({GPU: 8, PODS: 1}))


def run():
    path = TRACES / "lingjun" / "topo.csv"
    if not path.exists():
        yield Result("Topology", f"not run: there is no {path}")
        return
    with path.open() as file:
        hosts = {
            row["ip"]: (row["PSW"], f"{row['PSW']}/{row['ASW']}") for row in csv.DictReader(file)
        }
    spans, least, empty = replay(hosts, NEAR)
    yield Result("Racks per gang, with a preferred topology", f"{spans:.2f}")
    yield Result("The least that the free nodes allowed each time", f"{least:.2f}")
    yield Result("The least in an empty cluster", f"{empty:.2f}")
    yield Result("With no topology asked for", f"{replay(hosts, ())[0]:.2f}")


def replay(hosts, localities):
    """Gangs of whole nodes come, and random ones end to keep the load. Returns three means."""
    engine = Engine()
    draw = random.Random(0)
    running, spans = [], []
    for name, (group, rack) in hosts.items():
        engine.learn(Node(name, {GPU: 8, PODS: 110}, {"group": group, "rack": rack}))
    racks = Counter(rack for _, rack in hosts.values())
    free = racks.copy()

    def racks_of(bind):
        return Counter(hosts[each.node][1] for each in bind.placements)

    for number in range(GANGS):
        size, key = draw.choice(SIZES), GangKey("bench", str(number))
        while free.total() - size < (1 - LOAD) * len(hosts):
            ended = running.pop(draw.randrange(len(running)))
            free += racks_of(ended)
            timed_pass(engine, ending(ended))
        pods = [
            Pod(f"{number}-{i}", "bench", "", WHOLE_NODE, gang=key, rank=i) for i in range(size)
        ]
        _, (bind,) = timed_pass(engine, [Gang(key, size, localities=localities), *pods])
        spans.append((len(racks_of(bind)), _fewest(free, size), _fewest(racks, size)))
        free -= racks_of(bind)
        running.append(bind)
    return np.mean(spans, axis=0)


def _fewest(racks, size):
    return 1 + np.searchsorted(np.cumsum(sorted(racks.values(), reverse=True)), size)
