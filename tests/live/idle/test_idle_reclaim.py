"""Idle GPUs from end to end: the sandbox's exporter, a real Prometheus, and `serve`."""

import json
import re
import time
from urllib.parse import urlsplit

import pytest

from gangline.dialects.core.objects import parse_timestamp
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually, gangline, gangline_json, one_line_error
from tests.support.manifests import GPU, node, pod, queue, resource
from tests.support.prometheus import Prometheus, needs_prometheus

pytestmark = [pytest.mark.slow, needs_prometheus]

IDLE = {"gangline.dev/fake-idle-after": "0s"}


def job_of(name, team, user, annotations=()):
    labels = {"gangline.dev/queue": team, "gangline.dev/user": user}
    return pod(name, 4, labels=labels, annotations=annotations)


def metric(scheduler, series):
    found = re.search(rf"^gangline_{re.escape(series)} (.*)", scheduler.fetch("/metrics"), re.M)
    return float(found[1]) if found else 0


@pytest.fixture
def prometheus(folder, tmp_path):
    """It gives each series the exporter's own `pod` and `namespace`, as a ServiceMonitor does."""
    own = {"pod": "dcgm-exporter", "namespace": "gpu-operator"}
    target = {"targets": [urlsplit(folder.load().metrics).netloc], "labels": own}
    return Prometheus(tmp_path, {"job_name": "dcgm", "static_configs": [target]})


def test_an_idle_job_gives_way_to_one_that_waits_but_never_without_prometheus(
    cluster, serve, prometheus, token, tmp_path
):
    rule = {"after": "5s", "action": "Evict"}
    cluster.create(
        node("n", labels={"gangline.dev/fake": "true"}),
        queue("lab", guarantee={GPU: 8}, idle=rule),
        queue("guests"),
        job_of("notebook", "lab", "ann", IDLE),
        job_of("train", "lab", "bob"),
    )
    flags = f"--prometheus={prometheus.url}", "--idle-window=3s", f"--history={tmp_path}/history"
    admin = "--kubeconfig", cluster.folder.kubeconfig, "-n", cluster.namespace

    def idle_jobs():
        jobs = gangline_json("jobs", *admin)["jobs"]  # With no server, from the saved state.
        return {job["name"]: parse_timestamp(job["idle_since"]) for job in jobs if job["idle_gpus"]}

    def warnings(name):
        return [message for _, message in cluster.events("Pod", name) if "idle" in message]

    with prometheus.running():
        scheduler = serve(*flags)
        eventually(lambda: warnings("notebook"), pause=0.3)
        assert metric(scheduler, 'idle_gpus{queue="lab"}') == 4
        assert metric(scheduler, 'wait_seconds_count{queue="lab"}') == 2
        before = eventually(idle_jobs, pause=1)
        assert before.keys() == {"notebook"}

        scheduler.process.terminate()
        scheduler.process.wait()
        assert (
            "4 GPUs idle for" in gangline("why", "notebook", "--from", tmp_path / "history").stdout
        )
        restarted = time.time()
        scheduler = serve(*flags)
        wasted = eventually(lambda: metric(scheduler, 'idle_gpu_seconds{queue="lab"}'), pause=0.3)
        assert wasted / 4 >= restarted - before["notebook"] - 3
        cluster.await_bound("notebook", "train")

    eventually(lambda: not metric(scheduler, 'idle_gpus{queue="lab"}'), pause=0.3)
    cluster.create(job_of("guest", "guests", "eve"))
    cluster.await_message("guest", "room for 0")
    failures = metric(scheduler, "prometheus_failures_total")
    eventually(lambda: metric(scheduler, "prometheus_failures_total") > failures + 1, pause=0.5)
    cluster.await_bound("notebook", "train")
    assert not any(
        "deletionTimestamp" in each["metadata"] for each in cluster.list("pods").values()
    )
    assert "every GPU counts as busy" in scheduler.log.read_text()

    with prometheus.running():
        cluster.await_bound("guest", "train")
    assert metric(scheduler, 'evictions_total{ground="idle",queue="lab"}') == 1
    assert not warnings("train")

    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    cluster.grant(resource("rbac.authorization.k8s.io/v1", "Role", "reader", rules=rules))
    member = kubeconfig_as(cluster, tmp_path / "member", {"token": token})
    usage = "usage", "--kubeconfig", member, "--server", f"http://{scheduler.address}"
    found = json.loads(gangline(*usage, "--by", "user", "-o", "json").stdout)
    idle_hours = {row["user"]: row["idle_gpu_hours"] for row in found["rows"]}
    assert idle_hours["ann"] > 4 * 5 / 3600
    assert idle_hours["bob"] == 0
    assert "may not list the pods of all namespaces" in one_line_error(gangline(*usage, "-A"), 1)
