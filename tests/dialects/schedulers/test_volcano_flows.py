"""Volcano's CronJob and JobFlow: their steps, and what `check` and `simulate` make of them."""

import math
from datetime import UTC, datetime

import msgspec
import pytest

from gangline.dialects.core.objects import timestamp
from gangline.dialects.schedulers.volcano.flows.admission import refusal
from gangline.dialects.schedulers.volcano.flows.cron import cron_status, cron_step
from gangline.dialects.schedulers.volcano.flows.flow import flow_status, flow_step
from gangline.dialects.schedulers.volcano.flows.objects import (
    CronObject,
    FlowObject,
    TemplateObject,
)
from gangline.dialects.schedulers.volcano.flows.patch import patched
from gangline.dialects.schedulers.volcano.flows.schedule import parse_schedule, parse_zone
from gangline.dialects.schedulers.volcano.spec import JobObject
from tests.support.flows import cron_job, job_flow, job_template
from tests.support.jobs import task

START = datetime(2026, 1, 1, tzinfo=UTC).timestamp()  # A Thursday.


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def read(manifest, form, **status):
    meta = manifest["metadata"] | {"namespace": "n", "creationTimestamp": timestamp(START)}
    return msgspec.convert(manifest | {"metadata": meta, "status": status}, form)


def in_phase(job, phase):
    return read(job, JobObject, state={"phase": phase, "lastTransitionTime": timestamp(START + 9)})


def reasons(step):
    return [each.reason for each in step.remarks]


@pytest.mark.parametrize(
    ("schedule", "zone", "moments"),
    [
        ("@hourly", None, ["2026-01-01 01:00", "2026-01-01 02:00"]),
        ("@weekly", None, ["2026-01-04 00:00", "2026-01-11 00:00"]),
        ("@every 1h30m", None, ["2026-01-01 01:30", "2026-01-01 03:00"]),
        ("5/30 9 ? jan-FEB Fri", None, ["2026-01-02 09:05", "2026-01-02 09:35"]),
        ("0 0 * * 5/2", None, ["2026-01-02 00:00", "2026-01-09 00:00"]),
        ("0 0 */10 * mon", None, ["2026-01-05 00:00", "2026-01-11 00:00"]),
        ("0 0 */1 * mon", None, ["2026-01-05 00:00", "2026-01-12 00:00"]),
        ("0 0 29 2 *", None, ["2028-02-29 00:00", "2032-02-29 00:00"]),
        ("0 9 * * *", "Asia/Kolkata", ["2026-01-01 03:30", "2026-01-02 03:30"]),
        ("30 2 29,30 3 *", "Europe/Paris", ["2026-03-30 00:30", "2027-03-29 00:30"]),
        ("30 2 25 10 *", "Europe/Paris", ["2026-10-25 00:30", "2026-10-25 01:30"]),
    ],
)
def test_schedules_mean_what_they_do_in_go(schedule, zone, moments):
    parsed, now = parse_schedule(schedule, parse_zone(zone)), START
    for moment in map(at, moments):
        now = parsed.following(START, now)
        assert now == moment
        assert parsed.latest(START, now) == parsed.latest(START, now + 59) == moment


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        *(
            (cron_job("c", each), "not a valid cron expression")
            for each in (
                *("* * * *", "* * * * * *", "60 * * * *", "* * 0 * *", "* * * * 7", "* * L * *"),
                *("*/0 * * * *", "5-1 * * * *", "* * * foo *", ", * * * *", "@reboot", "@every 1d"),
                "1," * 9999 + "1 * * * *",
            )
        ),
        (cron_job("c", ""), "schedule is required"),
        (cron_job("c", "TZ=UTC * * * * *"), "set timeZone"),
        *(
            (cron_job("c", timeZone=each), "invalid timeZone")
            for each in ("", "Local", "Mars/Base", "../etc", "Europe", "zone.tab")
        ),
        (cron_job("c", concurrencyPolicy="Never"), "concurrencyPolicy"),
        (cron_job("c" * 53), "no more than 52"),
        (job_flow("f", a="b", b="a"), "wait for each other"),
        (job_flow("f", a="z"), "'z', which is not defined"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_volcanos_webhooks_refuse(manifest, words):
    assert words in refusal(manifest)


def test_a_date_that_never_comes_is_accepted_and_remarked_on():
    never = cron_job("c", "0 0 31 2 *")
    assert refusal(never) == ""
    step = cron_step(read(never, CronObject), [], START + 1e9)
    assert (step.create, step.alarm, reasons(step)) == ([], math.inf, ["InvalidSchedule"])


def test_of_ten_years_of_missed_starts_only_the_last_is_made_up_for_and_only_once():
    cron = read(cron_job("c", timeZone="Asia/Tokyo"), CronObject)
    now = at("2036-01-01 00:00:30")
    step = cron_step(cron, [], now)
    (job,) = step.create
    assert job["metadata"]["name"] == f"c-{int(now // 60)}"
    assert list(job["metadata"]["annotations"].values()) == ["2036-01-01T09:00:00+09:00"]
    assert (step.alarm, reasons(step)) == (now + 30, ["TooManyMissedTimes"])
    made = [in_phase(job, "Completed")]
    assert cron_step(cron, made, now).create == []
    cron.status = cron_status(cron, made)
    assert cron.status.keys() == {"lastScheduleTime", "lastSuccessfulTime"}
    assert cron_step(cron, [], now).create == []


@pytest.mark.parametrize(
    ("spec", "created", "replaced", "said"),
    [
        ({}, 1, 0, []),
        ({"concurrencyPolicy": "Forbid"}, 0, 0, ["ForbidConcurrent"]),
        ({"concurrencyPolicy": "Replace"}, 1, 1, ["ReplaceConcurrent"]),
        ({"startingDeadlineSeconds": 20}, 1, 0, []),
        ({"startingDeadlineSeconds": 19, "concurrencyPolicy": "Replace"}, 0, 0, ["MissSchedule"]),
        ({"suspend": True}, 0, 0, []),
        ({"jobTemplate": {}, "concurrencyPolicy": "Replace"}, 0, 0, ["FailedCreate"]),
        ({"timeZone": "Nowhere"}, 0, 0, ["InvalidTimeZone"]),
    ],
)
def test_the_next_start_while_a_job_runs(spec, created, replaced, said):
    (first,) = cron_step(read(cron_job("c"), CronObject), [], START + 60).create
    cron = read(cron_job("c", **spec), CronObject)
    step = cron_step(cron, [in_phase(first, "Running")], START + 140)
    assert (len(step.create), len(step.replace), reasons(step)) == (created, replaced, said)


def test_history_keeps_the_newest_jobs_of_each_ending():
    cron = read(cron_job("c", successfulJobsHistoryLimit=2), CronObject)
    phases = ["Completed", "Failed", "Terminated", "Completed", "Failed", "Completed", "Running"]
    jobs = [
        in_phase(cron_step(cron, [], START + 60 * minute).create[0], phase)
        for minute, phase in enumerate(phases, 1)
    ]
    assert cron_step(cron, jobs, START + 430).tidy == jobs[:2]
    assert [each["name"] for each in cron_status(cron, jobs)["active"]] == [jobs[6].metadata.name]


def test_a_flow_makes_each_job_once_its_targets_have_completed_even_if_those_are_gone():
    flow = read(job_flow("f", a="", b="a", c="a", d="bc"), FlowObject)
    templates = {name: read(job_template(name), TemplateObject) for name in "abcd"}
    waves = []
    while made := flow_step(flow, [], templates).create:
        waves.append([job["metadata"]["name"] for job in made])
        for phase in ("Running", "Completed"):
            jobs = [in_phase(job, phase) for job in made]
            assert phase == "Completed" or not flow_step(flow, jobs, templates).create
            flow.status = flow_status(flow, jobs, START)
    assert waves == [["f-a"], ["f-b", "f-c"], ["f-d"]]
    assert flow.status["state"] == {"phase": "Succeed"}
    assert flow.status["completedJobs"] == ["f-a", "f-b", "f-c", "f-d"]
    history = flow.status["jobStatusList"][0]["runningHistories"]
    assert [(each["state"], "endTimestamp" in each) for each in history] == [
        ("Running", True),
        ("Completed", False),
    ]


def test_a_failed_job_fails_its_flow_which_then_makes_no_more():
    flow = read(job_flow("f", a="", b="", c="b"), FlowObject)
    templates = {name: read(job_template(name), TemplateObject) for name in "abc"}
    jobs = [*map(in_phase, flow_step(flow, [], templates).create, ("Failed", "Completed"))]
    assert flow_step(flow, jobs, templates).create == []
    assert flow_status(flow, jobs, START)["state"] == {"phase": "Failed"}


def test_a_patch_merges_by_name_and_what_the_crd_fills_in_is_no_part_of_it():
    def spec(*containers, **fields):
        return {
            "tasks": [{"name": "t", "template": {"spec": {"containers": [*containers]}}}]
        } | fields

    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
    own = spec({"name": "m", "image": "old", "args": ["x"], "env": env}, queue="team")
    change = {"name": "m", "args": ["y"], "env": [{"name": "B", "valueFrom": {}}]}
    patch = spec(change, {"name": "side"}, queue="default", minAvailable=1)
    merged = {"name": "m", "image": "old", "args": ["y"], "env": [env[0], *change["env"]]}
    assert patched(own, patch) == spec(merged, {"name": "side"}, queue="team", minAvailable=1)


def test_simulate_runs_a_flows_jobs_in_their_order_and_one_job_of_a_cron_job(files):
    flow = job_flow("f", d="bc", a="", b="a", c="a")
    flow["spec"]["flows"][3]["patch"] = {"jobSpec": {"tasks": [task("w", 1, duration="2h")]}}
    starts = files.starts(4, flow, *map(job_template, "abcd"), cron_job("nightly", "@daily"))
    assert starts == {"nightly": 0, "f-a": 0, "f-b": 3600, "f-c": 3600, "f-d": 10800}


def test_check_reads_them_and_says_what_is_wrong(files):
    found = files.check(job_flow("f", a="", b="a"), job_template("a"), cron_job("c"))
    assert sorted(gang.name for gang in found.gangs) == ["c", "f-a"]
    assert [note.message for note in found.notes] == [
        "JobFlow f needs more: JobTemplate b is not in the files"
    ]
    assert "wait for each other" in files.said("refused", job_flow("f", a="a"))
    assert "cron expression" in files.said("refused", cron_job("c", "daily"))
    assert "no tasks" in files.said("refused", job_template("a") | {"spec": {}})
    assert "no JobFlow in the files uses it" in files.said("note", job_template("a"))
