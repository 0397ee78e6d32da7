"""What a researcher and a receiver of notices learn, from a `serve` that has the chart's rights."""

import json
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import gangline as api
from tests.support.chart import rendered
from tests.support.cluster import Cluster, kubeconfig_as
from tests.support.commands import eventually, gangline
from tests.support.manifests import job, node, pod, priority_class, resource

pytestmark = pytest.mark.slow

FAKE = {"gangline.dev/fake": "true"}
FIRST_LINE = "a fake node: no container really runs"


@pytest.fixture
def receiver():
    """Refuses the first post, as a receiver that is starting would."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posts.append(body | {"token": self.headers["Authorization"]})
            self.send_response(200 if len(posts) > 1 else 503)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/gpus", posts
        server.shutdown()


def token_with(cluster, *rules):
    cluster.grant(resource("rbac.authorization.k8s.io/v1", "Role", "reader", rules=[*rules]))
    return cluster.token()


def reading(group, *resources):
    return {"apiGroups": [group], "resources": resources, "verbs": ["get", "list"]}


def status_of(scheduler, route, token):
    url = f"http://{scheduler.address}/api/v1/namespaces/{route}"
    try:
        with urllib.request.urlopen(urllib.request.Request(url, None, {"Authorization": token})):
            return 200
    except urllib.error.HTTPError as error:
        error.close()
        return error.code


def test_stories_and_last_lines_outlive_pods_and_serve(cluster, serve, token, receiver, tmp_path):
    for each in rendered("kube-system"):
        if each["kind"].endswith("Role") and each["metadata"]["name"] in (
            "gangline", "gangline-read", "gangline-jobs", "gangline-cluster",
        ):  # fmt: skip
            cluster.grant(each)
    lab, rival = (Cluster(cluster.folder, f"{cluster.namespace}-{end}") for end in "ab")
    for each in (lab, rival):
        each.add_namespace(each.namespace)
    url, posts = receiver
    (tmp_path / "token").write_text("s3cret\n")
    flags = "--no-webhook", f"--notify-url={url}", f"--notify-token={tmp_path}/token"
    own_rights = kubeconfig_as(cluster, tmp_path / "serve", {"token": token})
    anns = token_with(lab, reading("", "pods", "pods/log"), reading("batch", "jobs"))
    config = kubeconfig_as(lab, tmp_path / "ann", {"token": anns})

    def start():
        scheduler = serve(*flags, kubeconfig=own_rights)
        return scheduler, api.Client(kubeconfig=config, server=f"http://{scheduler.address}")

    def events(name):
        return [e.event for each in ann.jobs() if each.name == name for e in each.story]

    scheduler, ann = start()
    try:
        cluster.create(node("a", 8, labels=FAKE), priority_class("story-urgent", 1000))
        limit = {"gangline.dev/time-limit": "4s"}
        lab.create(job("short", 1, 0, annotations=limit), job("crash", 2, 0, backoffLimit=0))
        lab.create(
            job("train", 2, 2), pod("bare", 4, annotations={"gangline.dev/fake-duration": "1h"})
        )
        lab.create(pod("typo", 1, schedulerName="ganglin"))
        eventually(lambda: all("Started" in events(name) for name in ("train", "bare", "crash")))
        eventually(lambda: all(ann.logs(n).count(FIRST_LINE) == 2 for n in ("train", "crash")))
        crashing = min(name for name in lab.bound() if name.startswith("crash"))
        lab.annotate(crashing, "fake-exit-code", "3")
        lab.annotate(crashing, "fake-fail", "true")
        rival.create(pod("secret-model", 8, priorityClassName="story-urgent"))
        rival.await_bound("secret-model")
        eventually(lambda: sum(each["type"] == "ended" for each in posts) == 3)
        eventually(lambda: [*lab.bound()] == [crashing])
        eventually(lambda: all(FIRST_LINE in ann.logs(name) for name in ("short", "bare")))
        eventually(lambda: all(ann.logs(n).count(FIRST_LINE) == 2 for n in ("train", "crash")))
        scheduler.process.terminate()
        scheduler.process.wait()
        assert "forbidden" not in scheduler.log.read_text()
        lab.delete(pod(crashing))

        scheduler, ann = start()
        rows = {each.name: each for each in ann.jobs()}
        assert {name: [each.event for each in row.story] for name, row in rows.items()} == {
            "train": ["Submitted", "Started", "Evicted"],
            "bare": ["Submitted", "Started", "Evicted", "Failed"],
            "short": ["Submitted", "Started", "TimeUp"],
            "crash": ["Submitted", "Started", "Failed"],
            "typo": ["Submitted"],
        }
        assert (rows["crash"].exit_code, rows["typo"].reason) == (3, "OtherScheduler")
        ground = "it makes room for a job of queue default, which has a higher priority"
        assert ann.explain("bare").message == f"bare has failed: it was evicted: {ground}."
        assert ann.explain("crash").message.endswith(f"{crashing} failed with exit code 3.")
        assert ann.logs("crash").count(FIRST_LINE) == 2
        assert "secret-model" not in str([rows, lab.list("events"), lab.list("pods")])
        assert "train" not in str([each["message"] for each in rival.list("events").values()])

        where = "--kubeconfig", config, "--server", f"http://{scheduler.address}"
        assert f"Evicted    {ground}" in gangline("why", "train", *where).stdout
        shown = gangline("logs", "train", *where)
        assert "train was evicted at " in shown.stderr and "waits to start again" in shown.stderr
        assert shown.stdout.count(FIRST_LINE) == 2

        admin = api.Client(kubeconfig=cluster.folder.kubeconfig, namespace=lab.namespace)
        assert FIRST_LINE in admin.logs("short")  # With no `serve` known, it reads the Secret.
        assert admin.explain("crash").story == rows["crash"].story
        assert {each.name for each in admin.jobs()} == rows.keys()

        outsider = token_with(rival, reading("", "pods"))
        for route, who, status in (
            (f"{lab.namespace}/logs/short", anns, 200),
            (f"{lab.namespace}/logs/short", outsider, 403),
            (f"{lab.namespace}/stories/short", outsider, 403),
            (f"{rival.namespace}/logs/any", outsider, 403),
            (f"{rival.namespace}/stories/any", outsider, 200),
        ):
            assert status_of(scheduler, route, f"Bearer {who}") == status

        assert posts[0] == posts[1]
        told = [(each["type"], each["event"]) for each in posts[1:] if each["job"] == "bare"]
        assert told == [("started", "Started"), ("evicted", "Evicted"), ("ended", "Failed")]
        (failed,) = (each for each in posts if (each["job"], each["type"]) == ("crash", "ended"))
        assert (failed["exit_code"], failed["pods"], failed["token"]) == (3, 2, "Bearer s3cret")

        lab.call("DELETE", f"{lab.address(job('short', 1))}?propagationPolicy=Background")
        path = f"/api/v1/namespaces/{lab.namespace}/logs/short"
        request = urllib.request.Request(
            f"http://{scheduler.address}{path}", None, {"Authorization": anns}
        )

        def is_forgotten():
            with urllib.request.urlopen(request) as response:
                return json.load(response) == []

        eventually(is_forgotten)
    finally:
        for each in (lab, rival):
            each.call("DELETE", f"/apis/batch/v1/namespaces/{each.namespace}/jobs")
            each.call("DELETE", f"/api/v1/namespaces/{each.namespace}/pods?gracePeriodSeconds=0")
