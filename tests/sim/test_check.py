import json
import re
from pathlib import Path

import pytest
import yaml

from gangline.sim.check import check
from tests.support.commands import gangline, one_line_error
from tests.support.jobs import cluster_queue, kueue_job, quota, task, volcano_job
from tests.support.manifests import job, mounts, pod, queue, resource

PAGES = ("compatibility.md", "kueue.md", "volcano.md")
DOCS = "".join((Path(__file__).parents[2] / "docs" / page).read_text() for page in PAGES)

# Each as those pages spell it.
REASONS = (
    "resourceClaims",
    "use-gpuuuid",
)

# Model-labelled, by reading each file: its gangs' pods and GPUs.
SIZES = {
    "jobset/depends-on-depends-on": [(6, 0)],
    "kai/batch-batch-job-min-member": [(6, 6)],
    "kai/batch-external-podgroup-job": [(2, 2)],
    "kuberay/pytorch-resnet-image-classifier-ray-job.pytorch-image-classifier": [(6, 4)],
    "kuberay/samples-ray-cluster.autoscaler": [(1, 0)],
    "kuberay/samples-ray-cluster.tpu-v6e-256-multihost": [(65, 256)],
    "kuberay/samples-ray-job.sidecar-mode": [(2, 0)],
    "kuberay/samples-ray-service.text-summarizer": [(2, 1)],
    "kueue/appwrapper-deployment-sample": [(3, 0)],
    "kueue/appwrapper-leaderworkerset-sample": [(5, 0)],
    "kueue/jobs-sample-cronjob": [(3, 0)],
    "kueue/jobs-sample-job-partial-admission": [(20, 0)],
    "kueue/jobs-sample-sparkapplication": [(3, 0)],
    "kueue/pods-kueue-kueue-pod-group": [(2, 0)],
    "kueue/provisioning-sample-job": [(3, 3)],
    "kueue/serving-workloads-sample-statefulset": [(3, 0)],
    "lws/sample-lws": [(4, 0)] * 3,
    "mpi-operator/tensorflow-benchmarks-tensorflow-benchmarks": [(3, 2)],
    "spark-operator/examples-spark-pi-volcano": [(3, 0)],
    "trainer/yaml-01-multi-node": [(3, 0)],
    "volcano/task-start-dependency-job": [(11, 0)],
    "yunikorn/tfjob-tf-job-mnist": [(6, 0)],
}


@pytest.fixture(scope="module")
def corpus(shared):
    rows = [line.split("\t") for line in (shared / "corpus" / "index.tsv").read_text().splitlines()]
    wanted = [(name, kind) for name, kind, *_ in rows if kind.startswith(("example", "config"))]
    return {name: (kind, check([shared / "corpus" / name])) for name, kind in wanted}


def test_real_examples_are_refused_only_for_documented_reasons(corpus):
    examples = [found for kind, found in corpus.values() if kind.startswith(("example:", "config"))]
    refusals = [
        [note.message for note in found.notes if note.level == "refused"] for found in examples
    ]
    for message in (message for messages in refusals for message in messages):
        assert any(reason in message and reason in DOCS for reason in REASONS), message


def test_at_most_one_real_example_in_fifty_is_refused(corpus):
    examples = [found for kind, found in corpus.values() if kind.startswith(("example:", "config"))]
    assert sum(found.refusals > 0 for found in examples) <= 0.02 * len(examples)


def test_what_upstream_rejects_is_refused(corpus):
    rejected = [
        found.refusals for kind, found in corpus.values() if kind.startswith("example-rejected")
    ]
    assert rejected and all(rejected)


def test_real_examples_have_the_right_sizes(corpus):
    for name, sizes in SIZES.items():
        assert [
            (gang.pods, gang.gpus) for gang in corpus[f"manifests/{name}.yaml"][1].gangs
        ] == sizes, name


def test_the_command_gives_the_file_and_line_and_goes_on_after_a_refusal(tmp_path):
    (tmp_path / "deep").mkdir()
    bad = yaml.safe_dump(volcano_job("bad", task("w", 1), minAvailable=7))
    (tmp_path / "deep" / "bad.yml").write_text(bad)
    (tmp_path / "good.json").write_text(json.dumps(job("good", 2, 4, queue="vision")))
    result = gangline("check", tmp_path, "-o", "json")
    found = json.loads(result.stdout)

    assert result.returncode == 1
    assert [(g["name"], g["queue"], g["pods"], g["gpus"]) for g in found["gangs"]] == [
        ("good", "vision", 2, 8)
    ]
    assert [(Path(n["file"]).name, n["level"]) for n in found["notes"]] == [
        ("bad.yml", "refused"),
        ("good.json", "note"),
    ]
    assert "minAvailable: 7" in bad.splitlines()[found["notes"][0]["line"] - 1]
    text = gangline("check", tmp_path / "good.json")
    assert text.returncode == 0 and re.search(r"good +Job +vision +2 +2 +8", text.stdout)


def test_a_file_that_cannot_be_parsed_is_bad_input(tmp_path):
    (tmp_path / "m.yaml").write_text("a: [\n")
    assert "m.yaml:2: this is not valid YAML" in one_line_error(gangline("check", tmp_path))


def test_what_is_outside_the_files_is_a_note_and_what_is_no_concern_is_passed_over(files):
    manifests = (
        kueue_job("j", 1),
        *cluster_queue("q", quota({"spot": 1})),
        pod("p", volumes=mounts("data")),
    )
    found = files.check(
        *manifests, resource("v1", "Service", "s"), resource("v1", "ConfigMap", "c")
    )
    assert [note.level for note in found.notes] == ["note"] * 3
    assert all(
        word in note.message
        for word, note in zip(("team", "spot", "data"), found.notes, strict=True)
    )


def test_queues_that_are_each_others_parents_are_refused(files):
    assert "cycle" in files.said("refused", queue("a", parent="b"), queue("b", parent="a"))


def test_a_field_that_is_approximated_is_reported(files):
    near = pod("p", annotations={"volcano.sh/task-topology-affinity": "a,b"})
    assert "task-topology-affinity, but" in files.said("approximated", near)


def test_a_misspelt_scheduler_is_noted_and_another_is_not(files):
    (note,) = check([Path(__file__).parents[1] / "cases/daily-use/misspelt-scheduler.yaml"]).notes
    assert note.line == 7 and "did you mean gangline?" in note.message
    assert not files.check(pod("p", schedulerName="default-scheduler")).notes


@pytest.mark.parametrize(
    "manifest",
    [queue("q", gaurantee={}), queue("q") | {"specs": {}}, pod("p", nodeSelectors={"a": "b"})],
)
def test_a_field_that_kubectl_would_refuse_is_refused(files, manifest):
    assert "did you mean" in files.said("refused", manifest)


def test_a_refused_key_is_not_also_called_approximated(files):
    notes = files.check(job("j", 1, 1, annotations={"gangline.dev/gpu-models": "H100"})).notes
    assert [note.level for note in notes] == ["refused"]


def test_a_key_in_the_wrong_map_is_noted(files):
    labels = {"gangline.dev/time-limit": "1h", "gangline.dev/gpu-models": "H100"}
    manifest = pod("p", 1, labels=labels, annotations={"gangline.dev/gang": "g"})
    assert "time-limit as a label" in files.said("note", manifest)
    ignored = files.said("approximated", manifest)
    assert "gpu-models as a label" in ignored and "gang as an annotation" in ignored
