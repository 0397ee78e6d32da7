"""How long people wait: for the commands, and for the dashboard at 5,000 nodes."""

import asyncio
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.arena import concurrently
from bench.results import Result
from gangline.dialects.jobs.job import JOB
from gangline.inputs.cluster import cluster_nodes
from gangline.kube.client import Client
from gangline.kube.credentials import Login
from gangline.sandbox.binaries import find_binaries
from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.support.browser import chromium
from tests.support.commands import eventually
from tests.support.manifests import job, queue

NODES, JOBS, QUEUES = 5000, 10_000, 6
GANGLINE = Path(sys.executable).with_name("gangline")
REDRAW = """
const done = arguments[0];
const headers = { "X-Gangline-Token": sessionStorage.getItem("token") };
const answer = fetch("api/v1/overview?limit=10", { headers }).then((response) => response.text());
const modules = ["dom", "pages/overview", "parts/map"].map((name) => import(`./static/${name}.js`));
Promise.all([...modules, answer])
  .then(([{ patch }, { overviewPage }, { paintMap }, text]) => {
    const began = performance.now();
    patch(document.getElementById("page"), overviewPage(JSON.parse(text)));
    paintMap();
    document.body.offsetHeight;
    done(performance.now() - began);
  });
"""


def run():
    seconds = _median(lambda: _command("--help"))
    yield Result("`gangline --help`", f"{seconds:.2f} s", "under 0.3 s", seconds < 0.3)
    with TemporaryDirectory() as path:
        folder = Folder(Path(path))
        with sandbox(folder, find_binaries(), Plan(cluster_nodes(NODES, None))) as record:
            asyncio.run(_submit(folder))
            yield from _measure(folder, record)


def _measure(folder, record):
    def fetch(route):
        headers = {"X-Gangline-Token": record.dashboard.partition("=")[2]}
        return urllib.request.urlopen(
            urllib.request.Request(record.scheduler + route, headers=headers)
        ).read()

    settled = b'gangline_gangs{phase="waiting"} 5000.0', b"gangline_reports_due 0.0"
    eventually(lambda: all(map(fetch("/metrics").__contains__, settled)), 900, pause=5)
    config, saved = f"--kubeconfig={folder.kubeconfig}", folder.path / "now.json"
    assert len(_command("jobs", config).splitlines()) == JOBS + 1
    seconds = _median(lambda: _command("jobs", config))
    yield Result("`jobs`, 10,000 jobs, from `serve`", f"{seconds:.2f} s", "under 2 s", seconds < 2)
    seconds = _median(lambda: _command("snapshot", saved, config), 1)
    yield Result("`snapshot`: reading the whole cluster", f"{seconds:.1f} s")
    seconds = _median(lambda: _command("jobs", "--from", saved), 1)
    yield Result("`jobs` from that snapshot", f"{seconds:.1f} s")
    finds = iter(range(9))  # Each is another question, so none is answered from the cache.
    answer = _median(lambda: fetch(f"/api/v1/overview?find={next(finds)}"))
    with chromium() as browser:
        browser.get(record.dashboard)
        eventually(lambda: browser.find_elements("id", "map"))
        drawn = statistics.median(browser.execute_async_script(REDRAW) for _ in range(5))
    yield Result("The dashboard", f"{answer:.2f} s to answer, {drawn:.0f} ms to draw")


async def _submit(folder):
    limit = {"gangline.dev/time-limit": "9h"}
    async with Client(Login(folder.kubeconfig).load) as client:
        for number in range(QUEUES):
            await client.post("/apis/gangline.dev/v1/queues", queue(f"team-{number}"))
        jobs = (job(f"job-{n}", 1, 8, "9h", limit, queue=f"team-{n % QUEUES}") for n in range(JOBS))
        await concurrently((client.post(JOB.path("default"), each) for each in jobs), 16)


def _command(*arguments):
    return subprocess.run([GANGLINE, *arguments], capture_output=True, check=True).stdout


def _median(work, times=5):
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def estimates():
    """1,000 full nodes and 2,000 waiting jobs, none with a time limit."""
    with TemporaryDirectory() as path:
        folder = Folder(Path(path))
        with sandbox(folder, find_binaries(), Plan(cluster_nodes(1000, None))) as record:

            def shows(line):
                return line in urllib.request.urlopen(f"{record.scheduler}/metrics").read()

            asyncio.run(_submit_unlimited(folder))
            eventually(lambda: shows(b'gangline_gangs{phase="waiting"} 2000.0'), 900, pause=1)
            began = time.perf_counter()
            eventually(lambda: shows(b"gangline_forecast_gangs 2000.0"), 900, pause=1)
            seconds = time.perf_counter() - began
            yield Result("2,000 estimates", f"{seconds:.1f} s", "under 30 s", seconds < 30)
            why = "why", "job-2990", f"--kubeconfig={folder.kubeconfig}"
            assert b"it will start between" in _command(*why)
            seconds = _median(lambda: _command(*why))
            yield Result("`why` for one of the last", f"{seconds:.2f} s", "under 2 s", seconds < 2)


async def _submit_unlimited(folder):
    async with Client(Login(folder.kubeconfig).load) as client:
        jobs = (job(f"job-{n}", 1, 8, "9h") for n in range(3000))
        await concurrently((client.post(JOB.path("default"), each) for each in jobs), 16)
