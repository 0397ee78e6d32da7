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
    reserved_for: str = ""


@dataclass
class Queue:
    name: str
    parent: str = ""
    guarantee: dict = field(default_factory=dict)
    cap: dict = field(default_factory=dict)
    user_cap: dict = field(default_factory=dict)
    """What each user may have of this queue and those below it."""
    max_priority: int | None = None
    protection: str = "Any"
    when_spent: str = ""
    """If set, the queue's budget is spent: "Wait" or "Preemptible"."""
    evicts_idle: bool = False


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
    user: str = ""
    is_idle: bool = False
    was_evicted_as_idle: bool = False
    """If so, the job evicts nobody until it has started again."""
    movable: bool = False
    moves: int = 0
    is_moving: bool = False
    """Whether the job was stopped for a move, and has not been bound since."""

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

    def rules(self, job):
        return [self.queues[name] for name in self.lineage(job.queue)]

    def use_by_user(self, queue, user, placed):
        return self.use(queue, {pod: node for pod, node in placed.items() if pod.job.user == user})

    def is_open(self, node, job):
        return not node.closed and node.reserved_for in ("", *self.lineage(job.queue))

    def is_refused(self, job):
        most = [queue.max_priority for queue in self.rules(job) if queue.max_priority is not None]
        return "Wait" in self._spent(job) or any(job.priority > each for each in most)

    def forfeit(self, job):
        """The ground on which anybody may evict the job, if any. It then has none itself."""
        if job.is_idle and job.running and any(queue.evicts_idle for queue in self.rules(job)):
            return "idle"
        return "budget" if self._spent(job) == {"Preemptible"} else None

    def protection(self, job):
        said = {queue.protection for queue in self.rules(job)}
        return next((each for each in ("None", "WithinGuarantee") if each in said), "Any")

    def _spent(self, job):
        uses_gpus = any("gpu" in pod.asks for pod in job.pods)
        return {queue.when_spent for queue in self.rules(job) if queue.when_spent and uses_gpus}

    def capacity(self, meter):
        resource, _, model = meter.partition(":")
        return sum(n.room[resource] for n in self.nodes.values() if model in ("", n.model))
