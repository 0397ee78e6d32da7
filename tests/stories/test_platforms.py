"""The first day on each managed platform, in a sandbox that is like it."""

import json
import urllib.request
from typing import NamedTuple

import pytest

from gangline.sandbox.folder import Folder
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.manifests import GPU, job, pod
from tests.test_admission_cases import case

pytestmark = pytest.mark.slow


class Platform(NamedTuple):
    name: str
    gpu_label: str
    tolerations: tuple = ()
    """What a GPU pod must bring itself, since admission does not add it."""


PLATFORMS = (
    Platform("gke", "cloud.google.com/gke-accelerator"),
    Platform("eks", "k8s.amazonaws.com/accelerator"),
    Platform("aks", "kubernetes.azure.com/accelerator", ({"key": "sku", "value": "gpu"},)),
    Platform("openshift", "nvidia.com/gpu.product"),
)


@pytest.fixture(scope="module", params=PLATFORMS, ids=lambda platform: platform.name)
def platform(request):
    return request.param


@pytest.fixture(scope="module")
def box(platform, binaries, tmp_path_factory):
    """Like the other stories' sandbox, with four nodes of 8 GPUs."""
    path = tmp_path_factory.mktemp("sandbox")
    gangline_json("sandbox", "up", "--instant", "--dir", path, "--like", platform.name)
    yield Cluster(Folder(path))
    gangline("sandbox", "down", "--dir", path)


def test_nodes_and_admission_are_the_platforms(platform, box):
    is_cloud = platform.name != "openshift"
    first = box.call("GET", "/api/v1/nodes/h100-0")
    assert platform.gpu_label in first["metadata"]["labels"]
    assert (f"{GPU}.count" not in first["metadata"]["labels"]) == is_cloud
    assert ("taints" in first["spec"]) == is_cloud
    tolerated = {each["key"] for each in box.admits(pod("p", 1))["spec"]["tolerations"]}
    assert (GPU in tolerated) == is_cloud


def test_a_plain_gpu_job_runs_and_shows_on_its_cards(platform, box, lab):
    def busy_cards():
        with urllib.request.urlopen(box.folder.load().metrics) as response:
            lines = response.read().decode().splitlines()
        return [each for each in lines if "GPU_UTIL" in each and lab.namespace in each]

    lab.create(job("train", 2, 8, template={"tolerations": platform.tolerations}))
    eventually(lambda: len(busy_cards()) == 16)
    assert 'modelName="NVIDIA H100 80GB HBM3"' in busy_cards()[0]


def test_a_researcher_looks_submits_and_cancels(platform, lab, ann):
    tolerations = [f"--toleration={each['key']}={each['value']}" for each in platform.tolerations]
    assert "H100" in ann("free")
    size = "--pods", "2", "--gpus", "8"
    said = ann("run", "--image", "i", "--name", "train", *size, *tolerations, "--", "sleep", "999")
    assert "It starts now" in said
    eventually(lambda: json.loads(ann("jobs", "-o", "json"))["jobs"][0]["state"] == "running")
    assert "deleted Job train" in ann("cancel", "train")


def test_kueues_job_and_a_late_role_get_the_toleration_that_their_pods_will(platform, lab):
    jobs, (group, leader) = case("added-toleration"), case("added-toleration-late-role")
    worker = group["spec"]["leaderWorkerTemplate"]["workerTemplate"]
    for template in (*(each["spec"]["template"] for each in jobs), worker, leader):
        template["spec"]["tolerations"] = platform.tolerations
    lab.create(*case("kueue-queues"), *jobs, group, leader)
    eventually(lambda: {n.partition("-")[0] for n in lab.bound()} == {"plain", "queued", "model"})
    assert eventually(lambda: "Admitted" in dict(lab.events("Job", "queued")))
