"""Gangs beside Kubernetes' own StatefulSet controller and ResourceQuota admission."""

import json

import pytest

from tests.support.chart import rendered
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually, gangline
from tests.support.jobs import (
    KUEUE,
    cluster_queue,
    flavor,
    kueue_job,
    queued,
    quota,
    task,
    volcano_job,
)
from tests.support.manifests import (
    GPU,
    job,
    node,
    pod,
    pod_spec,
    resource,
    resource_quota,
    volcano_group,
)

FAKE = {"gangline.dev/fake": "true"}
GPUS = f"requests.{GPU}"
NEWER = ("deployments", "statefulsets", "resourcequotas")


def stateful_set(replicas, gpus):
    template = {"metadata": {"labels": {"app": "s"}}, "spec": pod_spec(gpus)}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "s"}}, "template": template}
    return resource("apps/v1", "StatefulSet", "s", spec=spec)


@pytest.fixture
def account(cluster, token, tmp_path):
    return kubeconfig_as(cluster, tmp_path / "config", {"token": token})


@pytest.mark.usefixtures("charts_rights")
def test_a_stateful_set_is_corrected_scaled_and_rolled(cluster, serve, account):
    serve(kubeconfig=account)
    eventually(lambda: (cluster.admits(kueue_job("probe", 1)) or {}).get("spec", {}).get("suspend"))
    owner = queued(stateful_set(4, 2), "typo")
    cluster.create(node("n", labels=FAKE), flavor("f"), *cluster_queue("team", quota({"f": 8})))
    cluster.create(owner)
    eventually(lambda: cluster.list("pods"))
    cluster.await_message("s-0", "LocalQueue typo does not exist")
    cluster.patch(owner, {"metadata": {"labels": {KUEUE + "queue-name": "team"}}})
    cluster.await_bound("s-0", "s-1", "s-2", "s-3")

    cluster.patch(owner, {"spec": {"replicas": 0}})
    eventually(lambda: not cluster.list("pods"))
    cluster.patch(owner, {"spec": {"replicas": 1}})
    cluster.create(queued(pod("other", 6)))
    cluster.await_bound("s-0", "other")

    cluster.create(pod("rival", 2))
    cluster.await_message("rival", "there is room for 0")
    cluster.patch(owner, {"spec": {"template": {"metadata": {"labels": {"new": "yes"}}}}})
    eventually(lambda: "new" in cluster.list("pods").get("s-0", pod(""))["metadata"]["labels"])
    cluster.await_bound("s-0", "other")


@pytest.mark.usefixtures("charts_rights")
def test_jobs_of_three_apis_take_turns_at_a_resource_quota(cluster, serve, account):
    def ask(*words):
        flags = f"--kubeconfig={cluster.folder.kubeconfig}", "-n", cluster.namespace
        return gangline(*words, *flags).stdout

    def finish(names):
        cluster.await_bound(*names)
        assert sorted(cluster.list("pods")) == sorted(names)
        cluster.delete(jobs.pop(0))

    limits = resource_quota({GPUS: "4"})
    queues = flavor("f"), *cluster_queue("team", quota({"f": 8}))
    cluster.create(node("n", labels=FAKE), *queues, limits)
    cluster.await_status(limits, used={GPUS: "0"})
    serve("--scheduler-name=volcano", "--scheduler-name=gangline", kubeconfig=account)
    big = volcano_job("big", task("w", 6, 1), minAvailable=6)
    jobs = [volcano_job(name, task("w", 4, 1), minAvailable=4) for name in ("one", "two")]
    cluster.create(big, *jobs)
    cluster.await_bound(*(f"one-w-{i}" for i in range(4)))
    group = volcano_group("x-group", minMember=1, minResources={GPU: "4"})
    last = queued(job("y-last", 4, 1, suspend=True))
    cluster.create(group, last)
    cluster.await_status(group, phase="Pending")
    assert f"it needs 6 of {GPUS}, and ResourceQuota limits allows 4" in ask("why", "big")
    assert "ResourceQuota limits has 4 of 4 in use" in ask("why", "y-last")
    listed = {each["name"]: each["reason"] for each in json.loads(ask("jobs", "-ojson"))["jobs"]}
    assert (listed["big"], listed["two"]) == ("NeverInResourceQuota", "OverResourceQuota")
    for name in ("one", "two"):
        finish([f"{name}-w-{i}" for i in range(4)])
    cluster.await_status(group, phase="Inqueue")
    assert cluster.get(last)["spec"]["suspend"]
    cluster.delete(group)
    eventually(lambda: len(cluster.bound()) == 4)


def test_serve_works_under_a_role_that_may_not_read_owners_or_quotas(cluster, serve, account):
    for role in rendered("kube-system"):
        if role["kind"].endswith("Role") and not role["metadata"]["name"].endswith(
            ("finder", "caller")
        ):
            for rule in role["rules"]:
                rule["resources"] = [each for each in rule["resources"] if each not in NEWER]
            cluster.grant(role | {"rules": [rule for rule in role["rules"] if rule["resources"]]})
    serve("--no-webhook", kubeconfig=account)
    cluster.create(node("n", labels=FAKE), stateful_set(1, 8))
    cluster.await_bound("s-0")
