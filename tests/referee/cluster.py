"""A tiny cluster as plain data. Nothing here or in rules.py comes from the engine.

GPUs are whole units, whatever form they take when the scenario is played. A meter is "gpu", "cpu",
"memory", or "gpu:" and a model.
"""

from collections import Counter
from dataclasses import dataclass, field

RESOURCES = ("gpu", "cpu", "memory")


@dataclass
class Node:
    name: str
    model: str
    zone: str
    room: dict
    closed: bool = False


@dataclass
class Queue:
    name: str
    parent: str = ""
    guarantee: dict = field(default_factory=dict)
    cap: dict = field(default_factory=dict)


@dataclass(eq=False)
class Job:
    name: str
    queue: str
    minimum: int
    priority: int = 0
    preemptible: bool | None = None
    model: str = ""
    """The only GPU model that the job accepts, if any."""
    team: str = ""
    shuns: tuple | None = None
    """A team that the job's pods will not run beside, and "host" or "zone"."""
    suspended: bool = False
    """Whether the job makes no pods until it is admitted."""
    seconds: int | None = None
    """The job's time limit, which is also how long it runs."""
    pods: list = field(default_factory=list)
    started: float | None = None

    @property
    def running(self):
        return [pod for pod in self.pods if pod.node and not pod.leaving]

    @property
    def waiting(self):
        """The pods without a node, in the order in which they are to get one."""
        pods = [pod for pod in self.pods if not pod.node]
        return sorted(pods, key=lambda pod: (not pod.leads, -pod.priority))

    @property
    def is_damaged(self):
        running = self.running
        has_leader = any(pod.leads for pod in running) or not any(pod.leads for pod in self.pods)
        return bool(running) and not (len(running) >= self.minimum and has_leader)


@dataclass(eq=False)
class Pod:
    job: Job = field(repr=False)
    name: str
    asks: dict
    priority: int = 0
    leads: bool = False
    protected: bool = False
    created: float = 0.0
    node: str | None = None
    leaving: bool = False


@dataclass
class Cluster:
    nodes: dict
    queues: dict
    jobs: dict = field(default_factory=dict)
    by_flavor: bool = False
    """Whether bounds by model are written as bounds by flavor, which no capacity cuts down."""

    @property
    def models(self):
        return sorted({node.model for node in self.nodes.values()})

    def placed(self):
        """The node of each pod that has one."""
        return {pod: pod.node for job in self.jobs.values() for pod in job.pods if pod.node}

    def lineage(self, queue):
        return [queue, *self.lineage(self.queues[queue].parent)] if queue else []

    def charge(self, placed):
        total = Counter()
        for pod, node in placed.items():
            total.update(pod.asks)
            total[f"gpu:{self.nodes[node].model}"] += pod.asks.get("gpu", 0)
        return +total

    def use(self, queue, placed):
        return self.charge({p: n for p, n in placed.items() if queue in self.lineage(p.job.queue)})

    def capacity(self, meter):
        resource, _, model = meter.partition(":")
        return sum(n.room[resource] for n in self.nodes.values() if model in ("", n.model))
