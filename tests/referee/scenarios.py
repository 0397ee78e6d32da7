"""Seeded stories on tiny clusters. An event names no pod, so that it can be played in any form."""

import random
from copy import deepcopy
from dataclasses import dataclass

from tests.referee.cluster import Cluster, Job, Node, Pod, Queue

_OUTAGES = ("lose pod", "drain", "cordon")


@dataclass
class Scenario:
    cluster: Cluster
    events: list
    backfills: bool = False
    victims_linger: bool = False
    """Whether stopped pods stay until the engine has nothing more to do."""

    @property
    def has_model_bounds(self):
        queues = self.cluster.queues.values()
        return any(":" in meter for queue in queues for meter in (*queue.guarantee, *queue.cap))

    @property
    def jobs(self):
        return [event[1] for event in self.events if event[0] == "submit"]

    def copy(self):
        return deepcopy(self)


class Author:
    """Draws one scenario. Each uses only a few features, so that they meet in every pairing."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        features = "models", "nested", "caps", "cpu", "memory", "roles", "affinity", "faults"
        features += "priorities", "protection", "admission", "preemptible"
        self.uses = {feature for feature in features if self.random.random() < 0.35}
        self.models = ["X", "Y"] if "models" in self.uses else ["X"]
        self.by_flavor = "models" in self.uses and self.random.random() < 0.25

    def sometimes(self, feature, chance):
        return feature in self.uses and self.random.random() < chance

    def sharing(self, nodes=None):
        """Queues that compete, with jobs that come and go, and things that break."""
        draw = self.random
        cluster = self._cluster(nodes or draw.choice([1, 2, 2, 3, 3]))
        leaves = [name for name in cluster.queues if name != "org"]
        events = []
        for number in range(draw.randint(5, 12)):
            roll = draw.random()
            if number > 2 and roll < 0.15:
                events.append(("end", draw.random()))
            elif number > 2 and roll < 0.25:
                events.append(("restart",))
            elif number > 1 and self.sometimes("faults", 0.3):
                events.append(
                    (draw.choice(["lose pod", "fail card", "drain", "cordon"]), draw.random())
                )
            else:
                # The last queue has no guarantee, and fills the cluster first.
                is_early = number < 3 and draw.random() < 0.5
                events.append(
                    ("submit", self._job(number, leaves[-1] if is_early else draw.choice(leaves)))
                )
        return Scenario(cluster, events, draw.random() < 0.4, draw.random() < 0.25)

    def ruled(self):
        """Queues that compete under a few of the rules of a shared cluster."""
        draw = self.random
        rules = draw.sample(["users", "priority", "protection", "budget", "idle", "reserve"], 2)
        self.uses |= {"priorities"} if "priority" in rules else set()
        self.uses |= {"protection"} if "protection" in rules else set()
        scenario = self.sharing()
        for queue in scenario.cluster.queues.values():
            if "users" in rules and draw.random() < 0.6:
                queue.user_cap = {"gpu": draw.randint(1, 5)}
            if "priority" in rules and draw.random() < 0.4:
                queue.max_priority = draw.randint(0, 1)
            if "protection" in rules:
                queue.protection = draw.choice(["Any", "WithinGuarantee", "None"])
            if "budget" in rules and draw.random() < 0.4:
                queue.when_spent = draw.choice(["Wait", "Preemptible", "Preemptible"])
            queue.evicts_idle = "idle" in rules and draw.random() < 0.8
        for job in scenario.jobs:
            job.user = draw.choice(["ann", "bo"])
        events = scenario.events
        for _ in range(2 if "idle" in rules else 0):
            events.insert(draw.randint(2, len(events)), ("idle", draw.random()))
        if "reserve" in rules:
            events[:] = [event for event in events if event[0] != "fail card"]
            # The referee knows only whole nodes, and an outage can leave part of one reserved.
            outages = [n for n, event in enumerate(events, 1) if event[0] in _OUTAGES]
            moment = draw.randint(max(outages, default=0), len(events))
            events.insert(moment, ("reserve", draw.choice("ab")))
        return scenario

    def fragments(self):
        """Small jobs, most of them movable, leave gaps as they end. Then large ones come."""
        draw = self.random
        self.uses -= {"cpu", "memory"} if draw.random() < 0.7 else set()
        scenario = self.sharing(nodes=3)
        leaves = [name for name in scenario.cluster.queues if name != "org"]
        small = [self._job(70 + number, draw.choice(leaves)) for number in range(7)]
        for job in small:
            job.movable = draw.random() < 0.8
            job.pods[2:], job.minimum = [], min(job.minimum, 2)
            gpus = draw.choice([1, 1, 2])
            for pod in job.pods:
                pod.asks = {**pod.asks, "gpu": gpus}
        large = [
            self._job(80 + n, draw.choice(leaves), elastic=False, large=True) for n in range(2)
        ]
        scenario.events[:] = [
            *(("submit", job) for job in small),
            *(("end", draw.random()) for _ in range(3)),
            *(("submit", job) for job in large),
            *scenario.events[:4],
            ("end", draw.random()),
        ]
        return scenario

    def portable(self):
        """One node's whole GPUs, shared in ways that other schedulers' APIs can say too.

        Priority has another meaning in each of them between queues, so with it there is one queue.
        """
        self.uses &= {"caps", "priorities"}
        self.models, self.by_flavor = ["X"], False
        scenario = self.sharing(nodes=1)
        if "priorities" in self.uses:
            scenario.cluster.queues = {"a": scenario.cluster.queues["a"]}
        is_rigid = self.random.random() < 0.5
        for job in scenario.jobs:
            job.queue = "a" if "priorities" in self.uses else job.queue
            job.minimum = len(job.pods) if is_rigid else job.minimum
        for queue in scenario.cluster.queues.values():
            queue.cap = {m: max(n, queue.guarantee.get(m, 0)) for m, n in queue.cap.items()}
        return scenario

    def outage(self):
        """A gang runs beside borrowers on a full cluster, and then loses a node."""
        draw = self.random
        self.uses -= {"caps", "nested"}
        scenario = self.sharing(nodes=3)
        gang = self._job(90, "a", elastic=False, large=True)
        gang.pods[:] = [Pod(gang, f"j90-{n}", {"gpu": 1}, gang.priority) for n in range(3)]
        gang.minimum = 3
        fillers = [("submit", self._job(91 + n, draw.choice("bcc"))) for n in range(5)]
        scenario.events[:] = [("submit", gang), *fillers, ("lose pod", 0), *scenario.events[:3]]
        return scenario

    def stream(self, nodes=None):
        """A full cluster, a large job, and small jobs that keep coming. All have time limits."""
        draw = self.random
        self.uses -= {"priorities", "protection", "preemptible", "roles"}
        cluster = self._cluster(nodes or draw.choice([1, 2, 3]))
        cap = {"gpu": draw.randint(3, cluster.capacity("gpu") + 2)} if "caps" in self.uses else {}
        cluster.queues = {"a": Queue("a", cap=cap)}
        events = []
        for number in range(16):
            job = self._job(number, "a", elastic=False, large=number == 5)
            job.seconds = draw.choice([100, 200, 300, 500, 800]) + number
            events += [("submit", job), ("wait", draw.choice([20, 40, 80]) if number > 5 else 1)]
            if draw.random() < 0.1:
                events.append(("restart",))
        return Scenario(cluster, events, backfills=True)

    def _cluster(self, size):
        draw, nodes = self.random, {}
        for number in range(size):
            room = {"gpu": draw.choice([2, 4, 4, 4]), "cpu": 64, "memory": 64}
            room |= {each: draw.choice([4, 6]) for each in ("cpu", "memory") if each in self.uses}
            model = self.models[number % len(self.models)]
            nodes[f"n{number}"] = Node(f"n{number}", model, draw.choice("pq"), room)
        cluster = Cluster(nodes, {}, by_flavor=self.by_flavor)
        self.models = cluster.models
        if "nested" in self.uses:
            cluster.queues["org"] = Queue(
                "org", "", self._bounds(cluster, 0.4), self._caps(cluster)
            )
        for name in "abc":
            parent = "org" if self.sometimes("nested", 0.6) else ""
            guarantee = self._bounds(cluster, 0.2 if name == "c" else 0.9)
            cluster.queues[name] = Queue(name, parent, guarantee, self._caps(cluster))
        return cluster

    def _bounds(self, cluster, chance):
        draw = self.random
        meters = ["gpu", *(each for each in ("cpu", "memory") if each in self.uses)]
        meters += [f"gpu:{model}" for model in self.models if self.sometimes("models", 0.5)]
        return {
            meter: draw.randint(
                1, max(1, round(cluster.capacity(meter) * draw.choice([0.5, 0.5, 0.5, 1.3])))
            )
            for meter in meters
            if draw.random() < chance * 0.85
        }

    def _caps(self, cluster):
        bounds = self._bounds(cluster, 0.4 if "caps" in self.uses else 0)
        return {meter: amount + 2 for meter, amount in bounds.items()}

    def _asks(self, large=False):
        draw = self.random
        scarce = [each for each in ("cpu", "memory") if each in self.uses]
        asks = {each: draw.choice([2, 4] if large else [1, 1, 2, 3]) for each in scarce}
        if not scarce or draw.random() < 0.55:
            asks["gpu"] = draw.choice([2, 4] if large else [1, 1, 1, 2, 2, 4])
        return asks

    def _job(self, number, queue, *, elastic=True, large=False):
        draw = self.random
        size = draw.choice([1, 2, 2] if large else [1, 1, 1, 2, 3, 4] if elastic else [1])
        job = Job(f"j{number:02}", queue, draw.randint(1, size) if elastic else size)
        job.priority = draw.choice([0, 1, 2]) if "priorities" in self.uses else 0
        if self.sometimes("protection", 0.2):
            job.preemptible = False
        elif self.sometimes("preemptible", 0.4):
            job.preemptible = True
        if self.by_flavor or self.sometimes("models", 0.5):
            job.model = draw.choice(self.models)
        if "affinity" in self.uses:
            job.team = draw.choice("uv")
            if draw.random() < 0.4:
                job.shuns = draw.choice("uv"), draw.choice(["host", "host", "zone"])
        asks = self._asks(large)
        job.pods = [Pod(job, f"{job.name}-{n}", asks, job.priority) for n in range(size)]
        if size > 1 and self.sometimes("roles", 0.6):
            leader = job.pods[0]
            leader.leads = True
            leader.protected = not job.preemptible and draw.random() < 0.4
            leader.asks = self._asks()
            if job.priority and draw.random() < 0.5:
                job.pods[1].priority = 0
        elif self.sometimes("admission", 0.5):
            job.suspended, job.minimum = True, size
        return job
