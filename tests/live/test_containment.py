"""Planted errors, and kinds that cannot be listed, on the real API server."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest
import urllib3

from gangline.dialects.native.server_address import KEY_VARIABLE
from gangline.sandbox import crds
from gangline.sandbox.children import reserve_port
from tests.support import manifests as make
from tests.support.cluster import Serve, kubeconfig_as
from tests.support.commands import eventually, gangline_json
from tests.support.jobs import cluster_queue, flavor, queued, quota
from tests.support.manifests import node, pod, resource
from tests.support.proxy import Proxy

FAULT = "internal error (ZeroDivisionError)"


def why(cluster, name):
    config = cluster.folder.kubeconfig
    return gangline_json("why", name, "-n", cluster.namespace, "--kubeconfig", config)


def errors(serve):
    found = re.findall(r'internal_errors_total\{stage="(\w+)"\} (\S+)', serve.fetch("/metrics"))
    return {stage for stage, count in found if float(count)}


@pytest.fixture
def planted(cluster, tmp_path, monkeypatch):
    (switch := tmp_path / "planted").touch()
    monkeypatch.setenv("PLANTED", str(switch))
    monkeypatch.setenv(KEY_VARIABLE, "key")
    with monkeypatch.context() as patch:
        script = Path(__file__).with_name("planted_serve.py")
        patch.setattr("tests.support.cluster.GANGLINE", [sys.executable, script])
        names = "--scheduler-name=gangline", "--scheduler-name=volcano"
        serve = Serve(cluster.folder.kubeconfig, tmp_path / "serve.log", *names)
    serve.mend = switch.unlink
    try:
        eventually(lambda: serve.fetch("/readyz"))
        yield serve
    finally:
        serve.kill()


@pytest.mark.slow
def test_an_error_at_any_stage_sets_one_gang_aside_until_it_changes(cluster, planted):
    late = resource("storage.k8s.io/v1", "StorageClass", "late", provisioner="none.test")
    claim = make.claim("c")
    claim["spec"]["storageClassName"] = "late"
    task = {"name": "t", "replicas": 1, "template": {"spec": make.pod_spec()}}
    volcano = resource("batch.volcano.sh/v1alpha1", "Job", "bad-control", spec={"tasks": [task]})
    bad = [pod("bad-read", 1), pod("bad-bind", 8), pod("bad-report", 9), pod("bad-row", 9)]
    bad += [
        pod("bad-decide", 8),
        pod("bad-post", 8),
        pod("bad-volume", 8, volumes=make.mounts("c")),
    ]
    cluster.create(node("n"), late | {"volumeBindingMode": "WaitForFirstConsumer"}, claim)
    cluster.create(*bad, volcano, make.job("bad-resume", 1), make.priority_class("urgent", 9))
    for name in ("bad-read", "bad-bind", "bad-decide", "bad-post", "bad-report", "bad-volume"):
        assert cluster.await_message(name, FAULT)["reason"] == "InternalError"
    eventually(lambda: FAULT in str(cluster.get(volcano).get("status")))
    assert why(cluster, "bad-bind")["reason"] == "InternalError"

    cluster.create(pod("bad-stop", 8))  # The failed binds have given their room back.
    eventually(lambda: "bad-stop" in cluster.bound())
    cluster.create(pod("urgent", 8, priorityClassName="urgent"))
    eventually(lambda: "stop" in errors(planted))
    with pytest.raises(AssertionError, match="failed calling webhook"):
        cluster.create(queued(pod("bad-webhook")))

    def ask(route):
        url = f"http://{planted.address}/api/v1/namespaces/{cluster.namespace}/{route}"
        return urllib3.request("GET", url, headers={"Authorization": "Bearer key"}, timeout=60)

    assert (ask("jobs/bad-api").status, FAULT in ask("jobs/bad-api").data.decode()) == (500, True)
    reasons = {each["name"]: each["reason"] for each in ask("jobs").json()["jobs"]}
    assert (reasons["bad-row"], reasons["bad-stop"]) == ("InternalError", None)
    assert errors(planted) == {
        "read",
        "decide",
        "bind",
        "report",
        "control",
        "stop",
        "webhook",
        "api",
    }
    assert "gangline_report_errors_total 0" not in planted.fetch("/metrics")
    logged = re.findall(r"stage is contained to .*/(bad-[a-z]+): ", planted.log.read_text())
    assert len(logged) == len(set(logged)) == 11

    planted.mend()
    cluster.each(cluster.delete, [pod("urgent"), pod("bad-stop")])
    cluster.create(pod("witness"))
    eventually(lambda: "witness" in cluster.bound())
    assert "bad-bind" not in cluster.bound()
    cluster.patch(pod("bad-bind"), {"metadata": {"labels": {"any": "change"}}})
    eventually(lambda: "bad-bind" in cluster.bound())


@pytest.mark.usefixtures("charts_rights")
def test_kinds_that_are_forbidden_hold_up_their_own_jobs(cluster, serve, token, tmp_path):
    role = resource("rbac.authorization.k8s.io/v1", "ClusterRole", "gangline-read")
    rules = cluster.get(role)["rules"]
    fewer = re.sub('"(persistentvolumeclaims|poddisruptionbudgets)"', '"none"', json.dumps(rules))
    cluster.patch(role, {"rules": json.loads(fewer)})
    cluster.create(node("n"), pod("plain", 8), pod("mounts", volumes=make.mounts("c")))
    scheduler = serve(kubeconfig=kubeconfig_as(cluster, tmp_path / "config", {"token": token}))
    cluster.await_bound("plain")
    cluster.await_message("mounts", "it depends on persistentvolumeclaims, which")
    assert 'gangline_unlisted{kind="persistentvolumeclaims"} 1' in scheduler.fetch("/metrics")

    cluster.patch(pod("plain"), {"status": {"phase": "Running"}}, "/status")
    cluster.create(make.priority_class("urgent", 9), pod("urgent", 8, priorityClassName="urgent"))
    cluster.await_message("urgent", "room for 0")
    assert "deletionTimestamp" not in cluster.get(pod("plain"))["metadata"]

    cluster.patch(role, {"rules": rules})
    cluster.await_message("mounts", "the volume claim c does not exist")
    eventually(lambda: "deletionTimestamp" in cluster.get(pod("plain"))["metadata"])


@pytest.mark.slow
def test_a_dead_conversion_webhook_holds_up_its_own_jobs(cluster, serve):
    (crd,) = (each for each in crds.definitions() if each["spec"]["names"]["kind"] == "LocalQueue")
    versions = crd["spec"]["versions"]
    older = [each | {"storage": not each["storage"]} for each in versions]
    dead = {"clientConfig": {"url": f"https://127.0.0.1:{reserve_port()}"}}
    conversion = {"strategy": "Webhook", "webhook": dead | {"conversionReviewVersions": ["v1"]}}

    def store_an_older_one():
        """Returns whether one has needed the webhook. The CRD's change takes a moment to count."""
        old = resource("kueue.x-k8s.io/v1beta1", "LocalQueue", "")
        old["metadata"]["generateName"] = "old-"
        cluster.call("POST", cluster.path(old), old, allow=[429, 500, 503])
        return "gangline_unlisted{" in scheduler.fetch("/metrics")

    scheduler = serve()
    cluster.create(node("n"), flavor("f"), *cluster_queue("team", quota({"f": 8})))
    try:
        cluster.patch(crd, {"spec": {"versions": older, "conversion": conversion}})
        eventually(store_an_older_one, pause=0.5)
        cluster.create(queued(pod("queued", 1)), pod("plain", 1))
        cluster.await_message("queued", "it depends on localqueues.kueue.x-k8s.io")
        cluster.await_bound("plain")
        assert scheduler.fetch("/readyz")
    finally:
        none = {"strategy": "None", "webhook": None}
        cluster.patch(crd, {"spec": {"versions": versions, "conversion": none}})
        path = f"/apis/kueue.x-k8s.io/v1beta1/namespaces/{cluster.namespace}/localqueues"
        others = f"{path}?fieldSelector=metadata.name!=team"
        eventually(lambda: cluster.call("DELETE", others, allow=[429, 500, 503]))
    cluster.await_bound("plain", "queued")


class Hanging(Proxy):
    hangs = True

    async def _pass_on(self, request):
        while self.hangs and request.path == "/apis/batch/v1/jobs":
            await asyncio.sleep(0.05)
        return await super()._pass_on(request)


@pytest.mark.slow
def test_a_list_that_hangs_holds_up_its_own_jobs(cluster, serve, tmp_path):
    proxy = Hanging(cluster, tmp_path / "config")
    try:
        cluster.create(node("n"), make.job("train", 1, 1), pod("plain", 1))
        serve(kubeconfig=proxy.kubeconfig)
        cluster.await_bound("plain")
        (name,) = eventually(lambda: cluster.list("pods").keys() - {"plain"})
        cluster.await_message(name, "it depends on jobs.batch, which")
        assert why(cluster, "train")["reason"] == "KindUnlisted"
        proxy.hangs = False
        cluster.await_bound("plain", name)
    finally:
        proxy.close()
