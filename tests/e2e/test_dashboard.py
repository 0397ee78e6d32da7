"""The dashboard behind the chart's Service, whose two replicas really run."""

import subprocess

from gangline.sandbox.children import reserve_port
from tests.e2e.workloads import leader_of, real_pod
from tests.support.browser import chromium, click, shows
from tests.support.commands import eventually, running_beside
from tests.support.manifests import resource


def test_the_pages_follow_the_cluster_through_a_failover_with_no_reload(system, cluster):
    rules = [{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list"]}]
    cluster.grant(resource("rbac.authorization.k8s.io/v1", "ClusterRole", "watcher", rules=rules))
    cluster.create(before := real_pod("before", "exec sleep 999", 1))
    cluster.await_status(before, phase="Running")

    # The API server's proxy gives each request to any of the Service's ready endpoints.
    port = reserve_port()
    service = f"/api/v1/namespaces/{system.namespace}/services/gangline:http/proxy/"
    command = ["kubectl", "proxy", f"--port={port}"]
    with running_beside(command, stdout=subprocess.PIPE) as proxy, chromium() as browser:
        proxy.stdout.readline()
        browser.get(f"http://127.0.0.1:{port}{service}")
        shows(browser, "Sign in")
        browser.find_element("name", "token").send_keys(f"{cluster.token()}\n")
        shows(browser, "before", "#running")

        first = leader_of(system)
        subprocess.run(["kubectl", "delete", "pod", "-n", system.namespace, first], check=True)
        cluster.create(real_pod("after", "exec sleep 999", 1))
        assert "before" in shows(browser, "after", "#running")
        assert leader_of(system) not in ("", first)

        click(browser, "#running a[href$=before]")
        shows(browser, "Started", "#story")
        for view, words in {"nodes": "n2", "queues": "default", "usage": "Mean GPUs"}.items():
            click(browser, f"nav a[href$={view}]")
            shows(browser, words, "main")

    deployment = resource("apps/v1", "Deployment", "gangline")
    eventually(lambda: system.get(deployment)["status"].get("readyReplicas") == 2)
