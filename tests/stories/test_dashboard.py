"""The dashboard and the report in a real browser, and who may see what."""

import json
import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.support.browser import chromium, errors_of, set_scheme, text_of
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline
from tests.support.manifests import GPU, job, queue

MARKUP = "<img src=x onerror=alert(1)>"
MONITORING = Path(__file__).parents[2] / "chart" / "monitoring"
PIXELS = """
const { data } = document.getElementById("map").getContext("2d").getImageData(0, 0, 400, 200);
return new Uint32Array(data.buffer).filter((pixel) => pixel === arguments[0]).length;
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def busy(box):
    limit = {"gangline.dev/time-limit": "2h"}
    box.create(
        queue("vision", guarantee={GPU: 16}), job("tune", 3, 8, annotations=limit, queue="vision")
    )
    eventually(lambda: len(box.bound()) == 3)
    box.create(
        job("train", 4, 8, annotations=limit),
        job("odd", 1, 1, annotations={"gangline.dev/time-limit": MARKUP}),
    )
    return box.folder.load()


def shows(browser, words, selector="body"):
    return eventually(lambda: words in (text := text_of(browser, selector)) and text)


def status_of(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall("[0-9]+", colour)[:3]]
    return sum(
        weight * part**2.2 for weight, part in zip((0.2126, 0.7152, 0.0722), parts, strict=True)
    )


def test_it_shows_the_cluster_follows_it_and_keeps_names_as_text(box, busy, browser):
    browser.get(busy.dashboard)
    assert "24 of 32" in shows(browser, "room for 4 pods")
    assert MARKUP in shows(browser, "not a duration", "#waiting")
    assert "4 reserved" in shows(browser, "reserved", "#timeline")
    eventually(lambda: re.search(r"default/train.*\t1h59m\t", text_of(browser, "#waiting")))
    assert re.search(r"vision\s+24\s+16", text_of(browser, "#queues"))
    assert "key" not in browser.current_url

    box.create(job("late", 1, 1, annotations={"gangline.dev/time-limit": "5m"}))
    shows(browser, "default/late", "#running")
    browser.execute_script("document.querySelector('#waiting a[href*=train]').click()")
    assert shows(browser, "It should start by").count("train-") == 4

    loaded = browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert {url.partition("/static")[0].partition("/api")[0] for url in loaded} == {busy.scheduler}
    assert not browser.find_elements("css selector", "img")
    assert not errors_of(browser)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible(busy, browser, scheme):
    set_scheme(browser, scheme)
    browser.get("about:blank")
    browser.get(busy.dashboard)
    shows(browser, "default/tune")
    style = "return getComputedStyle(document.querySelector(arguments[0]))[arguments[1]]"
    ground = luminance(browser.execute_script(style, "#map-panel", "backgroundColor"))
    assert (ground > 0.5) == (scheme == "light")
    for selector in ("#queues td", "#queues th", "#running a"):
        dark, light = sorted((ground, luminance(browser.execute_script(style, selector, "color"))))
        assert (light + 0.05) / (dark + 0.05) >= 4.5
    vision = [
        int(n)
        for n in re.findall(
            "[0-9]+", browser.execute_script(style, "#legend .dot", "backgroundColor")
        )
    ]
    pixel = int.from_bytes(bytes([*vision, 255]), "little")
    assert browser.execute_script(PIXELS, pixel) == 24 * 22**2


def test_a_caller_sees_only_what_kubernetes_would_show(
    box, busy, browser, person, researchers_role
):
    lab = Cluster(box.folder, "lab")
    lab.add_namespace("lab")
    lab.create(job("mine", 4, 8))
    token, api = person(lab, researchers_role).token, f"{busy.scheduler}/api/v1"
    theirs = [
        "overview",
        "jobs",
        *(f"namespaces/default/{r}" for r in ("jobs", "jobs/tune", "free")),
    ]
    for who, code in ((None, 401), ("forged", 401), (token, 403)):
        assert {status_of(f"{api}/{route}", who)[0] for route in theirs} == {code}
    own = eventually(
        lambda: (
            "held by" in (found := status_of(f"{api}/namespaces/lab/jobs/mine", token)[1]) and found
        )
    )
    assert "tune" not in own + status_of(f"{busy.scheduler}/metrics")[1]

    browser.get(busy.scheduler)
    browser.execute_script("sessionStorage.clear()")
    browser.refresh()
    assert "tune" not in shows(browser, "Sign in")
    for name, value in (("token", token), ("namespace", "lab\n")):
        browser.find_element("name", name).send_keys(value)
    assert "tune" not in shows(browser, "lab/mine")


def test_the_alerts_and_graphs_use_only_metrics_that_exist(busy):
    rules = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [rule["expr"] for rule in rules] + [panel["targets"][0]["expr"] for panel in panels]
    used = set(re.findall(r"gangline_\w+", " ".join(queries)))
    shown = status_of(f"{busy.scheduler}/metrics")[1]
    assert used <= set(re.findall(r"gangline_\w+", shown))
    assert 'gangline_queue_gpus{measure="guarantee",queue="vision"} 16.0' in shown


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
