"""Stories from manifests, through the reader and the engine, with no API server between."""

import msgspec
import pytest
from rich.console import Console

from gangline.cli.job_table import reason_of, time_of
from gangline.cli.screen import screen
from gangline.dialects.core.objects import timestamp
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.reader.job_list import submission_of
from gangline.dialects.registry import OWNER_KINDS
from gangline.live.persist.kept_logs import MOST_BYTES_OF_A_JOB, size_of, with_changes
from gangline.live.persist.shards import packed, unpacked
from gangline.live.persist.stories import StoryBook
from gangline.live.stories.narrator import Narrator
from gangline.model.decisions import Stop
from gangline.model.facts import GangKey
from gangline.model.stops import Evicted
from gangline.model.story import MOST_EVENTS, KeptLog, KeptLogs, Story
from gangline.records.state import State, as_records
from gangline.views.jobs import list_jobs
from gangline.views.overview import overview
from gangline.views.story import events_of
from gangline.views.view import View
from gangline.views.why import details
from tests.support.manifests import gang, job, node, pod, queue, resource, volcano_group
from tests.support.world import World


class Told(World):
    """A world whose facts also reach a narrator, as they do in `serve`."""

    def __init__(self, *manifests):
        self.book, self.notices, self.now = StoryBook(None, ""), [], 100
        super().__init__(node("a"), *manifests, charges=True)

    def restart(self, memory=None):
        super().restart(memory)
        self.state = State()
        self.narrator = Narrator(
            self.book,
            self.reader,
            self.state,
            self.engine,
            lambda what, story, event: self.notices.append((what, event.event)),
            lambda story: None,
        )
        self._take()
        self.narrator.begin(self.now)

    def step(self, now):
        self.now = now
        for _ in "decide", "see the binds":
            self._take()
            self.decide(now)
        for key in [*self.narrator.due]:
            self.narrator.review(key, now)

    def add_pod(self, owner, name):
        self.add_job_pod(owner, name)
        self.edit("Pod", name, metadata={"creationTimestamp": timestamp(self.now)})

    def fail(self, name, code):
        ended = {"terminated": {"exitCode": code, "finishedAt": timestamp(self.now)}}
        status = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": ended}]}
        self.edit("Pod", name, status=status)

    def end(self, name, kind="Failed", reason="BackoffLimitExceeded"):
        condition = {"type": kind, "status": "True", "reason": reason}
        condition["lastTransitionTime"] = timestamp(self.now)
        self.edit("Job", name, status={"conditions": [condition]})

    def evict(self, name):
        (victim,) = (each for each in self.state if getattr(each, "name", "") == name)
        stop = Stop(victim.gang, (victim,), Evicted("default/urgent"))
        with self.narrator.stopping([stop], self.now) as report:
            self.delete("Pod", name)
            self.step(self.now)  # The pod may be gone before the API server has answered.
            report(stop, self.now)

    def disrupt(self, name, reason):
        condition = {"type": "DisruptionTarget", "status": "True", "reason": reason}
        leaving = {"deletionTimestamp": timestamp(self.now)}
        self.edit("Pod", name, metadata=leaving, status={"conditions": [condition]})
        self.delete("Pod", name)

    def delete(self, kind, name):
        uid = self.objects[kind, name]["metadata"]["uid"]
        super().delete(kind, name)
        if kind == "Pod":
            self.narrator.see_pod_event(uid, self.now)

    def apply(self, *manifests):
        super().apply(*manifests)
        for each in (each for each in manifests if each["kind"] == "Pod"):
            stored = self.objects["Pod", each["metadata"]["name"]]
            self.narrator.see_pod_event(msgspec.convert(stored, PodObject), self.now)

    def view(self):
        return View(self.engine, self.now, list(self.state), stories=self.book.all())

    def row(self, name):
        return next((each for each in list_jobs(self.view()).jobs if each.name == name), None)

    def events(self, name):
        return [each.event for each in self.row(name).story]

    def _take(self):
        facts = self.reader.take()
        for fact in facts:
            self.engine.learn(fact)
        jobs = [
            submission_of(dialect, each, self.reader)
            for kind, dialect in OWNER_KINDS.items()
            if isinstance(dialect, JobDialect)
            for each in self.reader.store.all(kind)
        ]
        self.narrator.see(self.state.apply([*as_records(facts), *filter(None, jobs)]))


@pytest.fixture
def world():
    labels = {"gangline.dev/queue": "vision"}
    home = resource("v1", "Namespace", "default")
    home["metadata"]["labels"] = labels
    return Told(home, queue("vision"), job("train", 1, 8))


def started(world):
    world.add_pod("train", "train-0")
    world.step(100)


def test_an_evicted_job_is_told_so_and_its_run_is_no_wait(world):
    started(world)
    world.now = 3700
    world.evict("train-0")
    world.apply(pod("urgent", 8))
    world.step(3700)
    world.add_pod("train", "train-1")
    world.step(3760)

    row = world.row("train")
    assert (row.state, world.events("train")) == ("waiting", ["Submitted", "Started", "Evicted"])
    assert time_of(row, 3760) == "1m"
    assert reason_of(row, 3760) == (
        "it was evicted 1m ago; it needs room for 1 pod and there is room for 0"
    )
    with (console := Console(width=200)).capture() as top:
        console.print(screen(overview(world.view()), 200, 60, coloured=False))
    assert reason_of(row, 3760) in top.get()
    message = details(world.view(), "default", "train").answer.message
    assert message.endswith("It was evicted at 01:01 UTC: it makes room for default/urgent.")

    world.delete("Pod", "urgent")
    world.step(4000)
    assert world.row("train").story[-1].message == "it started again with 1 pod on a"


def test_a_failure_outlasts_its_pod_and_a_restart(world):
    started(world)
    world.now = 200
    world.fail("train-0", 3)
    world.step(200)
    world.now = 210
    world.add_pod("train", "train-1")
    world.step(210)
    world.restart()
    world.step(220)
    world.fail("train-1", 7)
    world.end("train")
    world.step(220)
    for name in ("train-0", "train-1"):
        world.delete("Pod", name)
    world.restart()
    world.step(230)

    row = world.row("train")
    assert world.events("train") == ["Submitted", "Started", "Retried", "Started", "Failed"]
    assert row.story[2].message == "pod train-0 failed with exit code 3"
    assert (row.queue, row.pods, row.gpus, row.exit_code) == ("vision", 1, 8, 7)
    assert row.message == row.story[-1].message == "pod train-1 failed with exit code 7"
    assert world.notices == [("started", "Started"), ("started", "Started"), ("ended", "Failed")]


def test_with_no_story_an_ended_or_suspended_job_keeps_its_queue_and_size(world):
    world.apply(job("paused", 2, 4, suspend=True))
    world.end("train", "Complete", "")
    world._take()
    rows = [world.row(name) for name in ("train", "paused")]
    assert [(each.queue, each.gpus, each.exit_code) for each in rows] == [
        ("vision", 8, 0),
        ("vision", 8, None),
    ]
    assert world.events("train") == ["Submitted", "Succeeded"]


def test_an_operators_bare_word_for_failure_is_left_out(world):
    started(world)
    world.fail("train-0", 7)
    world.end("train", reason="Failed")
    world.step(101)
    assert world.row("train").message == "pod train-0 failed with exit code 7"


def test_a_suspension_by_its_user_is_told(world):
    started(world)
    world.edit("Job", "train", spec={"suspend": True})
    world.delete("Pod", "train-0")
    world.step(200)
    world.edit("Job", "train", spec={"suspend": False})
    world.step(300)
    assert world.events("train") == ["Submitted", "Started", "Suspended", "Resumed"]


def test_a_bare_pod_is_listed_after_an_eviction_and_not_after_its_user_deletes_it(world):
    world.apply(pod("evicted", 4), pod("deleted", 4))
    world.step(100)
    world.evict("evicted")
    world.delete("Pod", "deleted")
    world.step(110)

    row = world.row("evicted")
    assert (row.state, row.reason, row.queue, row.gpus) == ("failed", "Evicted", "vision", 4)
    assert row.message == "it was evicted: it makes room for default/urgent"
    assert world.row("deleted") is None
    assert sorted(world.notices[2:]) == [
        ("ended", "Deleted"),
        ("ended", "Failed"),
        ("evicted", "Evicted"),
    ]

    world.delete("Namespace", "default")
    world.apply(resource("v1", "Namespace", "other"))
    world.step(120)
    assert not world.book.all()


def test_a_bare_pod_that_exits_cleanly_when_evicted_has_not_succeeded(world):
    world.apply(pod("polite", 4))
    world.step(100)
    (victim,) = (each for each in world.state if getattr(each, "name", "") == "polite")
    stop = Stop(victim.gang, (victim,), Evicted("default/urgent"))
    with world.narrator.stopping([stop], 100) as report:
        report(stop, 100)
    leaving = {"deletionTimestamp": timestamp(130)}
    world.edit("Pod", "polite", metadata=leaving, status={"phase": "Succeeded"})
    world.step(101)
    assert (world.row("polite").state, world.row("polite").reason) == ("failed", "Evicted")


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("", "by a user or a controller"),
        ("EvictionByEvictionAPI", "through the Eviction API, which kubectl drain uses"),
        ("SomethingNew", "(SomethingNew)"),
    ],
)
def test_a_pod_that_someone_else_deletes_is_told_of_once(world, reason, cause):
    started(world)
    world.now = 200
    world.disrupt("train-0", reason) if reason else world.delete("Pod", "train-0")
    world.step(201)
    world.add_pod("train", "train-1")
    world.step(210)
    assert world.events("train") == ["Submitted", "Started", "PodDeleted", "Started"]
    told = world.row("train").story[2]
    assert (told.at, told.message) == (timestamp(200), f"pod train-0 on a was deleted {cause}")


def test_a_bare_pod_that_kubectl_drain_evicts_stays_listed(world):
    world.apply(pod("notebook", 4))
    world.step(100)
    world.disrupt("notebook", "EvictionByEvictionAPI")
    world.step(110)
    assert world.events("notebook") == ["Submitted", "Started", "Evicted", "Failed"]
    assert "the Eviction API" in world.row("notebook").message
    assert world.notices[1:] == [("evicted", "Evicted"), ("ended", "Failed")]


@pytest.mark.parametrize("condition", ["FailureTarget", "Complete"])
def test_the_clean_up_of_an_ended_job_is_no_deletion(world, condition):
    started(world)
    world.end("train", condition, "")
    world.delete("Pod", "train-0")
    world.step(110)
    assert "PodDeleted" not in world.events("train")


def test_a_sweep_starts_once_and_loses_its_tasks_one_by_one(world):
    world.apply(job("sweep", 2, 4, annotations={"gangline.dev/sweep": "true"}))
    for number in (0, 1):
        world.add_pod("sweep", f"sweep-{number}")
        world.step(100 + number)
    world.evict("sweep-0")
    world.step(110)
    row = world.row("sweep")
    assert (row.state, world.events("sweep")) == ("running", ["Submitted", "Started", "Evicted"])
    assert row.story[-1].message == "it loses sweep-0: it makes room for default/urgent"


def test_a_job_in_a_pod_group_has_one_story_under_either_name(world):
    grouped = job("grouped", 1, 8)
    notes = grouped["spec"]["template"]["metadata"]["annotations"]
    notes["scheduling.k8s.io/group-name"] = "group"
    world.apply(volcano_group("group", minMember=1), grouped)
    world.add_pod("grouped", "grouped-0")
    world.step(100)
    assert world.row("group").story[-1].message == "it started with 1 pod on a"
    world.fail("grouped-0", 9)
    world.end("grouped")
    world.step(110)
    world.delete("Pod", "grouped-0")
    world.step(120)
    assert world.events("grouped") == ["Submitted", "Started", "Failed"]
    assert world.row("grouped").exit_code == 9


def test_a_gangs_label_that_is_used_again_begins_a_new_story(world):
    world.apply(*gang("plain", 1, 8))
    world.step(100)
    world.fail("plain-0", 2)
    world.step(110)
    world.delete("Pod", "plain-0")
    world.step(120)
    assert (world.events("plain")[-1], world.row("plain").exit_code) == ("Failed", 2)
    world.apply(*gang("plain", 1, 8))
    world.step(130)
    assert world.events("plain") == ["Submitted", "Started"]


def test_a_drain_is_told_before_the_time_limit(world):
    world.edit("Job", "train", metadata={"annotations": {"gangline.dev/time-limit": "10h"}})
    started(world)
    world.edit("Node", "a", metadata={"annotations": {"gangline.dev/drain-by": timestamp(7200)}})
    world.step(200)
    for key in world.engine.take_warned():
        world.narrator.touch(key)
    world.step(201)

    assert world.events("train")[-1] == "WillBeDrained"
    assert world.row("train").message.startswith("node a is being drained")
    _, warning, limit = details(world.view(), "default", "train").answer.message.splitlines()
    assert warning.startswith("Beware: node a is being drained")
    assert limit == "That is before its time limit, at 10:01 UTC."


def test_a_story_counts_time_slices_as_parts_of_a_gpu():
    sliced = pod("p", 2, annotations={"gangline.dev/gpu-slices": "true"})
    world = Told(node("a", labels={"nvidia.com/gpu.replicas": "4"}), sliced)
    world.step(100)
    assert [story.gpus for story in world.book.all().values()] == [world.row("p").gpus] == [0.5]


def test_only_a_misspelt_schedulers_job_is_listed(world):
    for name in ("ganglin", "gangline-2", "default-scheduler"):
        world.apply(job(name, 1, 2, template={"schedulerName": name}))
    world.step(100)
    (row,) = (each for each in list_jobs(world.view()).jobs if each.name != "train")
    assert (row.name, row.reason, row.gpus) == ("ganglin", "OtherScheduler", 2)
    assert row.message.endswith("gangline was probably meant")


def test_a_long_story_keeps_its_first_start_and_says_what_it_dropped():
    story = Story(GangKey("ns", "j"), timestamp(0))
    for number in range(100):
        story = story.followed_by(timestamp(number), "Started", str(number) * 1000)
    assert len(story.events) == MOST_EVENTS
    _, first, gap, *_, last = events_of(unpacked(packed(story), Story))
    assert (first.message, last.message) == ("0" * 300, "9" * 300)
    assert gap.message.startswith("70 events")


def logs(namespace, name, uid, line):
    return KeptLogs(GangKey(namespace, name), (KeptLog(name, uid, "0", 0, (line,)),))


def test_a_jobs_latest_lines_are_kept_within_its_limit():
    changes = [logs("ns", "j", str(number), "x" * 100_000) for number in range(3)]
    (entry,) = with_changes({}, changes, 0).values()
    kept = unpacked(entry, KeptLogs).pods
    assert [each.uid for each in kept] == ["2", "1"]
    assert sum(size_of(each.lines) for each in kept) <= MOST_BYTES_OF_A_JOB
    assert with_changes({}, [*changes, KeptLogs(changes[0].gang)], 0) == {}


def test_one_namespaces_logs_do_not_crowd_out_anothers():
    entries = with_changes({}, [logs("quiet", "j", "1", "last words")], 1000)
    entries |= {f"loud.{number}.{2000 + number}": bytes(200_000) for number in range(6)}
    left = with_changes(entries, [], 3000)
    assert sorted(key.rpartition(".")[2] for key in left) == [
        "1000",
        "2002",
        "2003",
        "2004",
        "2005",
    ]
