"""Jobs that wait for other jobs, a time or their release, in manifests and in a replay."""

import pytest

from gangline.dialects.core.objects import timestamp
from gangline.records.history import Step
from gangline.records.state import State, as_records
from gangline.sim.compare.what_if import Changes
from gangline.sim.recordings.split import take_apart
from gangline.sim.run import report_on
from gangline.sim.scenario import Scenario
from tests.support.flows import job_flow, job_template
from tests.support.jobs import (
    cluster_queue,
    flavor,
    kueue_job,
    labelled,
    mpi_job,
    quota,
    task,
    volcano_job,
)
from tests.support.manifests import gang, job, node, pod
from tests.support.simulating import Files
from tests.support.world import World

HOUR = 3600
START = 1_800_000_000
QUEUE = flavor("f"), *cluster_queue("team", quota({"f": {"nominalQuota": 8}}))


def notes(**values):
    return {f"gangline.dev/{key.replace('_', '-')}": value for key, value in values.items()}


def with_notes(manifest, **values):
    return labelled(manifest, {}, notes(**values))


def followers():
    return [
        job("next", 1, 1, annotations=notes(after="first")),
        job("rescue", 1, 1, annotations=notes(after_failure="first")),
    ]


@pytest.mark.parametrize(
    "first",
    [
        [job("first", 2, 1, "2h")],
        [job("first", 2, 1, "2h", annotations=notes(sweep="true"))],
        [kueue_job("first", 2, 1, "2h")],
        [mpi_job("first", 2, 1, duration="2h")],
        [volcano_job("first", task("work", 2, 1, "2h"))],
        gang("first", 2, 1, annotations=notes(fake_duration="2h")),
        [pod("first", 1, annotations=notes(fake_duration="2h"))],
    ],
    ids=["job", "sweep", "queued", "mpi", "volcano", "pods", "pod"],
)
def test_a_job_of_any_kind_that_runs_out_of_time_has_failed(tmp_path, first):
    limited = [with_notes(each, time_limit="1h") for each in first]
    jobs = Files(tmp_path).simulate(1, *QUEUE, *limited, *followers())
    assert (jobs["rescue"].started, jobs["next"].reason) == (HOUR, "DependencyNeverSatisfied")


def test_a_job_past_its_active_deadline_has_failed(tmp_path):
    first = job("first", 2, 1, "2h", activeDeadlineSeconds=HOUR)
    jobs = Files(tmp_path).simulate(1, first, *followers())
    assert (jobs["rescue"].started, jobs["next"].reason) == (HOUR, "DependencyNeverSatisfied")


def test_a_gang_of_pods_has_failed_only_when_its_last_pod_ends(tmp_path):
    quick, slow = gang("first", 2, 1, annotations=notes(fake_duration="2h"))
    with_notes(quick, fake_duration="1h", fake_exit_code="3")
    starts = Files(tmp_path).starts(1, quick, slow, *followers())
    assert (starts["rescue"], starts["next"]) == (2 * HOUR, None)


def test_a_flow_does_not_go_on_after_a_job_that_failed(tmp_path):
    failing = job_template("a", tasks=[task("w", 1, notes=notes(fake_exit_code="3"))])
    flow = job_flow("flow", a="", b="a")
    starts = Files(tmp_path).starts(1, failing, job_template("b"), flow)
    assert starts["flow-a"] == 0
    assert starts.get("flow-b") is None


@pytest.mark.parametrize("make", [job, kueue_job])
def test_a_held_job_never_starts_and_check_says_so(tmp_path, make):
    files, held = Files(tmp_path), with_notes(make("first", 1, 1), hold="true")
    jobs = files.simulate(1, *QUEUE, held, *followers())
    assert [jobs[name].reason for name in ("first", "next")] == ["Held", "Dependency"]
    assert "would wait: it is held" in files.said("note", *QUEUE, held)


@pytest.mark.parametrize("key", ["after", "after-any", "after-failure", "begin", "hold"])
def test_check_warns_of_a_condition_that_is_written_as_a_label(tmp_path, key):
    mistaken = labelled(job("next", 1, 1), {f"gangline.dev/{key}": "first"})
    (note,) = Files(tmp_path).check(mistaken).notes
    assert f"gangline.dev/{key} as a label, which does nothing" in note.message


class Recorded:
    """A cluster of 8-GPU nodes and 8-GPU Jobs, with its history. Times are in hours."""

    def __init__(self, nodes):
        self.world = World(*(node(f"n{number}") for number in range(nodes)))
        self._state, self._steps, self._hour = State(), [], 0

    def submit(self, name, pods=1, **values):
        made = job(name, pods, 8, annotations=notes(**values))
        made["metadata"]["creationTimestamp"] = timestamp(START + self._hour * HOUR)
        self.world.apply(made)
        for rank in range(pods):
            self.world.add_job_pod(name, f"{name}-{rank}")

    def annotate(self, name, **values):
        self.world.edit("Job", name, metadata={"annotations": notes(**values)})

    def end(self, name, how="Complete"):
        """The Job's condition follows the end of its pods."""
        for kind, pod_name in list(self.world.objects):
            if kind == "Pod" and pod_name.startswith(f"{name}-"):
                phase = "Succeeded" if how == "Complete" else "Failed"
                self.world.edit("Pod", pod_name, status={"phase": phase})
        self._record()
        self.world.edit("Job", name, status={"conditions": [{"type": how, "status": "True"}]})

    def until(self, hour):
        self._record()
        self.world.decide(START + self._hour * HOUR)
        self._record()
        self._hour = hour

    def replay(self, **changes):
        """The hour at which each job starts, or else its reason."""
        self.until(24)
        scenario = Scenario(take_apart(self._steps), until=START + 24 * HOUR, epoch=0.0)
        if changes:
            Changes(**changes).apply(scenario)
        jobs = report_on(scenario).jobs
        return {j.name: j.reason if j.started is None else j.started / HOUR for j in jobs}

    def _record(self):
        facts = self.world.reader.take()
        for fact in facts:
            self.world.engine.learn(fact)
        news = self._state.apply(as_records(facts))
        self._steps.append(Step(START + self._hour * HOUR, news))


def test_a_replayed_job_follows_the_job_that_it_waited_for():
    cluster = Recorded(2)
    cluster.submit("other", 2)
    cluster.until(1)
    cluster.submit("first", 2)
    cluster.submit("next", after="first")
    for hour, name in ((2, "other"), (3, "first"), (4, "next")):
        cluster.until(hour)
        cluster.end(name)
    assert cluster.replay() == {"other": 0, "first": 2, "next": 3}
    assert cluster.replay(add=["16:H100"]) == {"other": 0, "first": 1, "next": 2}
    assert cluster.replay(lose=["n1"])["next"] == "Dependency"


def test_a_job_that_is_submitted_after_its_dependency_has_ended_starts_at_once():
    cluster = Recorded(1)
    cluster.submit("early")
    cluster.submit("first")
    cluster.until(2)
    cluster.end("early")
    cluster.until(2.5)
    cluster.submit("next", after="first")
    cluster.until(3)
    cluster.end("first")
    assert cluster.replay(add=["8:H100"]) == {"early": 0, "first": 0, "next": 2.5}


def test_a_replayed_job_waits_for_all_tasks_of_a_sweep():
    cluster = Recorded(3)
    cluster.submit("first", 2, sweep="true")
    cluster.submit("next", after="first")
    cluster.until(1)
    cluster.end("first")
    assert cluster.replay()["next"] == 1
    assert cluster.replay(lose=["n1", "n2"])["next"] == 2


@pytest.mark.parametrize(("begin", "start"), [("1h", 2), ("3h", 3), (timestamp(START + HOUR), 2)])
def test_a_replayed_job_waits_both_for_its_dependency_and_its_begin(begin, start):
    cluster = Recorded(2)
    cluster.submit("first")
    cluster.submit("next", after="first", begin=begin)
    cluster.until(2)
    cluster.end("first")
    cluster.until(3)
    assert cluster.replay()["next"] == start


@pytest.mark.parametrize(
    "condition",
    [{"hold": "true"}, {"begin": "9h"}, {"after": "first"}, {"after": "x"}, {"after": "next"}],
    ids=["hold", "begin", "running", "missing", "cycle"],
)
def test_a_condition_that_its_user_removed_lasts_until_then(condition):
    cluster = Recorded(2)
    cluster.submit("first")
    cluster.submit("next", **condition)
    cluster.until(2)
    cluster.annotate("next")
    cluster.until(5)
    cluster.end("first")
    assert cluster.replay()["next"] == 2


def test_a_job_whose_dependency_had_failed_waits_for_its_second_run():
    cluster = Recorded(2)
    cluster.submit("first")
    cluster.submit("next", after="first")
    cluster.until(1)
    cluster.end("first", "Failed")
    cluster.until(2)
    cluster.world.delete("Pod", "first-0")
    cluster.world.delete("Job", "first")
    cluster.submit("first")
    cluster.until(3)
    cluster.end("first")
    assert cluster.replay()["next"] == 3


def test_a_condition_that_came_after_the_start_does_not_delay_the_replay():
    cluster = Recorded(1)
    cluster.submit("first")
    cluster.until(1)
    cluster.annotate("first", hold="true")
    cluster.until(2)
    cluster.end("first")
    assert cluster.replay() == {"first": 0}


def test_a_job_that_still_waits_at_the_end_keeps_its_reason():
    cluster = Recorded(3)
    cluster.submit("first")
    cluster.submit("next", after="first")
    cluster.submit("held", hold="true")
    assert cluster.replay() == {"first": 0, "next": "Dependency", "held": "Held"}
