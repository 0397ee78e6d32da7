"""A researcher, with the manual's Role in one namespace and no other right."""

import json
import subprocess
from dataclasses import replace
from datetime import timedelta

import pytest

import gangline as api
from tests.support.commands import GANGLINE, eventually, gangline, running_beside
from tests.support.manifests import gang, job, queue, resource


def listed(who):
    return {job["name"]: job for job in json.loads(who("jobs", "-o", "json"))["jobs"]}


def running(cluster, name):
    pods = cluster.list("pods").items()
    return sorted(n for n, p in pods if n.startswith(name) and p["status"]["phase"] == "Running")


def test_from_the_first_look_to_the_failed_rank(box, lab, ann, tmp_path):
    box.create(
        queue("vision"), job("top-secret", 3, 8, annotations={"gangline.dev/time-limit": "2h"})
    )
    eventually(lambda: len(box.bound()) == 3)
    ann("run", "--image", "torch", "--queue", "vision", "--save-defaults")
    assert "1 pod of 8 GPUs, or 2 of 4" in ann("free")

    refusal = ann("run", "--pods", "2", "--gpus", "16", "--", "torchrun", "train.py", code=1)
    assert "would fit as --pods 4 --gpus 8" in refusal
    assert "only because of --force" in ann("run", "--dry-run", "--force", "--gpus=16", "true")
    size = "--pods", "2", "--gpus", "8", "--time", "12h"
    outlook = ann("run", "--dry-run", *size, "--", "torchrun", "train.py")
    assert "It should start by" in outlook
    assert "top-secret" not in outlook
    assert not lab.list("jobs", "apis/batch/v1")

    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "train.py").write_text("print()")
    assert "It waits" in ann(
        "run", "--name", "train", "--code", "code", *size, "--", "sleep", "999"
    )
    row = eventually(lambda: (found := listed(ann)).get("train", {}).get("position") and found)
    assert [(j["queue"], j["state"], j["gpus"], j["reason"]) for j in row.values()] == [
        ("vision", "waiting", 16, "NoRoom")
    ]
    assert "held by a job (queue default, " in ann("why", "train")
    assert "may not" in ann("jobs", "-A", code=1)

    command = [*GANGLINE, "logs", "-f", "train"]
    with running_beside(command, env=ann.environment, stdout=subprocess.PIPE, text=True) as logs:
        box.call("DELETE", "/apis/batch/v1/namespaces/default/jobs?propagationPolicy=Background")
        assert sorted(logs.stdout.readline()[:3] for _ in "01") == ["[0]", "[1]"]
        second = running(lab, "train")[1]
        lab.annotate(second, "fake-exit-code", "3")
        lab.annotate(second, "fake-fail", "true")
        assert f"The first to fail was [1] (pod {second}" in logs.stdout.read()
    assert f"pod {second} failed with exit code 3" in ann("jobs")

    assert "deleted Job train" in ann("cancel", "train")
    eventually(lambda: not (lab.list("services") or "train-code" in lab.list("configmaps")))
    assert "no job train" in ann("cancel", "train", code=1)
    assert "is a fake node" in ann("shell", code=1)
    assert not lab.list("jobs", "apis/batch/v1")


def test_a_sweep_is_one_row_of_independent_tasks(lab, ann):
    ann(
        "run",
        "--image",
        "i",
        "--name",
        "sweep",
        "--array",
        "0-5",
        "--gpus",
        "8",
        "--",
        "sleep",
        "99",
    )
    eventually(lambda: len(running(lab, "sweep")) == 4)
    lab.finish(running(lab, "sweep")[0])
    eventually(
        lambda: listed(ann)["sweep"]["message"].startswith("1 done, 4 running, 1 waiting of 6")
    )


def test_a_retry_starts_all_ranks_again_until_none_is_left(lab, ann):
    ann(
        "run",
        "--image",
        "i",
        "--name",
        "flaky",
        "--pods",
        "3",
        "--retries",
        "1",
        "--",
        "sleep",
        "999",
    )
    first = eventually(lambda: len(pods := running(lab, "flaky")) == 3 and pods)
    lab.annotate(first[0], "fake-fail", "true")
    second = eventually(
        lambda: len(pods := {*running(lab, "flaky")} - {*first}) == 3 and sorted(pods)
    )
    assert running(lab, "flaky") == second
    lab.annotate(second[2], "fake-fail", "true")
    eventually(lambda: listed(ann)["flaky"]["state"] == "failed" and not running(lab, "flaky"))


def test_every_kind_is_listed_and_cancelled(box, lab):
    template = job("any", 1, 1)["spec"]["template"]
    tasks = [{"name": "work", "replicas": 2, "template": template}]
    labels = {"app": "web"}
    service = {
        "metadata": {"labels": labels},
        "spec": template["spec"] | {"restartPolicy": "Always"},
    }
    lab.create(
        resource("batch.volcano.sh/v1alpha1", "Job", "volcanic", spec={"tasks": tasks}),
        resource(
            "apps/v1",
            "Deployment",
            "web",
            spec={"selector": {"matchLabels": labels}, "template": service},
        ),
        job("paused", 2, 1, suspend=True),
        *gang("plain", 2, 1),
    )

    def admin(*arguments):
        result = gangline(*arguments, "--kubeconfig", box.folder.kubeconfig, "-n", lab.namespace)
        assert result.returncode == 0, result.stderr
        return result.stdout

    wanted = {
        ("VolcanoJob", "running"),
        ("Pod", "running"),
        ("Job", "suspended"),
        ("gang", "running"),
    }
    eventually(lambda: {(j["kind"], j["state"]) for j in listed(admin).values()} == wanted)
    for wrong, code in (
        ("", 2),
        ("deploy/", 2),
        ("deploy/paused", 1),
        ("sts/web", 1),
        ("job/plain", 1),
    ):
        where = "--kubeconfig", box.folder.kubeconfig, "-n", lab.namespace
        assert gangline("cancel", wrong, *where).returncode == code
    admin("cancel", "volcanic", "web", "paused", "plain")
    eventually(lambda: not listed(admin) and not lab.list("pods"))


def test_with_no_serve_in_reach_the_stored_reasons_stand_in(box, lab, ann):
    server_address = "/api/v1/namespaces/kube-public/configmaps/gangline"
    data = box.call("GET", server_address)["data"]
    box.call("PATCH", server_address, {"data": {"server": ""}}, "application/merge-patch+json")
    try:
        assert "not checked" in ann(
            "run", "--image", "i", "--name", "huge", "--gpus", "9", "--", "x"
        )
        eventually(lambda: listed(ann)["huge"]["reason"] == "NeverFits")
        cause = listed(ann)["huge"]["message"]
        assert ann("why", "huge").startswith(f"huge waits: {cause}")
        assert "--server" in ann("free", code=1)
        assert "could start now" in ann("free", "--server", data["server"]).lower()
        assert "only over https" in ann("free", "--server", "http://gangline.invalid", code=1)
    finally:
        box.call("PATCH", server_address, {"data": data}, "application/merge-patch+json")


def test_a_shell_completes_the_names_of_jobs(lab, ann):
    ann("run", "--image", "i", "--name", "complete-me", "--", "sleep", "99")
    asked = {
        "_GANGLINE_COMPLETE": "complete_bash",
        "COMP_WORDS": "gangline logs co",
        "COMP_CWORD": "2",
    }
    assert gangline(env=ann.environment | asked).stdout.split() == ["complete-me"]


def test_the_python_interface(lab, ann):
    client = api.Client(kubeconfig=ann.kubeconfig)
    with pytest.raises(api.ImpossibleError, match="4 pods of 8 GPUs"):
        client.submit(api.JobSpec("i", pods=5, gpus=8))
    first = client.submit(api.JobSpec("i", ["sleep", "999"], pods=4, gpus=8, time="1h"))
    eventually(lambda: len(lab.bound()) == 4)
    second = client.submit(api.JobSpec("i", ["sleep", "0"], gpus=0.5))
    eventually(lambda: client.explain(second).reason == "NoRoom")
    with pytest.raises(TimeoutError):
        client.wait(second, timeout=0.1)
    client.cancel(first)
    assert client.wait(second, timeout=60).state is api.JobState.SUCCEEDED
    assert [each.name for each in client.jobs()] == [second]
    with pytest.raises(api.NotFoundError):
        client.wait(first)


def test_jobs_are_held_extended_and_run_again_from_python(box, lab, ann):
    box.create(queue("brief", defaultTimeLimit="1h", maxTimeLimit="3h"))
    client = api.Client(kubeconfig=ann.kubeconfig)
    assert [each.free for each in client.free().models] == [32]
    first = api.JobSpec("i", ["sleep", "999"], name="first", queue="brief", hold=True, retries=1)
    with pytest.raises(api.ImpossibleError, match="no Secret token"):
        client.submit(replace(first, secrets=["token"]))
    with pytest.raises(api.ImpossibleError, match="job typo that it depends on does not exist"):
        client.submit(replace(first, after="typo"))
    with pytest.raises(api.ImpossibleError, match="would fit"):
        client.submit(replace(first, pods=5, gpus=8))
    client.submit(replace(first, pods=2, ports=[6006]))
    client.submit(api.JobSpec("i", ["sleep", "0"], name="second", after="first"))
    eventually(lambda: client.explain("first").reason == "Held")
    with pytest.raises(api.GanglineError, match="a Job first already"):
        client.submit(first)

    assert client.extend("first", timedelta(minutes=90)) == timedelta(minutes=150)
    with pytest.raises(api.GanglineError, match="is 2h30m, and queue brief allows 3h at most"):
        client.extend("first", "1h")
    client.release("first")
    seen = set()

    def next_try():
        pods = eventually(lambda: len(new := {*running(lab, "first")} - seen) == 2 and new)
        seen.update(pods)
        return sorted(pods)

    pods = next_try()
    for refused in (client.hold, client.rerun):
        with pytest.raises(api.GanglineError, match=r"first has (started|not ended)"):
            refused("first")
    lab.annotate(pods[0], "fake-fail", "true")
    lab.annotate(next_try()[0], "fake-fail", "true")
    assert client.wait("first", timeout=60).state is api.JobState.FAILED
    with pytest.raises(api.ImpossibleError, match="needs first to succeed, and first has failed"):
        client.wait("second", timeout=60)

    client.rerun("first")
    for pod in next_try():
        lab.finish(pod)
    assert client.wait("second", timeout=60).state is api.JobState.SUCCEEDED
    job = lab.list("jobs", "apis/batch/v1")["first"]
    owners = {
        name: each["metadata"]["ownerReferences"][0]["uid"]
        for name, each in lab.list("services").items()
    }
    assert owners["first"] == owners["first-first"] == job["metadata"]["uid"]
    assert job["spec"]["backoffLimit"] > 0
    assert job["metadata"]["annotations"]["gangline.dev/time-limit"] == "2h30m"
