"""The first day on each managed platform, in a sandbox that is like it."""

import urllib.request
from typing import NamedTuple

import pytest

from gangline.sandbox.folder import Folder
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.manifests import GPU, job, pod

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
    gangline_json("sandbox", "up", "--dir", path, "--like", platform.name)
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
