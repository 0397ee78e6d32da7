"""Jobs that wait for other jobs, for a time or for their release."""

from datetime import UTC, datetime

import msgspec
import pytest

from gangline.dialects.core.objects import timestamp
from gangline.dialects.jobs.job import JOB
from gangline.dialects.reader.outcomes import Outcomes
from gangline.live.persist.state import SavedState
from gangline.model.facts import GangKey
from gangline.model.start_conditions import JobEnding
from tests.support.jobs import (
    cluster_queue,
    flavor,
    kueue_job,
    labelled,
    pytorch_job,
    quota,
    task,
    volcano_job,
)
from tests.support.manifests import gang, job, node, pod
from tests.support.simulating import Files
from tests.support.world import World

HOUR = 3600


def notes(**values):
    return {f"gangline.dev/{key.replace('_', '-')}": value for key, value in values.items()}


def submit(world, name, **values):
    world.apply(job(name, 1, 1, annotations=notes(**values)))
    world.add_job_pod(name, f"{name}-0")


def end(world, name, how):
    world.edit("Job", name, status={"conditions": [{"type": how, "status": "True"}]})
    world.delete("Pod", f"{name}-0")


def cancel(world, name):
    meta = world.objects.pop(("Job", name))["metadata"]
    world.reader.delete(JOB, ("default", name), meta["uid"], just_now=True)


def reasons(world, *names):
    world.decide()
    return [str(world.reason(name)) for name in names]


@pytest.fixture
def world():
    return World(node("n"))


@pytest.mark.parametrize(
    ("ending", "started", "refusal"),
    [
        ("Complete", {"ok-0", "any-0"}, ("bad", "it needs a to fail, and a has succeeded")),
        ("Failed", {"bad-0", "any-0"}, ("ok", "it needs a to succeed, and a has failed")),
        ("cancel", {"bad-0", "any-0"}, ("ok", "it needs a to succeed, and a was cancelled")),
    ],
)
def test_each_form_waits_for_its_own_ending(world, ending, started, refusal):
    submit(world, "ok", after="a")
    submit(world, "any", after_any="job/a")
    submit(world, "bad", after_failure="a")
    assert reasons(world, "ok") == ["the job a that it depends on does not exist"]
    submit(world, "a")
    assert world.decide().keys() == {"a-0"}
    assert str(world.reason("any")) == "it depends on a, which has yet to end"
    if ending == "cancel":
        cancel(world, "a")
    else:
        end(world, "a", ending)
    assert world.decide().keys() == started
    assert str(world.reason(refusal[0])) == refusal[1]


def test_a_job_that_vanishes_unwatched_is_not_taken_to_have_failed(world):
    submit(world, "a")
    submit(world, "bad", after_failure="a")
    submit(world, "any", after_any="a")
    world.decide()
    world.delete("Job", "a")
    assert world.decide().keys() == {"any-0"}


def test_an_outcome_outlasts_its_job_and_a_restart_but_not_a_new_job_of_the_name(world):
    submit(world, "a")
    end(world, "a", "Complete")
    cancel(world, "a")
    stored = msgspec.json.encode(SavedState(outcomes=world.reader.dependencies.outcomes.saved()))
    submit(world, "b", after="a")
    world.restart()
    assert not world.decide()
    world.reader.dependencies.outcomes.recall(msgspec.json.decode(stored, type=SavedState).outcomes)
    assert world.decide().keys() == {"b-0"}
    submit(world, "a")
    submit(world, "c", after="a")
    assert world.decide().keys() == {"a-0"}
    assert world.reason("b") is None


def test_a_failure_is_told_down_the_chain_until_the_job_is_run_again(world):
    submit(world, "a")
    submit(world, "b", after="a")
    submit(world, "c", after="b")
    end(world, "a", "Failed")
    assert reasons(world, "c") == ["it needs b to succeed, and b cannot start either"]
    cancel(world, "a")
    submit(world, "a")
    assert reasons(world, "c") == ["it depends on b, which has yet to succeed"]


def test_a_cycle_is_named_and_ends_when_it_is_cut(world):
    for name, after in ("a", "b"), ("b", "c"), ("c", "a"), ("tail", "a"), ("own", "own"):
        submit(world, name, after=after)
    assert reasons(world, "a", "tail", "own") == [
        "its dependencies form a cycle: it comes after b, after c, after it",
        "it needs a to succeed, and a cannot start either",
        "it depends on itself",
    ]
    world.edit("Job", "c", metadata={"annotations": {}})
    assert world.decide().keys() == {"c-0"}
    assert world.reason("a").code == "Dependency"


def test_a_hold_stops_no_running_job_and_keeps_a_sweeps_other_tasks_back(world):
    world.apply(job("sweep", 2, 1, annotations=notes(sweep="true")))
    world.add_job_pod("sweep", "first")
    assert world.decide().keys() == {"first"}
    world.edit("Job", "sweep", metadata={"annotations": notes(sweep="true", hold="true")})
    world.add_job_pod("sweep", "second")
    assert not world.decide()
    assert (world.reason("first"), world.reason("second").code, world.stopped) == (None, "Held", [])
    world.edit("Job", "sweep", metadata={"annotations": notes(sweep="true")})
    assert world.decide().keys() == {"second"}


def test_a_job_begins_at_its_time_and_holds_up_nobody_before(world):
    world.apply(pod("late", 8, annotations=notes(begin=timestamp(HOUR))), pod("now", 8))
    assert world.decide(10).keys() == {"now"}
    assert str(world.reason("late")) == "it is set to begin at 1970-01-01 01:00 UTC"
    world.delete("Pod", "now")
    assert not world.decide(HOUR - 1)
    (explanation,) = world.engine.explain(world.engine.reasons())
    assert (explanation.suggestions, explanation.estimated_start) == ((), HOUR)
    assert world.decide(HOUR).keys() == {"late"}


@pytest.mark.parametrize(
    "wrong",
    [
        notes(after="a;b"),
        notes(after="a", after_failure="a"),
        notes(after=",".join(f"j{n}" for n in range(501))),
        notes(begin="soon"),
        notes(begin="20270301"),
        notes(hold="yes"),
    ],
)
def test_a_condition_that_cannot_be_read_keeps_the_job_waiting(world, wrong):
    world.apply(pod("p", 1, annotations=wrong))
    assert not world.decide()
    assert world.reason("p").code == "Invalid"


def test_one_namespace_cannot_crowd_out_anothers_outcomes_or_an_awaited_one():
    outcomes = Outcomes(lambda *name: None, lambda name: name == ("busy", "0"))
    for key in [GangKey("calm", "only"), *(GangKey("busy", str(n)) for n in range(3000))]:
        outcomes.see(key, 0, JobEnding.SUCCEEDED)
        outcomes.gone(key, None)
    kept = [each.gang[:2] for each in outcomes.saved()]
    assert (len(kept), kept[0]) == (2000, ("busy", "0"))
    assert {("calm", "only"), ("busy", "2999")} <= {*kept}


def test_the_simulator_follows_a_chain_through_every_kind(tmp_path):
    def after(name, manifest):
        return labelled(manifest, {}, notes(after=name))

    hourly = notes(fake_duration="1h")
    starts = Files(tmp_path).starts(
        4,
        flavor("f"),
        *cluster_queue("team", quota({"f": {"nominalQuota": 8}})),
        after("torch", kueue_job("queued", 1, 1)),
        after("first", pytorch_job("torch", 1)),
        job("first", 2, 1),
        after("queued", volcano_job("volcanic", task("work", 2, 1))),
        *gang("plain", 2, 1, annotations=notes(after="volcanic") | hourly),
        pod("lone", 1, annotations=notes(after="plain") | hourly),
        job("delayed", 1, 1, annotations=notes(after="lone", begin="10h")),
    )
    order = "first", "torch", "queued", "volcanic", "plain", "lone", "delayed"
    assert [starts[name] / HOUR for name in order] == [0, 1, 2, 3, 4, 5, 10]


@pytest.mark.parametrize("how", ["time-limit", "fake-exit-code"])
def test_the_simulator_tells_failure_from_success(tmp_path, how):
    first = job("first", 1, 1, duration="2h" if how == "time-limit" else "1h")
    labelled(first["spec"]["template"], {}, {f"gangline.dev/{how}": "1h" if "time" in how else "3"})
    jobs = Files(tmp_path).simulate(
        1,
        first,
        job("next", 1, 1, annotations=notes(after="first")),
        job("rescue", 1, 1, annotations=notes(after_failure="first")),
    )
    assert (jobs["next"].started, jobs["rescue"].started) == (None, HOUR)


def test_a_simulation_begins_on_the_day_of_a_begin_date(tmp_path):
    date = datetime(2025, 3, 1, 18, tzinfo=UTC).isoformat()
    assert Files(tmp_path).starts(1, job("j", 1, 1, annotations=notes(begin=date))) == {
        "j": 18 * HOUR
    }


def test_check_names_a_cycle_and_a_job_that_is_not_in_the_files(tmp_path):
    manifests = [job(a, 1, annotations=notes(after=b)) for a, b in ("ab", "ba", "cx")]
    said = Files(tmp_path).said("note", *manifests)
    assert "form a cycle" in said
    assert "the job x that it depends on is not in the files" in said
