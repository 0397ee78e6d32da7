"""How much of Alibaba's cluster each policy can fill, beside the published figures."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product

import numpy as np

from bench import openb
from bench.replay import TRACES
from bench.results import Result
from gangline.engine import Engine
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.placement.batch import batches_of
from gangline.engine.placement.search import place
from gangline.live.process.heap import relax_collector
from gangline.model.decisions import Bind
from gangline.model.facts import Gang, GangGone, GangKey, Node, Pod, PodGone
from gangline.model.policy import Order, Policy
from gangline.model.quantity import CPU, GPU, MEMORY, MIB, PODS
from gangline.model.shape import NodeRules, Shape, Share, resources

SEEDS = range(42, 52)

# From the authors' result file: FGD and BestFit, each at 100% and 130% load.
PUBLISHED = {
    "default": (95.23, 95.39, 92.86, 93.08),
    "gpuspec33": (87.84, 94.55, 80.40, 93.09),
    "multigpu50": (97.09, 97.18, 95.62, 95.74),
    "gpushare100": (86.64, 86.90, 84.62, 85.01),
    "cpu250": (93.20, 93.41, 91.21, 91.45),
    "gpushare80": (89.08, 89.31),
    "cpu050": (95.00, 95.21),
}
GOALS = {"default": (0, 95.9), "gpuspec33": (94.5, 0)}


class Gangline:
    """The engine's placement, with its learning, and without queues or reasons."""

    def __init__(self, machines, listed):
        self.cluster = Cluster()
        for node in _nodes(machines):
            self.cluster.set_node(node)

    def place(self, ask):
        cluster, shape = self.cluster, _shape(ask)
        cluster.demand.see(shape)
        cluster.refresh_fragmentation()
        bookings = place(cluster, batches_of(cluster, [Pod("p", "bench", "p", shape)]))
        cluster.commit()
        return bool(bookings)


class WholeEngine:
    """One pass for each pod, as `simulate --fill` runs it."""

    def __init__(self, machines, listed):
        self.engine, self.count = Engine(Policy(Order.GREEDY, eviction=False)), 0
        for node in _nodes(machines):
            self.engine.learn(node)

    def place(self, ask):
        self.count += 1
        key = GangKey("bench", name := str(self.count))
        self.engine.learn(Gang(key))
        self.engine.learn(Pod(name, "bench", name, _shape(ask), gang=key))
        if any(isinstance(decision, Bind) for decision in self.engine.decide(0)):
            return True
        self.engine.learn(PodGone(name))
        self.engine.learn(GangGone(key))
        return False


def _nodes(machines):
    for index, each in enumerate(machines):
        amounts = {CPU: each.cpu, MEMORY: each.mib * MIB, GPU: each.gpus, PODS: 10_000}
        yield Node(f"{index:04}", amounts, gpu_model=each.model, shares_gpus=True)


@cache
def _shape(ask):
    gpus, part = divmod(ask.size, 1000)
    requests = resources({CPU: ask.cpu, MEMORY: ask.mib * MIB, GPU: gpus, PODS: 1})
    return Shape(requests, Share(part) if part else None, nodes=NodeRules(gpu_models=ask.models))


def trial(policy, name, seed):
    relax_collector()
    machines, asks, listed = openb.workload(name, seed)
    placer, began = policy(machines, listed), time.process_time()
    placed = [placer.place(ask) for ask in asks]
    return *openb.scores(machines, asks, placed), 1000 * (time.process_time() - began) / len(asks)


def run():
    if not TRACES.is_dir():
        yield Result("Packing", f"not run: there is no {TRACES}")
        return
    policies, times = (Gangline, openb.Fgd, openb.BestFit), []
    with ProcessPoolExecutor() as pool:
        for name, published in PUBLISHED.items():
            runs = pool.map(trial, *zip(*product(policies, [name], SEEDS), strict=True))
            ours, fgd, best_fit = np.reshape([*runs], (3, len(SEEDS), -1)).mean(axis=1)
            goal = np.maximum(published[:2], GOALS.get(name, 0))
            yield Result(name, _pair(ours), f"over {_pair(goal)}", bool(all(ours[:2] > goal)))
            for title, own, theirs in (
                ("FGD", fgd, published[:2]),
                ("BestFit", best_fit, published[2:]),
            ):
                is_near = bool(all(abs(own[:2] - theirs) <= 0.3)) if theirs else None
                target = f"within 0.3 of {_pair(theirs)}" if theirs else ""
                yield Result(f"{name}, {title}", _pair(own), target, is_near)
            if ours[3]:
                large, least = 100 * ours[2] / ours[3], 100 * fgd[2] / fgd[3]
                work, target = f"{name}, 8-GPU pods admitted", f"FGD's {least:.1f}%, less 2"
                yield Result(work, f"{large:.1f}%", target, bool(large >= least - 2))
            times.append(ours[4])
    measured = f"{min(times):.2f} to {max(times):.2f} ms, by list"
    yield Result("CPU for a placement", measured, "under 0.5 ms", bool(max(times) < 0.5))
    whole, alone = (trial(policy, "default", SEEDS[0]) for policy in (WholeEngine, Gangline))
    work = "default, CPU for a pod's whole pass"
    yield Result(work, f"{whole[4]:.2f} ms", "the same allocation", whole[:4] == alone[:4])


def _pair(figures):
    return f"{figures[0]:.2f} / {figures[1]:.2f}"
