"""Every command, the API and the metrics count a cluster in trouble alike."""

import json
import math
import time
import urllib.request
from collections import Counter
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gangline.dialects.core.objects import timestamp
from gangline.sandbox.folder import Folder
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.manifests import GPU, container, node, pod

pytestmark = pytest.mark.slow

CLUSTER = Path(__file__).parents[1] / "cases" / "daily-use" / "mixed-200.yaml"
H100, A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB"
# Of the 21 used, one is a card's worth of time slices, and one a card's worth of MIG instances.
CARDS = {"used": 21, "free": 144, "draining": 6, "cordoned": 16, "failed": 5, "not-ready": 8}
SLICES = {"1/4": (64, 52), "1g.10gb": (64, 56), "3g.40gb": (16, 14)}


def on(name, host, resource, amount, **fields):
    containers = [container(requests={resource: amount})]
    return pod(name, containers=containers, nodeSelector={"kubernetes.io/hostname": host}, **fields)


PODS = (
    on("train-0", "h100-00", GPU, 8),
    on("train-1", "h100-01", GPU, 8),
    on("beside-failed", "h100-02", GPU, 1),
    on("draining", "h100-04", GPU, 2),
    on("small-mig", "mig-0", "nvidia.com/mig-1g.10gb", 4),
    on("large-mig", "mig-0", "nvidia.com/mig-3g.40gb", 1),
    on("time-sliced", "sliced-0", GPU, 4, annotations={"gangline.dev/gpu-slices": "true"}),
)


class Troubled:
    """The sandbox, with pods running, and with cards and nodes out of service."""

    def __init__(self, path, started):
        self.started, self.cluster = started, Cluster(Folder(path))
        self.connection = f"--kubeconfig={self.cluster.folder.kubeconfig}"
        self.cluster.create(*PODS)
        self.cluster.await_bound(*(each["metadata"]["name"] for each in PODS))
        self.all_ran_from = math.ceil(time.time()) + 1
        eventually(lambda: time.time() > self.all_ran_from + 1)
        self._annotate("h100-02", "fake-failed-gpus", "6,7")
        self._annotate("mig-1", "fake-failed-gpus", "0")
        self._annotate("sliced-1", "fake-failed-gpus", "0,1")
        self._annotate("h100-03", "fake-fail", "true")
        for name in ("a100-0", "a100-1"):
            self.cluster.patch(node(name), {"spec": {"unschedulable": True}})
        assert gangline("drain", "h100-04", "--by", "6h", self.connection).returncode == 0

    def _annotate(self, name, key, value):
        self.cluster.patch(
            node(name), {"metadata": {"annotations": {f"gangline.dev/{key}": value}}}
        )

    def ask(self, *arguments):
        return gangline_json(*arguments, self.connection)

    def get(self, path):
        key = self.started["dashboard"].rpartition("=")[2]
        headers = {"Authorization": f"Bearer {key}"}
        request = urllib.request.Request(self.started["scheduler"] + path, headers=headers)
        with urllib.request.urlopen(request) as response:
            return response.read().decode()

    def metric(self, name, by, **only):
        families = text_string_to_metric_families(self.get("/metrics"))
        found = Counter()
        for sample in (s for family in families if family.name == name for s in family.samples):
            if sample.labels.items() >= only.items():
                found[sample.labels[by]] += sample.value
        return found


@pytest.fixture(scope="module")
def site(binaries, tmp_path_factory):
    path = tmp_path_factory.mktemp("sandbox")
    started = gangline_json("sandbox", "up", "--instant", "--dir", path, "--cluster", CLUSTER)
    try:
        site = Troubled(path, started)
        eventually(lambda: site.metric("gangline_gpus", "state") == CARDS, pause=0.3)
        yield site
    finally:
        gangline("sandbox", "down", "--dir", path)


def added(counts):
    return sum(map(Counter, counts), Counter())


def test_every_view_has_the_same_cards_in_the_same_states(site):
    nodes, models = site.ask("nodes"), site.ask("free")["models"]
    served = json.loads(site.get("/api/v1/namespaces/default/free"))["models"]
    views = {
        "nodes": added(each["cards"] for each in nodes["nodes"]),
        "the totals of nodes": +Counter(nodes["cards"]),
        "top": +Counter(site.ask("top")["cards"]),
        "free": added(each["cards"] for each in models),
        "the API's overview": +Counter(json.loads(site.get("/api/v1/overview"))["cards"]),
        "the API's free": added(each["cards"] for each in served),
        "metrics": site.metric("gangline_gpus", "state"),
    }
    assert views == dict.fromkeys(views, CARDS)
    assert site.started["gpus"] == sum(CARDS.values()) == 200
    by_model = {each["model"]: each["gpus"] for each in models}
    assert by_model == site.metric("gangline_gpus", "model") == {H100: 96, A100: 104}

    states = {each["name"]: each["state"] for each in nodes["nodes"]}
    troubled = [states[name] for name in ("h100-03", "h100-04", "a100-0")]
    assert troubled == ["not-ready", "draining", "cordoned"]
    assert site.metric("gangline_gpu_nodes", "state") == Counter(states.values())


def test_all_that_is_called_free_could_start(site):
    a100, h100 = site.ask("free")["models"]
    assert h100["sizes"][-1] == {"pods": h100["free"], "gpus": 1}
    assert a100["sizes"][-1] == {"pods": 56, "gpus": 1}
    assert {s["profile"]: (s["total"], s["free"]) for s in a100["slices"]} == SLICES
    assert all(each["pods"] == each["free"] for each in a100["slices"])
    free = site.metric("gangline_gpu_slices", "profile", measure="free")
    assert free == {profile: n for profile, (_, n) in SLICES.items()}


def test_queues_and_usage_count_slices_as_parts_of_cards(site):
    in_use = pytest.approx(CARDS["used"], abs=0.01)  # A seventh is kept in whole thousandths.
    (default,) = site.ask("queues")["queues"]
    assert default["used"][GPU] == in_use
    assert site.metric("gangline_queue_gpus", "measure")["used"] == in_use
    since, until = timestamp(site.all_ran_from), timestamp(site.all_ran_from + 1)
    report = gangline_json("usage", site.started["history"], "--since", since, "--until", until)
    assert 3600 * report["gpu_hours"] == in_use


def test_doctor_simulate_and_compare_count_the_same_cards(site, tmp_path):
    said = gangline("doctor", site.connection).stdout
    assert f"200 GPUs: 104 {A100}, 96 {H100}, on 25 nodes" in said
    for words in ("h100-02 offers 6 of its 8", "mig-1 offers 7 of its 8", "sliced-1 offers 6 of"):
        assert words in said
    assert "not-ready: h100-03, with 8 GPUs" in said

    snapshot = tmp_path / "now.json"
    assert gangline("snapshot", "--anonymize", snapshot, site.connection).returncode == 0
    assert +Counter(gangline_json("nodes", "--from", snapshot)["cards"]) == CARDS
    assert gangline_json("simulate", snapshot)["gpus"] == 200
    (trace := tmp_path / "trace.csv").write_text("job,submit,duration,gpus\na,0,1h,8\n")
    compared = gangline_json("compare", "--trace", trace, "--cluster", CLUSTER, "--add", "32:A100")
    assert (compared["before"]["gpus"], compared["after"]["gpus"]) == (200, 232)
