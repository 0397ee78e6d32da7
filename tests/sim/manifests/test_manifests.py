import re

import pytest
import yaml

from gangline.errors import InputError
from gangline.inputs.cluster import cluster_nodes, read_cluster
from gangline.inputs.documents import read_documents
from tests.support.commands import gangline, one_line_error
from tests.support.manifests import (
    claim,
    gang,
    job,
    mounts,
    node,
    pod,
    resource,
    volcano_group,
    volcano_pod,
)
from tests.support.simulating import simulate


@pytest.fixture
def run(tmp_path):
    def run(*manifests, nodes=1):
        (tmp_path / "m.yaml").write_text(yaml.safe_dump_all(manifests))
        return simulate(cluster_nodes(nodes, None), [tmp_path / "m.yaml"])

    return run


def timeline(report):
    return sorted(
        (job.started, job.ended, job.name) for job in report.jobs if job.started is not None
    )


def test_jobs_run_by_priority_and_then_in_file_order(run):
    urgent = job("urgent", 1, 8, "1m", template={"priorityClassName": "high"})
    high = resource("scheduling.k8s.io/v1", "PriorityClass", "high", value=1)
    report = run(job("z", 2, 4, "1m"), job("a", 2, 4, "1m"), urgent, high)
    assert timeline(report) == [(0, 60, "urgent"), (60, 120, "z"), (120, 180, "a")]


def test_a_sweep_makes_new_pods_as_old_ones_end(run):
    report = run(job("sweep", 2, 4, "10s", completions=5))
    assert [start for start, _, _ in timeline(report)] == [0, 0, 10, 10, 20]


def test_what_never_ran_is_reported_with_its_reason(run):
    report = run(
        volcano_group("g", minMember=2),
        volcano_pod("only", "g"),
        pod("service", 8),
        *gang("behind", 1, 1),
        pod("no-claim", volumes=mounts("lost")),
        claim("data"),
        pod("has-claim", volumes=mounts("data")),
    )
    assert {job.name: job.reason for job in report.jobs} == {
        "g": "PodsMissing",
        "service": None,
        "behind": "NoRoom",
        "no-claim": "ClaimMissing",
        "has-claim": None,
    }


def test_a_kind_that_is_not_read_is_noted_and_a_service_is_not(run):
    other = resource("example.com/v1", "Experiment", "m", spec={"worker": pod("w")})
    (note,) = run(pod("p"), resource("v1", "Service", "s"), other).notes
    assert "Experiment m is left out" in note


POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: p
  annotations:
    gangline.dev/fake-duration: 1m
spec:
  containers:
    - name: main
      resources:
        limits:
          memory: 16Gi
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("16Gi", "16GB", "m.yaml:12: Pod p: '16GB' is not a quantity; write it like"),
        ("memory: 16Gi", "nvidia.com/gpu: 0.5", "m.yaml:12: Pod p: nvidia.com/gpu is 0.5; give a"),
        ("1m", "soon", "m.yaml:6: Pod p: 'soon' is not a duration"),
        (
            "name: main",
            "name: 5",
            "m.yaml:9: Pod p: spec.containers[0].name: Expected str, got int",
        ),
        ("  containers:", "  container:", "m.yaml:1: Pod p: its pods have no containers"),
        ("kind: Pod\n", "", "m.yaml:1: p: it needs an apiVersion and a kind"),
    ],
)
def test_a_mistake_is_one_line_with_its_place(tmp_path, old, new, message):
    (tmp_path / "m.yaml").write_text(POD.replace(old, new))
    assert message in one_line_error(gangline("simulate", tmp_path / "m.yaml"))


def test_a_billion_pods_are_refused_before_any_is_made(run):
    with pytest.raises(InputError, match="Job j: a gang of 1,000,000,000 pods is over the limit"):
        run(job("j", 10**9))


def test_a_cluster_file_gives_pools_or_real_nodes(tmp_path):
    pools = {
        "pools": [{"name": "t4", "nodes": 3, "gpus": 2, "gpuModel": "Tesla T4", "nodesPerRack": 2}]
    }
    (tmp_path / "c.yaml").write_text(yaml.safe_dump_all([pools, node("real", gpus=1)]))
    nodes = {each["metadata"]["name"]: each for each in read_cluster(tmp_path / "c.yaml").nodes}
    assert list(nodes) == ["t4-0", "t4-1", "t4-2", "real"]
    assert nodes["t4-2"]["metadata"]["labels"].items() >= {
        ("nvidia.com/gpu.product", "Tesla-T4"),
        ("nvidia.com/gpu.memory", "15360"),
        ("gangline.dev/rack", "t4-rack-1"),
    }

    (tmp_path / "c.yaml").write_text("pools:\n  - nodes: 1\n  - nodes: 2\n    gpu: 4\n")
    with pytest.raises(
        InputError, match=r"c.yaml:4: pools\[1\]: Object contains unknown field gpu"
    ):
        read_cluster(tmp_path / "c.yaml")

    (tmp_path / "c.yaml").write_text("pools:\n  - nodes: 1\n    migStrategy: both\n")
    with pytest.raises(InputError, match=r"c.yaml:3: .*'both'; it can be .*mixed"):
        read_cluster(tmp_path / "c.yaml")


def test_every_example_in_the_corpus_is_simulated_or_plainly_refused(shared):
    nodes, simulated = cluster_nodes(4, None), 0
    for path in sorted((shared / "corpus" / "manifests").glob("*/*.yaml")):
        kinds = {(d.data.get("apiVersion"), d.data.get("kind")) for d in read_documents([path])}
        try:
            assert simulate(nodes, [path]).jobs
            simulated += 1
        except InputError as error:
            excused = re.search("is suspended|only part of a pod", str(error))
            assert excused or not kinds & {("v1", "Pod"), ("batch/v1", "Job")}
    assert simulated > 80


def test_a_jobs_deadline_runs_while_it_waits_and_while_it_runs(run):
    report = run(
        job("cut-short", 1, 8, "1h", activeDeadlineSeconds=60),
        job("too-late", 1, 8, "1h", activeDeadlineSeconds=30),
        job("in-time", 1, 8, "10s", activeDeadlineSeconds=9000),
    )
    assert timeline(report) == [(0, 60, "cut-short"), (60, 70, "in-time")]
    assert report.seconds == 70


def test_slips_that_change_the_result_are_noted(run):
    slips = {"gangline.dev/minpods": "1", "gangline.dev/fake-duration": "1s"}
    manifest = job("j", 1, annotations=slips, template={"nodeSelectors": {}, "hostname": "h"})
    assert [note.partition("Job j ")[2] for note in run(manifest).notes] == [
        "has gangline.dev/fake-duration, which works only on its pod template",
        "has gangline.dev/minpods, which Gangline does not read",
        "has the unknown field nodeSelectors; did you mean nodeSelector?",
    ]


def test_placements_never_overwrite_an_input(tmp_path):
    (path := tmp_path / "m.yaml").write_text(POD)
    assert "would overwrite" in one_line_error(gangline("simulate", path, "--placements", path))
    assert path.read_text() == POD


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fixtures-values", {("NVIDIA-A100-SXM4-40GB", "2"), ("NVIDIA-H100-80GB-HBM3", "4")}),
        ("fixtures-values-profiles", {("NVIDIA-A100-SXM4-80GB", "2")}),
    ],
)
def test_pools_are_read_from_fake_gpu_operators_values(shared, name, expected):
    values = shared / "corpus" / "manifests" / "fake-gpu-operator" / f"{name}.yaml"
    nodes = read_cluster(values).nodes
    labels = [each["metadata"]["labels"] for each in nodes]
    assert {(e["nvidia.com/gpu.product"], e["nvidia.com/gpu.count"]) for e in labels} >= expected
