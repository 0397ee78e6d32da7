"""The dashboard's pages in a real browser, on prepared clusters behind `serve`'s real site."""

import dataclasses
import itertools
import json
import math
import re
import time
import urllib.error
import urllib.request
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from selenium.webdriver import Keys

from gangline.dialects.core.objects import timestamp
from gangline.model.facts import Pod, PodGone
from gangline.model.story import Story
from gangline.records import history
from gangline.records.snapshot import Snapshot
from gangline.views.overview import Missed
from tests.support import claims, showcase
from tests.support.browser import click, errors_of, hurry, set_scheme, set_width, shows, text_of
from tests.support.commands import eventually
from tests.support.jobs import pytorch_job
from tests.support.manifests import GPU, container, job, queue
from tests.support.prepared import A100, H100, KEY, lone_job, machine, prepared_site, view_of
from tests.support.showcase import HOUR, LONG_NAME, LONG_NAMESPACE, LONG_NODE, LONG_QUEUE, MARKUP

PHONE, DESK = 390, 1280
# Each page, with words that the one before it lacks.
PAGES = {
    f"node={LONG_NODE}": "Rack",
    "view=jobs": "Running",
    "view=nodes": "GPUs by model",
    "view=queues": "against the guarantee",
    f"queue={LONG_QUEUE}": "Guarantees and caps",
    f"namespace={LONG_NAMESPACE}&job={LONG_NAME}": "Where it stands",
    "view=usage": "GPU-hours",
}
# The text that sticks out of its cell or tile, or of the screen. A `.cut` hides what it cuts.
OVERFLOWING = """
const boxes = [...document.querySelectorAll("td, .tile, .panel, header")];
const spills = (box) => box.scrollWidth > box.clientWidth + 1 && !box.querySelector(".fill");
const isOff = (box) => box.getBoundingClientRect().right > innerWidth;
return boxes.filter((box) => spills(box) || isOff(box)).map((box) => box.innerText);
"""
BOXES = """
return [...document.querySelectorAll(arguments[0])].map((each) => each.getBoundingClientRect());
"""
COLOURS = """
const all = [...document.querySelectorAll(arguments[0])];
return all.map((each) => getComputedStyle(each)[arguments[1]].match(/[0-9]+/g).map(Number));
"""


@pytest.fixture(scope="module")
def site():
    with prepared_site() as site:
        yield site


@pytest.fixture(scope="module")
def awkward():
    return showcase.awkward()


@pytest.fixture(scope="module")
def large():
    return showcase.large()


@pytest.fixture
def visit(site, browser):
    def visit(view, address="", width=DESK):
        site.shown = view
        set_width(browser, width)
        if browser.current_url.startswith(site.url):  # Loading the scripts again is slow.
            go(browser, f"key={KEY}&{address}")
        else:
            browser.get(f"{site.url}/#key={KEY}&{address}")
        shows(browser, "Updated", "#status")

    errors_of(browser)
    yield visit
    assert not [error for error in errors_of(browser) if "Failed to load resource" not in error]


def answer(site, route):
    request = urllib.request.Request(f"{site.url}/api/v1/{route}", None, {"X-Gangline-Token": KEY})
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def rows(browser, table):
    """Each row's cells, by their columns' titles."""
    script = """
    return [...document.querySelectorAll(`${arguments[0]} tbody tr`)].map((row) =>
      Object.fromEntries([...row.cells].map((cell) => [cell.dataset.label, cell.innerText])));
    """
    return browser.execute_script(script, table)


def column(browser, table, title):
    return [row[title] for row in rows(browser, table)]


def go(browser, address):
    script = """
    document.activeElement.blur();
    addEventListener("hashchange", () => arguments[1](), { once: true });
    location.hash = arguments[0];
    """
    browser.execute_async_script(script, address)


def focused(browser):
    return browser.switch_to.active_element.text


def test_cards_that_are_out_of_service_are_marked_and_not_free(visit, browser, awkward):
    visit(awkward)
    assert re.search(r"Free\s+6\n.*Out of service\s+26\n", text_of(browser, "#tiles"), re.S)
    for entry in ("6 free", "8 draining", "8 cordoned", "2 failed", "8 not ready", "8 idle"):
        assert entry in text_of(browser, "#legend")
    click(browser, "#closed a[href*=not-ready]")
    shows(browser, "1 found among 15")
    (dead,) = rows(browser, "#nodes")
    assert (dead["Node"], dead["State"], dead["GPUs"]) == ("h100-dead", "not ready", "8 not ready")


def test_idle_jobs_get_a_tile_and_a_panel(visit, browser, awkward):
    visit(awkward)
    assert re.search(r"audio/notebook\s+audio\s+8\s+2h\s+16", text_of(browser, "#idle"))
    assert re.search(r"88 of 120.*16 GPU-hours wasted", text_of(browser, "#tiles"), re.S)


def test_a_shadow_says_what_it_is_and_what_it_would_have_started(visit, browser, site, monkeypatch):
    monkeypatch.setattr(site, "misses", [Missed("lab", "stuck", 8, 0, 90)])
    visit(view_of(machine("n"), foreign=True))
    assert "Another scheduler runs this cluster" in text_of(browser)
    assert re.search(r"lab/stuck\s+8\s+1m30s, and it still waits", text_of(browser, "#missed"))


def test_a_page_updates_around_selected_text_and_its_links_still_work(visit, browser, site):
    visit(view_of(machine("n"), lone_job("lab/a", "default", on="n")), "namespace=lab&job=a")
    browser.execute_script("getSelection().selectAllChildren(document.querySelector('h1'))")
    ended = lone_job("lab/a", "default", on="n", ran=60, exit_code=7)
    site.shown = view_of(machine("n"), ended)
    assert "exit code 7" in shows(browser, "failed", "#tiles")
    assert browser.execute_script("return getSelection().toString()") == "lab/a"
    click(browser, "#pods a")
    shows(browser, "No job runs here")


def test_jobs_of_one_name_and_two_kinds_have_a_page_each(visit, browser):
    namesakes = job("same", 1, 1), pytorch_job("same", 1, 1)
    for each in namesakes:
        each["metadata"]["namespace"] = "lab"
    view = view_of(machine("n"), *namesakes)
    for kind in ("Job", "PyTorchJob"):
        visit(view, "view=jobs")
        click(browser, f"#waiting a[href*='kind={kind}&']")
        shows(browser, "Why it waits")
        assert re.search(rf"lab/same\s*{kind}\b", text_of(browser))


def test_the_focus_and_selection_follow_a_row_that_moves(visit, browser, site):
    def line(first, second):
        jobs = (lone_job(f"lab/{n}", "default", ago=ago) for n, ago in ((first, 90), (second, 60)))
        return view_of(machine("n", gpus=1), *jobs)

    visit(line("a", "b"), "view=jobs")
    link = browser.find_element("css selector", "#waiting a[href$='job=b']")
    browser.execute_script(
        "arguments[0].focus(); getSelection().selectAllChildren(arguments[0])", link
    )
    site.shown = line("b", "a")
    hurry(browser)
    eventually(lambda: column(browser, "#waiting", "Job") == ["lab/b", "lab/a"])
    assert focused(browser) == browser.execute_script("return `${getSelection()}`") == "lab/b"
    site.shown = view_of(machine("n"), lone_job("lab/b", "default", on="n"))
    hurry(browser)
    shows(browser, "lab/b", "#running")
    assert focused(browser) == "lab/b"


def test_a_job_opens_at_its_top_and_back_returns_to_its_link(visit, browser, awkward):
    visit(awkward, width=PHONE)
    link = browser.find_element("css selector", "#ended a")
    name = link.text
    script = "arguments[0].focus(); return scrollY"
    assert (place := browser.execute_script(script, link)) > 2000
    link.send_keys(Keys.ENTER)
    shows(browser, name, "h1")
    assert browser.execute_script("return scrollY") == 0
    browser.back()
    shows(browser, "Timeline")
    assert (browser.execute_script("return scrollY"), focused(browser)) == (place, name)


@pytest.mark.parametrize("width", [DESK, PHONE])
def test_long_names_overflow_no_page_and_stay_text(visit, browser, awkward, width):
    visit(awkward, width=width)
    assert MARKUP in text_of(browser, "#running")
    assert min(box["width"] for box in browser.execute_script(BOXES, "#timeline .track")) > 300
    assert "ation7" in text_of(browser, "#timeline a[href$=ablation7]")
    assert not browser.execute_script(OVERFLOWING)
    for address, words in PAGES.items():
        go(browser, address)
        shows(browser, words)
        assert not browser.execute_script(OVERFLOWING), address
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert not browser.find_elements("css selector", "img")


def test_on_a_phone_figures_and_reasons_are_whole_and_a_tap_opens_a_node(visit, browser):
    nodes = [machine(f"n{number}") for number in range(25)]
    jobs = lone_job("lab/a", "vision", on="n0"), lone_job("lab/huge", "vision", 64)
    visit(view_of(*nodes, queue("vision", guarantee={GPU: 200}), *jobs), width=PHONE)
    assert column(browser, "#queues", "Guarantee") == ["200"]
    assert "can never fit" in column(browser, "#waiting", "Reason")[0]
    assert not browser.execute_script(OVERFLOWING)
    (box,) = browser.execute_script(BOXES, "#map")
    finger = {"x": box["x"] + 5, "y": box["y"] + 25}
    for kind, points in (("touchStart", [finger]), ("touchEnd", [])):
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    shows(browser, "lab/a", "#jobs")
    assert text_of(browser, "h1") == "n0"


def test_at_500_nodes_each_list_is_within_reach_and_the_line_is_in_order(visit, browser, large):
    visit(large)
    assert browser.execute_script("return document.body.offsetHeight") < 4000
    assert column(browser, "#waiting", "#") == [str(place) for place in range(1, 11)]
    assert all(each[0].isdigit() for each in column(browser, "#waiting", "Starts in"))
    click(browser, "#waiting-panel [data-key=Last]")
    shows(browser, "61 to 61 of 61")
    # It was submitted first, and is first in its own queue, but that queue is at its cap.
    (last,) = rows(browser, "#waiting")
    assert (last["#"], last["Job"], last["Starts in"][:2]) == ("61", "lab/first", "7h")
    go(browser, "view=nodes&page=20")
    shows(browser, "476 to 500 of 500")
    assert column(browser, "#nodes", "Node")[-1] == "h100-499"


def test_estimates_show_their_ranges(visit, browser, site, awkward):
    visit(awkward)
    spans = r"\w+\s+\(\w+ to \w+\)"
    assert re.fullmatch(spans, column(browser, "#waiting", "Starts in")[0])
    assert re.fullmatch(spans, column(browser, "#running", "Likely to end in")[1])
    assert re.search(rf"ends in {spans}.*starts in {spans}", text_of(browser, "#timeline"), re.S)
    band, bar = browser.execute_script(BOXES, "#timeline [data-key$=fold-1] :is(.range, .planned)")
    assert band["left"] < bar["left"] < band["right"]
    assert band["height"] > bar["height"]
    assert not browser.find_elements("css selector", "#timeline .planned.endless")
    click(browser, "#waiting a")
    assert re.search(r"in \w+\s+Probably \w+ to \w+", shows(browser, "Should start", "#tiles"))


def test_queues_show_bounds_by_model_and_nodes_show_their_jobs(visit, browser, awkward):
    visit(awkward)
    queues = {row["Queue"]: row for row in rows(browser, "#queues")}
    assert "unused" in queues
    assert f"8 {H100} GPUs" in queues["serving"]["Guarantee"]
    assert queues["serving"]["Cap"] == f"16 {H100} GPUs"
    assert re.search(rf"{H100}\s+13\s+104\s+80 used\s+6 free", text_of(browser, "#models"))
    click(browser, f"#queues a[href$={LONG_QUEUE}]")
    shows(browser, "The highest priority that it allows is 100.", "#rules")
    assert column(browser, "#limits", "Cap") == ["8 GPUs"]
    assert column(browser, "#running", "Job") == [f"{LONG_NAMESPACE}/{LONG_NAME}"]
    go(browser, "node=h100-1")
    shows(browser, "bio/train", "#jobs")
    assert column(browser, "#jobs", "GPUs here") == ["8"]
    go(browser, "node=gone")
    shows(browser, "There is no node gone.")


def test_a_search_minds_no_case_and_every_match_can_be_reached(visit, browser, awkward):
    visit(awkward, "ended=2")
    browser.find_element("id", "find").send_keys("LAB/")
    shows(browser, "None matches", "#running")
    seen = column(browser, "#ended", "Job")
    for first in (11, 21, 31, 41):
        browser.find_element("css selector", "#ended-panel [data-key=Next]").send_keys(Keys.ENTER)
        shows(browser, f"{first} to", "#ended-panel .pager")
        seen += column(browser, "#ended", "Job")
    assert (len(set(seen)), seen[-1], focused(browser)) == (41, "lab/crash", "Next")
    browser.refresh()
    shows(browser, "lab/crash", "#ended")
    assert browser.find_element("id", "find").get_property("value") == "LAB/"


def test_the_api_pages_lists_and_refuses_what_is_no_page(site, awkward):
    site.shown = awkward
    found = answer(site, "namespaces/lab/job-lists?find=TUNE+bio&limit=4&ended=99")
    extent = {"page": 3, "pages": 3, "first": 9, "matches": 10, "total": 41}
    assert found["extents"]["ended"] == extent
    assert [row["job"]["name"] for row in found["jobs"]["ended"]] == ["tune-5", "tune-1"]
    whole = answer(site, "overview")
    assert (len(whole["jobs"]["ended"]), whole["counts"]["ended"]) == (20, 41)
    assert {len(node) for rack in whole["racks"] for node in rack["nodes"]} == {4}
    bad = ["nodes?page=0", "queues?limit=1001", "overview?ended=x", f"job-lists?limit={'9' * 5000}"]
    for route in (*bad, "use-over-time?by=colour", "use-over-time?period=1s"):
        code, message = answer(site, route)
        assert code == 400
        assert "must be" in message
    assert answer(site, "queues/none") == (404, "there is no queue none")


def test_it_says_when_it_is_out_of_date_and_recovers(visit, browser, site, awkward, monkeypatch):
    visit(awkward)
    with site.paused():
        hurry(browser)
        browser.execute_script("const real = Date.now; Date.now = () => real() + 40_000")
        assert "This page is out of date" in shows(browser, "has not answered", "#warning")
        assert "Updated" not in text_of(browser)
    shows(browser, "Updated", "#status")
    monkeypatch.setattr(site, "ready", False)
    go(browser, "view=queues")
    assert "Timeline" not in shows(browser, "waiting for the API server")
    monkeypatch.undo()
    hurry(browser)
    assert "not loaded" not in shows(browser, "against the guarantee")


def test_each_of_many_queues_has_its_own_colour_and_a_place_in_the_legend(visit, browser):
    names = [f"team-{number}" for number in range(20)]
    jobs = (lone_job(f"lab/{name}", name, on=name) for name in names)
    visit(view_of(*map(machine, names), *map(queue, names), *jobs))
    assert sorted(text_of(browser, "#legend").split()) == sorted(names)
    colours = browser.execute_script(COLOURS, "#legend .dot", "backgroundColor")
    assert min(itertools.starmap(math.dist, itertools.combinations(colours[:12], 2))) > 50
    assert len(set(map(tuple, colours))) == 20


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_and_the_map_has_the_legends_colours(visit, browser, awkward, scheme):
    def luminance(colour):
        weighted = zip((0.2126, 0.7152, 0.0722), colour, strict=False)
        return sum(weight * (part / 255) ** 2.2 for weight, part in weighted)

    set_scheme(browser, scheme)
    visit(awkward)
    ground = luminance(browser.execute_script(COLOURS, "#map-panel", "backgroundColor")[0])
    assert (ground > 0.5) == (scheme == "light")
    for colour in browser.execute_script(COLOURS, "td, th, a, .dim, .succeeded", "color"):
        dark, light = sorted((ground, luminance(colour)))
        assert (light + 0.05) / (dark + 0.05) >= 4.5
    script = """
    const map = document.getElementById("map");
    const { data } = map.getContext("2d").getImageData(0, 0, map.width, map.height);
    return new Uint32Array(data.buffer).filter((pixel) => pixel === arguments[0]).length;
    """
    (bio,) = browser.execute_script(COLOURS, "#legend a[href$=bio] .dot", "backgroundColor")
    assert browser.execute_script(script, int.from_bytes([*bio, 255], "little")) == 8 * 22**2


def test_times_are_local_and_one_of_a_thing_is_singular(visit, browser):
    zone = "Asia/Kathmandu"
    browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": zone})
    jobs = lone_job("lab/a", "default", 1, on="n", limit="2h"), lone_job("lab/b", "default")
    visit(view := view_of(machine("n"), *jobs), "namespace=lab&job=a")
    ends = datetime.fromtimestamp(min(each.ends for each in view.standings), ZoneInfo(zone))
    for part in ("#tiles", "#answer"):
        assert f"{ends:%H:%M}" in text_of(browser, part)
    assert "UTC" not in text_of(browser)
    assert "1 pod, 1 GPU\n" in text_of(browser, "#tiles")
    go(browser, "namespace=lab")
    shows(browser, "Jobs in lab")
    (waiting,) = rows(browser, "#waiting")
    assert (waiting["Waited"], waiting["Starts in"]) == ("1h", "59m")
    assert browser.find_element("id", "find").is_displayed()
    browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": ""})


def test_without_a_history_usage_counts_the_pods_that_are_left(visit, browser):
    ended = lone_job("lab/a", "bio", on="n", ago=12 * HOUR, ran=3 * HOUR, user="ann")
    view = view_of(machine("n"), queue("bio"), ended, lone_job("lab/b", "default", 2, on="n"))
    visit(view, "view=usage")
    assert re.search(r"bio\s+24\s+92%\s+1\s+default\s+2\s", text_of(browser, "#usage"))
    assert "has no history" in text_of(browser, "#usage")
    (plot,), blocks = (browser.execute_script(BOXES, each) for each in (".plot", ".column span"))
    assert max(block["height"] for block in blocks) == pytest.approx(plot["height"], abs=1)
    assert blocks[0]["left"] == pytest.approx(plot["left"] + plot["width"] / 2, abs=15)
    click(browser, "button[value=user]")
    assert re.search(r"ann\s+24\s", shows(browser, "By user", "#usage"))


def test_with_a_history_usage_counts_deleted_pods_and_marks_the_gaps(browser, tmp_path):
    now = int(time.time())
    start = now - 3 * HOUR
    running = view_of(machine("n"), lone_job("lab/a", "default", on="n", ago=3 * HOUR)).records
    gone = [PodGone(each.uid) for each in running if isinstance(each, Pod)]
    changes = {start + 2 * HOUR: gone}
    lines = [history.next_line(at, changes.get(at, ())) for at in range(start, now + 1, 60)]
    first = history.first_line(Snapshot(start, running), follows_on=False)
    (tmp_path / history.file_name(start)).write_bytes(b"".join([first, *lines]))
    with prepared_site(tmp_path) as site:
        browser.get(f"{site.url}/#key={KEY}&view=usage")
        assert re.search(r"default\s+16\s+100%", shows(browser, "were not recorded", "#usage"))
        (plot,), (gap,) = (browser.execute_script(BOXES, each) for each in (".plot", ".gap"))
        assert gap["width"] / plot["width"] == pytest.approx(21 / 24, abs=0.01)
        assert answer(site, "namespaces/other/use-over-time")["series"] == []
        browser.get("about:blank")


def test_slices_are_parts_of_cards_and_a_parent_queue_has_its_childrens_jobs(visit, browser):
    sliced = machine("n", gpus=8)
    sliced["metadata"]["labels"] |= {
        "nvidia.com/gpu.count": "2",
        "nvidia.com/gpu.replicas": "4",
        "nvidia.com/gpu.sharing-strategy": "time-slicing",
    }
    jobs = (lone_job(f"lab/{name}-{n}", name, 1, on="n") for name in "ab" for n in range(3))
    tree = queue("all"), queue("a", parent="all"), queue("b", parent="all")
    visit(view_of(sliced, *tree, *jobs))
    assert "2 of 2" in text_of(browser, "#tiles")
    assert text_of(browser, "#legend").split() == ["a", "b"]
    go(browser, "node=n")
    shows(browser, "2 of 8 slices of 1/4 free", "#cards")
    assert set(column(browser, "#jobs", "GPUs here")) == {"0.25"}
    go(browser, "queue=all")
    shows(browser, "Queues below it")
    assert column(browser, "#queues", "Used") == ["0.75", "0.75"]
    assert len(rows(browser, "#running")) == 6


def test_mig_instances_and_claimed_devices_are_counted_as_cards(visit, browser):
    small = "nvidia.com/mig-1g.10gb"
    mig, dra = machine("mig", model=A100, gpus=1, resources={small: 7}), machine("dra", gpus=0)
    mig["metadata"]["labels"]["nvidia.com/gpu.count"] = "2"
    parts = (claims.device(f"m{n}", profile="3g.40gb", parentUUID="card") for n in range(2))
    devices = claims.device_slice("dra", claims.device("whole"), *parts)
    slim = lone_job("lab/slim", "default", 0, on="mig")
    slim["spec"]["containers"] = [container(requests={small: 2})]
    claimant = lone_job("lab/claimant", "default", 0, on="dra")
    claimant["spec"] |= claims.claiming(claim="gpu")
    claim = claims.resource_claim("gpu") | {"status": claims.allocated("dra", "whole")}
    claim["metadata"]["namespace"] = "lab"
    view = view_of(mig, dra, claims.device_class("gpus"), devices, claim, slim, claimant)
    visit(view, "view=nodes")
    assert [(row["Jobs"], row["GPUs"]) for row in rows(browser, "#nodes")] == [
        ("1", "1 used, 1 free; 2 of 2 slices of 3g.40gb free"),
        ("1", "1 used, 1 free; 5 of 7 slices of 1g.10gb free"),
    ]
    go(browser, "node=dra")
    shows(browser, "lab/claimant", "#jobs")
    assert column(browser, "#jobs", "GPUs here") == ["1"]


def test_a_jobs_page_warns_of_a_drain_and_then_tells_of_it(visit, browser):
    closing = machine("n")
    closing["metadata"]["annotations"] = {"gangline.dev/drain-by": timestamp(time.time() + HOUR)}
    view = view_of(closing, lone_job("lab/a", "default", on="n", limit="9h"))
    ((key, started),) = ((each.gang.key, each.started) for each in view.standings)
    story = Story(key, timestamp(started), pods=1, gpus=8, started=started)
    story = story.followed_by(timestamp(started), "Started", "it started with 1 pod on n")
    story = story.followed_by(timestamp(view.now), "WillBeDrained", str(view.engine.risk(key)))
    visit(dataclasses.replace(view, stories={key: story}), "namespace=lab&job=a")
    assert "Beware: node n is being drained" in text_of(browser, "#answer")
    assert re.search(r"Will be drained .*\nnode n is being drained", text_of(browser, "#story"))
    story = story.stopped_by(timestamp(view.now), "Drained", "node n was drained")
    again = view_of(closing, lone_job("lab/a", "default", limit="9h"))
    visit(dataclasses.replace(again, stories={key: story}), "view=jobs")
    assert re.search(r"Drained \w+ ago: node n was drained", shows(browser, "lab/a", "#waiting"))
    click(browser, "#waiting a")
    assert "It was drained at" in shows(browser, "Why it waits")


def test_a_standby_comes_to_have_estimates_for_a_line_too_long_for_one_answer(
    site, large, monkeypatch
):
    def estimated():
        return answer(site, "job-lists?limit=1&waiting=61")["jobs"]["waiting"][0]["job"]["estimate"]

    monkeypatch.setattr("gangline.views.view._MOST_WORK_FOR_A_LIST", 0)
    monkeypatch.setattr("gangline.web.oracle._QUICK_SECONDS", 0)
    site.shown = dataclasses.replace(large)  # A copy, without the forecasts that were worked out.
    assert not estimated()
    monkeypatch.setattr(site, "stands_by", True)
    assert eventually(estimated)["basis"] == "time limits"
