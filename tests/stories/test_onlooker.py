"""A platform engineer who may only read, on a cluster that other schedulers run."""

import json
import signal
import time

import pytest

from gangline.dialects.core.objects import timestamp
from tests.support.cluster import Serve
from tests.support.commands import eventually
from tests.support.jobs import cluster_queue, flavor, queued, quota
from tests.support.manifests import (
    GPU,
    job,
    pod,
    resource,
    volcano_group,
    volcano_pod,
    volcano_queue,
)

pytestmark = pytest.mark.slow

SCHEDULER = False
READING = "This is Gangline's reading"
SECRET = "hunter2-s3cr3t"
READER = resource(
    "rbac.authorization.k8s.io/v1",
    "ClusterRole",
    "reader",
    rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}],
)


@pytest.fixture(scope="module")
def theirs(box):
    """Volcano's job runs on three nodes, and a job of each scheduler waits."""
    volcano = {"gpus": 8, "schedulerName": "volcano"}
    running = [volcano_pod(f"llm-{n}", "llm", nodeName=f"h100-{n}", **volcano) for n in range(3)]
    for each in running:
        each["metadata"]["annotations"] |= {"note": SECRET, "gangline.dev/time-limit": "2h"}
        each["metadata"]["annotations"]["gangline.dev/started"] = timestamp(time.time())
        each["spec"]["containers"][0] |= {
            "args": [SECRET],
            "env": [{"name": "KEY", "value": SECRET}],
        }
    groups = [{"name": "work", "minMember": 1, "minResource": {GPU: 16}}]
    yunikorn = {
        "yunikorn.apache.org/task-groups": json.dumps(groups),
        "yunikorn.apache.org/task-group-name": "work",
    }
    gate = [{"name": "kueue.x-k8s.io/admission"}]
    box.create(
        volcano_queue("language", capability={GPU: 64}),
        volcano_group("llm", minMember=3, queue="language"),
        volcano_group("big", minMember=2, queue="language"),
        *running,
        *(volcano_pod(f"big-{n}", "big", **volcano) for n in range(2)),
        flavor("any"),
        *cluster_queue("team", quota({"any": 2}, (GPU,))),
        queued(job("over", 2, 2, suspend=True, template={"schedulerName": "default-scheduler"})),
        queued(pod("gated", 4, schedulerName="default-scheduler", schedulingGates=gate)),
        pod(
            "yk", 16, labels={"applicationId": "yk"}, annotations=yunikorn, schedulerName="yunikorn"
        ),
        pod("kai", 1, schedulerName="kai-scheduler", activeDeadlineSeconds=60),
        pod("web", schedulerName="default-scheduler"),
    )
    box.grant(READER)
    return box


@pytest.fixture
def eve(theirs, person):
    return person(theirs)


def answers(who, *source):
    def parsed(*command):
        return json.loads(who(*command, *source, "-o", "json"))

    jobs = [
        (j["name"], j["state"], j["queue"], j["reason"], j["message"], j["position"])
        for j in parsed("jobs")["jobs"]
    ]
    return (
        jobs,
        parsed("queues")["queues"],
        parsed("nodes"),
        parsed("free")["models"],
        parsed("why", "big")["message"],
    )


def test_every_schedulers_jobs_are_read_and_a_snapshot_answers_alike(eve, tmp_path):
    live = answers(eve)
    assert {name: reason for name, _, _, reason, *_ in live[0]} == {
        "llm": None,
        "big": "NoRoom",
        "over": "NeverInQuota",
        "gated": "NeverInQuota",
        "yk": "NeverFits",
        "kai": "Starting",
    }
    for command in (["jobs"], ["why", "big"], ["queues"], ["nodes"], ["free"], ["top"]):
        assert READING in eve(*command)

    eve("snapshot", "now.json")
    assert SECRET not in (tmp_path / "now.json").read_text()
    assert answers(eve, "--from", "now.json") == live

    eve("snapshot", "--anonymize", "shared.json")
    text = (tmp_path / "shared.json").read_text()
    assert [
        word for word in ("llm", "language", "h100-", '"team"', "kai", '"big') if word in text
    ] == []
    hidden = json.loads(eve("jobs", "--from", "shared.json", "-o", "json"))["jobs"]
    assert [(j["state"], j["reason"], j["position"]) for j in hidden] == [
        (j[1], j[3], j[5]) for j in live[0]
    ]

    more = json.loads(eve("compare", "now.json", "--add", "16:H100", "-o", "json"))
    assert ([each["job"] for each in more["start"]], more["evicted"]) == (["big"], [])
    fewer = json.loads(eve("compare", "--lose", "h100-0", "-o", "json"))
    assert [each["job"] for each in fewer["evicted"]] == ["llm"]


def test_the_doctor_finds_what_a_stopped_scheduler_left(theirs, eve):
    assert "to run `serve` you lack: create pods/binding" in eve("doctor")
    hook = {
        "name": "jobs.volcano.sh",
        "clientConfig": {"service": {"namespace": "volcano-system", "name": "admission"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    held, done = flavor("held"), job("done", 0)
    held["metadata"]["finalizers"] = ["kueue.x-k8s.io/resource-in-use"]
    done["spec"]["completions"] = 0
    theirs.create(resource(*kind, "volcano-admission", webhooks=[hook]), held, done)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "done", "controller": True}
    leaked = volcano_group("leaked", minMember=1)
    leaked["metadata"]["ownerReferences"] = [owner | {"uid": theirs.get(done)["metadata"]["uid"]}]
    theirs.create(leaked)
    theirs.await_status(
        done, completionTime=eventually(lambda: theirs.get(done)["status"].get("completionTime"))
    )

    findings = json.loads(eve("doctor", "-o", "json", code=1))["findings"]
    problems = {each["topic"]: each["message"] for each in findings if each["level"] == "problem"}
    assert problems.keys() == {"groups", "finalizers", "webhooks"}
    assert "default/leaked" in problems["groups"]
    assert "ResourceFlavor held" in problems["finalizers"]
    assert "volcano-system/admission" in problems["webhooks"]
    theirs.delete(done)


def test_a_shadow_reports_and_records_and_writes_nothing(theirs, eve, tmp_path):
    def versions():
        return {
            name: each["metadata"]["resourceVersion"] for name, each in theirs.list("pods").items()
        }

    before, history = versions(), tmp_path / "history"
    for turn in range(2):
        shadow = Serve(eve.kubeconfig, tmp_path / f"{turn}.log", "--shadow", f"--history={history}")
        try:
            eventually(
                lambda turn=turn: (
                    len([*history.glob("*.jsonl")]) == 1 and len([*history.glob("*.gz")]) == turn
                )
            )
            if not turn:
                eventually(
                    lambda log=shadow.log: "would have started default/kai" in log.read_text()
                )
                assert "gangline_shadow_startable_gangs 1.0" in shadow.fetch("/metrics")
            shadow.process.send_signal(signal.SIGTERM)
            assert shadow.process.wait() == 0
        finally:
            shadow.kill()
        assert "WARNING" not in shadow.log.read_text()
    assert versions() == before

    used = json.loads(eve("usage", "history", "-o", "json"))
    assert [(row["queue"], row["namespace"]) for row in used["rows"]] == [("language", "default")]
    assert len(used["gaps"]) == 1
    assert eve("usage", "history", "--by", "queue", "-o", "csv").startswith(
        "queue,gpu_hours\nlanguage,0."
    )
    assert "it needs room for 2 pods" in eve("why", "big", "--from", "history")
    period = json.loads(eve("compare", "history", "--add", "16:H100", "-o", "json"))
    assert period["after"]["never_started"] == period["before"]["never_started"] - 1
