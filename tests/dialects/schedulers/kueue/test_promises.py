"""Kueue's jobs through random histories, in which patches and pods come late, and restarts come."""

import os
import random
from collections import Counter

import msgspec

from gangline.data import merged
from gangline.dialects.framework.suspend import correction
from gangline.dialects.jobs.job import BatchJob, JobObject
from gangline.model.decisions import Progress
from tests.support.jobs import KUEUE, cluster_queue, flavor, kueue, queued, quota
from tests.support.manifests import GPU, job, node
from tests.support.world import World

SEEDS = int(os.environ.get("GANGLINE_TEST_SEEDS", "30"))
FLAVORS, QUEUES = "xy", "ab"


class History:
    def __init__(self, seed, seen):
        draw = self.draw = random.Random(seed)
        self.seen, self.now, self.made = seen, 0, 0
        self.bounds = {
            (queue, name): {
                "nominalQuota": draw.choice([8, 12]),
                "borrowingLimit": draw.choice([0, 4, 99]),
            }
            for queue in QUEUES
            for name in FLAVORS
        }
        self.world = World(kueue("WorkloadPriorityClass", "high", value=5))
        for name in FLAVORS:
            self.world.apply(
                flavor(name, {"kind": name}),
                *(node(name + i, labels={"kind": name}) for i in "123"),
            )
        for queue in QUEUES:
            rights = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
            group = quota({name: self.bounds[queue, name] for name in FLAVORS})
            self.world.apply(*cluster_queue(queue, group, cohortName="all", preemption=rights))

    def of_kind(self, kind):
        return {name: item for (sort, name), item in self.world.objects.items() if sort == kind}

    def pods_of(self, owner):
        return {
            name: pod for name, pod in self.of_kind("Pod").items() if name.startswith(f"{owner}-")
        }

    def submit(self, name):
        draw = self.draw
        pods, gpus = draw.choice([(1, 8), (2, 4), (4, 1), (8, 1), (3, 2)])
        notes = {KUEUE + "job-min-parallelism": "1"} if draw.random() < 0.2 else {}
        selector = {"nodeSelector": {"kind": draw.choice(FLAVORS)}} if draw.random() < 0.3 else {}
        manifest = job(name, pods, gpus, template=selector, suspend=True)
        queue, priority = draw.choice(QUEUES), draw.choice([None, None, "high"])
        self.world.apply(queued(manifest, queue, annotations=notes, priority=priority))

    def act(self, name, manifest, finishing):
        """One step of the scheduler's patches, or of Kubernetes' Job controller."""
        world = self.world
        pods = self.pods_of(name)
        item = msgspec.convert(manifest, JobObject)
        progress = world.engine.progress(BatchJob().key(item)) or Progress()
        if patch := correction(BatchJob(), item, progress, self.now, is_queued=True):
            self.seen["suspensions" if patch["spec"]["suspend"] else "admissions"] += 1
            self.seen["partial"] += 1 if "parallelism" in patch["spec"] else 0
            world.apply(merged(manifest, patch))
        elif item.spec.suspend:
            for pod in pods:
                world.delete("Pod", pod)
        elif len(pods) < item.spec.at_once:
            for _ in range(self.draw.randint(1, item.spec.at_once - len(pods))):
                self.made += 1
                world.add_job_pod(name, f"{name}-{self.made}")
        elif (
            all("nodeName" in pod["spec"] for pod in pods.values())
            and self.draw.random() < finishing
        ):
            world.delete("Job", name)
            for pod in pods:
                world.delete("Pod", pod)

    def step(self, finishing):
        self.now += 1
        self.world.decide(self.now)
        self.recount()
        for name, manifest in self.of_kind("Job").items():
            if self.draw.random() < 0.7:
                self.act(name, manifest, finishing)
        if self.draw.random() < 0.05:
            self.world.restart()
            self.seen["restarts"] += 1

    def recount(self):
        by_node, by_queue = Counter(), Counter()
        for name, manifest in self.of_kind("Job").items():
            nodes = [
                pod["spec"]["nodeName"]
                for pod in self.pods_of(name).values()
                if "nodeName" in pod["spec"]
            ]
            gpus = int(
                manifest["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][GPU]
            )
            assert len({each[0] for each in nodes}) <= 1, f"{name} mixes flavors"
            for each in nodes:
                by_node[each] += gpus
                by_queue[manifest["metadata"]["labels"][KUEUE + "queue-name"], each[0]] += gpus
        assert max(by_node.values(), default=0) <= 8
        for (queue, name), bounds in self.bounds.items():
            assert by_queue[queue, name] <= sum(bounds.values())
            assert sum(by_queue[each, name] for each in QUEUES) <= sum(
                self.bounds[each, name]["nominalQuota"] for each in QUEUES
            )
            self.seen["borrowing"] += 1 if by_queue[queue, name] > bounds["nominalQuota"] else 0


def test_no_quota_is_exceeded_and_every_job_ends():
    seen = Counter()
    for seed in range(SEEDS):
        history = History(seed, seen)
        try:
            for step in range(50):
                if history.draw.random() < 0.5:
                    history.submit(f"j{step}")
                history.step(finishing=0.05)
            while history.of_kind("Job"):
                assert history.now < 290, "jobs are stuck"  # Before any repair deadline could help.
                history.step(finishing=0.7)
            history.world.decide(history.now)
            assert history.world.used("cohort/all") == {}
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert all(
        seen[kind] > SEEDS / 3 for kind in ("suspensions", "partial", "restarts", "borrowing")
    )
