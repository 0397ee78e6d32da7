"""Volcano's Jobs, with no part of Volcano running."""

import base64
import threading
import time
from contextlib import closing

import pytest

from gangline.dialects.core.objects import timestamp
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually, gangline
from tests.support.jobs import labelled, task, template, volcano_job
from tests.support.manifests import node, priority_class, resource, volcano_queue
from tests.support.proxy import Proxy

FAKE = {"gangline.dev/fake": "true"}
AS_VOLCANO = "--scheduler-name=volcano"


def await_phase(cluster, job, phase, **counts):
    def status():
        shown = cluster.get(job).get("status", {})
        return (
            shown.get("state", {}).get("phase") == phase
            and shown.items() >= counts.items()
            and shown
        )

    return eventually(status)


def uids(cluster):
    return {name: pod["metadata"]["uid"] for name, pod in cluster.list("pods").items()}


def command(cluster, action, kind, name):
    target = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": kind, "name": name, "uid": "any"}
    sent = resource(
        "bus.volcano.sh/v1alpha1", "Command", action.lower(), action=action, target=target
    )
    cluster.create(sent)
    eventually(lambda: not cluster.get(sent))


@pytest.mark.usefixtures("charts_rights")
def test_an_mpi_job_gets_its_objects_runs_in_stages_completes_and_expires(
    cluster, serve, install, token, tmp_path
):
    install("volcano/batch.volcano.sh_jobs.yaml")
    install("volcano/scheduling.volcano.sh_podgroups.yaml")
    scheduler = serve(
        AS_VOLCANO, kubeconfig=kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    )
    done = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    master = task("master", 1, dependsOn={"name": ["worker"]}, policies=done)
    job = volcano_job("pi", master, task("worker", 2, 8), plugins={"mpi": [], "env": []})
    job["spec"]["ttlSecondsAfterFinished"] = 3
    cluster.create(node("n-1", labels=FAKE), job)
    await_phase(cluster, job, "Pending", pending=2, minAvailable=3)
    cluster.await_message("pi-worker-0", "it can never fit")
    (group,) = cluster.list("podgroups", "apis/scheduling.volcano.sh/v1beta1").values()
    eventually(
        lambda: "Unschedulable" in dict(cluster.events("PodGroup", group["metadata"]["name"]))
    )

    cluster.create(node("n-2", labels=FAKE))
    status = await_phase(cluster, job, "Running", running=3)
    assert status["taskStatusCount"] == {
        "master": {"phase": {"Running": 1}},
        "worker": {"phase": {"Running": 2}},
    }
    assert (
        cluster.list("configmaps")["pi-svc"]["data"]["worker.host"]
        == "pi-worker-0.pi\npi-worker-1.pi"
    )
    assert cluster.list("services")["pi"]["spec"]["clusterIP"] == "None"
    assert list(cluster.list("networkpolicies", "apis/networking.k8s.io/v1")) == ["pi"]
    assert base64.b64decode(
        cluster.list("secrets")["pi-ssh"]["data"]["authorized_keys"]
    ).startswith(b"ssh-rsa ")
    cluster.await_status(group, phase="Running", running=3)

    cluster.finish("pi-master-0")
    await_phase(cluster, job, "Completed", succeeded=1)
    eventually(lambda: list(uids(cluster)) == ["pi-master-0"])
    eventually(lambda: not cluster.get(group))
    eventually(lambda: not cluster.get(job))
    assert "forbidden" not in scheduler.log.read_text()


def test_failures_restart_a_job_until_its_retries_are_spent(cluster, serve):
    serve(AS_VOLCANO)
    policies = [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}]
    job = volcano_job("train", task("w", 2, 4), policies=policies)
    cluster.create(node("n", labels=FAKE), job)
    await_phase(cluster, job, "Running", running=2)
    first = uids(cluster)

    cluster.call("DELETE", f"/api/v1/namespaces/{cluster.namespace}/pods/train-w-0")
    await_phase(cluster, job, "Running", running=2, retryCount=1)
    assert not set(first.values()) & set(uids(cluster).values())
    cluster.annotate("train-w-1", "fake-fail", "true")
    await_phase(cluster, job, "Running", running=2, retryCount=2)
    cluster.annotate("train-w-1", "fake-fail", "true")
    await_phase(cluster, job, "Failed", failed=1, retryCount=3)
    eventually(lambda: list(uids(cluster)) == ["train-w-1"])


def test_our_own_eviction_spends_no_retry_and_a_time_limit_aborts(cluster, serve):
    serve(AS_VOLCANO)
    low = volcano_job(
        "low", task("w", 2, 4), policies=[{"event": "PodEvicted", "action": "RestartJob"}]
    )
    high = volcano_job("high", task("w", 1, 8), priorityClassName="urgent")
    cluster.create(node("n", labels=FAKE), priority_class("urgent", 9), low)
    await_phase(cluster, low, "Running", running=2)

    cluster.create(labelled(high, annotations={"gangline.dev/time-limit": "3s"}))
    await_phase(cluster, high, "Running")
    assert "time limit" in await_phase(cluster, high, "Aborted")["state"]["message"]
    assert "retryCount" not in await_phase(cluster, low, "Running", running=2)


def test_commands_suspend_and_resume_a_job_and_close_a_queue(cluster, serve):
    serve(AS_VOLCANO)
    job, queue = volcano_job("train", task("w", 2, 4), queue="q"), volcano_queue("q")
    cluster.create(node("n", labels=FAKE), queue, job)
    await_phase(cluster, job, "Running", running=2)
    command(cluster, "AbortJob", "Job", "train")
    await_phase(cluster, job, "Aborted")
    said = "ExecuteAction", "AbortJob is carried out: a Command asked for it"
    eventually(lambda: said in cluster.events("Job", "train"))
    command(cluster, "CloseQueue", "Queue", "q")
    cluster.await_status(queue, state="Closed")
    command(cluster, "ResumeJob", "Job", "train")
    await_phase(cluster, job, "Pending", pending=2, retryCount=1)
    cluster.await_message("train-w-0", "queue q is on hold")
    command(cluster, "OpenQueue", "Queue", "q")
    await_phase(cluster, job, "Running", running=2)


def test_a_status_that_was_on_its_way_does_not_reopen_a_queue(cluster, serve, tmp_path):
    queue, sent, closed = volcano_queue("q"), threading.Event(), threading.Event()

    def hold_back(method, path, body):
        if path.endswith("/queues/q/status"):
            sent.set()
            return closed
        return None

    cluster.create(queue)
    with closing(Proxy(cluster, tmp_path / "kubeconfig")) as proxy:
        proxy.on_write = hold_back
        serve(AS_VOLCANO, kubeconfig=proxy.kubeconfig)
        eventually(sent.is_set)
        cluster.patch(queue, {"status": {"state": "Closed"}}, "/status")
        closed.set()
        assert cluster.await_status(queue, running=0)["state"] == "Closed"


def test_a_job_that_cannot_run_says_so_in_its_status(cluster, serve):
    serve(AS_VOLCANO, "--no-webhook")
    imageless = task("w", 1)
    del imageless["template"]["spec"]["containers"][0]["image"]
    jobs = {
        "minAvailable is 5": volcano_job("large", task("w", 2), minAvailable=5),
        "image: Required value": volcano_job("imageless", imageless),
        "replicas": volcano_job("garbled", task("w", "two")),
        "queues below it": volcano_job("lofty", task("w", 1), queue="top"),
        "queue is root": volcano_job("rooted", task("w", 1), queue="root"),
    }
    cluster.create(volcano_queue("top"), leaf := volcano_queue("leaf", parent="top"))
    cluster.await_status(leaf, state="Open")
    cluster.create(*jobs.values())
    for words, job in jobs.items():
        assert words in await_phase(cluster, job, "Failed")["state"]["message"]
    assert not uids(cluster)


def test_the_controller_stands_down_for_volcanos_own_and_then_adopts_its_jobs(cluster, serve):
    first = serve(AS_VOLCANO)
    running, waiting = volcano_job("old", task("w", 2, 4)), volcano_job("new", task("w", 1))
    cluster.create(node("n", labels=FAKE), running)
    await_phase(cluster, running, "Running", running=2)
    before = uids(cluster)
    first.kill()

    spec = {"holderIdentity": "volcano", "leaseDurationSeconds": 600}
    spec["renewTime"] = timestamp(time.time()).replace("Z", ".000000Z")
    leases = [
        resource("coordination.k8s.io/v1", "Lease", name, spec=spec)
        for name in ("vc-controller-manager", "volcano")
    ]
    for lease in leases:
        lease["metadata"]["namespace"] = "kube-system"
    cluster.create(*leases, waiting)
    log = serve(AS_VOLCANO).log
    eventually(lambda: cluster.get(running)["status"] and "volcano is alive" in log.read_text())
    assert "volcano-controller is alive" in log.read_text() and "status" not in cluster.get(waiting)

    cluster.delete(leases[0])
    await_phase(cluster, waiting, "Running")
    assert before.items() < uids(cluster).items()


def test_scaling_down_rewrites_the_hosts_and_a_bad_template_fails_only_its_job(cluster, serve):
    serve(AS_VOLCANO, "--no-webhook")
    job = volcano_job("big", task("w", 4), plugins={"svc": []})
    bad = volcano_job("bad", task("w", 1), plugins={"env": []})
    bad["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["env"] = {"NCCL_DEBUG": "INFO"}
    cluster.create(node("n", labels=FAKE), bad, job)
    assert "env" in await_phase(cluster, bad, "Failed")["state"]["message"]
    flags = "--kubeconfig", cluster.folder.kubeconfig, "-n", cluster.namespace
    assert "It is Failed: " in gangline("why", "bad", *flags).stdout
    await_phase(cluster, job, "Running", running=4)
    cluster.patch(job, {"spec": {"tasks": [task("w", 2)]}})
    eventually(lambda: cluster.list("configmaps")["big-svc"]["data"]["VC_W_NUM"] == "2")


def test_a_deployment_with_a_minimum_is_one_gang(cluster, serve):
    serve(AS_VOLCANO)
    pods = template(8, duration=None, scheduler="volcano") | {"metadata": {"labels": {"a": "b"}}}
    spec = {"replicas": 2, "selector": {"matchLabels": {"a": "b"}}, "template": pods}
    notes = {"scheduling.volcano.sh/group-min-member": "2"}
    manifest = labelled(resource("apps/v1", "Deployment", "app", spec=spec), annotations=notes)
    path = f"/apis/apps/v1/namespaces/{cluster.namespace}/deployments"
    eventually(lambda: "min-pods" in str(cluster.call("POST", f"{path}?dryRun=All", manifest)))
    cluster.create(node("n", labels=FAKE), manifest)
    cluster.await_message(min(eventually(lambda: cluster.list("pods"))), "it needs 2 pods")
    cluster.delete(manifest)


def test_the_task_of_higher_priority_gets_an_idle_node_though_it_is_listed_last(cluster, serve):
    serve(AS_VOLCANO)
    tasks = task("plain", 4, 2, minAvailable=0), task("urgent", 4, 2, minAvailable=0)
    tasks[1]["template"]["spec"]["priorityClassName"] = "urgent-task"
    cluster.create(node("n", labels=FAKE), priority_class("urgent-task", 9))
    cluster.create(job := volcano_job("j", *tasks, minAvailable=1))
    await_phase(cluster, job, "Running", running=4, pending=4)
    assert sorted(cluster.bound()) == [f"j-urgent-{index}" for index in range(4)]
