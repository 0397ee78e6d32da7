"""The dashboard while `serve` restarts, and behind one address for two replicas."""

import itertools
import re
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.support.browser import chromium, click, shows, text_of
from tests.support.commands import eventually
from tests.support.manifests import node, pod, resource

pytestmark = pytest.mark.slow

QUICK = "--lease-duration=3s", "--no-webhook"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextmanager
def service(*replicas):
    """Gives connections to the replicas in turn, as a Service does. Yields its URL.

    It never learns that a replica has died, which a Service does only after a while.
    """
    turns = itertools.cycle(replicas)

    class PassOn(socketserver.BaseRequestHandler):
        def handle(self):
            host, _, port = next(turns).address.partition(":")
            with suppress(OSError), socket.create_connection((host, port)) as replica:
                other = {self.request: replica, replica: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), PassOn) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def link_of(scheduler):
    return re.search(r"the dashboard is at (\S+)", scheduler.log.read_text())[1]


def test_after_a_restart_it_says_to_open_the_new_link(cluster, serve, browser):
    first = serve(*QUICK)
    cluster.create(node("n"))
    browser.get(link_of(first))
    shows(browser, "0 of 8")
    first.kill()
    assert "0 of 8" in shows(browser, "This page is out of date")
    second = serve(*QUICK, address=first.address)
    assert "Kubernetes does not know" not in shows(browser, "Open the new link", "#sign-in")
    browser.get(link_of(second))
    assert "out of date" not in shows(browser, "0 of 8")


def test_the_pages_work_on_either_replica_and_through_a_failover(cluster, serve, browser, token):
    rules = [{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list"]}]
    cluster.grant(resource("rbac.authorization.k8s.io/v1", "ClusterRole", "watcher", rules=rules))
    leader, standby = serve(*QUICK), serve(*QUICK)
    limit = {"gangline.dev/time-limit": "2h"}
    cluster.create(node("n"), first := pod("first", 8, annotations=limit))
    cluster.await_bound("first")
    cluster.create(pod("second", 8))

    def sign_in(url):
        browser.get(url)
        shows(browser, "Sign in")
        browser.find_element("name", "token").send_keys(f"{token}\n")
        assert re.search(r"second.*\t1h5\dm\t", shows(browser, "second", "#waiting"))

    sign_in(f"http://{standby.address}")
    for view, words in {"nodes": "8 used", "queues": "1 waiting", "usage": "Mean GPUs"}.items():
        click(browser, f"nav a[href$={view}]")
        shows(browser, words, "main")

    with service(leader, standby) as url:
        sign_in(url)
        click(browser, "#waiting a")
        shows(browser, "Why it waits")
        leader.kill()
        cluster.delete(first)
        shows(browser, "Started", "#story")
        assert standby.is_leader()
        browser.back()
        eventually(
            lambda: "second" in text_of(browser, "#running") and "Updated" in text_of(browser)
        )
        browser.get("about:blank")
