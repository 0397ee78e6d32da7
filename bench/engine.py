"""The engine alone. Every time includes learning the facts that cause the pass."""

import gc
import statistics
import time
import tracemalloc

from bench.hard_cluster import HardCluster, apart, shape
from bench.results import Result, latency
from gangline.engine import Engine
from gangline.live.process.heap import relax_collector
from gangline.model.decisions import Bind
from gangline.model.facts import GangGone, PodGone


def run():
    relax_collector()
    yield from large_gangs()
    yield backlog()
    yield scaling()


def timed_pass(engine, facts):
    began = time.perf_counter()
    for fact in facts:
        engine.learn(fact)
    binds = [decision for decision in engine.decide(0) if isinstance(decision, Bind)]
    return time.perf_counter() - began, binds


def ending(bind):
    return [*(PodGone(each.pod.uid) for each in bind.placements), GangGone(bind.gang)]


def large_gangs():
    cluster, engine = HardCluster(5000), Engine()
    timed_pass(engine, [*cluster.nodes(), *(f for _ in range(60) for f in cluster.gang())])
    # These wait throughout, so that the totals of 500 shapes must be kept up to date.
    timed_pass(
        engine, [f for n in range(500) for f in cluster.gang_of([shape(9, n)], f"stuck-{n}")]
    )
    kinds = {
        "1 GPU each": lambda name: [shape(1)] * 1024,
        "8 GPUs each": lambda name: [shape(8)] * 1024,
        "one to a node": lambda name: [apart(shape(2), "job", name)] * 1024,
        "three roles": lambda name: [shape(0)] + [shape(4, model="H100")] * 255 + [shape(1)] * 768,
    }
    for kind, shapes in kinds.items():
        seconds = []
        for sample in range(100):
            name = f"large-{sample}"
            took, (bind,) = timed_pass(engine, cluster.gang_of(shapes(name), name))
            assert len(bind.placements) == 1024
            seconds.append(took)
            timed_pass(engine, ending(bind))
        yield latency(f"A 1,024-pod gang on 5,000 nodes: {kind}", seconds, 20)


def backlog():
    cluster, engine = HardCluster(5000), Engine()
    timed_pass(engine, cluster.nodes())
    running, waiting, seconds, started = [], 0, [], 0
    while len(seconds) < 500:
        while waiting < 10_000:
            arrivals = 10_000 - waiting
            _, binds = timed_pass(engine, [f for _ in range(arrivals) for f in cluster.gang()])
            running += binds
            waiting += arrivals - len(binds)
        took, binds = timed_pass(
            engine, ending(running.pop(cluster.random.randrange(len(running))))
        )
        seconds.append(took)
        running += binds
        waiting -= len(binds)
        started += len(binds)
    work = f"The pass after one job ends, 10,000 gangs waiting ({started / 500:.1f} start per pass)"
    return latency(work, seconds, 20)


def scaling():
    def schedule(facts):
        engine = Engine()
        return timed_pass(engine, facts)[0], engine

    def workload(nodes, seed):
        cluster, pods = HardCluster(nodes, seed), 0
        facts = list(cluster.nodes())
        while pods < 2 * nodes:
            gang = cluster.gang()
            facts += gang
            pods += len(gang) - 1
        return facts

    # Ten small runs to each large one, so that both sizes place as many gangs and share any noise.
    seconds, peaks = {500: [], 5000: []}, {}
    for turn in range(10):
        for seed, nodes in enumerate([500] * 5 + [5000] + [500] * 5, 11 * turn):
            facts = workload(nodes, seed)
            gc.collect()
            seconds[nodes].append(schedule(facts)[0])
    for nodes in seconds:
        tracemalloc.start()
        schedule(workload(nodes, 0))
        peaks[nodes] = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
    small, large = (statistics.mean(samples) for samples in seconds.values())
    growth = large / small, peaks[5000] / peaks[500]
    return Result(
        "Engine, from 500 nodes and 1,000 pods to ten times both",
        f"time {small:.3f} to {large:.3f} s ({growth[0]:.1f}x), "
        f"memory {peaks[500]:.1f} to {peaks[5000]:.1f} MB ({growth[1]:.1f}x)",
        "at most 12x",
        max(growth) <= 12,
    )
