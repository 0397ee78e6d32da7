"""The dashboard of a real cluster, who may see what, and the report, in a real browser."""

import json
import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.support.browser import click, errors_of, hurry, set_width, shows, text_of
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.manifests import GPU, job, node, pod, priority_class, queue, resource

MARKUP = "<img src=x onerror=alert(1)>"
MONITORING = Path(__file__).parents[2] / "chart" / "monitoring"


@pytest.fixture(scope="module")
def served(box):
    box.create(queue("vision", guarantee={GPU: 16}))
    return box.folder.load()


@pytest.fixture
def busy(box, served, lab):
    """`lab` removes these jobs after the test."""
    limit = {"gangline.dev/time-limit": "2h"}
    box.create(job("tune", 3, 8, annotations=limit, queue="vision"))
    eventually(lambda: len(box.bound()) == 3)
    box.create(
        job("train", 4, 8, annotations=limit),
        job("odd", 1, 1, annotations={"gangline.dev/time-limit": MARKUP}),
    )
    return served


def status_of(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def sign_in(browser, token, namespace):
    for name, value in (("token", token), ("namespace", namespace)):
        field = browser.find_element("name", name)
        browser.execute_script("arguments[0].value = arguments[1]", field, value)
    click(browser, "#sign-in button")


def sign_out(browser, served):
    browser.get(served.dashboard)
    shows(browser, "Sign out")
    click(browser, "#sign-out")
    shows(browser, "Sign in")


def test_it_shows_the_cluster_follows_it_and_keeps_names_as_text(box, busy, browser):
    browser.get(busy.dashboard)
    assert "24 of 32" in shows(browser, "room for 4 pods")
    assert MARKUP in shows(browser, "not a duration", "#waiting")
    assert "4 reserved" in shows(browser, "reserved", "#timeline")
    eventually(lambda: re.search(r"default/train.*\t1h59m\t", text_of(browser, "#waiting")))
    assert re.search(r"vision\s+24\s+16", text_of(browser, "#queues"))
    assert "key" not in browser.current_url

    box.create(job("late", 1, 1, annotations={"gangline.dev/time-limit": "5m"}))
    eventually(lambda: len(box.bound()) == 4)
    hurry(browser)
    shows(browser, "default/late", "#running")
    browser.execute_script("document.querySelector('#waiting a[href*=train]').click()")
    assert shows(browser, "It should start by").count("train-") == 4

    loaded = browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert {url.partition("/static")[0].partition("/api")[0] for url in loaded} == {busy.scheduler}
    assert not browser.find_elements("css selector", "img")
    assert not errors_of(browser)


def test_a_caller_sees_only_what_kubernetes_would_show(busy, browser, lab, ann):
    lab.create(job("mine", 4, 8))
    token, api = ann.token, f"{busy.scheduler}/api/v1"
    theirs = [
        *("overview", "jobs", "job-lists", "use-over-time"),
        *("nodes", "nodes/h100-0", "queues", "queues/vision"),
        *(f"namespaces/default/{r}" for r in ("jobs", "jobs/tune", "free")),
        *(f"namespaces/default/{r}" for r in ("job-lists", "use-over-time")),
    ]
    for who, code in ((None, 401), ("forged", 401), (token, 403)):
        assert {status_of(f"{api}/{route}", who)[0] for route in theirs} == {code}
    own = eventually(
        lambda: (
            "held by"
            in (found := status_of(f"{api}/namespaces/{lab.namespace}/jobs/mine", token)[1])
            and found
        )
    )
    assert "tune" not in own + status_of(f"{busy.scheduler}/metrics")[1]

    sign_out(browser, busy)
    browser.refresh()
    assert "tune" not in shows(browser, "Sign in")
    sign_in(browser, token, lab.namespace)
    assert "tune" not in shows(browser, f"{lab.namespace}/mine")


def test_there_is_a_way_out_of_each_failure_to_sign_in(served, browser, lab, ann):
    sign_out(browser, served)
    for token, namespace, refusal in (
        (f"\N{LEFT DOUBLE QUOTATION MARK}{ann.token}", lab.namespace, "U+201C"),
        ("forged", lab.namespace, "does not know that token"),
        (ann.token, "", "Give a namespace"),
    ):
        sign_in(browser, token, namespace)
        shows(browser, refusal, "#sign-in")
        fields = (browser.find_element("name", name) for name in ("token", "namespace"))
        assert [field.get_property("value") for field in fields] == [token, namespace]
    browser.refresh()
    shows(browser, "Give a namespace", "#sign-in")
    sign_in(browser, f' "Bearer {ann.token}" ', lab.namespace.upper())
    assert "Nodes" not in shows(browser, f"Jobs in {lab.namespace}")

    field = browser.find_element("name", "scope")
    for namespace, words in (("default", "You may not list"), (lab.namespace, "No job waits")):
        field.clear()
        field.send_keys(f"{namespace}\n")
        shows(browser, words)
    browser.get(served.dashboard)
    shows(browser, "Timeline")


def test_limits_are_shown_only_to_those_who_may_read_queues(served, lab, person):
    rules = [{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list"]}]
    role = resource("rbac.authorization.k8s.io/v1", "ClusterRole", "watcher", rules=rules)
    key, token = served.dashboard.partition("=")[2], person(lab, role).token
    for route in ("overview", "queues", "queues/vision"):
        url = f"{served.scheduler}/api/v1/{route}"
        assert '"guarantee":"16 GPUs"' in status_of(url, key)[1]
        code, shown = status_of(url, token)
        assert (code, set(re.findall(r'"guarantee":([^,]*)', shown))) == (200, {"null"})


def test_the_key_is_told_that_it_cannot_read_logs(served):
    key = served.dashboard.partition("=")[2]
    code, text = status_of(f"{served.scheduler}/api/v1/namespaces/default/logs/any", key)
    assert code == 403 and "key cannot read logs" in text


def test_a_jobs_page_tells_of_its_eviction_and_keeps_its_queue_and_size(
    box, served, browser, person, researchers_role
):
    speech, team = Cluster(box.folder, "speech"), Cluster(box.folder, "team")
    box.create(queue("research"), priority_class("urgent", 100))
    speech.add_namespace("speech")
    team.add_namespace("team", {"gangline.dev/queue": "research"})
    there = {"nodeSelector": {"kubernetes.io/hostname": "h100-0"}}
    team.create(job("victim", 1, 4, template=there), pod("bare", 4, **there))
    eventually(lambda: len(team.bound()) == 2)
    speech.create(secret := pod("secret-model", 8, priorityClassName="urgent", **there))
    speech.await_bound("secret-model")

    sign_out(browser, served)
    sign_in(browser, person(team, researchers_role).token, "team")
    listed = shows(browser, "Evicted", "#waiting") + shows(browser, "team/bare", "#ended")
    click(browser, "#waiting a")
    story = shows(browser, "Evicted", "#story")
    assert re.search(r"Submitted.*Started.*Evicted \d\d:\d\d.*priority", story, re.S)
    assert not re.search("secret|speech", listed + text_of(browser))

    speech.delete(secret)
    (again,) = eventually(team.bound)
    team.finish(again)
    tiles = shows(browser, "succeeded", "#tiles")
    assert re.search(r"Queue\s+research\s+Size\s+1 pod, 4 GPUs", tiles)
    assert re.search("Evicted.*Started.*Succeeded", shows(browser, "Succeeded", "#story"), re.S)


def test_the_alerts_and_graphs_use_only_metrics_that_exist(busy):
    rules = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [rule["expr"] for rule in rules] + [panel["targets"][0]["expr"] for panel in panels]
    used = set(re.findall(r"gangline_\w+", " ".join(queries)))
    shown = status_of(f"{busy.scheduler}/metrics")[1]
    assert used <= set(re.findall(r"gangline_\w+", shown))
    assert 'gangline_queue_gpus{measure="guarantee",queue="vision"} 16.0' in shown


def test_failing_a_busy_node_frees_nothing(box, served, browser, lab):
    lab.create(pod("doomed", 8))
    (doomed,) = eventually(lab.bound).values()
    browser.get(served.dashboard)
    shows(browser, "24 free", "#legend")
    box.patch(node(doomed), {"metadata": {"annotations": {"gangline.dev/fake-fail": "true"}}})
    assert "24 free" in shows(browser, "8 not ready", "#legend")
    assert re.search(r"0 of 32\s+Free\s+24\s.*service\s+8\s", text_of(browser, "#tiles"), re.S)


def test_the_report_stands_alone_and_keeps_names_as_text(browser, tmp_path):
    trace, page = tmp_path / "trace.csv", tmp_path / "report.html"
    trace.write_text(f"job,submit,duration,gpus,queue\na,0,1h,8,x\n{MARKUP},0,1h,8,<b>y</b>\n")
    assert (
        gangline(
            "compare", "--trace", trace, "--nodes=2", "--lose=h100-1", "--html", page
        ).returncode
        == 0
    )
    errors_of(browser)
    browser.get(page.as_uri())
    assert re.search(rf"{re.escape(MARKUP)}\t<b>y</b>\t8\t0s\t1h", text_of(browser))
    assert len(browser.find_elements("css selector", "svg polyline")) == 2
    assert not browser.find_elements("css selector", "img, script, [src], [href^=http]")
    assert not errors_of(browser)


def test_on_a_phone_the_report_fits_names_its_trace_and_has_one_scale(browser, tmp_path):
    trace, page = tmp_path / "march.csv", tmp_path / "report.html"
    jobs = (f"{n}-{'long-name-' * 5},0,{n + 1}h,8,{'team-' * 6}{n % 3}" for n in range(9))
    trace.write_text(
        "\n".join(["job,submit,duration,gpus,queue", *jobs, f"{'huge-' * 9}job,0,1h,64,x"])
    )
    found = gangline_json("compare", "--trace", trace, "--nodes=2", "--lose=h100-1", "--html", page)
    set_width(browser, 390)
    browser.get(page.as_uri())
    assert "From march.csv." in text_of(browser)
    assert re.search(r"never ran.*1\s+1\s+huge-\S+job\s.*can never fit", text_of(browser), re.S)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
    script = "return [...document.querySelector('.waits').querySelectorAll('i')]"
    widths = [bar.rect["width"] for bar in browser.execute_script(script)]
    means = [team[side]["mean"] for team in found["teams"] for side in ("before", "after")]
    assert max(widths) > 200
    assert widths == pytest.approx([max(widths) * mean / max(means) for mean in means], abs=2)
