"""Eviction and time limits, with the real Job controller and only the documented rights."""

import random
from collections import Counter

import pytest

from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually, gangline_json
from tests.support.manifests import GPU, gang, job, node, pod, priority_class, queue, resource

FAKE = {"gangline.dev/fake": "true"}
HIGH = {"priorityClassName": "high"}


@pytest.fixture
def start(cluster, serve, token, charts_rights, tmp_path):
    cluster.create(priority_class("high", 100))
    config, started = kubeconfig_as(cluster, tmp_path / "config", {"token": token}), []
    yield lambda: started.append(serve(kubeconfig=config)) or started[-1]
    assert not any("forbidden" in each.log.read_text() for each in started)


def leaving(cluster):
    return [
        name for name, p in cluster.list("pods").items() if "deletionTimestamp" in p["metadata"]
    ]


def test_c9_the_preemptor_binds_only_when_its_victim_is_gone_even_after_a_crash(cluster, start):
    scheduler = start()
    cluster.create(node("a"), node("b"), pod("l", 8))
    cluster.await_bound("l")
    cluster.create(*gang("h", 2, 8, **HIGH))
    assert eventually(lambda: leaving(cluster)) == ["l"]
    eventually(
        lambda: ("Evicting", f"h evicts {cluster.namespace}/l") in cluster.events("Pod", "h-0")
    )
    told = eventually(lambda: dict(cluster.events("Pod", "l")).get("Evicted"))
    assert f"makes room for {cluster.namespace}/h" in told

    scheduler.kill()
    cluster.create(pod("sneak", 8, annotations={"gangline.dev/preemptible": "true"}))
    start()
    cluster.await_message("sneak", "room for 0")
    cluster.await_bound("l")
    cluster.delete(pod("l"))
    cluster.await_bound("h-0", "h-1")


def test_a_pod_that_a_crashed_leader_was_about_to_evict_has_its_success_counted(cluster, start):
    scheduler = start()
    cluster.create(node("a", labels=FAKE), made := job("low", 1, 8, "1h"))
    (name,) = eventually(cluster.bound)
    scheduler.kill()
    victim = resource("v1", "Pod", name)
    marked = {"finalizers": None, "annotations": {"gangline.dev/evicted-for": "ns/gone"}}
    cluster.patch(victim, {"metadata": marked})
    assert "finalizers" not in cluster.get(victim)["metadata"]

    start()
    eventually(lambda: cluster.get(victim)["metadata"].get("finalizers"))
    cluster.finish(name)
    cluster.await_status(made, succeeded=1)
    assert list(cluster.list("pods")) == [name]


def test_c11_reclaimed_gpus_go_to_the_queue_that_is_owed_them(cluster, start):
    a, b = queue("a", guarantee={GPU: 100}, cap={GPU: 300}), queue("b", cap={GPU: 300})

    def submit(name, count):
        labels = {"gangline.dev/queue": name}
        cluster.each(cluster.create, [pod(f"{name}{i}", 1, labels=labels) for i in range(count)])

    cluster.each(cluster.create, [a, b, *(node(f"n{i}", gpus=4) for i in range(75))])
    submit("b", 600)
    start()
    cluster.await_status(b, runningJobs=300)
    first = eventually(lambda: len(bound := cluster.bound()) == 300 and bound, pause=0.5)
    submit("a", 100)
    victims = eventually(lambda: len(names := leaving(cluster)) >= 100 and names, pause=0.5)
    assert cluster.bound() == first

    for name in random.Random(11).sample(victims, len(victims)):
        cluster.delete(pod(name))
    eventually(lambda: len(cluster.bound()) == 300, pause=0.5)

    assert (len(victims), leaving(cluster)) == (100, [])
    assert cluster.bound().keys() - first.keys() == {f"a{i}" for i in range(100)}
    assert Counter(name[0] for name in cluster.bound()) == {"a": 100, "b": 200}
    # The jobs are counted out at once, and their GPUs only as their pods go.
    eventually(lambda: cluster.get(b)["status"]["used"][GPU] == "200")
    status = cluster.await_status(b, runningJobs=200, waitingJobs=300)
    assert [status[name][GPU] for name in ("used", "borrowed", "waiting")] == ["200", "200", "300"]


def test_a_default_8_pod_job_survives_eviction_and_keeps_its_place(cluster, start):
    start()
    train, later = job("train", 8, 1, "4s"), job("z-later", 1, 8)
    cluster.create(node("n", labels=FAKE), train)
    cluster.await_status(train, ready=8)
    cluster.create(later, job("urgent", 1, 8, "4s", template=HIGH))

    status = cluster.await_status(train, succeeded=8)

    assert "failed" not in status
    assert "urgent" in dict(cluster.events("Job", "train"))["Evicted"]
    assert "train" in dict(cluster.events("Job", "urgent"))["Evicting"]


@pytest.mark.parametrize(
    "fields", [{"annotations": {"gangline.dev/min-pods": "2"}}, {"completions": 20}]
)
def test_an_elastic_job_and_a_sweep_lose_only_the_pods_needed_and_no_retries(
    cluster, start, fields
):
    start()
    train, urgent = (
        job("train", 4, 2, backoffLimit=0, **fields),
        job("urgent", 1, 4, "2s", template=HIGH),
    )
    cluster.create(node("n", labels=FAKE), train)
    cluster.await_status(train, ready=4)
    before = cluster.bound()
    cluster.create(urgent)

    cluster.await_status(urgent, succeeded=1)

    assert "failed" not in cluster.await_status(train, ready=4)
    assert len(cluster.bound().keys() & before.keys()) == 2


def test_a_disruption_budget_protects_a_job_that_suspending_would_stop(cluster, start):
    start()
    selector = {"matchLabels": {"job-name": "train"}}
    budget = resource(
        "policy/v1", "PodDisruptionBudget", "b", spec={"minAvailable": 1, "selector": selector}
    )
    train, urgent = job("train", 2, 4), pod("urgent", 8, **HIGH)
    cluster.create(node("n", labels=FAKE), budget, train)
    cluster.await_status(train, ready=2)
    cluster.create(urgent)
    cluster.await_message("urgent", "room for 0")
    assert not cluster.get(train)["spec"]["suspend"]

    cluster.delete(budget)
    cluster.await_bound("urgent")


def test_a_job_is_suspended_at_its_time_limit_unless_that_is_extended(cluster, start):
    start()
    limit = "gangline.dev/time-limit"
    extended, cut = (job(name, 2, 1, "6s", {limit: "3s"}) for name in ("extended", "cut"))
    cluster.create(node("n", labels=FAKE), extended, cut)
    cluster.patch(extended, {"metadata": {"annotations": {limit: "1h"}}})

    cluster.await_status(extended, succeeded=2)

    assert cluster.get(cut)["spec"]["suspend"]
    assert "time limit of 3s" in dict(cluster.events("Job", "cut"))["TimeUp"]
    flags = "--kubeconfig", cluster.folder.kubeconfig, "-n", cluster.namespace
    assert gangline_json("why", "cut", *flags)["reason"] == "TimeUp"
    cluster.patch(cut, {"metadata": {"annotations": {limit: "1h"}}, "spec": {"suspend": False}})
    cluster.await_status(cut, ready=2)
