"""Volcano's webhooks, and its controllers of queues and PodGroups, on a real API server."""

import pytest

from tests.live.jobs.test_volcano_jobs import AS_VOLCANO, FAKE, await_phase, command
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually
from tests.support.jobs import task, template, volcano_job
from tests.support.manifests import node, pod, resource, volcano_queue


def refusal(cluster, manifest, method="POST"):
    """What a dry run of the request is refused with, if anything."""
    path = cluster.path(manifest) if method == "POST" else cluster.address(manifest)
    try:
        cluster.call(method, f"{path}?dryRun=All", None if method == "DELETE" else manifest)
    except AssertionError as error:
        return str(error)
    return ""


def groups(cluster):
    return list(cluster.list("podgroups", "apis/scheduling.volcano.sh/v1beta1").values())


@pytest.fixture
def as_volcano(cluster, serve, token, tmp_path, charts_rights):
    account = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    scheduler = serve(AS_VOLCANO, kubeconfig=account)
    yield scheduler
    assert "forbidden" not in scheduler.log.read_text()


def test_what_is_invalid_is_refused_until_serve_is_away(cluster, as_volcano):
    large, imageless = volcano_job("large", task("w", 2), minAvailable=5), task("w", 1)
    del imageless["template"]["spec"]["containers"][0]["image"]
    eventually(lambda: "Job large: minAvailable is 5" in refusal(cluster, large))
    assert "image: Required value" in refusal(cluster, volcano_job("j", imageless))
    assert "does not exist" in refusal(cluster, volcano_job("j", task("w", 1), queue="none"))
    assert not refusal(cluster, volcano_job("j", task("w", 1), queue="none", schedulerName="other"))

    top, leaf = volcano_queue("top"), volcano_queue("leaf", parent="top")
    cluster.create(top, leaf, job := volcano_job("j", task("w", 1), queue="leaf"))
    assert "leaf is below it" in refusal(cluster, top, "DELETE")

    def moved():
        stored = cluster.get(job)
        assert stored["spec"]["schedulerName"] == "volcano"
        return stored | {"spec": stored["spec"] | {"queue": "default"}}

    eventually(lambda: "its queue cannot be changed" in refusal(cluster, moved(), "PUT"))

    command(cluster, "CloseQueue", "Queue", "top")
    cluster.await_status(leaf, state="Closing")
    cluster.delete(job)
    cluster.await_status(leaf, state="Closed")
    command(cluster, "OpenQueue", "Queue", "leaf")
    assert "closed" in refusal(cluster, job)
    command(cluster, "OpenQueue", "Queue", "top")
    cluster.await_status(leaf, state="Open")

    as_volcano.kill()
    assert not refusal(cluster, large)


def test_plain_pods_get_a_group_for_each_owner(cluster, as_volcano):
    cluster.create(lone := pod("lone", 8, schedulerName="volcano"), pod("other"))
    (group,) = eventually(lambda: groups(cluster))
    assert group["metadata"]["name"] == f"podgroup-{cluster.get(lone)['metadata']['uid']}"
    eventually(
        lambda: "Unschedulable" in dict(cluster.events("PodGroup", group["metadata"]["name"]))
    )
    cluster.create(node("n", labels=FAKE))
    cluster.await_status(group, phase="Running", running=1)
    cluster.finish("lone")
    cluster.await_status(group, phase="Completed", succeeded=1)
    cluster.delete(lone)
    eventually(lambda: not groups(cluster))

    pods = template(1, duration=None, scheduler="volcano") | {"metadata": {"labels": {"a": "b"}}}
    spec = {"replicas": 2, "selector": {"matchLabels": {"a": "b"}}, "template": pods}
    cluster.create(app := resource("apps/v1", "Deployment", "app", spec=spec))
    (group,) = eventually(lambda: groups(cluster))
    cluster.await_status(group, phase="Running", running=2)
    cluster.patch(app, {"spec": {"replicas": 0}})
    eventually(lambda: not groups(cluster))


@pytest.mark.slow
def test_growing_again_rewrites_the_hosts_and_an_ending_namespace_is_not_logged(cluster, serve):
    log = serve(AS_VOLCANO).log
    job = volcano_job("j", task("w", 2, 8), plugins={"svc": []})
    job["spec"]["tasks"][0]["template"]["spec"]["terminationGracePeriodSeconds"] = 600
    cluster.create(node("a"), node("b"), job)  # No kubelet lets their pods go.
    await_phase(cluster, job, "Pending", pending=2)
    cluster.await_bound("j-w-0", "j-w-1")
    for size in (1, 2):
        tasks = [job["spec"]["tasks"][0] | {"replicas": size}]
        cluster.patch(job, {"spec": {"minAvailable": size, "tasks": tasks}})
        eventually(lambda n=size: cluster.list("configmaps")["j-svc"]["data"]["VC_W_NUM"] == str(n))

    cluster.create(late := pod("late", 8, schedulerName="volcano"))
    cluster.await_message("late", "waits")
    cluster.call("DELETE", f"/api/v1/namespaces/{cluster.namespace}")
    eventually(lambda: "being terminated" in refusal(cluster, pod("probe")))
    cluster.create(node("c"))
    eventually(lambda: not cluster.get(late))
    assert "being terminated" not in log.read_text()
