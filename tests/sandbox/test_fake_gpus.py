"""Fake GPUs of every sort, and their metrics."""

import json
import os
import random
import signal
import subprocess
import urllib.request
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gangline.sandbox.children import reserve_port
from gangline.sandbox.folder import Folder
from tests.support.claims import asks, claim_template, claimant
from tests.support.cluster import Cluster
from tests.support.commands import GANGLINE, eventually, gangline, gangline_json, one_line_error
from tests.support.manifests import GPU, container, node, pod

NODES = int(os.environ.get("GANGLINE_TEST_NODES", "12"))
POOLS = [
    {"name": "plain", "nodes": NODES, "labels": {"pool": "plain"}},
    {
        "name": "sliced",
        "nodes": 1,
        "gpus": 2,
        "gpuModel": "Tesla-T4",
        "replicas": 4,
        "rename": True,
    },
    {"name": "mig", "nodes": 1, "gpus": 1, "mig": {"1g.10gb": 2, "3g.40gb": 1}},
    {"name": "dra", "nodes": 1, "gpus": 2, "dra": True},
]
BUSY = "run.ai/simulated-gpu-utilization"


@pytest.fixture(scope="module")
def folder(binaries, tmp_path_factory):
    path, pools = tmp_path_factory.mktemp("sandbox"), tmp_path_factory.mktemp("pools") / "c.json"
    pools.write_text(json.dumps({"pools": POOLS}))
    gangline_json("sandbox", "up", "--instant", "--dir", path, "--cluster", pools)
    yield Folder(path)
    gangline("sandbox", "down", "--dir", path)


@pytest.fixture
def cluster(folder):
    cluster = Cluster(folder)
    yield cluster
    cluster.each(cluster.delete, cluster.made)


def scrape(url, metric="DCGM_FI_DEV_GPU_UTIL"):
    with urllib.request.urlopen(url) as response:
        lines = [each for each in response.read().decode().splitlines() if each.startswith(metric)]
    return [
        s for family in text_string_to_metric_families("\n".join(lines)) for s in family.samples
    ]


def shown(cluster, metric="DCGM_FI_DEV_GPU_UTIL"):
    """Each series that has a pod, as (pod, node, card, value)."""
    samples = scrape(cluster.folder.load().metrics, metric)
    return sorted(
        (*(each.labels[key] for key in ("pod", "Hostname", "gpu")), each.value)
        for each in samples
        if each.labels["pod"]
    )


def annotate(cluster, name, key, value):
    cluster.patch(node(name), {"metadata": {"annotations": {f"gangline.dev/{key}": value}}})


def test_slices_instances_and_claims_show_on_their_cards(cluster):
    cluster.create(
        pod("slice", containers=[container("c", {f"{GPU}.shared": 1})], annotations={BUSY: "40"}),
        pod("mig", containers=[container("c", {"nvidia.com/mig-3g.40gb": 1})]),
        claim_template("two", asks(of="gpu.nvidia.com", count=2)),
        claimant("claim", "two", annotations={BUSY: "10-11"}),
    )
    expected = [("claim", "dra-0", "0", 10), ("claim", "dra-0", "1", 10)]
    expected += [("mig", "mig-0", "0", 100), ("slice", "sliced-0", "0", 40)]
    eventually(lambda: shown(cluster) == expected)
    assert [each[3] for each in shown(cluster, "DCGM_FI_DEV_FB_USED")] == [
        81559,
        81559,
        40960,
        3840,
    ]
    listed = gangline_json("nodes", "--kubeconfig", cluster.folder.kubeconfig)["nodes"]
    used = {each["name"]: (each["cards"].count("used"), len(each["cards"])) for each in listed}
    assert [used[name] for name in ("dra-0", "mig-0", "sliced-0")] == [(2, 2), (1, 1), (1, 2)]


def test_a_card_and_a_node_fail_and_come_back(cluster):
    name = f"plain-{0:0{len(str(NODES - 1))}}"

    def state():
        found = cluster.get(node(name))
        (ready,) = (c["status"] for c in found["status"]["conditions"] if c["type"] == "Ready")
        phases = [each["status"]["phase"] for each in cluster.list("pods").values()]
        return found["status"]["allocatable"][GPU], ready, "taints" in found["spec"], phases

    cluster.create(pod("a", 1, nodeName=name))
    eventually(lambda: shown(cluster) == [("a", name, "0", 100)])
    cluster.create(pod("b", 1, nodeName=name))
    eventually(lambda: len(shown(cluster)) == 2)
    for key, value, expected in [
        ("fake-failed-gpus", "0", ("7", "True", False, ["Failed", "Running"])),
        ("fake-failed-gpus", None, ("8", "True", False, ["Failed", "Running"])),
        ("fake-fail", "true", ("8", "False", True, ["Failed", "Failed"])),
        ("fake-fail", None, ("8", "True", False, ["Failed", "Failed"])),
    ]:
        annotate(cluster, name, key, value)
        eventually(lambda expected=expected: state() == expected)


def test_under_churn_the_metrics_agree_with_the_pods_on_every_card(cluster):
    draw, live = random.Random(0), []

    def made(name):
        fields = {"nodeSelector": {"pool": "plain"}}
        if draw.random() < 0.3:
            return pod(name, annotations={"gangline.dev/gpu-fraction": "0.4", BUSY: "30"}, **fields)
        parts = [container(f"c{i}", {GPU: draw.choice([0, 1, 2])}) for i in range(2)]
        return pod(name, containers=parts, **fields)

    def agree():
        pods = cluster.list("pods")
        if len(pods) != len(live) or any(p["status"]["phase"] != "Running" for p in pods.values()):
            return False
        whole, shares = Counter(), set()
        for name, each in pods.items():
            where = each["spec"]["nodeName"]
            if card := each["metadata"]["annotations"].get("gangline.dev/devices"):
                shares.add((where, card, name))
            for part in each["spec"]["containers"]:
                whole[where, name, part["name"]] = int(
                    part["resources"].get("limits", {}).get(GPU, 0)
                )
        series = [
            s for s in scrape(cluster.folder.load().metrics) if "plain" in s.labels["Hostname"]
        ]
        on_card = Counter((s.labels["Hostname"], s.labels["gpu"]) for s in series)
        assert len(on_card) == 8 * NODES
        for sample in series:
            where, card, name, part = map(
                sample.labels.get, ("Hostname", "gpu", "pod", "container")
            )
            if (where, card, name) in shares:
                shares.remove((where, card, name))
                is_right = sample.value == 30 * on_card[where, card]
            else:
                whole[where, name, part] -= 1 if name else 0
                is_right = (on_card[where, card], sample.value) == (1, 100 if name else 0)
            if not is_right:
                return False
        return not shares and not any(whole.values())

    for round_ in range(4):
        draw.shuffle(live)
        gone, live = live[: len(live) // 2], live[len(live) // 2 :]
        cluster.each(lambda each: cluster.delete(each, grace=1), gone)
        cluster.each(cluster.create, new := [made(f"p{round_}-{i}") for i in range(2 * NODES)])
        live += new
        eventually(agree, seconds=60 + NODES, pause=0.5)


def test_joining_adds_tainted_nodes_and_leaves_the_others_alone(cluster, tmp_path):
    address = f"127.0.0.1:{reserve_port()}"
    flags = [f"--kubeconfig={cluster.folder.kubeconfig}", f"--listen={address}", "--nodes=1"]
    cluster.create(real := node("h100-0"))
    assert "has a node h100-0" in one_line_error(gangline("sandbox", "join", *flags), 1)
    cluster.delete(real)
    with subprocess.Popen([*GANGLINE, "sandbox", "join", *flags], stdout=subprocess.PIPE) as joined:
        try:
            assert b"have fake GPUs" in joined.stdout.readline()
            assert cluster.get(real)["spec"]["taints"][0]["key"] == "gangline.dev/fake"
            hosts = eventually(
                lambda: {s.labels["Hostname"] for s in scrape(f"http://{address}/metrics")}
            )
            assert hosts == {"h100-0"}
        finally:
            joined.send_signal(signal.SIGINT)
    assert (joined.returncode, cluster.get(real)) == (0, None)
