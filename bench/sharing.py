"""The engine alone, on a full cluster that 200 queues share."""

import re
import time

from msgspec.structs import replace

from bench.engine import ending
from bench.hard_cluster import HardCluster, shape
from bench.results import latency
from bench.versions import baseline, ratio
from gangline.engine import Engine
from gangline.live.process.heap import relax_collector
from gangline.model.decisions import Bind, Evict
from gangline.model.facts import Node, PodGone, Terms
from gangline.model.policy import Queue
from gangline.model.quantity import GPU

NODES, WAITING = 5000, 10_000
ORGS, TEAMS = 20, 180
HOUR = 3600

# The baseline has this module too, with the same cluster and seed.
_ORDINARY_PASSES = """
from bench import sharing
sharing.relax_collector()
cluster = sharing.SharedCluster()
cluster.now += sharing.HOUR
print(next(sharing.ordinary_passes(cluster)).measured)
"""


class SharedCluster:
    """Plays the cluster's part, outside the time that is measured. Victims exit at once."""

    def __init__(self):
        self.source = HardCluster(NODES)
        self.engine = Engine()
        self.now = 0.0
        self.running = {}
        self.waiting = set()
        self.due = []
        nodes = [fact for fact in self.source.nodes() if isinstance(fact, Node)]
        orgs = [Queue(f"org-{index}", weight=1 + index % 3) for index in range(ORGS)]
        self.timed_pass([*nodes, *orgs, *map(_team, range(TEAMS))])
        while len(self.waiting) < WAITING:
            self.now += 60
            self.timed_pass(self.arrivals(2000))
            self.settle()

    def arrivals(self, count):
        draw, facts = self.source.random, []
        for _ in range(count):
            gang, *pods = self.source.gang()
            terms = Terms(
                f"team-{draw.randrange(TEAMS)}",
                f"user-{draw.randrange(3)}",
                draw.choice([None, 12 * HOUR, 24 * HOUR, 48 * HOUR]),
                preemptible=draw.choice([None, None, True]),
            )
            priority = draw.choice([0] * 9 + [10])
            facts += [replace(gang, terms=terms, priority=priority, created=self.now), *pods]
            self.waiting.add(gang.key)
        return facts

    def timed_pass(self, facts):
        began = time.perf_counter()
        for fact in facts:
            self.engine.learn(fact)
        decisions = self.engine.decide(self.now)
        seconds = time.perf_counter() - began
        for decision in decisions:
            if isinstance(decision, Bind):
                self.running[decision.gang] = decision
                self.waiting.discard(decision.gang)
            elif isinstance(decision, Evict):
                for stop in decision.stops:
                    del self.running[stop.gang]
                    self.waiting.add(stop.gang)
                    for pod in stop.pods:
                        self.due += [PodGone(pod.uid), replace(pod, uid=f"{pod.uid}+")]
        return seconds, decisions

    def settle(self):
        while self.due:
            due, self.due = self.due, []
            self.timed_pass(due)


def _team(index):
    """Half of the cluster is guaranteed, and a third of the teams have a cap."""
    cap = {GPU: 240_000} if index % 3 == 0 else {}
    return Queue(f"team-{index}", f"org-{index % ORGS}", guarantee={GPU: 112_000}, cap=cap)


def run():
    relax_collector()
    cluster = SharedCluster()
    cluster.now += HOUR
    passes, evicting = ordinary_passes(cluster)
    yield from (passes, evicting)
    theirs = baseline().python("-c", _ORDINARY_PASSES).output.decode()
    yield ratio(
        "The first of those, at p99, beside the baseline",
        _p99(passes.measured),
        _p99(theirs),
        "ms",
        1 / 2,
    )
    yield from eviction_plans(cluster)


def _p99(measured):
    return float(re.search(r"p99 ([0-9.]+) ms", measured)[1])


def ordinary_passes(cluster):
    seconds, evicting = [], []
    while len(seconds) < 500:
        cluster.now += 2
        ended = cluster.running.pop(cluster.source.random.choice(list(cluster.running)))
        arrivals = cluster.arrivals(int(len(cluster.waiting) < WAITING))
        took, decisions = cluster.timed_pass([*ending(ended), *arrivals])
        evicts = any(isinstance(each, Evict) for each in decisions)
        (evicting if evicts else seconds).append(took)
        cluster.settle()
    used = sum(each.used.get(GPU, 0) for each in cluster.engine.queues() if not each.parent)
    work = (
        f"200 queues, {len(cluster.waiting):,} gangs waiting, {used / 8000 / NODES:.0%} of GPUs in "
        "use: the pass after one job ends and another arrives"
    )
    yield latency(work, seconds, 50)
    yield latency("The same, when it also plans evictions", evicting, 250)


def eviction_plans(cluster):
    for gpus in (1, 8):
        seconds, victims = [], 0
        for sample in range(20):
            cluster.now += 60
            gang, *pods = cluster.source.gang_of([shape(gpus)] * 256, f"urgent-{gpus}-{sample}")
            gang = replace(gang, priority=100, created=cluster.now)
            took, decisions = cluster.timed_pass([gang, *pods])
            (plan,) = (
                each for each in decisions if isinstance(each, Evict) and each.gang == gang.key
            )
            seconds.append(took)
            victims += len(plan.stops)
            cluster.settle()
            cluster.timed_pass(ending(cluster.running.pop(gang.key)))
            cluster.settle()
        work = f"An eviction plan for 256 pods of {gpus} GPUs ({victims / 20:.0f} victim jobs)"
        yield latency(work, seconds, 250)
