"""Nothing that the API server accepts may end `serve`, make it fail on an object, or hold it up."""

import math
import os
import re
import sys
import time
from collections import Counter
from itertools import count

import pytest
import urllib3

from gangline.dialects.native.server_address import KEY_VARIABLE
from gangline.sandbox.folder import Folder
from tests.fuzz import timed_serve
from tests.fuzz.damage import encoded
from tests.fuzz.fuzzer import WORK, Fuzzer
from tests.fuzz.live import BYSTANDERS, SERVED, Live, api_server
from tests.fuzz.vocabulary import NAMES, SCHEDULERS
from tests.support.cluster import Serve, scheduled
from tests.support.commands import eventually
from tests.support.manifests import node, pod, priority_class, queue

OBJECTS = int(os.environ.get("GANGLINE_TEST_FUZZ_OBJECTS", "400"))
SEED = int(os.environ.get("GANGLINE_TEST_FUZZ_SEED", "1"))
# Now and then one of these objects has the API server itself run out of memory. So a long run is
# made of rounds, each with a seed and an API server of its own.
_OBJECTS_PER_ROUND = min(OBJECTS, 5000)
_SEEDS = range(SEED, SEED + math.ceil(OBJECTS / _OBJECTS_PER_ROUND))
_KEY = "fuzz"
_FUZZERS = 6
_STEPS_PER_BYSTANDER = 25
_BYSTANDERS_PER_LOOK = 12
_ALARMS = re.compile(r"(?s)(Traceback|starting over|drift in books|will not survive).{0,6000}")


class Onlooker:
    """Checks on `serve` as a user of another namespace and an operator would."""

    def __init__(self, cluster, serve):
        self._cluster, self._serve, self._numbers = cluster, serve, count()
        self._log = serve.log.open()
        self.slices = []
        apart = node("apart", taints=[{"key": BYSTANDERS, "effect": "NoSchedule"}])
        apart["metadata"]["labels"] = {}  # With no labels, no pod's anti-affinity reaches here.
        cluster.create(apart, queue(BYSTANDERS), priority_class(BYSTANDERS, 10**9))

    def see_a_bystander_bound(self):
        own = pod(
            f"bystander-{next(self._numbers)}",
            labels={"gangline.dev/queue": BYSTANDERS},
            priorityClassName=BYSTANDERS,
            tolerations=[{"key": BYSTANDERS, "operator": "Exists"}],
        )
        self._cluster.call("POST", self._cluster.path(own), own)
        deadline = time.monotonic() + 120
        while "nodeName" not in (found := self._cluster.get(own))["spec"]:
            self.read_the_log()
            assert time.monotonic() < deadline, f"a bystander waits: {scheduled(found)}"
            time.sleep(0.05)
        self._cluster.delete(own)
        self.read_the_log()

    def read_the_log(self):
        news = self._log.read()
        assert not (alarm := _ALARMS.search(news)), alarm[0]
        assert self._serve.process.poll() is None, news[-6000:]
        found = re.findall(rf"{timed_serve.RECORD} ([0-9.]+) s(.*)", news)
        self.slices += [(float(seconds), where) for seconds, where in found]

    def ask_questions(self, chance, job):
        home = f"namespaces/{chance.choice(WORK)}"
        routes = "overview", "jobs", f"{home}/jobs/{chance.choice(NAMES)}", f"{home}/free"
        for route, body in (*((each, None) for each in routes), (f"{home}/preview", encoded(job))):
            response = urllib3.request(
                "POST" if body else "GET",
                f"http://{self._serve.address}/api/v1/{route}",
                body=body,
                headers={"Authorization": f"Bearer {_KEY}"},
                timeout=300,
            )
            self.read_the_log()
            is_reloading = b"waiting for the API server" in response.data[:100]
            assert response.status < 500 or is_reloading, (route, response.data)
        assert self._serve.fetch("/healthz")
        assert not self.total("internal_errors") + self.total("report_errors")

    def total(self, metric):
        found = re.findall(rf"(?m)^gangline_{metric}_total\S* (\S+)", self._serve.fetch("/metrics"))
        return int(sum(map(float, found)))


@pytest.fixture
def cluster(binaries, tmp_path):
    with api_server(Folder(tmp_path / "cluster"), binaries) as cluster:
        yield cluster


@pytest.fixture
def serve(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, _KEY)
    monkeypatch.setattr("tests.support.cluster.GANGLINE", [sys.executable, timed_serve.__file__])
    flags = [f"--scheduler-name={name}" for name in SCHEDULERS]
    flags += ["--recount-interval=30s", "--repair-deadline=3s", f"--history={tmp_path}/history"]
    serve = Serve(cluster.folder.kubeconfig, tmp_path / "serve.log", *flags)
    try:
        eventually(lambda: serve.fetch("/readyz"), 300)
        yield serve
    finally:
        serve.kill()


def take_steps(fuzzer):
    fuzzer.remove_giants()
    for _ in range(_STEPS_PER_BYSTANDER):
        fuzzer.step()


@pytest.mark.slow
@pytest.mark.timeout(400 + _OBJECTS_PER_ROUND)
@pytest.mark.parametrize("seed", _SEEDS)
def test_no_object_ends_serve_or_holds_it_up(cluster, serve, seed):
    onlooker, api, began = Onlooker(cluster, serve), Live(cluster), time.monotonic()
    fuzzers = [Fuzzer(seed, api, 0.1, number, _FUZZERS) for number in range(_FUZZERS)]
    cluster.each(Fuzzer.furnish, fuzzers)
    for turn in count(1):
        cluster.each(take_steps, fuzzers)
        onlooker.see_a_bystander_bound()
        accepted, edited, refused = (
            sum((getattr(each, name) for each in fuzzers), Counter())
            for name in ("accepted", "edited", "refused")
        )
        assert not api.webhook_failures
        is_over = accepted.total() >= _OBJECTS_PER_ROUND
        if is_over or turn % _BYSTANDERS_PER_LOOK == 0:
            onlooker.ask_questions(fuzzers[0].chance, fuzzers[0].damaged_job())
            api.collect_garbage()
            print(
                f"{time.monotonic() - began:.0f} s: {accepted.total()} objects and "
                f"{edited.total()} edits accepted, {refused.total()} refused; "
                f"{onlooker.total('binds') - turn} binds, {onlooker.total('stops')} stops; "
                f"{turn} bystanders; longest slice {max(onlooker.slices)[0]} s"
            )
        if is_over:
            break
    assert set(accepted) == SERVED
    assert onlooker.total("binds") > turn and onlooker.total("reports")
    assert not [each for each in onlooker.slices if each[0] > 1]
