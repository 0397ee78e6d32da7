"""Restarts, lost events, refused binds and damaged gangs, on the real API server."""

import signal

import pytest

from tests.support.commands import eventually
from tests.support.manifests import gang, job, node, pod, resource

FAKE = {"gangline.dev/fake": "true"}


def test_c16_an_overfull_node_stays_full_after_a_start(cluster, serve):
    shrunk, big = node("n", gpus=3), pod("big", 4, nodeName="n")
    cluster.create(shrunk, big)
    serve()
    cluster.create(pod("small", 1))
    cluster.await_message("small", "room for 0")
    cluster.patch(shrunk, {"metadata": {"labels": {"new": "label"}}})
    cluster.create(pod("witness"))
    cluster.await_bound("big", "witness")

    cluster.delete(big)
    cluster.create(pod("then-three", 3))
    cluster.await_message("then-three", "2 GPUs free")
    cluster.await_bound("small", "witness")


def test_c17_after_a_crash_one_exit_frees_one_pod(cluster, serve):
    first = serve()
    pods = [pod(f"a{i}", 1) for i in range(4)]
    cluster.create(node("n", gpus=4), *pods)
    cluster.await_bound("a0", "a1", "a2", "a3")
    first.kill()
    serve()

    cluster.delete(pods[0])
    cluster.create(pod("x", 1), pod("y", 1))
    cluster.await_message("y", "room for 0")
    cluster.await_bound("a1", "a2", "a3", "x")


def test_c20_a_fresh_listing_finds_the_pods_that_went_while_the_watch_was_broken(cluster, serve):
    scheduler = serve()
    old = [pod("p", 8), pod("same-name", 8)]
    cluster.create(node("a"), node("b"), *old)
    cluster.await_bound("p", "same-name")

    scheduler.process.send_signal(signal.SIGSTOP)
    cluster.restart_api_server()
    cluster.each(cluster.delete, old)
    cluster.create(pod("q", 8), pod("same-name", 8))
    cluster.restart_api_server()
    scheduler.process.send_signal(signal.SIGCONT)

    cluster.await_bound("q", "same-name")
    assert "/api/v1/pods: too old resource version" in scheduler.log.read_text()


def test_a_gang_left_half_bound_by_a_crash_is_completed_before_a_higher_priority(cluster, serve):
    pods = gang("g", 4, 2)
    pods[0]["spec"]["nodeName"] = "n"
    high = resource("scheduling.k8s.io/v1", "PriorityClass", "higher", value=10)
    cluster.create(node("n"), high, *pods, pod("urgent", 2, priorityClassName="higher"))
    serve("--no-eviction")
    cluster.await_message("urgent", "room for 0")
    cluster.await_bound("g-0", "g-1", "g-2", "g-3")


@pytest.fixture
def refuse_binds(cluster):
    """Has the API server's own admission refuse to bind the pod g-1. Returns the ban."""
    api = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "request.name != 'g-1'", "message": "not today"}],
    }
    enforce = {"policyName": "ban", "validationActions": ["Deny"]}
    ban = resource(api, "ValidatingAdmissionPolicyBinding", "ban", spec=enforce)
    cluster.create(resource(api, "ValidatingAdmissionPolicy", "ban", spec=spec), ban)
    probe = {"metadata": {"name": "g-1"}, "target": {"name": "n"}}
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/g-1/binding"

    def is_banned():
        try:
            cluster.call("POST", path, probe, allow=[404])
        except AssertionError as refusal:
            return "not today" in str(refusal)

    eventually(is_banned)
    yield ban
    cluster.delete(ban)
    eventually(lambda: not is_banned())


def test_a_refused_bind_is_explained_and_its_room_kept_until_it_succeeds(
    cluster, serve, refuse_binds
):
    cluster.create(node("n"), *gang("g", 2, 4), pod("rival", 4))
    serve()
    cluster.await_message("g-1", "not today")
    cluster.await_bound("g-0")

    cluster.delete(refuse_binds)
    cluster.await_bound("g-0", "g-1")


def test_a_gang_that_cannot_be_completed_is_released(cluster, serve, refuse_binds):
    cluster.create(node("n", labels=FAKE), *gang("g", 2, 4), pod("rival", 8))
    serve("--repair-deadline=2s")
    cluster.await_bound("rival")
    cluster.await_message("g-1", "needs 2 pods and has 1")


def test_a_released_job_spends_no_retries_and_runs_again_whole(cluster, serve):
    serve("--repair-deadline=2s")
    nodes, train = [node(name, labels=FAKE) for name in "abcd"], job("train", 4, 8, backoffLimit=1)
    cluster.create(*nodes, train)
    eventually(lambda: cluster.get(train)["status"].get("ready") == 4)
    first_run = cluster.bound()

    cluster.patch(nodes[3], {"spec": {"unschedulable": True}})
    cluster.delete(pod(next(name for name, where in first_run.items() if where == "d")), grace=30)
    eventually(lambda: "Resumed" in dict(cluster.events("Job", "train")))
    assert "will wait in line again" in dict(cluster.events("Job", "train"))["Released"]
    cluster.patch(nodes[3], {"spec": {"unschedulable": False}})

    eventually(lambda: cluster.get(train)["status"].get("ready") == 4)
    assert not cluster.bound().keys() & first_run.keys()
    assert cluster.get(train)["status"]["failed"] == 1
    left = cluster.get(train)["metadata"].get("annotations", {})
    assert left.keys() <= {"gangline.dev/user", "gangline.dev/groups"}


def test_a_stop_signal_leaves_no_gang_half_bound(cluster, serve):
    cluster.each(cluster.create, [node(f"n{i}", resources={"pods": "500"}) for i in range(2)])
    cluster.each(cluster.create, [each for i in range(9) for each in gang(f"g{i}", 100)])
    scheduler = serve()
    scheduler.process.terminate()
    assert scheduler.process.wait(30) == 0
    assert len(cluster.bound()) in range(100, 1000, 100)
