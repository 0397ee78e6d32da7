"""`jobs`, `why` and `wait` tell alike of a job of any kind, with no API server between."""

import asyncio
import time
from collections import defaultdict

import msgspec
import pytest

from gangline.client import finding, reading, waiting, why
from gangline.client.session import Access, Unanswered
from gangline.dialects.core.objects import timestamp
from gangline.errors import ImpossibleError
from gangline.live.persist.state import SavedState
from gangline.live.watch.snapshot import surveyed
from gangline.model.facts import GangKey
from gangline.model.start_conditions import JobEnding
from gangline.model.story import Story
from gangline.model.submission import JobState
from gangline.views.lookups import Outcome
from gangline.views.story import kind_of
from gangline.views.why import details
from tests.support.jobs import job_set, labelled, pytorch_job, replicated_job, task, volcano_job
from tests.support.manifests import GPU, gang, job, node, pod, volcano_group
from tests.support.world import World, _kind

NOW = timestamp(time.time())
BOUND = {"nodeName": "n", "restartPolicy": "Never"}


class Cluster(World):
    """Stands for the session of someone who may read all of a cluster, and reaches no `serve`."""

    namespace, client, access = "default", None, Access()

    def __init__(self):
        super().__init__(node("n"))

    def listing(self):
        found = defaultdict(list)
        for each in self.objects.values():
            found[_kind(each)].append(msgspec.convert(each, _kind(each).fields))
        return found

    async def ask(self, *question):
        raise Unanswered

    async def survey(self):
        return surveyed(self.listing(), SavedState())

    def end_pods(self, code):
        ended = {"terminated": {"exitCode": code, "finishedAt": NOW}}
        statuses = [{"name": "main", "state": ended}]
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": statuses}
        for kind, name in [*self.objects]:
            if kind == "Pod":
                self.edit(kind, name, status=status)

    def rows(self):
        return asyncio.run(reading.jobs(self, "default", 86400)).jobs

    def why(self, name):
        return asyncio.run(why.why(self, "default", name)).message

    def wait(self, name):
        return asyncio.run(waiting.wait(self, name, 1))


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()

    async def listed(client, namespace):
        return cluster.listing()

    async def no_story(*question):
        return None

    for module in (finding, why):
        monkeypatch.setattr(module, "list_namespace", listed)
    monkeypatch.setattr(why, "story_of", no_story)
    return cluster


def running(name, labels=(), annotations=()):
    return pod(name, 1, 0, labels, annotations, {"phase": "Running"}, **BOUND)


def failed(reason="BackoffLimitExceeded"):
    condition = {"type": "Failed", "status": "True", "reason": reason, "lastTransitionTime": NOW}
    return {"conditions": [condition]}


def start_pods(cluster):
    cluster.apply(*gang("j", 2, 1, status={"phase": "Running"}, **BOUND))


def start_job(cluster):
    cluster.apply(job("j", 2, 1))
    cluster.apply(*(cluster.owned("Job", "j", running(f"j-{n}")) for n in range(2)))
    return "Job", failed()


def start_volcano_job(cluster):
    cluster.apply(volcano_job("j", task("w", 2, 1), schedulerName="gangline"))
    role = {"volcano.sh/task-spec": "w"}
    cluster.apply(*(cluster.owned("Job", "j", running(f"j-w-{n}", role, role)) for n in range(2)))
    return "Job", {"state": {"phase": "Failed", "lastTransitionTime": NOW}}


def start_pytorch_job(cluster):
    cluster.apply(pytorch_job("j", 1, 1))
    for role in ("master", "worker"):
        made = running(f"j-{role}-0", {"training.kubeflow.org/replica-type": role})
        cluster.apply(cluster.owned("PyTorchJob", "j", made))
    return "PyTorchJob", failed("PyTorchJobFailed")


def start_job_set(cluster):
    cluster.apply(job_set("j", replicated_job("w", 2, 1)))
    role = {"jobset.sigs.k8s.io/replicatedjob-name": "w"}
    cluster.apply(cluster.owned("JobSet", "j", job("j-w-0", 2, 1)))
    cluster.apply(*(cluster.owned("Job", "j-w-0", running(f"j-w-0-{n}", role)) for n in range(2)))
    return "JobSet", failed("FailedJobs")


@pytest.mark.parametrize(
    "start", [start_pods, start_job, start_volcano_job, start_pytorch_job, start_job_set]
)
def test_a_job_has_one_state_and_size_from_its_start_to_its_end(cluster, start):
    def state():
        (row,) = cluster.rows()
        assert (row.name, row.pods, row.gpus) == ("j", 2, 2)
        return row.state

    owner = start(cluster)
    assert (state(), cluster.why("j").splitlines()[0]) == ("running", "j runs with 2 pods.")
    cluster.end_pods(3)
    if owner:
        assert state() == "running"
        assert cluster.why("j").startswith("j has no pod that runs: its pods have ended")
        cluster.edit(owner[0], "j", status=owner[1])
    assert state() == "failed"
    row = cluster.wait("j")
    assert (row, row.exit_code) == (cluster.rows()[0], 3)
    assert cluster.why("j").startswith(f"j has failed: {row.message}.")


def test_why_tells_of_a_lost_pod_as_jobs_does(cluster):
    start_job(cluster)
    cluster.delete("Pod", "j-1")
    assert cluster.rows()[0].message == "it needs 2 pods and has 1: 1 missing"
    assert "it needs 2 pods and has 1: 1 missing" in cluster.why("j")


def test_wait_tells_jobs_of_one_name_apart(cluster):
    cluster.apply(job("j", 1, 1) | {"status": failed("DeadlineExceeded")})
    cluster.apply(pytorch_job("j", 1, 1) | {"status": failed("PyTorchJobFailed")})
    assert [cluster.wait(f"{kind}/j").kind for kind in ("job", "pytorchjob")] == [
        "Job",
        "PyTorchJob",
    ]


@pytest.mark.parametrize(
    ("word", "kind"),
    {
        "job": "Job",
        "jobs": "Job",
        "job.batch": "Job",
        "jobset": "JobSet",
        "JobSets.jobset.x-k8s.io": "JobSet",
        "vcjob": "VolcanoJob",
        "VolcanoJob": "VolcanoJob",
        "job.batch.volcano.sh": "VolcanoJob",
    }.items(),
)
def test_a_word_for_a_kind_means_the_same_to_a_command_and_to_serve(cluster, word, kind):
    volcanic = volcano_job("j", task("w", 2, 1), schedulerName="gangline")
    manifests = [job_set("j", replicated_job("w", 2, 1)), volcanic, job("j", 1, 1)]
    listed = defaultdict(list)
    for each in manifests:
        each["metadata"] |= {"namespace": "default", "uid": each["apiVersion"]}
        listed[_kind(each)].append(msgspec.convert(each, _kind(each).fields))
    cluster.listing = lambda: listed
    found = asyncio.run(finding.find(None, "default", f"{word}/j"))
    assert kind_of(found.dialect.key(found.objects[0])) == kind
    assert details(surveyed(listed, SavedState()).view(), "default", f"{word}/j").job.kind == kind


def test_a_job_whose_pods_are_yet_to_be_made_has_its_size(cluster):
    cluster.apply(job("j", 2, 4), pytorch_job("torch", 2, 1))
    sizes = {row.name: (row.reason, row.pods, row.gpus) for row in cluster.rows()}
    assert sizes == {"j": ("PodsMissing", 2, 8), "torch": ("PodsMissing", 3, 3)}


def test_wait_gives_up_on_a_job_in_a_pod_group_whose_dependency_has_failed(cluster, monkeypatch):
    monkeypatch.setattr(waiting, "_STUCK_SECONDS", -1)
    group = {"scheduling.k8s.io/group-name": "group"}
    second = labelled(job("second", 1, 1), {}, {"gangline.dev/after": "first"})
    labelled(second["spec"]["template"], {}, group)
    first = job("first", 1, 1) | {"status": failed()}
    cluster.apply(first, second, volcano_group("group", minMember=1))
    cluster.apply(cluster.owned("Job", "second", pod("second-0", 1, annotations=group)))
    with pytest.raises(ImpossibleError, match="it needs first to succeed"):
        cluster.wait("second")


def test_wait_says_that_an_evicted_bare_pod_has_failed(cluster, monkeypatch):
    story = Story(GangKey("default", "bare"), NOW, outcome=JobState.FAILED, is_gone=True)

    async def remembered(*question):
        return story.stopped_by(NOW, "Evicted", "it makes room")

    async def cancelled(*question):
        return Outcome(True, JobEnding.CANCELLED)

    monkeypatch.setattr(waiting, "story_of_gone", remembered)
    monkeypatch.setattr(reading, "outcome", cancelled)
    row = cluster.wait("bare")
    assert (row.state, row.message) == ("failed", "it was evicted: it makes room")


def test_a_job_on_time_slices_is_no_larger_once_it_has_ended(cluster):
    cluster.apply(node("n", labels={f"{GPU}.replicas": "4"}))
    start_job(cluster)
    (before,) = cluster.rows()
    cluster.end_pods(3)
    cluster.edit("Job", "j", status=failed())
    assert before.gpus == cluster.rows()[0].gpus == 0.5


def test_why_says_what_can_be_done_about_a_failed_dependency(cluster):
    cluster.apply(pod("first", 1, **BOUND))
    cluster.end_pods(3)
    cluster.apply(pod("next", 1, annotations={"gangline.dev/after": "first"}))
    assert "until first is run again, or until you cancel it" in cluster.why("next")
