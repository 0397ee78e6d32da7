"""One scenario, written for each API that can say it, gives the same starts as the native form."""

import json
from itertools import count

import msgspec
import pytest

from gangline.data import merged
from gangline.dialects.framework.suspend import correction
from gangline.dialects.jobs.job import BatchJob, JobObject
from gangline.model.decisions import Progress
from tests.referee.scenarios import Author
from tests.support import manifests
from tests.support.dialects import SCHEDULER_NAMES, gpu_queues, in_queue
from tests.support.jobs import labelled
from tests.support.world import World

SCENARIOS = 70
DIALECTS = "Volcano", "Kueue", "YuniKorn", "KAI"


def can_say(dialect, scenario):
    if dialect == "Kueue":  # It admits a job once, and never grows it.
        return all(job.minimum == len(job.pods) for job in scenario.jobs)
    # YuniKorn evicts only for a guarantee.
    return dialect != "YuniKorn" or not any(job.priority for job in scenario.jobs)


def _priority(job):
    """A pod's class, and the value that the API server fills in for it."""
    return {"priorityClassName": f"p{job.priority}", "priority": job.priority}


class Telling:
    """Plays a scenario as one dialect's manifests, and stands in for the jobs' controllers."""

    def __init__(self, scenario, dialect, *, preemptible=False):
        self.dialect, self.preemptible, self.events = dialect, preemptible, scenario.events
        self.now, self.jobs, self.evictions, self._serials = 0, {}, 0, count()
        gpus, queues = scenario.cluster.capacity("gpu"), scenario.cluster.queues.values()
        guarantees = {queue.name: queue.guarantee.get("gpu", 0) for queue in queues}
        caps = {queue.name: queue.cap.get("gpu") for queue in queues}
        self.world = World(
            manifests.node("n", gpus),
            *(manifests.priority_class(f"p{value}", value) for value in range(3)),
            *gpu_queues(dialect, guarantees, caps, gpus),
            charges=True,
            names=SCHEDULER_NAMES,
        )

    def run(self):
        """Returns how many pods of each job run after each event."""
        starts = []
        for name, *arguments in self.events:
            getattr(self, name)(*arguments)
            self._settle()
            starts.append({job: n for job in self.jobs if (n := self._running(job))})
        return starts

    def submit(self, job):
        self.jobs[job.name] = job
        if self.dialect == "Volcano":
            spec = {"minMember": job.minimum, "queue": job.queue}
            made = manifests.volcano_group(job.name, priorityClassName=f"p{job.priority}", **spec)
        else:
            made = in_queue(self.dialect, job.queue, self._batch_job(job))
        self.world.apply(made)

    def end(self, roll):
        if self.jobs:
            name = list(self.jobs)[int(roll * len(self.jobs))]
            del self.jobs[name]
            self.world.delete("PodGroup" if self.dialect == "Volcano" else "Job", name)
            self._delete_pods(name)

    def restart(self):
        self.world.restart(self.world.engine.memory(self.now))

    def _batch_job(self, job):
        gpus = job.pods[0].asks["gpu"]
        made = manifests.job(job.name, len(job.pods), gpus, template=_priority(job))
        match self.dialect:
            case "native":
                notes = {"gangline.dev/preemptible": "true"} if self.preemptible else {}
                labelled(made, annotations={"gangline.dev/min-pods": str(job.minimum), **notes})
            case "KAI":
                labelled(made, annotations={"kai.scheduler/batch-min-member": str(job.minimum)})
            case "Kueue":
                made["spec"]["suspend"] = True
            case "YuniKorn":
                group = {
                    "name": "w",
                    "minMember": job.minimum,
                    "minResource": {manifests.GPU: gpus},
                }
                notes = {
                    "task-group-name": "w",
                    "task-groups": json.dumps([group]),
                    "schedulingPolicyParameters": "gangSchedulingStyle=Hard",
                }
                notes = {f"yunikorn.apache.org/{key}": value for key, value in notes.items()}
                labelled(made["spec"]["template"], annotations=notes)
        return made

    def _settle(self):
        patches = {}
        for _ in range(100):
            has_changed = [self._control(job, patches.get(name)) for name, job in self.jobs.items()]
            self.now += 1
            bound, evicted = self.world.decide(self.now), self.world.obey()
            self.evictions += bool(evicted)
            patches = self._patches()
            if not (any(has_changed) or bound or evicted or patches):
                return
        raise AssertionError("it does not settle")

    def _patches(self):
        """What the scheduler would write to suspend and resume Kueue's jobs."""
        patches = {}
        for name in self.jobs if self.dialect == "Kueue" else ():
            item = msgspec.convert(self.world.objects["Job", name], JobObject)
            progress = self.world.engine.progress(BatchJob().key(item)) or Progress()
            if patch := correction(BatchJob(), item, progress, self.now, is_queued=True):
                patches[name] = patch
        return patches

    def _control(self, job, patch):
        """Make or delete the job's pods. Returns whether anything changed."""
        world, before = self.world, set(self._pods(job.name))
        if patch:
            world.apply(merged(world.objects["Job", job.name], patch))
        if self.dialect == "Kueue" and world.objects["Job", job.name]["spec"]["suspend"]:
            self._delete_pods(job.name)
        else:
            for pod in job.pods[len(before) :]:
                self._make_pod(job, f"{job.name}-{next(self._serials):03}", pod.asks["gpu"])
        return bool(patch) or before != set(self._pods(job.name))

    def _make_pod(self, job, name, gpus):
        if self.dialect == "Volcano":
            spec = {"schedulerName": "volcano", **_priority(job)}
            self.world.apply(manifests.volcano_pod(name, job.name, gpus=gpus, **spec))
        else:
            self.world.add_job_pod(job.name, name)

    def _pods(self, job):
        objects = self.world.objects.items()
        return {name: pod for (_, name), pod in objects if name.startswith(f"{job}-")}

    def _delete_pods(self, job):
        for name in self._pods(job):
            self.world.delete("Pod", name)

    def _running(self, job):
        return sum("nodeName" in pod["spec"] for pod in self._pods(job).values())


@pytest.mark.slow
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_dialect_gives_the_same_starts_as_native_queues_and_jobs(dialect):
    with_evictions = 0
    for seed in range(SCENARIOS):
        if can_say(dialect, scenario := Author(seed).portable()):
            # To KAI, a job of ordinary priority is preemptible.
            native = Telling(scenario, "native", preemptible=dialect == "KAI")
            assert Telling(scenario, dialect).run() == native.run(), f"seed {seed}"
            with_evictions += bool(native.evictions)
    assert with_evictions >= SCENARIOS / 7
