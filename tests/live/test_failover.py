"""Two copies and one lease. How fast they change places is measured in the benchmarks."""

import asyncio
import json
import signal
import threading
import time

import aiohttp
import pytest

from gangline.kube.client import ApiError, Client
from gangline.kube.credentials import Login
from gangline.kube.lease import Elector
from gangline.live.shadow import Shadow
from gangline.live.watch import cache
from gangline.records.settings import Settings
from gangline.web.site import site
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually
from tests.support.manifests import gang, node, pod, resource
from tests.support.proxy import Proxy

QUICK = "--lease-duration=3s", "--no-webhook"


@pytest.fixture
def proxy(cluster, tmp_path):
    yield (proxy := Proxy(cluster, tmp_path / "proxied"))
    proxy.close()


def test_the_standby_writes_nothing_until_a_clean_stop_hands_it_the_lease(cluster, serve, proxy):
    writes = []
    proxy.on_write = lambda method, path, body: writes.append(path)
    leader, standby = serve("--lease-duration=1h"), serve(kubeconfig=proxy.kubeconfig)
    cluster.create(node("n"), pod("a", 8), pod("b", 8))
    cluster.await_message("b", "room for 0")
    assert (leader.is_leader(), standby.is_leader(), writes) == (True, False, [])
    leader.process.terminate()
    assert leader.process.wait() == 0
    cluster.delete(pod("a"))
    cluster.await_bound("b")


def test_a_paused_leaders_late_bind_is_repaired_and_it_comes_back_as_the_standby(
    cluster, serve, proxy
):
    held, release = threading.Event(), threading.Event()
    proxy.on_write = lambda method, path, body: "binding" in path and (held.set() or release)
    old, new = serve(*QUICK, kubeconfig=proxy.kubeconfig), serve(*QUICK, "--log-format=json")
    cluster.create(node("n"), late := pod("late", 8))
    assert held.wait(60)
    old.process.send_signal(signal.SIGSTOP)
    cluster.create(resource("scheduling.k8s.io/v1", "PriorityClass", "high", value=9))
    cluster.create(pod("rightful", 8, priorityClassName="high"))
    cluster.await_bound("rightful")

    release.set()
    eventually(lambda: cluster.get(late)["metadata"].get("deletionTimestamp"))
    assert "deletionTimestamp" not in cluster.list("pods")["rightful"]["metadata"]
    lines = [json.loads(line) for line in new.log.read_text().splitlines()]
    trace = [
        (e["action"], e["gang"].partition("/")[2], e.get("reason"))
        for e in lines
        if "decision" in e
    ]
    assert trace[0] == ("bind", "rightful", None)
    assert ("stop", "late", "Misplaced") in trace

    old.process.send_signal(signal.SIGCONT)
    eventually(lambda: "standing by" in old.log.read_text())
    assert (old.is_leader(), new.is_leader()) == (False, True)


def test_a_long_pass_keeps_the_lease_and_a_lapsed_one_lets_no_write_through(cluster, proxy):
    elector = Elector(Login(proxy.kubeconfig).load, cluster.namespace, "lease", 3)
    elector.start(lambda: None)
    eventually(lambda: elector.leads)
    began = time.monotonic()
    while time.monotonic() < began + 4:  # This thread never yields, as a pass does not.
        elector.guard()
    proxy.refusals.extend([(500, False)] * 1000)
    eventually(lambda: not elector.leads)
    with pytest.raises(ApiError, match="does not hold the lease"):
        elector.guard()
    proxy.refusals.clear()
    eventually(lambda: elector.leads)
    elector.resign()


def test_with_no_right_to_a_lease_it_leads_until_it_sees_a_holder(cluster, token, tmp_path):
    config = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    elector = Elector(Login(config).load, cluster.namespace, "lease", 3)
    elector.start(lambda: None)
    eventually(lambda: elector.leads)
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 600}
    cluster.create(resource("coordination.k8s.io/v1", "Lease", "lease", spec=spec))
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}
    cluster.grant(resource("rbac.authorization.k8s.io/v1", "Role", "leases", rules=[rule]))
    eventually(lambda: elector.is_deposed and not elector.leads)


def test_a_recount_repairs_what_a_watch_missed(cluster, serve, proxy):
    scheduler = serve("--recount-interval=1s", "--no-webhook", kubeconfig=proxy.kubeconfig)
    cluster.create(node("n"), first := pod("first", 8), *gang("next", 2, 4))
    cluster.await_bound("first")
    eventually(lambda: "gangline_recounts_total 0.0" not in scheduler.fetch("/metrics"))
    assert "drift" not in scheduler.log.read_text()
    proxy.hides = lambda line: b'"first"' in line
    cluster.delete(first)
    cluster.await_bound("next-0", "next-1")
    assert f"{cluster.namespace}/first was out of date" in scheduler.log.read_text()
    assert 'gangline_drift_total{kind="pods"} 0.0' not in scheduler.fetch("/metrics")


async def test_health_fails_while_a_watch_gets_no_answer(proxy, monkeypatch):
    async def until(status):
        async with aiohttp.ClientSession() as session, asyncio.timeout(60):
            while (response := await session.get(f"{url}/healthz")).status != status:
                await asyncio.sleep(0.1)
            return await response.text()

    monkeypatch.setattr(cache, "STALLED_SECONDS", 3)
    async with Client(Login(proxy.kubeconfig).load, patience=2) as client:
        shadow = Shadow(client, Settings(), None)
        async with site(("127.0.0.1", 0), None, shadow, client) as url:
            following = asyncio.create_task(shadow.cache.run())
            await until(200)
            proxy.refusals.extend([(500, False)] * 10_000)
            assert "no progress in the watch of" in await until(503)
            proxy.refusals.clear()
            await until(200)
            following.cancel()
