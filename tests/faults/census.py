"""Pods as the API server shows them, reduced to what the checker judges.

All that is known of a pod's job is in the labels that the test gave the pod.
"""

from collections import Counter, defaultdict
from fractions import Fraction
from typing import NamedTuple

GANG, MINIMUM, QUEUE = "check/gang", "check/minimum", "check/queue"
GPU = "nvidia.com/gpu"
_UNITS = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "m": Fraction(1, 1000)}


class Pod(NamedTuple):
    """One pod. `asks` has its whole GPUs, CPUs and memory, and `part` its share of a `card`."""

    uid: str
    name: str
    job: str
    minimum: int
    queue: str
    priority: int
    preemptible: str
    asks: dict
    part: Fraction
    card: str
    node: str
    phase: str
    is_leaving: bool
    evicted_for: str

    @property
    def gpus(self):
        return self.asks.get(GPU, 0) + self.part

    @property
    def is_finished(self):
        return self.phase in ("Succeeded", "Failed")


class Job(NamedTuple):
    """One job at one moment. Its pods are all alike."""

    pod: Pod
    running: int
    waiting: int
    succeeded: int

    @property
    def gpus(self):
        return self.running * self.pod.gpus

    @property
    def lacks(self):
        """How many pods must start together: the rest of the minimum, or else any one."""
        return max(1, self.pod.minimum - self.running - self.succeeded)


def amount(quantity):
    text = str(quantity)
    unit = next((each for each in _UNITS if text.endswith(each)), "")
    return int(text.removesuffix(unit)) * _UNITS.get(unit, 1)


def read(pod):
    meta, spec = pod["metadata"], pod["spec"]
    labels, notes = meta["labels"], meta.get("annotations", {})
    requests = spec["containers"][0]["resources"].get("requests", {})
    return Pod(
        uid=meta["uid"],
        name=meta["name"],
        job=labels[GANG],
        minimum=int(labels[MINIMUM]),
        queue=labels[QUEUE],
        priority=spec.get("priority", 0),
        preemptible=notes.get("gangline.dev/preemptible", ""),
        asks={name: amount(each) for name, each in requests.items()},
        part=Fraction(notes.get("gangline.dev/gpu-fraction", 0)),
        card=notes.get("gangline.dev/devices", ""),
        node=spec.get("nodeName", ""),
        phase=pod["status"]["phase"],
        is_leaving="deletionTimestamp" in meta,
        evicted_for=notes.get("gangline.dev/evicted-for", "").rpartition("/")[2],
    )


def jobs_of(pods, succeeded):
    """The jobs that have pods which are to stay, by name."""
    staying = defaultdict(list)
    for pod in pods:
        if not pod.is_leaving:
            staying[pod.job].append(pod)
    jobs = {}
    for name, own in staying.items():
        running = sum(bool(pod.node) for pod in own)
        jobs[name] = Job(own[0], running, len(own) - running, len(succeeded.get(name, ())))
    return jobs


def used_on_nodes(pods):
    """What the pods take of each node. A card that is shared is taken whole."""
    used = defaultdict(Counter)
    for pod in pods:
        used[pod.node].update(pod.asks)
    for node, _ in {(pod.node, pod.card) for pod in pods if pod.part}:
        used[node][GPU] += 1
    return used


def gpus_of(queue, jobs):
    return sum(job.gpus for job in jobs.values() if job.pod.queue == queue)
