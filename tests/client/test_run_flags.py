"""The flags of `run` that say when and where a job starts, and the hints that it prints."""

import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from gangline import JobSpec
from gangline.client import defaults, hints
from gangline.client.manifest import bundle
from gangline.client.session import Access
from gangline.client.submitting import suitable_slices
from gangline.errors import InputError
from gangline.inputs.begin import parse_begin
from gangline.inputs.cluster import cluster_nodes
from gangline.model.quantity import exact_duration, parse_duration
from gangline.records.snapshot import Snapshot
from gangline.records.state import State, as_records
from gangline.views.preview import preview
from gangline.views.slices import slice_offers
from gangline.views.view import View
from tests.support.manifests import GPU, node, priority_class, resource, resource_quota
from tests.support.world import World

NOON = datetime(2027, 3, 1, 12).timestamp()
HOUR = 3600
POOLS = """pools:
  - {name: whole, nodes: 1, gpuModel: NVIDIA-A100-SXM4-80GB}
  - {name: mixed, nodes: 1, gpuModel: NVIDIA-A100-SXM4-80GB, mig: {3g.40gb: 2}, migStrategy: mixed}
  - {name: one, nodes: 1, gpuModel: NVIDIA-A100-SXM4-80GB, mig: {1g.10gb: 7}, migStrategy: single}
  - {name: sliced, nodes: 1, gpuModel: NVIDIA-A100-SXM4-80GB, replicas: 4, sharing: time-slicing}
"""


def made(**flags):
    return bundle(JobSpec("i", name="j", **flags), "default", [])


def view_of(*manifests):
    reader = World(*manifests).reader
    return View.of(Snapshot(NOON, list(State(as_records(reader.take())))), reader)


def previewed(job, *manifests):
    view = view_of(node("n"), *manifests)
    return preview(view, "default", job, discreet=True, zone=UTC, brief=True)


@pytest.mark.parametrize(
    ("given", "hours"),
    [
        ("2h", 2),
        ("now+2hours", 2),
        ("+90m", 1.5),
        ("now+3600", 1),
        ("1 day", 24),
        ("18:00", 6),
        ("9:30", 21.5),
        ("noon", 24),
        ("tomorrow", 12),
        ("2027-03-01T15:00", 3),
        ("2027-03-02", 12),
        (timedelta(hours=5), 5),
        (datetime(2027, 3, 1, 13), 1),
    ],
)
def test_begin_is_read_as_people_and_slurm_write_it(given, hours):
    assert parse_begin(given, NOON) == NOON + hours * HOUR


@pytest.mark.parametrize(
    "flags",
    [
        {"begin": "18"},
        {"begin": "25:00"},
        {"begin": "01/02/2027"},
        {"begin": 5},
        {"after": [""]},
        {"after": "a;b"},
        {"after": "a", "after_failure": ["a"]},
        {"time": timedelta(0)},
        {"time": 60},
        {"mig": "large"},
        {"mig": "1g.10gb", "gpus": 0.5},
        {"mig": "1g.10gb", "slice": True},
        {"ports": [0]},
        {"node_selector": {"": "ssd"}},
        {"node_selector": {"disk": "a b"}},
    ],
    ids=str,
)
def test_a_bad_value_is_refused(flags):
    with pytest.raises(ValueError):
        JobSpec("i", **flags)


def test_python_values_become_annotations():
    job = made(
        time=timedelta(hours=1),
        gpu_model=["H100", "H200"],
        after="job/a",
        after_any=["b", "c,d"],
        begin=datetime(2027, 3, 1, 18, tzinfo=UTC),
    ).job
    assert job["metadata"]["annotations"] == {
        "gangline.dev/time-limit": "3600s",
        "gangline.dev/after": "a",
        "gangline.dev/after-any": "b,c,d",
        "gangline.dev/begin": "2027-03-01T18:00:00Z",
    }
    notes = job["spec"]["template"]["metadata"]["annotations"]
    assert notes == {"gangline.dev/gpu-models": "H100,H200"}


@pytest.mark.parametrize("size", ["64GB", "64gb", "64 GB", "64GiB", "64g", "64Gi", "65536MB"])
def test_memory_is_read_as_people_write_it(size):
    (container,) = made(memory=size).job["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["memory"] == "64Gi"


def test_a_port_leads_to_the_first_pod_alone():
    (own,), (_, first) = (made(ports=[8888], pods=pods).dependents for pods in (1, 2))
    assert own["spec"]["ports"] == first["spec"]["ports"] == [{"name": "port-8888", "port": 8888}]
    assert first["spec"]["selector"]["batch.kubernetes.io/job-completion-index"] == "0"


def test_node_selectors_are_saved_and_dependencies_are_not(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    defaults.save({"image": "i", "node_selector": ["disk=ssd,zone=a"], "after": []})
    spec = defaults.spec_of({"node_selector": ["zone=b"]}, ())
    pod = bundle(spec, "default", []).job["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"disk": "ssd", "zone": "b"}
    with pytest.raises(InputError, match="--after-any belongs to one job"):
        defaults.save({"after_any": ["a"]})


@pytest.mark.parametrize(
    ("flags", "pool"),
    [({"mig": "3g.40gb"}, "mixed"), ({"mig": "1g.10gb"}, "one"), ({"slice": True}, "sliced")],
)
def test_a_slice_is_asked_for_as_the_cluster_names_it(tmp_path, flags, pool):
    (tmp_path / "cluster.yaml").write_text(POOLS)
    nodes = cluster_nodes(None, tmp_path / "cluster.yaml")
    spec = JobSpec("i", name="j", **flags)
    offers = suitable_slices(spec, slice_offers(view_of(*nodes)))
    world = World(*nodes, bundle(spec, "default", [], offers).job)
    # Every slice must get its default CPU and memory, and no pod may land on other GPUs.
    for number in range(offers[0].total + 1):
        world.apply(world.objects["Job", "j"]["spec"]["template"] | _pod(number))
    bound = world.decide()
    assert len(bound) == offers[0].total
    assert all(name.startswith(pool) for name in bound.values())


def test_a_clouds_partition_label_names_the_mig_profile():
    labels = {
        "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB",
        "cloud.google.com/gke-gpu-partition-size": "1g.10gb",
    }
    view = view_of(node("n", gpus=7, labels=labels))
    (offer,), (shown,) = slice_offers(view), view.engine.nodes()[0].slices
    assert offer.profile == shown.profile == "1g.10gb"


def _pod(number):
    notes = {"gangline.dev/gpu-slices": "true"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"p{number}", "annotations": notes},
    }


def test_a_preview_finds_what_kubernetes_would_refuse():
    too_small = previewed(made(pods=2, gpus=4).job, resource_quota({f"requests.{GPU}": 6}))
    assert (too_small.impossible, too_small.answer.reason) == (True, "NeverInResourceQuota")
    home = resource("v1", "Namespace", "default")
    home["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "baseline"}
    limits = {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}
    (memory, cpu, folder) = previewed(
        made(cpu="2", volumes=["/data:/data"]).job,
        resource_quota({"limits.memory": "1Ti"}),
        resource("v1", "LimitRange", "small", spec=limits),
        home,
    ).refusals
    assert "set limits.memory" in memory
    assert "more cpu than its default limit of 1" in cpu
    assert "forbids folders of the node" in folder
    assert previewed(made(cpu="2").job, home).refusals == ()


def test_an_unknown_priority_class_is_answered_with_the_known_ones():
    with pytest.raises(InputError, match="no PriorityClass urgnt; choose from urgent"):
        previewed(made(priority="urgnt").job, priority_class("urgent", 10))


def test_a_hint_repeats_where_the_user_looked():
    access = Access(Path("my configs/lab"), "gke", "llm", "https://serve.example")
    shared = ["-n", "llm", "--context", "gke", "--kubeconfig", "my configs/lab"]
    assert shlex.split(hints.kubectl(access, "get", "job")) == ["kubectl", "get", "job", *shared]
    assert shlex.split(hints.gangline(access, "why", "j"))[3:] == [
        *shared,
        "--server",
        access.server,
    ]
    assert hints.gangline(Access(), "why", "j") == "gangline why j"


@pytest.mark.parametrize("seconds", [1, 3600, 90061, 14 * HOUR + 5])
def test_an_extended_limit_loses_no_second(seconds):
    assert parse_duration(exact_duration(seconds)) == seconds
